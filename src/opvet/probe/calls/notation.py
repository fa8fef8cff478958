"""Calls as text: `paddle.gather(float32[4, 3], int64([0, 2]), axis=1)`.

`float32[4, 3]` is a tensor with drawn values, `float32[4, 3](0, 1)` draws them from that range, and
`int64([0, 2])` spells them out. `T[1:3]` and `T[1:3] = V` are item access. `coo[3, 4]` and `csr[3, 4]` are
sparse, an argument may be a call of Paddle itself, and `paddle.A(...).b(...)` calls a method. Text is parsed,
never evaluated.
"""

import ast
import threading
from typing import Any

import numpy as np

from opvet.errors import OpvetError
from opvet.probe.calls.sparse import STORAGES, sparse_tensor
from opvet.probe.model.call import (
    DTYPES,
    FLOATING_DTYPES,
    GET_ITEM,
    SET_ITEM,
    Call,
    CurrentPlace,
    DType,
    Inner,
    TensorSpec,
)
from opvet.probe.model.source import CURRENT_PLACE

_PARSING = threading.Lock()
_EXPECTED = "expected a call such as f(float32[2, 3], axis=0)"


def _parse_python(text: str) -> ast.Module:
    with _PARSING:  # in CPython 3.11, two threads in ast.parse at once raise SystemError
        return ast.parse(text)


def parse_call(text: str) -> Call:
    """It may name any function, so text from a user needs its `inner_calls` looked at."""
    try:
        (statement,) = _parse_python(text.strip()).body
        return _call(statement)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError) as error:
        raise OpvetError(f"cannot read the call {text[:200]!r}: {error}") from error


def _call(statement: ast.stmt) -> Call:
    match statement:
        case ast.Assign(targets=[ast.Subscript(value=target, slice=index)], value=value):
            return Call(SET_ITEM, (_value(target), _value(index), _value(value)))
        case ast.Expr(value=ast.Subscript(value=target, slice=index)):
            return Call(GET_ITEM, (_value(target), _value(index)))
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Call() as owner, attr=name)) as node):
            receiver, method = _inner(owner), _inner(node)
            return Call(f"{receiver.api}.{name}", (receiver, *method.args), method.kwargs)
        case ast.Expr(value=ast.Call(func=ast.Name() | ast.Attribute()) as node):
            whole = _inner(node)
            return Call(whole.api, whole.args, whole.kwargs)
    raise ValueError(_EXPECTED)


def _inner(node: ast.Call) -> Inner:
    if not all(keyword.arg for keyword in node.keywords):
        raise ValueError(_EXPECTED)
    args = tuple(_value(arg, turn) for turn, arg in enumerate(node.args))
    return Inner(ast.unparse(node.func), args, {str(word.arg): _value(word.value) for word in node.keywords})


def _value(node: ast.expr | None, turn: int = 0) -> Any:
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
        case ast.Subscript(value=ast.Name(id=storage), slice=sizes) if storage in STORAGES:
            return sparse_tensor(storage, _shape(_value(sizes)), turn)
        case ast.Call() if ast.unparse(node) == CURRENT_PLACE:
            return CurrentPlace()
        case ast.Call(func=ast.Attribute() as api) if ast.unparse(api).startswith("paddle."):
            return _inner(node)
        case ast.Call(func=ast.Subscript() as tensor, args=[low, high], keywords=[]):
            spec = _value(tensor)
            return TensorSpec(spec.shape, spec.dtype, None, float(_value(low)), float(_value(high)))
        case ast.Call(func=ast.Name(id=dtype), args=[values], keywords=[]) if dtype in DTYPES:
            return spec_of_array(np.array(_value(values), float if dtype in FLOATING_DTYPES else int), dtype)
    try:
        value = ast.literal_eval(node)
    except ValueError:
        raise ValueError(
            f"{ast.unparse(node)[:60]} is no tensor such as float32[2], and no plain value"
        ) from None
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
