"""The case of a call that runs on the plain build, and that discovery did not find again with a patch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from opvet.probe.model.case import Trial
from opvet.probe.model.program import Program
from opvet.probe.worker.survival import Survives

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class StillRuns(Survives):
    """Checks ask only about calls that run, so a patch that refuses every call would look clean."""

    def examine(self, program: Program, lab: Lab) -> None:
        lab.insist(self.trial(program))

    def trial(self, program: Program) -> Trial:
        return Trial(program, when=self.when, expected="a result, as without the patch")
