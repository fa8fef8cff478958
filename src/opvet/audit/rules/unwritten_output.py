from collections.abc import Iterator
from itertools import groupby

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.empty.entries import host_functions, unless_callers_guard
from opvet.audit.empty.guards import skipped_outputs
from opvet.audit.empty.names import is_kernel
from opvet.audit.empty.tensors import Confidence, KernelTensors
from opvet.findings import Impact


@file_rule("unwritten-output", severity=Severity.ERROR, impact=Impact.MEMORY)
def unwritten_output(unit: Unit) -> Iterator[Diagnostic]:
    """A return for an empty input leaves an output unallocated, or allocated and never filled.

    An unallocated output makes the next operator fail with "Tensor holds no memory", even if it is empty.
    One that has elements and is not filled holds whatever was in memory before.

    Reported:

    ```cpp
    void PickGradKernel(const Context& dev_ctx, const DenseTensor& index, const DenseTensor& out_grad,
                        DenseTensor* x_grad) {
      T* sums = dev_ctx.template Alloc<T>(x_grad);
      if (out_grad.numel() == 0) return;  // error: unwritten-output
      std::fill_n(sums, x_grad->numel(), 0);
      AddRows(out_grad, index, sums);
    }
    ```

    Allocate every output before returning, and fill each one that can have elements. It is less grave in a
    helper, for an output that is named like a workspace or an in-place result, and where little shows
    that the output has elements.

    Not reported:

    ```cpp
    void PickGradKernel(const Context& dev_ctx, const DenseTensor& index, const DenseTensor& out_grad,
                        DenseTensor* x_grad) {
      T* sums = dev_ctx.template Alloc<T>(x_grad);
      std::fill_n(sums, x_grad->numel(), 0);
      if (out_grad.numel() == 0) return;
      AddRows(out_grad, index, sums);
    }
    ```
    """
    for tensors in unit.shared(host_functions):
        if tensors.summary.early_returns:
            yield from _check(tensors)


def _severity(in_kernel: bool, confidence: Confidence) -> Severity:
    if confidence is Confidence.STRONG:
        return Severity.ERROR if in_kernel else Severity.WARNING
    return Severity.WARNING if in_kernel else Severity.NOTE


def _check(tensors: KernelTensors) -> Iterator[Diagnostic]:
    function = tensors.function
    found = [each for each in skipped_outputs(tensors) if not each.returns_too_early]
    found.sort(key=lambda each: -each.confidence)
    for _, group in groupby(found, lambda each: (each.guard, each.is_allocated, each.confidence)):
        skipped = list(group)
        guard, is_allocated, confidence = skipped[0].guard, skipped[0].is_allocated, skipped[0].confidence
        names = ", ".join(f"`{each.output}`" for each in skipped)
        state = "allocated but not filled" if is_allocated else "unallocated"
        action = "allocate and fill" if any(each.has_elements for each in skipped) else "allocate"
        yield Diagnostic(
            function.site(guard.node, "returns here"),
            f"{function.qualified_name} leaves {names} {state} when `{skipped[0].tested}` is empty",
            related=tuple(
                function.site(each.skipped_work, f"skipped for `{each.output}`") for each in skipped
            ),
            severity=_severity(is_kernel(function), confidence),
            details={"advice": f"{'fill' if is_allocated else action} {names} before returning"},
            identity=(function.qualified_name, skipped[0].tested, names),
            shape=(function.qualified_name, str(len(skipped))),
            unless_followed=unless_callers_guard(function),
        )
