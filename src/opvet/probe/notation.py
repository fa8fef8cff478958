"""Calls as text: `paddle.gather(float32[4, 3], int64([0, 2]), axis=1)`.

`float32[4, 3]` is a tensor with drawn values, `float32[4, 3](0, 1)` draws them from that range, and
`int64([0, 2])` spells them out. `T[1:3]` and `T[1:3] = V` are item access. Text is parsed, never evaluated.
"""

import ast
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.errors import OpvetError
from opvet.probe.worker.case import DTYPES, FLOATING_DTYPES, Call, DType, TensorSpec, map_leaves

_PARSING = threading.Lock()
_GET, _SET = "paddle.Tensor.__getitem__", "paddle.Tensor.__setitem__"
_MOST_VALUES_SHOWN = 6


class _Code(str):
    """Text that stands in a container's repr as it is."""

    def __repr__(self) -> str:
        return str(self)


def literal(value: Any) -> str:
    """Python source for plain data."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {literal(item)}" for key, item in value.items()) + "}"
    return repr(map_leaves(value, lambda leaf: _Code(_leaf_literal(leaf))))


def _leaf_literal(value: Any) -> str:
    if isinstance(value, dict):
        return literal(value)
    if isinstance(value, DType):
        return f"paddle.{value.name}"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if isinstance(value, complex) and not np.isfinite(value):
        return f"complex({_leaf_literal(value.real)}, {_leaf_literal(value.imag)})"
    return "..." if value is Ellipsis else repr(value)


def describe(call: Call) -> str:
    return _expression(call, [_tensor_text(spec) for spec in call.tensors], lambda api: api)


def call_source(call: Call) -> list[str]:
    """The body of a function of the call's tensors. worker/binding.py's `bind` makes the same live."""
    names = [spec.name for spec in call.tensors]
    lines = [f"paddle.seed({call.seed})"] if call.reseed else []
    if call.on_copy:
        lines.append(f"{names[0]} = {names[0]}.clone()")
    expression = _expression(call, names, lambda api: api.rpartition(":")[2])
    if call.api == _SET:
        return [*lines, expression, f"return {names[0]}"]
    return [*lines, f"return {expression}"]


def _tensor_text(spec: TensorSpec) -> str:
    if not spec.floating and spec.values and 0 < spec.size <= _MOST_VALUES_SHOWN:
        return f"{spec.dtype}({np.resize(spec.values, spec.shape).astype(spec.dtype).tolist()})"
    return f"{spec.dtype}[{', '.join(map(str, spec.shape)) or '()'}]"


def _expression(call: Call, tensors: list[str], spell: Callable[[str], str]) -> str:
    args, kwargs = call.fill([_Code(text) for text in tensors])
    if call.api in (_GET, _SET):
        return f"{args[0]}[{_index_text(args[1])}]" + (f" = {literal(args[2])}" if call.api == _SET else "")
    words = [*map(literal, args), *(f"{name}={literal(value)}" for name, value in kwargs.items())]
    if not call.api.startswith("paddle.Tensor."):
        return f"{spell(call.api)}({', '.join(words)})"
    member = f"{words[0]}.{call.api.rpartition('.')[2]}"
    return member if member.endswith((".T", ".mT")) else f"{member}({', '.join(words[1:])})"


def _index_text(index: Any) -> str:
    if isinstance(index, tuple) and index:
        return ", ".join(map(_index_text, index)) + "," * (len(index) == 1)
    if not isinstance(index, slice):
        return literal(index)
    bounds = [index.start, index.stop] + ([] if index.step is None else [index.step])
    return ":".join("" if bound is None else str(bound) for bound in bounds)


def parse_python(text: str) -> ast.Module:
    with _PARSING:  # in CPython 3.11, two threads in ast.parse at once raise SystemError
        return ast.parse(text)


def parse_call(text: str) -> Call:
    try:
        (statement,) = parse_python(text.strip()).body
        return _call(statement)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError) as error:
        raise OpvetError(f"cannot read the call {text[:200]!r}: {error}") from error


def _call(statement: ast.stmt) -> Call:
    match statement:
        case ast.Assign(targets=[ast.Subscript(value=target, slice=index)], value=value):
            return Call(_SET, (_value(target), _value(index), _value(value)))
        case ast.Expr(value=ast.Subscript(value=target, slice=index)):
            return Call(_GET, (_value(target), _value(index)))
        case ast.Expr(value=ast.Call(func=ast.Name() | ast.Attribute() as api, args=args, keywords=keywords)):
            if all(keyword.arg for keyword in keywords):
                options = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
                return Call(ast.unparse(api), tuple(map(_value, args)), options)
    raise ValueError("expected a call such as f(float32[2, 3], axis=0)")


def _value(node: ast.expr | None) -> Any:
    match node:
        case None:
            return None
        case ast.List(elts=items):
            return [_value(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_value(item) for item in items)
        case ast.Slice(lower=start, upper=stop, step=step):
            return slice(_value(start), _value(stop), _value(step))
        case ast.Attribute(value=ast.Name(id="paddle"), attr=name) if name in DTYPES:
            return DType(name)
        case ast.Attribute(value=ast.Name(id="np"), attr="inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Attribute() as operand):
            return -_value(operand)
        case ast.Subscript(value=ast.Name(id=dtype), slice=sizes) if dtype in DTYPES:
            return TensorSpec(_shape(_value(sizes)), dtype)
        case ast.Call(func=ast.Subscript() as tensor, args=[low, high], keywords=[]):
            spec = _value(tensor)
            return TensorSpec(spec.shape, spec.dtype, None, float(_value(low)), float(_value(high)))
        case ast.Call(func=ast.Name(id=dtype), args=[values], keywords=[]) if dtype in DTYPES:
            return spec_of_array(np.array(_value(values), float if dtype in FLOATING_DTYPES else int), dtype)
    value = ast.literal_eval(node)
    if isinstance(value, (dict, set, bytes)):
        raise ValueError(f"a {type(value).__name__} cannot be an argument")
    return value


def _shape(sizes: Any) -> tuple[int, ...]:
    shape = sizes if isinstance(sizes, tuple) else (sizes,)
    if any(type(size) is not int or size < 0 for size in shape):
        raise ValueError(f"{sizes} is not a shape")
    return shape


def spec_of_array(array: np.ndarray, dtype: str) -> TensorSpec:
    values = tuple(array.ravel().tolist())
    return TensorSpec(array.shape, dtype, values, min(values, default=0), max(values, default=1), "exact")
