"""Dtypes as C++ spells them, and as Python does."""

import re
from collections.abc import Iterable

from opvet.errors import OpvetError
from opvet.registry.suggest import did_you_mean

# In display order, each with the spelling that every Paddle release accepts.
CPP_TYPES = {
    "bool": "bool",
    "int8": "int8_t",
    "int16": "int16_t",
    "int32": "int",
    "int64": "int64_t",
    "uint8": "uint8_t",
    "uint16": "uint16_t",
    "uint32": "uint32_t",
    "uint64": "uint64_t",
    "float8_e4m3fn": "phi::dtype::float8_e4m3fn",
    "float8_e5m2": "phi::dtype::float8_e5m2",
    "float16": "phi::dtype::float16",
    "bfloat16": "phi::dtype::bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "phi::dtype::complex<float>",
    "complex128": "phi::dtype::complex<double>",
    "pstring": "phi::dtype::pstring",
}
# What the FOR_ALL_DTYPE macros register; phi::KernelRegistrar skips the rest.
EVERY_DTYPE = tuple(name for name in CPP_TYPES if name not in {"uint16", "uint32", "uint64", "pstring"})
DIFFERENTIABLE = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")

_NAMESPACES = re.compile(r"\w*::|\s+")
_NAMES = {
    **{name: name for name in CPP_TYPES},
    **{_NAMESPACES.sub("", spelled): name for name, spelled in CPP_TYPES.items()},
    "int32_t": "int32",
    "short": "int16",
    "long": "int64",
    "longlong": "int64",
    "signedchar": "int8",
    "unsignedchar": "uint8",
    "unsigned": "uint32",
    "unsignedint": "uint32",
    "size_t": "uint64",
}
_ORDER = {name: place for place, name in enumerate(CPP_TYPES)}


def dtype_of(cpp_type: str) -> str | None:
    return _NAMES.get(_NAMESPACES.sub("", cpp_type))


def ordered(dtypes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(dtypes), key=lambda name: (_ORDER.get(name, len(_ORDER)), name)))


def checked(names: Iterable[str]) -> frozenset[str]:
    """The dtypes that a user named, in either language's spelling."""
    dtypes = set()
    for name in names:
        if (dtype := dtype_of(name.lower().removeprefix("paddle."))) is None:
            hint = did_you_mean(name, CPP_TYPES) or f"; the dtypes are {', '.join(CPP_TYPES)}"
            raise OpvetError(f"there is no dtype {name!r}{hint}")
        dtypes.add(dtype)
    return frozenset(dtypes)
