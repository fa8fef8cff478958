from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.int32.diagnosis import diagnostics
from opvet.findings import Impact


@file_rule("int32-product", severity=Severity.ERROR, impact=Impact.MEMORY)
def int32_product(unit: Unit) -> Iterator[Diagnostic]:
    """A 32-bit product serves as an offset, a subscript or a count.

    Each factor fits, but their product does not. The multiplication is done in the type of its operands, so
    storing the result in 64 bits comes too late.

    Reported:

    ```cpp
    __global__ void Clear(float* out, int64_t numel) {
      int64_t i = blockIdx.x * blockDim.x + threadIdx.x;  // error: int32-product
      if (i < numel) out[i] = 0;
    }
    ```

    Start the product in 64 bits: `static_cast<int64_t>(blockIdx.x) * blockDim.x`. Lane, tile and
    shared-memory arithmetic is not reported, nor is a thread index that is held to a 32-bit bound or runs
    in a small grid. It is an error for an offset into a data tensor, and a warning for a number of rows, an
    offset within one sample, or one into a table or a layer's weights.

    Not reported:

    ```cpp
    __global__ void Clear(float* out, int64_t numel) {
      int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
      if (i < numel) out[i] = 0;
    }
    ```
    """
    return diagnostics(unit, "int32-product")
