"""A call to one line of text, spelled as PaddleAPITest spells it."""

import math
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.model.call import Call, CurrentPlace, DType, TensorSpec


def format_call(call: Call) -> str:
    """The line, with no line break. The format keeps a tensor's shape and dtype, and not its values."""
    words = [*map(_spell, call.args), *(f"{name}={_spell(value)}" for name, value in call.kwargs.items())]
    return f"{call.api}({''.join(f'{word}, ' for word in words)})"


def _spell(value: Any) -> str:
    match value:
        case TensorSpec(strides=tuple(strides)):
            return f'Tensor({list(value.shape)},"{value.dtype}",is_contiguous=False,strides={list(strides)})'
        case TensorSpec():
            return f'Tensor({list(value.shape)},"{value.dtype}")'
        case DType():
            return f"Dtype({value.name})"
        case CurrentPlace():
            return "Place(cpu)"
        case list():
            return f"list[{''.join(f'{_spell(item)},' for item in value)}]"
        case tuple():
            return f"tuple({''.join(f'{_spell(item)},' for item in value)})"
        case slice():
            return f"slice({value.start},{value.stop},{value.step})"
        case complex():
            return f"complex({_spell(value.real)},{_spell(value.imag)})"
        case float() if math.isinf(value):
            return "math.inf" if value > 0 else "-math.inf"
        case str() if value.isprintable() and not ('"' in value and "'" in value):
            return f"'{value}'" if '"' in value else f'"{value}"'
    if value is None or value is Ellipsis or isinstance(value, (int, float)):
        return str(value)
    raise OpvetError(f"the line format has no way to write {value!r}")
