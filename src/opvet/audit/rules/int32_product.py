from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.int32.diagnosing import diagnostics


@file_rule("int32-product", severity=Severity.ERROR)
def int32_product(unit: Unit) -> Iterator[Diagnostic]:
    """A 32-bit product serves as an offset, a subscript or a count.

    Each factor fits, but their product does not. The multiplication is done in the type of its operands, so
    storing the result in 64 bits comes too late.

    ```cpp
    int nthreads = batch * channels * height * width;
    const T* row = input + blockIdx.x * row_length;
    int64_t i = blockIdx.x * blockDim.x + threadIdx.x;
    ```

    Start the product in 64 bits: `static_cast<int64_t>(blockIdx.x) * blockDim.x`. Lane, tile and
    shared-memory arithmetic is not reported, nor is a thread index that is held to a 32-bit bound or runs
    in a small grid. It is a warning where little is seen: a block's index times a constant, with no bound;
    factors whose names do not suggest sizes; or a host object's fields that are only named like sizes.
    """
    return diagnostics(unit, "int32-product")
