from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.empty.entries import host_functions, unless_callers_guard
from opvet.audit.empty.guards import skipped_outputs, unprotected_work
from opvet.audit.empty.phrases import hazard_sites
from opvet.audit.empty.remedy import mend_guard
from opvet.audit.empty.tensors import Confidence, KernelTensors
from opvet.findings import Impact


@file_rule("wrong-empty-guard", severity=Severity.ERROR, impact=Impact.CRASH)
def wrong_empty_guard(unit: Unit) -> Iterator[Diagnostic]:
    """An early return tests one tensor for emptiness, while the work after it depends on another.

    An empty slice of a full tensor passes a guard on the full one, and the work then fails on the slice.
    The reverse is as wrong: the sum of an empty input is a number, and a guard on the input skips it.

    Reported:

    ```cpp
    void PickKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& index,
                    DenseTensor* out) {
      T* rows = dev_ctx.template Alloc<T>(out);
      if (x.numel() == 0) return;  // error: wrong-empty-guard
      Pick<<<index.numel(), 256>>>(x.data<T>(), index.data<int>(), rows);
    }
    ```

    Test the tensor that the work depends on, after filling the outputs that are not empty. It is a warning
    where little shows that one tensor can be empty without the other.

    The fix tests the right tensor too, or instead where the old test adds nothing. It is offered when there
    is one such tensor, and every output is finished at the return.

    Not reported:

    ```cpp
    void PickKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& index,
                    DenseTensor* out) {
      T* rows = dev_ctx.template Alloc<T>(out);
      if (out->numel() == 0) return;
      Pick<<<index.numel(), 256>>>(x.data<T>(), index.data<int>(), rows);
    }
    ```
    """
    for tensors in unit.shared(host_functions):
        if tensors.summary.early_returns:
            yield from _check(tensors)


def _severity(confidence: Confidence) -> Severity:
    return Severity.ERROR if confidence is Confidence.STRONG else Severity.WARNING


def _check(tensors: KernelTensors) -> Iterator[Diagnostic]:
    function = tensors.function
    found = list(unprotected_work(tensors))
    for guard, tested, empty, hazard, confidence in found:
        fix, remark = mend_guard(tensors, [work for work in found if work.guard.node is guard.node])
        yield Diagnostic(
            function.site(guard.node, f"tests `{tested}`"),
            f"{function.qualified_name} returns early when `{tested}` is empty, but `{empty}` can be empty "
            f"alone, and the kernel then {hazard.fault.value}",
            related=tuple(hazard_sites(hazard)),
            severity=_severity(confidence),
            details={"advice": f"return when `{empty}` is empty, once the outputs are filled", "fix": remark},
            fix=fix,
            identity=(function.qualified_name, empty),
            shape=(function.qualified_name, "reads"),
            unless_followed=unless_callers_guard(function),
        )
    for skipped in skipped_outputs(tensors):
        if skipped.returns_too_early:
            yield Diagnostic(
                function.site(skipped.guard.node, f"tests `{skipped.tested}`"),
                f"{function.qualified_name} returns early when `{skipped.tested}` is empty, but "
                f"`{skipped.output}` can still have elements, and they are never computed",
                related=(function.site(skipped.skipped_work, f"`{skipped.output}` is written here"),),
                severity=_severity(skipped.confidence),
                details={
                    "advice": f"fill `{skipped.output}` before returning, or test it instead",
                    "fix": f"by hand, because only the operator's meaning says what `{skipped.output}` holds",
                },
                identity=(function.qualified_name, skipped.output),
                shape=(function.qualified_name, "skips"),
            )
