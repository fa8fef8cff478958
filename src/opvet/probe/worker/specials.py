"""A call with special values in place of its ordinary ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for, is_drawn
from opvet.probe.model.call import MOST_LITERAL_VALUES, Call, TensorSpec
from opvet.probe.model.case import ConditionKind
from opvet.probe.model.codec import Storable
from opvet.probe.model.operator import Operator
from opvet.probe.worker.arguments import arguments_of

PAST_FLOAT64 = 2**53 + 1
_LOGITS = 200.0  # exp overflows float32 here, and not float64
_EXTREME = {"float32": 1e25, "float64": 1e200}  # their squares overflow, and those of their inverses vanish
_USUAL_THRESHOLDS = (0.5, 1.0, -0.5, -1.0, 1.5, 2.5, 0.0, 3.0, -3.0, 6.0)
_MOST_INPUTS = 3


@dataclass(frozen=True)
class Oddity(Storable):
    """What is special about a call's values."""

    condition: ConditionKind
    when: str
    ordinary: Call  # the call that it was made from
    is_extreme: bool = False  # the squares of its values overflow or vanish

    @property
    def is_finite(self) -> bool:
        return self.condition not in ("nan", "infinite")

    @property
    def is_scaled(self) -> bool:
        return self.condition in ("magnitude", "tiny")

    def is_open_for(self, call: Call) -> bool:
        """LAPACK does not say what comes of NaN or an infinity."""
        return not self.is_finite and ".linalg." in call.api


def with_values(call: Call, arrays: dict[int, Array]) -> Call:
    tensors = list(call.tensors)
    for index, array in arrays.items():
        values = [float(f"{v:.5g}") if isinstance(v, float) else v for v in np.ravel(array).tolist()]
        tensors[index] = replace(tensors[index], values=tuple(values), form="special")
    return call.with_tensors(tensors)


def in_float64(call: Call) -> Call:
    """Its real data, with the very same values."""
    tensors = list(call.tensors)
    for i, (spec, array) in enumerate(zip(call.tensors, arrays_for(call))):
        if (
            i not in call.data_inputs
            or not spec.size
            or array.dtype.kind not in "fi"
            or spec.dtype == "float64"
        ):
            continue
        if spec.floating and is_drawn(spec) and spec.size > MOST_LITERAL_VALUES:
            tensors[i] = replace(spec, dtype="float64")  # too many to list; they differ only by rounding
        else:
            tensors[i] = replace(
                spec, dtype="float64", values=tuple(np.ravel(array).tolist()), form="special"
            )
    return call.with_tensors(tensors)


def _is_free(spec: TensorSpec) -> bool:
    return spec.form not in ("constant", "probabilities", "sorted") and 0 < spec.size <= MOST_LITERAL_VALUES


def special_reals(call: Call, operator: Operator) -> Iterator[tuple[Oddity, Call]]:
    inputs = {
        i: array.astype("float64")
        for i, (spec, array) in enumerate(zip(call.tensors, arrays_for(call)))
        if spec.dtype in _EXTREME and _is_free(spec)
    }
    if not inputs or call.is_complex:
        return
    first = next(iter(inputs))
    for value in (math.nan, math.inf, -math.inf):
        oddity = (
            Oddity("nan", "on NaN", call) if math.isnan(value) else Oddity("infinite", "on an infinity", call)
        )
        # Vector code takes the first elements, and scalar code the last.
        forms = [{i: _with_one(inputs[i], value, 1)} for i in list(inputs)[:_MOST_INPUTS]]
        forms += [{i: _with_one(array, value, place) for i, array in inputs.items()} for place in (0, -1)]
        forms.append({first: np.full_like(inputs[first], value)})
        yield from ((oddity, with_values(call, form)) for form in forms)
    extreme = _EXTREME[call.tensors[first].dtype]
    for size, oddity in (
        (_LOGITS, Oddity("magnitude", "on large values", call)),
        (extreme, Oddity("magnitude", "on huge values", call, is_extreme=True)),
        (1 / extreme, Oddity("tiny", "on tiny values", call, is_extreme=True)),
    ):
        scaled = {i: array * (size / (np.abs(array).max() or 1)) for i, array in inputs.items()}
        forms = [scaled, {first: scaled[first]}]
        if not call.tensors[first].form:
            forms.append({first: -scaled[first]})
        yield from ((oddity, with_values(call, form)) for form in forms)
    if not call.tensors[first].form:
        edges = np.resize(_thresholds(call, operator), inputs[first].shape)
        yield Oddity("threshold", "at an exact threshold", call), with_values(call, {first: edges})


def _with_one(array: Array, value: float, place: int) -> Array:
    changed = array.copy()
    changed.flat[place % array.size] = value
    return changed


def _thresholds(call: Call, operator: Operator) -> list[float]:
    """The call's own real options come first, where a float holds them exactly."""
    options = [a.value for a in arguments_of(call, operator) if type(a.value) in (int, float) and a.value]
    exact = [float(value) for value in options if abs(value) < 100 and (value * 16.0).is_integer()]
    return list(dict.fromkeys([*(sign * value for value in exact for sign in (1, -1)), *_USUAL_THRESHOLDS]))


def _ranks(array: Array) -> Array:
    """In the array's order, with no ties."""
    return array.ravel().argsort(kind="stable").argsort().reshape(array.shape)


def special_integers(call: Call) -> Iterator[tuple[Oddity, Call]]:
    """For a call whose data is int32 or int64."""
    inputs = {i: arrays_for(call)[i].astype("int64") for i in call.data_inputs if _is_free(call.tensors[i])}
    if not 0 < len(inputs) <= 2:  # more of them describe a graph
        return
    first = next(iter(inputs))
    limits = np.iinfo(call.tensors[first].dtype)
    forms: list[dict[int, Array]] = []
    if limits.bits == 64:
        # The inputs pass 2^53, or their products do, or their powers.
        for start in (PAST_FLOAT64, 2**27 + 1):
            shifted = {i: start + _ranks(array) for i, array in inputs.items()}
            forms += [shifted, {first: shifted[first]}]
        forms.append({i: 13 + array % 3 for i, array in inputs.items()})
    yield from ((Oddity("big integer", "past 2^53", call), with_values(call, form)) for form in forms)
    oddity = Oddity("big integer", "at an integer's limit", call)
    for limit in (limits.min, limits.max):
        for other in (-1, 0, 2):
            form = {i: _with_one(array, limit if i == first else other, 0) for i, array in inputs.items()}
            yield oddity, with_values(call, form)
