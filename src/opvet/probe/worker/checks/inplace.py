"""An in-place operator differs from its out-of-place twin, or an out-of-place one changes its input.

The in-place form must leave the twin's values in its target, in the twin's dtype or the target's own, and
give the twin's gradients, with an input frozen too. On a view it must write through to the viewed tensor and
touch nothing else there; with a new dtype, it must leave that tensor alone. Under `to_static` the argument
must hold the new values afterwards.

Remedy: read each element before overwriting it, save what backward needs, and honour the target's strides.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from opvet.probe.model import conditions
from opvet.probe.model.arrays import arrays_for, base_of, part_of
from opvet.probe.model.call import HALF_DTYPES
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import (
    COARSE_TOLERANCE,
    TOLERANCE,
    Equals,
    HasDtype,
    same_gradients,
    same_results,
)
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import FORWARD, LAYOUTS, Layout, Program
from opvet.probe.model.settings import Settings
from opvet.probe.worker.views import shared_cause
from opvet.reference.precision import round_to_dtype

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_TARGET = Subject("result")


@dataclass(frozen=True)
class InPlace(Check):
    name = "inplace"
    rank = 70
    builds_graphs = True

    ask: Literal["inputs", "twin", "view", "to_static"]
    twin: str = ""
    layout: Layout = "offset"

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        for turn, variant in enumerate(operator.variants):
            call, program = variant.call, variant.program
            if not operator.in_place:
                if variant.kind != "dtype":
                    yield Case(cls("inputs"), program.forward)
                continue
            if operator.twin:
                more = conditions.with_some_frozen(variant.program) if variant.is_basic else []
                yield from (Case(cls("twin", operator.twin), each) for each in [program, *more])
            if variant.outputs[0].shape != call.tensors[0].shape:
                continue  # it changes the shape, and writes nothing
            # Paddle hands a C++ custom op a contiguous copy of a view.
            for layout in LAYOUTS if variant.kind != "dtype" and not operator.is_compiled else ():
                if conditions.differs_as_view(layout, call.tensors[0].shape):
                    yield Case(cls("view", layout=layout), program.forward)
            if turn == 0:
                yield Case(cls("to_static"), program.forward)

    def examine(self, program: Program, lab: Lab) -> None:
        plain, arrays = lab.reference(program.forward), arrays_for(program.call)
        if self.ask == "inputs":
            unchanged = [
                Equals("changes its input", Subject("input", i), a, 0, 0) for i, a in enumerate(arrays)
            ]
            lab.hold(Trial(program, unchanged))
            return
        require_repeatable(program)
        if self.ask == "twin":
            self._against_twin(program, lab)
        elif self.ask == "view":
            self._through_view(program, plain, lab)
        elif not np.array_equal(plain.results[0], arrays[0]):
            expect = same_results("leaves its target unchanged or wrong", plain.results[:1])
            compiled = replace(program.direct, to_static=True)
            lab.hold(Trial(compiled, expect, FORWARD, "under to_static", cause="to_static"))

    def _against_twin(self, program: Program, lab: Lab) -> None:
        target = program.call.tensors[0]
        call = replace(program.call, api=self.twin, on_copy=False)
        twin = replace(program, call=call, backward=replace(program.backward, only=0))
        wanted = lab.attempt(twin.forward)
        if wanted.error:
            raise NotRun("it has no out-of-place twin that takes this call")
        if wanted.outputs[0].size != target.size:
            return  # the twin broadcasts the target, which no in-place op can
        dtypes = HasDtype(
            "leaves its target in a wrong dtype", _TARGET, (wanted.outputs[0].dtype, target.dtype)
        )
        trial = Trial(replace(program, yields_target=True), [dtypes], expected=f"what {self.twin} gives")
        seen = lab.hold(trial)
        if seen.error:
            return
        dtype = seen.outputs[0].dtype
        tolerance = COARSE_TOLERANCE if dtype in HALF_DTYPES else TOLERANCE
        expect = same_results("differs from its twin", [round_to_dtype(wanted.results[0], dtype)], tolerance)
        lab.hold(replace(trial, expect=expect))
        if program.wrt:
            lab.hold(
                replace(
                    trial, expect=same_gradients("gives a wrong gradient", lab.reference(twin), tolerance)
                )
            )

    def _through_view(self, program: Program, plain: Observation, lab: Lab) -> None:
        call, result = program.call, plain.outputs[0]
        expect = same_results("gives a wrong result", plain.results[:1])
        if result.dtype == call.tensors[0].dtype and result.shape == call.tensors[0].shape:
            base = base_of(arrays_for(call)[0], self.layout)
            part_of(base, self.layout)[...] = plain.results[0]
            expect.append(Equals("leaves wrong values in the viewed tensor", Subject("base"), base))
        viewed = replace(conditions.viewed(program.direct, self.layout, [0]), yields_target=True)
        cause = shared_cause(call, [0], result)
        trial = Trial(viewed, expect, when="on a view", expected="the same as on a copy", cause=cause)
        if not lab.hold(trial).error and result.dtype != call.tensors[0].dtype:
            base = base_of(arrays_for(call)[0], self.layout)  # it cannot hold values of the new dtype
            spared = Equals("leaves wrong values in the viewed tensor", Subject("base"), base)
            lab.hold(replace(trial, expect=[spared], cause="base of a new dtype"))

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.to_static
