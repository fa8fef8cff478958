"""What a declaration's type says of its value."""

import re

from opvet.audit.empty.values import (
    INTEGER,
    LOCAL,
    SCALAR,
    Buffer,
    Dims,
    Extent,
    Instance,
    Size,
    Tensor,
    Value,
    any_of,
    size_of,
)
from opvet.source.syntax import Node, TypeRef

_TENSOR = re.compile(r"\b(?:Dense|LoD|SparseCoo|SparseCsr)?Tensor\b")
_INTEGER = re.compile(r"\b(?:u?int(?:\d+_t)?|s?size_t|unsigned|long|short|dim3|Index(?:T|Type)|index_t)\b")
_HOLDERS = ("vector", "optional")


def is_tensor(declared: TypeRef) -> bool:
    spelled = (
        declared.arguments[0] if declared.last_name in _HOLDERS and declared.arguments else declared.name
    )
    return "Tensor" in spelled and "Eigen" not in spelled and bool(_TENSOR.search(spelled))


def is_output(declared: TypeRef) -> bool:
    if declared.last_name in _HOLDERS:
        return "*" in declared.arguments[0] and "const" not in declared.arguments[0]
    return bool(declared.pointers) and not declared.const


def is_integer(declared: TypeRef) -> bool:
    return not declared.pointers and bool(_INTEGER.search(declared.name))


def parameter_value(parameter: Node) -> Value:
    name, declared = parameter.text, parameter.type
    if declared is None:
        return None
    if is_tensor(declared):
        return Tensor(name)
    if is_integer(declared):
        return size_of(name, SCALAR)
    if declared.last_name == "DDim":
        return Dims(name)
    return Buffer("", frozenset({Extent(name)})) if declared.pointers == 1 else None


def converted(value: Value, declared: TypeRef | None) -> Value:
    """A value after a cast, or after it is stored in a variable of that type."""
    if declared is None or declared.name.startswith(("auto", "decltype")):
        return value
    if is_integer(declared):
        return value if isinstance(value, Size) else INTEGER
    return (
        None
        if isinstance(value, Size) and declared.name != "bool" and "Config" not in declared.name
        else value
    )


def constructed(name: str, declared: TypeRef, arguments: list[Value], *, braces: bool) -> Value:
    """A variable that is declared with these constructor arguments, or with none."""
    first = arguments[0] if arguments else None
    if is_tensor(declared):
        return first if isinstance(first, Tensor) else Tensor(f"{LOCAL}{name}")
    if is_integer(declared):
        return first if len(arguments) == 1 and isinstance(first, Size) else any_of(arguments)
    if declared.last_name == "vector" and isinstance(first, Size) and not braces:
        return Buffer("", first.zero_with)
    if len(arguments) == 1 and isinstance(first, Dims):
        return first
    return None if declared.pointers or declared.array else Instance(declared.last_name)
