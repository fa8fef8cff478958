"""An operator fails under automatic mixed precision, or strays far from float32.

Each call runs forward and backward under O1 and O2, in float16 and bfloat16. An in-place op or an item
assignment also runs with a target and a value of different dtypes; the target must stay the same tensor,
in its own dtype. Eager AMP does nothing on the CPU, so there the call runs as a static program, and a case
into which AMP put no cast is not run. Nor is one whose low-precision kernel the CPU lacks.

Remedy: register the low-precision kernels, forward and backward, and accumulate in float32. AMP cannot cast
around an in-place op, so cast the value and never the target.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model import conditions
from opvet.probe.model.arrays import array_for, is_drawn
from opvet.probe.model.call import MOST_LITERAL_VALUES, SET_ITEM, Call, TensorSpec
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import COARSE_TOLERANCE, Equals, Expectation, HasDtype, same_results
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Amp, Program, Static
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import Settings
from opvet.reference.precision import round_to_dtype
from opvet.target.messages import is_foreign_exception, lacks_static_kernel

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_MODES = [(level, dtype) for level in ("O1", "O2") for dtype in ("float16", "bfloat16")]
_FLOAT16_LIMIT = 6e4  # beyond it, float16 overflows by right
_ROUGH_TOLERANCE = 0.25


@dataclass(frozen=True)
class MixedPrecision(Check):
    name = "amp"
    rank = 80
    builds_graphs = True

    level: str
    dtype: str
    low: int | None = None  # for an in-place op: the input that comes in the low precision
    only_eagerly: bool = False  # a script that builds no static program never meets static AMP

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if operator.is_wrapper and not operator.in_place and not settings.thorough:
            return
        seen = set()
        for variant in operator.variants:
            floats = [i for i, spec in enumerate(variant.call.tensors) if spec.floating]
            form = (variant.kernels, len(floats))
            if (
                not floats
                or variant.call.is_complex
                or variant.kind in ("dtype", "scalar-tensor")
                or form in seen
            ):
                continue
            seen.add(form)
            call = conditions.with_dtype(variant.call, "float32")
            program = Program(call, variant.gradients, magnitudes=operator.magnitudes_of(variant))
            lows = [None] if not operator.in_place else floats[:2] if floats[0] == 0 else []
            yield from (Case(cls(level, dtype, low), program) for level, dtype in _MODES for low in lows)

    @classmethod
    def plan_as_made(cls, operator: Operator, usage: CallUsage) -> Iterator[Case]:
        program = operator.as_made.contiguous
        call = program.call
        if usage.amp and not (operator.in_place or call.is_complex) and any(t.floating for t in call.tensors):
            program = replace(
                program.forward if usage.unused else program, call=conditions.with_dtype(call, "float32")
            )
            yield Case(cls(usage.amp.level, usage.amp.dtype, only_eagerly=not usage.to_static), program)

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        is_eager = lab.eager_amp_engages(self.level, self.dtype)
        if not is_eager and self.only_eagerly:
            raise NotRun("eager AMP does nothing on this device, so the call is not cast")
        if not is_eager and self.low is not None and program.call.api != SET_ITEM:
            raise NotRun("eager AMP does nothing on this device, and a static program has no in-place form")
        plain = replace(program, call=_representable(program.call, self.dtype))
        wanted = lab.reference(plain)
        tensors = [
            replace(t, dtype=self.dtype) if i == self.low else t for i, t in enumerate(plain.call.tensors)
        ]
        # Promotion is the default, but given float32 alone it leaves O2 nearly nothing to cast.
        amp = Amp(self.level, self.dtype, promote=self.low is not None)
        cast = replace(plain, call=plain.call.with_tensors(tensors), amp=amp)
        trial = Trial(
            replace(cast, yields_target=self.low is not None),
            when="under AMP",
            expected="about what float32 gives",
        )
        if not is_eager:
            static = replace(
                cast, call=replace(cast.call, on_copy=False), static=Static(), outputs=wanted.outputs
            )
            trial = replace(trial, program=static)
            _require_static_casts(trial, program, self.dtype, lab)
        seen = lab.hold(trial)
        if not seen.error:
            expect = _near_float32(wanted, seen) if self.low is None else _keeps_target(tensors[0], wanted)
            lab.hold(replace(trial, expect=expect))

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.amp is not None


def _representable(call: Call, dtype: str) -> Call:
    """Inputs that the cast leaves as they are, so that only the op's own error is measured."""
    tensors = list(call.tensors)
    for i, spec in enumerate(tensors):
        if spec.floating and is_drawn(spec):
            tensors[i] = replace(spec, form="coarse" if spec.trainable else spec.form)
        elif spec.floating and spec.size <= MOST_LITERAL_VALUES:
            values = round_to_dtype(array_for(spec, call.seed), dtype).ravel().tolist()
            tensors[i] = replace(spec, values=tuple(values), form="exact")
    return call.with_tensors(tensors)


def _require_static_casts(trial: Trial, plain: Program, dtype: str, lab: Lab) -> None:
    if not lab.has_static_amp():
        raise NotRun("eager AMP does nothing on this device, and this Paddle has no static AMP")
    before = lab.attempt(replace(plain.direct, static=Static(runs=False)))
    if before.error:
        raise NotRun("it cannot be built as a static program")
    seen = lab.observe(replace(trial, program=replace(trial.program.forward, static=Static(runs=False))))
    if not seen.error and seen.ops.count("cast") <= before.ops.count("cast"):
        raise NotRun("AMP inserted no cast")
    error = seen.error or lab.observe(trial).error
    if error and lacks_static_kernel(error.message):
        raise NotRun("this device has no such low-precision kernel")
    if error and is_foreign_exception(error.summary) and dtype == "bfloat16" and not lab.cpu_has_bfloat16():
        raise NotRun("this CPU cannot run oneDNN's bfloat16 kernels")


def _near_float32(wanted: Observation, seen: Observation) -> list[Expectation]:
    expect: list[Expectation] = []
    for subject, value in wanted.values.items():
        if subject in seen.values and value.array is not None and value.array.dtype.kind == "f":
            scale = max(1.0, float(np.abs(value.array).max(initial=0)))
            if scale < _FLOAT16_LIMIT:
                fault = f"gives a {subject.kind} far from float32's"
                expect.append(Equals(fault, subject, value.array, _ROUGH_TOLERANCE, _ROUGH_TOLERANCE * scale))
    return expect


def _keeps_target(target: TensorSpec, wanted: Observation) -> list[Expectation]:
    dtype = HasDtype("changes its target's dtype", Subject("result"), (target.dtype,))
    return [dtype, *same_results("leaves wrong values in its target", wanted.results[:1], COARSE_TOLERANCE)]
