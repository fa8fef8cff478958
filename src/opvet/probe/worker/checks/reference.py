"""An operator disagrees with opvet's NumPy reference, forward or backward.

A build can agree with itself and still be wrong. Pooling runs over drawn shapes, padding, ceil mode, layouts
and indices. Strided slices, item reads and item assignment run over drawn bounds and steps, in every dtype,
and over index expressions that mix slices, None, lists, masks and tensors, which NumPy judges.
Elementwise operators run on real and complex input. A pool whose last window lies wholly in the padding has
no right value, so there only the shape is judged, and backward need only be safe.

A custom op is judged by its author's reference, if it has one: on its examples, on their variations and at
sizes around block widths. Finite differences of the reference judge its gradient.

Remedy: compare with the function in `opvet.reference`.
"""

from __future__ import annotations

import inspect
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from opvet.probe.model import conditions
from opvet.probe.model.arrays import Array, arrays_for, incoming_gradient
from opvet.probe.model.call import DTYPES, Call, TensorSpec, is_custom, short_name
from opvet.probe.model.case import Case, Check, NotRun, Trial
from opvet.probe.model.expectations import Equals, Expectation, HasShape, same_results
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import FORWARD, Program
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import Settings
from opvet.probe.worker.indexing import draw_indexing, feature_of, is_judged_by_numpy, places_of
from opvet.probe.worker.pools import PoolingApi, attributes_of, pool_of
from opvet.probe.worker.reference_judge import ReferenceJudge
from opvet.reference.elementwise import elementwise_backward, elementwise_forward
from opvet.reference.lookup import elementwise_rules
from opvet.reference.pooling import pool_backward, pool_forward, pool_indices
from opvet.reference.precision import sum_to_shape
from opvet.reference.slicing import (
    set_value_backward,
    set_value_forward,
    slice_index,
    strided_slice_backward,
    strided_slice_forward,
)
from opvet.reference.windows import pool_is_defined, pool_shape

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_DRAWS = 72
_INDEX_DRAWS = 300
_SLICING = ("strided_slice", "__getitem__", "__setitem__")
_WITH_GRADIENT = ("float32", "float64", "complex64", "complex128")
_EXPECTED = "what the reference gives"
_RESULT = Subject("result")


@dataclass(frozen=True)
class Reference(Check):
    name = "reference"
    rank = 110

    rule_name: str = ""  # of an elementwise op
    slicing: dict[str, Any] | None = None  # the attributes of a slice; with neither, it is a pool
    indexing: bool = False  # or a drawn index expression
    function: str = ""  # or a custom op, with this reference

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if is_custom(operator.api):
            check = cls(function=operator.reference)
            programs = _own_programs(operator) if operator.reference else [operator.variants[0].program]
            yield from (Case(check, operator.without_statistics(program)) for program in programs)
            return
        name = short_name(operator.api)
        chance = random.Random(f"{operator.api} {settings.seed}")
        if pool := pool_of(operator.api, operator.parameters):
            for _ in range(_DRAWS):
                yield Case(cls(), Program(replace(pool.draw(chance), seed=settings.seed), (0,)))
        elif name in _SLICING:
            for dtype in itertools.islice(itertools.cycle(DTYPES), 2 * _DRAWS):
                call, attributes = _draw_slice(operator.api, dtype, chance)
                wrt = tuple(range(len(call.tensors))) if dtype in _WITH_GRADIENT else ()
                yield Case(cls(slicing=attributes), Program(replace(call, seed=settings.seed), wrt))
            for _ in range(_INDEX_DRAWS if name.endswith("item__") else 0):
                if drawn := draw_indexing(operator.api, chance):
                    drawn = replace(drawn, seed=settings.seed)
                    yield Case(cls(indexing=True), Program(drawn, drawn.trainable_inputs))
        elif name in elementwise_rules():
            for variant in operator.variants:
                if all(spec.dtype in _WITH_GRADIENT for spec in variant.call.tensors):
                    yield Case(cls(name), variant.program)

    @classmethod
    def plan_as_made(cls, operator: Operator, usage: CallUsage) -> Iterator[Case]:
        program, name = operator.as_made.forward.contiguous, short_name(operator.api)
        call = program.call
        is_precise = all(spec.dtype in _WITH_GRADIENT for spec in call.tensors)
        if call.is_subscript and is_judged_by_numpy(call):
            yield Case(cls(indexing=True), program)
        elif is_precise and pool_of(operator.api):
            yield Case(cls(), program)
        elif is_precise and name in elementwise_rules() and not operator.api.startswith("paddle._"):
            yield Case(cls(name), program)

    def examine(self, program: Program, lab: Lab) -> None:
        if program.call.is_custom:
            if not self.function:
                raise NotRun("it has no reference, so nothing judges its formula")
            ReferenceJudge(self.function, lab).judge(program)
        elif self.indexing:
            _judge_indexing(program, lab)
        elif self.slicing is not None:
            _judge_slice(program, self.slicing, lab)
        elif pool := pool_of(program.call.api):
            _judge_pool(program, pool, lab)
        else:
            _judge_elementwise(program, self.rule_name, lab)


def _own_programs(operator: Operator) -> Iterator[Program]:
    for variant in operator.variants:
        if variant.kind == "dtype" and not any(spec.floating for spec in variant.call.tensors):
            continue  # a reference for reals seldom rounds as integers do
        yield variant.program
        if variant.kind in ("example", "given"):
            yield from conditions.with_some_frozen(variant.program)
            yield from (conditions.resized(variant.program, axes, 0) for axes in variant.call.dimensions)
    yield from operator.widths


def _draw_slice(api: str, dtype: str, chance: random.Random) -> tuple[Call, dict[str, Any]]:
    shape = tuple(chance.choice([0, *range(1, 6), *range(2, 6)]) for _ in range(chance.randint(1, 3)))
    axes = sorted(chance.sample(range(len(shape)), chance.randint(1, len(shape))))
    steps = [chance.choice([1, 1, 2, 3, -1, -2]) for _ in axes]
    bounds = [
        sorted(chance.randint(0, shape[axis] + 1) for _ in "ab")[:: 1 if s > 0 else -1]
        for axis, s in zip(axes, steps)
    ]
    # The same places, some of them counted from the end.
    bounds = [
        [b - shape[axis] if b < shape[axis] and chance.random() < 0.4 else b for b in pair]
        for axis, pair in zip(axes, bounds)
    ]
    attributes = {
        "axes": axes,
        "starts": [b[0] for b in bounds],
        "ends": [b[1] for b in bounds],
        "strides": steps,
    }
    x = TensorSpec(shape, dtype, low=0, high=9)
    index = slice_index(len(shape), **attributes)
    if api.endswith("__getitem__"):
        return Call(api, (x, index)), attributes
    if not api.endswith("__setitem__"):
        return Call(api, (x,), attributes), attributes
    region = np.empty(shape)[index].shape
    value = tuple(chance.choice([size, size, 1]) for size in region)[chance.randint(0, len(region)) :]
    return Call(api, (x, index, replace(x, shape=value, name="value")), on_copy=True), attributes


def _incoming(program: Program, seen: Observation) -> Array:
    return incoming_gradient(seen.outputs[0].shape, seen.outputs[0].dtype, program.backward.varied)


def _gradients(wanted: Sequence[Array] | Mapping[int, Array], program: Program) -> list[Expectation]:
    return [
        Equals("gives a wrong gradient", Subject("gradient", i), np.asarray(wanted[i])) for i in program.wrt
    ]


def _judge_slice(program: Program, attributes: dict[str, Any], lab: Lab) -> None:
    call = program.call
    if call.api.endswith("strided_slice") and call.kwargs != attributes:
        return
    x, *value = arrays_for(call)
    wanted = set_value_forward(x, value[0], **attributes) if value else strided_slice_forward(x, **attributes)
    trial = Trial(
        program.forward, same_results("gives a wrong result", [wanted], 0), FORWARD, expected=_EXPECTED
    )
    seen = lab.hold(trial)
    if program.wrt and not seen.error and x.size:
        incoming = _incoming(program, seen)
        if value:
            gradients = list(set_value_backward(value[0], incoming, **attributes))
        else:
            gradients = [strided_slice_backward(x, incoming, **attributes)]
        lab.hold(replace(trial, program=program, expect=_gradients(gradients, program)))


def _judge_indexing(program: Program, lab: Lab) -> None:
    call = program.call
    (x, _, *value), _ = call.fill(arrays_for(call))
    places = places_of(call)
    wanted = x.copy() if value else x.ravel()[places]
    if value:
        wanted.ravel()[places] = value[0]
    feature = feature_of(call)
    trial = Trial(
        program.forward,
        same_results("gives a wrong result", [np.asarray(wanted)]),
        when=f"for {feature}",
        expected="what NumPy gives",
        cause=f"{short_name(call.api)} {feature}",
    )
    seen = lab.hold(trial)
    if seen.error or not program.wrt:
        return
    incoming, of_x = _incoming(program, seen), np.zeros(x.size)
    if value:
        of_x = incoming.ravel().copy()
        of_x[places] = 0
    else:
        np.add.at(of_x, places, incoming)
    gradients = {0: of_x.reshape(x.shape)}
    if value and isinstance(call.args[2], TensorSpec):
        gradients[len(call.tensors) - 1] = sum_to_shape(np.asarray(incoming.ravel()[places]), value[0].shape)
    expect = _gradients(gradients, program)
    # Once forward is right, the features share their grad kernels.
    lab.hold(replace(trial, program=program, expect=expect, when="", cause=""))


def _judge_pool(program: Program, pool: PoolingApi, lab: Lab) -> None:
    (x,), attributes = arrays_for(program.call), attributes_of(program.call)
    try:
        shape = tuple(pool_shape(x.shape, **attributes))
    except (ValueError, TypeError):
        return
    is_defined = pool_is_defined(x.shape, **attributes)
    expect: list[Expectation] = [HasShape("gives the wrong shape", _RESULT, shape)]
    if is_defined:
        expect.append(Equals("gives a wrong result", _RESULT, pool_forward(x, pool.kind, **attributes)))
    if is_defined and program.call.kwargs.get("return_mask"):
        expect.append(Equals("gives wrong indices", Subject("result", 1), pool_indices(x, **attributes)))
    options = sorted({"divisor_override", "exclusive", "return_mask"} & set(program.call.kwargs))
    trial = Trial(
        program.forward, expect, FORWARD, expected=_EXPECTED, cause=" ".join([pool.kind, *options[:1]])
    )
    seen = lab.hold(trial)
    if program.wrt and not seen.error:
        wanted = [pool_backward(x, _incoming(program, seen), pool.kind, **attributes)] if is_defined else []
        lab.hold(replace(trial, program=program, expect=_gradients(wanted, program) if wanted else []))


def _judge_elementwise(program: Program, name: str, lab: Lab) -> None:
    call, seen = program.call, lab.reference(program.forward)
    rule = elementwise_rules(for_complex=call.is_complex).get(name)
    has_text = any(isinstance(value, str) for value in call.kwargs.values())
    if rule is None or has_text or len(call.args) != len(call.tensors):
        return
    try:
        inspect.signature(rule).bind(*call.tensors, **call.kwargs)
    except TypeError:
        return
    arrays = arrays_for(call)
    wanted = elementwise_forward(rule, arrays, **call.kwargs)
    if not np.abs(wanted).max(initial=0) < 1e30:
        return
    when = "for complex input" if call.is_complex else ""
    lab.hold(Trial(program.forward, same_results("gives a wrong result", [wanted]), when=when))
    if program.wrt:
        gradients = elementwise_backward(rule, arrays, _incoming(program, seen), **call.kwargs)
        if all(np.isfinite(gradients[i]).all() for i in program.wrt):
            lab.hold(Trial(program, _gradients(gradients, program), when=when))
