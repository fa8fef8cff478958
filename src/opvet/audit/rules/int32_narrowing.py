from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.int32.diagnosis import diagnostics
from opvet.findings import Impact


@file_rule("int32-narrowing", severity=Severity.ERROR, impact=Impact.WRONG_RESULT)
def int32_narrowing(unit: Unit) -> Iterator[Diagnostic]:
    """An element count, stride or dimension ends up in 32 bits.

    Sizes have 64 bits. Kept in an `int`, cast to one, returned as one, built up in one or accumulated from an
    `int` seed, a size wraps with no warning: the kernel skips data, or indexes before its buffer.

    Reported:

    ```cpp
    void ClearKernel(const DenseTensor& x, float* out) {
      const int n = x.numel();  // error: int32-narrowing
      std::fill_n(out, n, 0);
    }
    ```

    Use `int64_t` for the variable and for all that it flows into, or first check that same size against
    `INT_MAX`. It is an error for the element count of a data tensor, and a warning for a dimension, a
    stride or a number of rows. Ranks, axes, counts of tensors and clamped values are not sizes.

    Not reported:

    ```cpp
    void ClearKernel(const DenseTensor& x, float* out) {
      const int64_t n = x.numel();
      const int rank = x.dims().size();
      std::fill_n(out, n, rank);
    }
    ```
    """
    return diagnostics(unit, "int32-narrowing")
