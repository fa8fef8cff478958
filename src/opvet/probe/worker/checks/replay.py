"""A line of a call file crashes or hangs when run as written.

It runs only with `--calls`. A Python error is a refusal: the line may be for another device or version.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from opvet.probe.model.case import Check, Trial
from opvet.probe.model.program import ANY_STAGE, Program
from opvet.probe.model.settings import REPLAY

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class Replay(Check):
    name = REPLAY
    rank = 0

    def examine(self, program: Program, lab: Lab) -> None:
        lab.hold(Trial(program, may_refuse=ANY_STAGE, expected="a result or a Python error"))
