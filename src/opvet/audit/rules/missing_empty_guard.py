from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Function, Severity, Unit, file_rule
from opvet.audit.empty.entries import entry_points, unless_settled_elsewhere
from opvet.audit.empty.guards import UnguardedWork, unguarded_work
from opvet.audit.empty.names import is_kernel
from opvet.audit.empty.phrases import hazard_sites, is_zero
from opvet.audit.empty.state import Fault, ZeroHazard
from opvet.audit.empty.tensors import Confidence, KernelTensors
from opvet.findings import Impact


@file_rule("missing-empty-guard", severity=Severity.WARNING, impact=Impact.CRASH)
def missing_empty_guard(unit: Unit) -> Iterator[Diagnostic]:
    """A divisor, a launch size or a first element comes from a tensor that can be empty, with no guard.

    An empty batch or selection is valid input. An integer division by its size kills the process, its
    first element is a null pointer, and CUDA and XDNN both reject work of size zero.

    Reported:

    ```cpp
    void RowMeanKernel(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
      T* means = dev_ctx.template Alloc<T>(out);
      RowMeans(x, x.numel() / x.dims()[0], means);  // warning: missing-empty-guard
    }
    ```

    Allocate the outputs, fill any that are not empty, and return before the work. If the operator has no
    meaning on an empty tensor, reject it with `PADDLE_ENFORCE_GT`, in the kernel or in its shape inference.
    The finding is a note in a helper whose callers are out of sight, since they may have the guard, and
    for a tensor that is named like a weight or a setting.

    Not reported:

    ```cpp
    void RowMeanKernel(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
      T* means = dev_ctx.template Alloc<T>(out);
      if (out->numel() == 0) return;
      RowMeans(x, x.numel() / x.dims()[0], means);
    }
    ```
    """
    found = [(each.function, work) for each in entry_points(unit) if (work := _worst(each))]
    reported = set()
    # Where two functions lead to one line, the surer finding is kept.
    for function, (hazard, extent, confidence) in sorted(found, key=lambda pair: -pair[1].confidence):
        sites = hazard_sites(hazard)
        site = [site for site in sites if site.path == function.path][-1]
        advice = f"allocate the outputs and return early when `{extent.owner}` is empty"
        if site not in reported:
            reported.add(site)
            yield Diagnostic(
                site,
                f"{function.qualified_name} {hazard.fault.value} when {is_zero(extent)}",
                related=tuple(other for other in sites if other != site),
                severity=None if is_kernel(function) and confidence is Confidence.STRONG else Severity.NOTE,
                details={"advice": advice if is_kernel(function) else f"unless every caller does, {advice}"},
                identity=(function.qualified_name,),
                unless_followed=unless_settled_elsewhere(function),
            )


def _worst(tensors: KernelTensors) -> UnguardedWork | None:
    return min(
        unguarded_work(tensors),
        key=lambda work: (-work.confidence, _rank(work.hazard, tensors.function)),
        default=None,
    )


def _rank(hazard: ZeroHazard, function: Function) -> tuple[bool, bool, int]:
    """The nearest, then the worst. In a shared header, a divisor may be under another device's #if."""
    elsewhere = hazard.path[-1].function.path != function.path
    return elsewhere, elsewhere and hazard.fault is not Fault.LAUNCH, list(Fault).index(hazard.fault)
