"""A line of a call file crashes or hangs when run as written, or its recorded strides change its result.

It runs only with `--calls` or `--script`. A Python error is a refusal: the line may be for another device or
version. A call that a script has made also runs backward, and must write all of its results and gradients.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import arrays_for, as_held
from opvet.probe.model.call import HALF_DTYPES
from opvet.probe.model.case import Case, Check, Trial
from opvet.probe.model.expectations import (
    COARSE_TOLERANCE,
    TOLERANCE,
    Expectation,
    falls_short,
    same_gradients,
    same_results,
)
from opvet.probe.model.observation import Observation
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import ANY_STAGE, Program
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import REPLAY

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class Replay(Check):
    name = REPLAY
    rank = 0

    @classmethod
    def plan_as_made(cls, operator: Operator, usage: CallUsage) -> Iterator[Case]:
        yield Case(cls(), operator.as_made)

    def examine(self, program: Program, lab: Lab) -> None:
        trial = Trial(program, may_refuse=ANY_STAGE, expected="a result or a Python error")
        call = program.call
        seen = lab.hold_written(trial) if call.is_recorded else lab.hold(trial)
        if seen.error or all(spec.strides is None for spec in call.tensors):
            return
        held = [as_held(array, spec.strides) for spec, array in zip(call.tensors, arrays_for(call))]
        if call.api.endswith("_") and not np.array_equal(held[0], arrays_for(call)[0]):
            return  # it may write to a tensor whose elements overlap
        first, second = (lab.evaluate(program.contiguous, held) for _ in range(2))
        if not first.error and not falls_short(second, expect := _same_as(first)):  # or it is random
            lab.hold(replace(trial, expect=expect, when="on a view"))


def _same_as(seen: Observation) -> list[Expectation]:
    """Strides change the order of a sum, which shows in half precision."""
    is_coarse = any(output.dtype in HALF_DTYPES for output in seen.outputs)
    tolerance = COARSE_TOLERANCE if is_coarse else TOLERANCE
    return [
        *same_results("gives a wrong result", seen.results, tolerance),
        *same_gradients("gives a wrong gradient", seen, tolerance),
    ]
