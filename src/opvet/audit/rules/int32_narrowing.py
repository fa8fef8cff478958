from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.int32.diagnosing import diagnostics


@file_rule("int32-narrowing", severity=Severity.ERROR)
def int32_narrowing(unit: Unit) -> Iterator[Diagnostic]:
    """An element count, stride or dimension ends up in 32 bits.

    Sizes have 64 bits. Kept in an `int`, cast to one, returned as one, built up in one or accumulated from an
    `int` seed, a size wraps with no warning: the kernel skips data, or indexes before its buffer.

    ```cpp
    const int n = x.numel();
    int rows = 1;
    for (int i = 0; i < axis; ++i) rows *= dims[i];
    auto total = std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<int>());
    ```

    Use `int64_t` for the variable and for all that it flows into, or first check that same size against
    `INT_MAX`. It is an error for a count or a stride, and a warning for a single dimension. Ranks, axes,
    counts of tensors and clamped values are not sizes.
    """
    return diagnostics(unit, "int32-narrowing")
