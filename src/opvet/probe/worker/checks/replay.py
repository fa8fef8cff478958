"""A line of a call file crashes or hangs when run as written, or its recorded strides change its result.

It runs only with `--calls`. A Python error is a refusal: the line may be for another device or version.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import arrays_for, as_held
from opvet.probe.model.case import Check, Trial
from opvet.probe.model.expectations import same_results
from opvet.probe.model.program import ANY_STAGE, Program
from opvet.probe.model.settings import REPLAY

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class Replay(Check):
    name = REPLAY
    rank = 0

    def examine(self, program: Program, lab: Lab) -> None:
        trial = Trial(program, may_refuse=ANY_STAGE, expected="a result or a Python error")
        call = program.call
        if lab.hold(trial).error or all(spec.strides is None for spec in call.tensors):
            return
        copies = Program(call.with_tensors([replace(spec, strides=None) for spec in call.tensors]))
        held = [as_held(array, spec.strides) for spec, array in zip(call.tensors, arrays_for(call))]
        if call.api.endswith("_") and not np.array_equal(held[0], arrays_for(call)[0]):
            return  # it may write to a tensor whose elements overlap
        first, second = (lab.evaluate(copies, held) for _ in range(2))
        expect = [] if first.error or second.error else same_results("gives a wrong result", first.results)
        if expect and not any(expectation.violation(second) for expectation in expect):  # or it is random
            lab.hold(replace(trial, expect=expect, when="on a view"))
