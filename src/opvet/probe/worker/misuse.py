"""Ways to make a call wrong in one argument. Some leave it valid, which does no harm."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from opvet.probe.model.arrays import array_for
from opvet.probe.model.call import INTEGER_DTYPES, MOST_LITERAL_VALUES, Call, TensorSpec, holds_tensor
from opvet.probe.model.case import ConditionKind
from opvet.probe.model.operator import Operator
from opvet.probe.model.titles import subject_words
from opvet.probe.worker.arguments import Argument, arguments_of

# Past the pages around any small tensor, and yet cheap where it is a valid size.
_FAR = 20_011
_FARTHEST = 1 << 30  # for an axis, which indexes memory that has no guard page
_AXIS = re.compile(r"axis|axes|^dims?\d?$|_dim$|perm|source|destination")
_COUNT = re.compile(r"len|num|count|size|shape|repeat|times|ptr|crows|section")


@dataclass(frozen=True)
class Misuse:
    call: Call
    condition: ConditionKind
    when: str
    may_exhaust: bool = False


def misuses(call: Call, operator: Operator) -> Iterator[Misuse]:
    for index, spec in enumerate(call.tensors):
        yield from _of_shape(call, index)
        if spec.dtype in INTEGER_DTYPES and 0 < spec.size <= MOST_LITERAL_VALUES:
            yield from _of_integers(call, index)
        if len(call.tensors) > 1:
            other = replace(spec, dtype="int64" if spec.floating else "float32")
            yield Misuse(_swapped(call, index, other), "bad type", _when(spec.name, "of a wrong dtype"))
    for argument in arguments_of(call, operator):
        for condition, state, value in _other_values(argument, call):
            is_no_tensor = condition == "bad type" or (state == "empty" and holds_tensor(argument.value))
            if is_no_tensor and operator.is_compiled:
                continue  # Paddle's binding converts the arguments, and the op has no say in that
            yield Misuse(argument.set_to(value), condition, _when(argument.name, state), state == "too large")


def _when(name: str, state: str) -> str:
    return f"when {subject_words([name])} {state}"


def _longest(call: Call) -> int:
    return max((size for spec in call.tensors for size in spec.shape), default=1)


def _swapped(call: Call, index: int, spec: TensorSpec) -> Call:
    tensors = list(call.tensors)
    tensors[index] = spec
    return replace(call.with_tensors(tensors), dimensions=())


def _of_shape(call: Call, index: int) -> Iterator[Misuse]:
    spec = call.tensors[index]
    shape = spec.shape
    ranks = [shape[1:], shape[-1:], (), (2, *shape)] if shape else [(3,)]
    sizes = [
        (*shape[:axis], other, *shape[axis + 1 :])
        for axis, size in enumerate(shape)
        for other in (1, size - 1, 2 * _longest(call) + 1)
        if other > 0
    ]
    for state, shapes in (("of a wrong rank", ranks), ("of a wrong size", sizes)):
        for other in dict.fromkeys(shapes):
            if other != shape:
                resized = _swapped(call, index, spec.resized(other))
                yield Misuse(resized, "mismatch" if other else "scalar", _when(spec.name, state))


def _of_integers(call: Call, index: int) -> Iterator[Misuse]:
    spec = call.tensors[index]
    values = array_for(spec, call.seed).ravel().tolist()
    condition: ConditionKind = "bad count" if _COUNT.search(spec.name) else "bad index"
    bounds = sorted({size for other in call.tensors for size in other.shape if size > max(values)})
    for value in (_FAR, -_FAR, -1, 0, *bounds[:2]):
        changed = (*values[:-1], value)
        wrong = replace(spec, values=changed, low=min(changed), high=max(changed), form="exact")
        yield Misuse(_swapped(call, index, wrong), condition, _when(spec.name, "out of range"), value == _FAR)


def _other_values(argument: Argument, call: Call) -> Iterator[tuple[ConditionKind, str, Any]]:
    value = argument.value
    is_list = isinstance(value, (list, tuple))
    if is_list and value:
        for state, other in (
            ("empty", value[:0]),
            ("too short", value[:-1]),
            ("too long", value + value[-1:]),
        ):
            yield "bad list", state, other
    if type(value) is int or (value is None and _AXIS.search(argument.name)):
        yield from _other_integers(argument.name, call)
    elif is_list and value and all(type(item) is int for item in value):
        for condition, state, number in _other_integers(argument.name, call):
            yield condition, state, [*value[:-1], number]
            yield condition, state, [number] * len(value)
    elif type(value) is float:
        for state, real in (("0", 0.0), ("negative", -1.5), ("NaN", math.nan), ("too large", 1e3)):
            yield "bad count", state, real
    if argument.is_given and not isinstance(value, (str, bool)):
        yield from (("bad type", "of a wrong type", other) for other in _other_types(value))


def _other_integers(name: str, call: Call) -> Iterator[tuple[ConditionKind, str, int]]:
    if _AXIS.search(name):
        rank = len(call.tensors[0].shape)
        yield from (("bad index", "out of range", axis) for axis in (rank, -rank - 2, _FARTHEST, -_FARTHEST))
        return
    longest = _longest(call)
    yield "bad count", "0", 0
    yield "bad count", "negative", -1
    yield "bad count", "negative", -2 * longest - 1
    yield "bad count", "too large", 2 * longest + 3


def _other_types(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)) and value:
        return [None, [*value[:-1], None], [*value[:-1], 1.5], value[0]]
    return [None, 2, [1, 2]] if holds_tensor(value) else [None, 1.5, "1", [value, value]]
