from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.int32.diagnosis import diagnostics
from opvet.findings import Impact


@file_rule("int32-loop", severity=Severity.ERROR, impact=Impact.MEMORY)
def int32_loop(unit: Unit) -> Iterator[Diagnostic]:
    """A 32-bit counter runs up to a 64-bit bound, or steps past INT_MAX.

    It wraps before the loop ends, so the kernel hangs or indexes out of bounds. A bound that fits is not
    enough: the last grid-stride step, or the sum in a ceiling division, wraps when the count is just under
    2^31.

    Reported:

    ```cpp
    void ClearKernel(const DenseTensor& x, float* out) {
      for (int i = 0; i < x.numel(); ++i) out[i] = 0;  // error: int32-loop
    }
    ```

    Count in `int64_t`, as `CUDA_KERNEL_LOOP_TYPE(i, numel, int64_t)` does, or check that the count leaves
    room for one more step. A step that wraps only just under the limit is a warning, unless its bound is seen
    to be a tensor's size. The 32-bit branch of a size-guarded dispatch is checked only with
    `check-dispatch = true`.

    Not reported:

    ```cpp
    void ClearKernel(const DenseTensor& x, float* out) {
      for (int64_t i = 0; i < x.numel(); ++i) out[i] = 0;
    }
    ```
    """
    return diagnostics(unit, "int32-loop")
