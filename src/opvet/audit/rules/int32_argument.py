from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.int32.diagnosis import diagnostics
from opvet.audit.int32.fields import narrow_fields
from opvet.findings import Impact


@file_rule("int32-argument", severity=Severity.ERROR, impact=Impact.WRONG_RESULT)
def int32_argument(unit: Unit) -> Iterator[Diagnostic]:
    """A size is passed into a 32-bit parameter or field.

    The call converts it silently, and the declaration that shows this is often in another file. Calls,
    launches, a project's own launch macros, constructors and stores to a struct's fields are all followed.

    Reported:

    ```cpp
    __global__ void Scale(float* data, int n);
    void ScaleKernel(const DenseTensor& x, float* data) {
      Scale<<<grid, block>>>(data, x.numel());  // error: int32-argument
    }
    ```

    Widen the parameter or field and what uses it. Where it cannot change, as in cuBLAS, check the size
    against `INT_MAX` before the call. A parameter is one finding, which lists every call that cuts a size for
    it. A field named like `numel` or `batch_stride` that no audited code fills is a warning.

    Not reported:

    ```cpp
    __global__ void Scale(float* data, int64_t n);
    void ScaleKernel(const DenseTensor& x, float* data) {
      Scale<<<grid, block>>>(data, x.numel());
    }
    ```
    """
    yield from diagnostics(unit, "int32-argument")
    yield from narrow_fields(unit)
