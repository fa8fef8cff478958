"""The macros that register a kernel, and what their arguments mean."""

import re
from typing import NamedTuple

from opvet.source.macros import Macro


class Form(NamedTuple):
    # The backends that the macro registers by itself, each with its condition; () if it takes one.
    backends: tuple[tuple[str, str], ...] = ()
    typed: bool = True  # it ends in a list of dtypes
    first_dtype: int = 4  # the number of arguments before the dtypes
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
    "PD_BUILD_NEW_PHI_KERNEL": Form(first_dtype=5),  # a shape function follows the kernel's
    "PD_REGISTER_KERNEL_FOR_ALL_DTYPE": Form(typed=False),
    "PD_CUSTOM_KERNEL_REGISTER_FOR_ALL_DTYPE": Form(typed=False),
    "PD_REGISTER_GENERAL_KERNEL": Form(typed=False),  # until Paddle 2.4
    "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE": Form(_EVERY_BACKEND, typed=False),
    "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE_EXCEPT_CUSTOM": Form(_DEVICES, typed=False),
    "PD_BUILD_OP": Form(typed=False, gradient_order=0),
    "PD_BUILD_GRAD_OP": Form(typed=False, gradient_order=1),
    "PD_BUILD_DOUBLE_GRAD_OP": Form(typed=False, gradient_order=2),
}
# Wrappers that projects copy from one another, for a tree that lacks their definition.
KNOWN_WRAPPERS = {
    "PD_BUILD_STATIC_OP": Macro("PD_BUILD_STATIC_OP", ("name",), False, "PD_BUILD_OP(static_op_##name)"),
}
# A call of such a macro that leads to none of the forms is listed as unread.
LOOKS_LIKE_A_FORM = re.compile(
    r"\bPD_(?:BUILD|REGISTER)_(?!BASE_KERNEL_NAME)(?:\w*KERNEL\w*|(?:\w*_)?OP(?:S|ERATOR)?(?:_\w*)?\b)"
    r"|\bPD_CUSTOM_KERNEL_REGISTER\w*"
)
GRADIENT_SUFFIXES = ("", "_grad", "_grad_grad")  # of a custom op, its gradient and its second gradient
# Every form has one of these in its name, so a file with none needs no closer look.
MARKERS = ("PD_REGISTER_", "PD_BUILD_", "PD_CUSTOM_KERNEL_REGISTER")
