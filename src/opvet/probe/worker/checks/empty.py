"""An operator mishandles a tensor with no elements.

A zero goes into each axis of each input, alone and together with the axes that must match it. Options and
sizes that give an empty result from full inputs are tried too. Emptiness is combined with other dtypes,
views, frozen inputs and scalars passed as tensors. Forward and backward run on poisoned memory.

It reports signals, uninitialised values, wrong output shapes, and gradients that are missing, misshapen or
not zero. The right shape is extrapolated from the same call at small sizes. A clean refusal is no defect,
but it is a warning where NumPy's function of the same meaning gives an answer, or where only backward
refuses. So is a gradient of NaN.

Remedy: allocate every output, fill those that have elements, and only then return early. Test the tensor
that the remaining work reads.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model import conditions
from opvet.probe.model.call import INTEGER_DTYPES, Call, Dimension
from opvet.probe.model.case import Case, Check, NotRun, Trial
from opvet.probe.model.expectations import (
    Equals,
    Expectation,
    HasShape,
    Present,
    Refused,
    Written,
    same_results,
)
from opvet.probe.model.observation import Observation, Subject, Value
from opvet.probe.model.operator import Operator, Variant
from opvet.probe.model.program import BACKWARD, FORWARD, RESIZED, Program, Shape
from opvet.probe.model.settings import Settings
from opvet.probe.worker.laws import extrapolate_shapes
from opvet.probe.worker.numpy_twin import numpy_answer, twin_agrees
from opvet.target import memory

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

# Options that count or bound the result's elements, so that zero asks for none.
_COUNTS = ("ends", "length", "repeats", "repeat_times", "k")
_SAFE = "a result or a Python error"


@dataclass(frozen=True)
class Empty(Check):
    name = "empty"
    rank = 10

    axes: Dimension = ()  # with none, the program is taken as it is, for its empty result
    numpy: str = ""
    shapes_follow_law: bool = True
    only_if_result_is_empty: bool = False

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        for variant in operator.variants:
            if variant.kind == "dtype" and not settings.thorough and _repeats_its_kind(operator, variant):
                continue
            numpy = "" if variant.kind == "dtype" else operator.numpy
            check, program = cls((), numpy, not operator.shape_follows_values), variant.program
            yield from (Case(replace(check, axes=axes), program) for axes in _axes_to_empty(variant))
            if variant.kind != "example":
                continue
            if not variant.gradients and any(output.size == 0 for output in variant.outputs):
                # The emptiness may be what broke its backward.
                program = replace(program, wrt=_gradients_of_siblings(operator, variant))
            yield from (Case(check, replace(program, call=call)) for call in _empty_results(variant))
            for axes in variant.call.dimensions if variant.call.least_size() == 1 else ():
                yield Case(replace(check, only_if_result_is_empty=True), conditions.resized(program, axes, 1))
        for variant in operator.paired_variants(settings):
            for turn, axes in enumerate(variant.call.dimensions):
                check = cls(axes, shapes_follow_law=not operator.shape_follows_values)
                companions = conditions.with_some_frozen(variant.program) + conditions.with_views(
                    variant.program, turn
                )
                yield from (Case(check, companion) for companion in companions)

    def examine(self, program: Program, lab: Lab) -> None:
        if self.only_if_result_is_empty and not _gives_empty_result(lab.attempt(program.forward, RESIZED)):
            return
        emptied, wanted = program, list(program.wrt)
        if self.axes:
            emptied, plain = conditions.resized(program, self.axes, 0), lab.reference(Program(program.call))
            if program.views or program.frozen:
                full = lab.reference(program)
                if full.shapes != plain.shapes:
                    raise NotRun("it goes wrong on these views without an empty tensor too")
                wanted = list(full.gradients)
        when = "on an empty tensor" if self.axes else "when its result is empty"
        trial = Trial(emptied.forward, may_refuse=FORWARD, when=when, expected=_SAFE)
        seen = lab.observe(trial)
        valid, shapes = self._learn(program.call, lab) if self.axes and not seen.error else (True, None)
        lab.hold(replace(trial, expect=_sound_results(seen, shapes if self.shapes_follow_law else None)))
        if self.axes and self.numpy:
            self._against_numpy(program.call, replace(trial, may_refuse=()), lab)
        if program.wrt and not seen.error:
            _judge_backward(replace(trial, program=emptied), wanted if valid else None, lab)

    def _learn(self, call: Call, lab: Lab) -> tuple[bool, list[Shape] | None]:
        """Whether the call is still valid at size zero, and if these axes act as a batch, the shapes then."""
        first = lab.reference(Program(call))
        if self.axes not in call.dimensions:
            return False, None
        unit = call.size_of(self.axes)
        sizes = [unit, 2 * unit, 3 * unit, 5 * unit]
        seen = [first.shapes]
        for size in sizes[1:]:
            larger = lab.attempt(Program(call.resized(self.axes, size)), RESIZED)
            if larger.error:
                return False, None
            seen.append(larger.shapes)
        shapes = extrapolate_shapes(sizes, seen, 0)
        # Any other law may bend before zero, as a window count does, or min(rows, columns) at size 1.
        follows = all(5 * unit in shape or 0 in shape for shape in seen[-1])
        if shapes and follows and all(0 in shape for shape in shapes) and first.outputs[0].size:
            if _has_indices(call):
                return True, shapes
            one = lab.attempt(Program(call.resized(self.axes, 1)), RESIZED)
            if one.error or one.shapes == extrapolate_shapes(sizes, seen, 1):
                return True, shapes
        return not _has_indices(call.resized(self.axes, 0)), None

    def _against_numpy(self, full: Call, trial: Trial, lab: Lab) -> None:
        # A square example can agree with NumPy by chance, so a longer one must too.
        longer = [full.resized(axes, 2 * full.size_of(axes)) for axes in full.dimensions if axes == self.axes]
        if not all(
            twin_agrees(self.numpy, call, lab.attempt(Program(call), RESIZED)) for call in (full, *longer)
        ):
            return
        call, refused = trial.program.call, bool(lab.observe(trial).error)
        try:
            answers = [
                numpy_answer(self.numpy, call, filler) for filler in (memory.POISON, memory.OTHER_POISON)
            ]
        except IndexError:
            if _has_indices(call):
                refusal = Refused("accepts an index out of range", Subject("result"), "an error, as in NumPy")
                lab.hold(replace(trial, expect=[refusal], may_refuse=FORWARD, severity="warning"))
            return
        except Exception:
            return  # where NumPy refuses, an answer is a matter of convention
        if any(a.tobytes() != b.tobytes() for a, b in zip(*answers)) or (refused and not longer):
            return  # NumPy returns unwritten memory too, or the call may be invalid
        expected = f"shapes {[list(array.shape) for array in answers[0]]}, as NumPy's {self.numpy} gives"
        expect = same_results("differs from NumPy", answers[0], 1e-2)
        lab.hold(replace(trial, expect=expect, expected=expected, severity="warning" if refused else "error"))

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.call.has_empty_input


def _gives_empty_result(seen: Observation) -> bool:
    return not seen.error and any(output.size == 0 for output in seen.outputs)


def _sound_results(seen: Observation, shapes: list[Shape] | None) -> list[Expectation]:
    fault, expect = "gives the wrong shape", list[Expectation]()
    for k in range(len(shapes) if shapes else len(seen.outputs)):
        result = Subject("result", k)
        expect += [Present(fault, result), HasShape(fault, result, shapes[k] if shapes else None)]
    return expect + [
        Written("returns uninitialised memory", Subject("result", k)) for k in range(len(seen.outputs))
    ]


def _judge_backward(trial: Trial, wanted: list[int] | None, lab: Lab) -> None:
    """`wanted` must get a gradient. With None the sizes may not match, so backward need only be safe."""
    program = trial.program
    written = [Written("leaves a gradient uninitialised", Subject("gradient", i)) for i in program.wrt]
    if wanted is None:
        lab.hold(replace(trial, expect=written, may_refuse=FORWARD + BACKWARD))
        return
    trial = replace(trial, expected="gradients, since forward runs")
    error = lab.observe(trial).error
    is_deliberate = error is not None and "/infermeta/" in error.summary  # a refusal, though a late one
    seen = lab.hold(replace(trial, expect=written, severity="warning" if is_deliberate else "error"))
    used = [seen.outputs[k] for k in program.starts_from(seen.outputs)]
    for i in wanted if used and not seen.error else ():
        gradient, spec = Subject("gradient", i), program.call.tensors[i]
        if program.call.is_custom and not spec.size and gradient not in seen.values:
            continue  # Paddle drops the empty gradient of a custom op's optional input
        expect = [
            Present("gives no gradient", gradient),
            HasShape("gives a misshapen gradient", gradient, spec.shape),
        ]
        if spec.size and all(output.size == 0 for output in used):
            expect.append(Equals("gives a gradient that is not zero", gradient, np.zeros(spec.shape), 0, 0))
        if any(expectation.violation(seen) for expectation in expect):
            value = seen.values.get(gradient)
            by_engine = value is None and not spec.size and not lab.empty_tensors_get_gradients()
            cause = "the autograd engine" if by_engine else ""
            lab.hold(
                replace(trial, expect=expect, cause=cause, severity="warning" if _is_nan(value) else "error")
            )


def _is_nan(gradient: Value | None) -> bool:
    """Whether all that is not zero is 0/0, which PyTorch also gives for some ops."""
    if gradient is None or gradient.array is None:
        return False
    return bool(gradient.array.any() and np.isnan(gradient.array[gradient.array != 0]).all())


def _has_indices(call: Call) -> bool:
    others = [spec for i, spec in enumerate(call.tensors) if i not in call.data_inputs]
    return call.api.endswith("item__") or any(spec.size and spec.dtype in INTEGER_DTYPES for spec in others)


def _repeats_its_kind(operator: Operator, variant: Variant) -> bool:
    """One template serves each kind of dtype, and a wrapper's kernels are tried under their own API."""
    dtypes = {variant.call.tensors[i].dtype for i in variant.call.data_inputs}
    return operator.is_wrapper or bool(dtypes & {"complex128", "int32", "int16", "int8", "uint8"})


def _gradients_of_siblings(operator: Operator, variant: Variant) -> tuple[int, ...]:
    names = [spec.name for spec in variant.call.tensors]
    siblings = (v for v in operator.variants if [spec.name for spec in v.call.tensors] == names)
    return next((v.gradients for v in siblings if v.gradients), ())


def _axes_to_empty(variant: Variant) -> Iterator[Dimension]:
    call = variant.call
    yield from call.dimensions[:1] if variant.kind == "dtype" else call.dimensions
    if variant.is_basic:
        axes = {
            (i, axis): size for i, spec in enumerate(call.tensors) for axis, size in enumerate(spec.shape)
        }
        yield from ((axis,) for axis in axes)
        for size in sorted(set(axes.values())):
            equal = tuple(axis for axis in axes if axes[axis] == size)
            yield equal
            yield from (tuple(own) for _, own in itertools.groupby(equal, key=lambda axis: axis[0]))


def _empty_results(variant: Variant) -> Iterator[Call]:
    call = variant.call
    if any(output.size == 0 for output in variant.outputs):
        yield call
    for name in _COUNTS:
        value = call.kwargs.get(name)
        if type(value) is int:
            yield replace(call, kwargs={**call.kwargs, name: 0})
        elif isinstance(value, (list, tuple)) and value and type(value[0]) is int:
            first = call.kwargs.get("starts", [0]) if name == "ends" else [0]
            if isinstance(first, (list, tuple)) and type(first[0]) is int:
                yield replace(call, kwargs={**call.kwargs, name: [first[0], *value[1:]]})
    if any(spec.dtype == "bool" for spec in call.tensors):
        yield call.with_tensors(
            [replace(t, values=(False,)) if t.dtype == "bool" else t for t in call.tensors]
        )
