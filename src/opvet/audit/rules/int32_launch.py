from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Severity, Unit, file_rule
from opvet.audit.int32.diagnosis import diagnostics
from opvet.findings import Impact


@file_rule("int32-launch", severity=Severity.ERROR, impact=Impact.WRONG_RESULT)
def int32_launch(unit: Unit) -> Iterator[Diagnostic]:
    """A grid has more blocks than CUDA allows.

    A grid's x holds at most 2^31 - 1 blocks, and its y and z only 65,535. Past that the launch fails, or the
    `dim3` wraps and most of the tensor is never touched.

    Reported:

    ```cpp
    void Launch(const at::Tensor& x) {
      int64_t num_tokens = x.size(0);
      Clear<<<dim3(x.numel()), 1>>>();  // error: int32-launch
      Clear<<<dim3(8, num_tokens), 32>>>();  // error: int32-launch
    }
    ```

    Put the long axis on x, or cap the grid and loop in the kernel. A y or z is an error when it counts
    elements, rows or tokens, and a warning for a batch or a dimension whose name says nothing.

    Not reported:

    ```cpp
    void Launch(const at::Tensor& x) {
      Clear<<<dim3((x.numel() + 255) / 256), 256>>>();
      Clear<<<dim3(8, std::min<int64_t>(x.size(0), 65535)), 32>>>();
    }
    ```
    """
    return diagnostics(unit, "int32-launch")
