"""The macros that register a kernel, and what their arguments mean."""

from typing import NamedTuple


class Form(NamedTuple):
    # The backends that the macro registers by itself, each with its condition; () if it takes one.
    backends: tuple[tuple[str, str], ...] = ()
    typed: bool = True  # it ends in a list of dtypes
    gradient_order: int | None = None  # set for custom ops, which take only a name


_DEVICES = (
    ("CPU", ""),
    ("GPU", "defined(PADDLE_WITH_CUDA) || defined(PADDLE_WITH_HIP)"),
    ("XPU", "defined(PADDLE_WITH_XPU)"),
)
_EVERY_BACKEND = (*_DEVICES, ("Custom", "defined(PADDLE_WITH_CUSTOM_DEVICE)"))

FORMS = {
    "PD_REGISTER_KERNEL": Form(),
    "PD_REGISTER_STRUCT_KERNEL": Form(),
    "PD_REGISTER_BUILTIN_KERNEL": Form(),
    "PD_REGISTER_PLUGIN_KERNEL": Form(),
    "PD_CUSTOM_KERNEL_REGISTER": Form(),
    "PD_BUILD_PHI_KERNEL": Form(),
    "PD_REGISTER_KERNEL_FOR_ALL_DTYPE": Form(typed=False),
    "PD_CUSTOM_KERNEL_REGISTER_FOR_ALL_DTYPE": Form(typed=False),
    "PD_REGISTER_GENERAL_KERNEL": Form(typed=False),  # until Paddle 2.4
    "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE": Form(_EVERY_BACKEND, typed=False),
    "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE_EXCEPT_CUSTOM": Form(_DEVICES, typed=False),
    "PD_BUILD_OP": Form(typed=False, gradient_order=0),
    "PD_BUILD_GRAD_OP": Form(typed=False, gradient_order=1),
    "PD_BUILD_DOUBLE_GRAD_OP": Form(typed=False, gradient_order=2),
}
GRADIENT_SUFFIXES = ("", "_grad", "_grad_grad")  # what a custom op's name gains, by its order
# Every form has one of these in its name, so a file with none needs no closer look.
MARKERS = ("PD_REGISTER_", "PD_BUILD_", "PD_CUSTOM_KERNEL_REGISTER")
