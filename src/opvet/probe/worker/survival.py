"""The case of a program that killed the process while it was only meant to be learnt from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opvet.probe.model.case import Check, Trial
from opvet.probe.model.death import Fatal
from opvet.probe.model.program import ANY_STAGE, Program
from opvet.probe.worker.checks import checks_by_name

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_DEFAULT_HOME = "gradient"  # it also asks that forward survives


@dataclass(frozen=True)
class Survives(Check):
    needs_results = False

    counted_under: str
    owner: str
    when: str = ""

    @property
    def rule(self) -> str:
        return self.counted_under

    @property
    def home(self) -> str:
        return self.owner

    def examine(self, program: Program, lab: Lab) -> None:
        lab.hold(self.trial(program))

    def trial(self, program: Program) -> Trial:
        return Trial(program, may_refuse=ANY_STAGE, when=self.when, expected="a result or a Python error")


def survival_of(fatal: Fatal, checks: Sequence[str]) -> Survives:
    """It counts under the check that owns such a death or, if that was not chosen, under the first one."""
    owner = next(
        (name for name, check in checks_by_name().items() if check.owns(fatal.program)), _DEFAULT_HOME
    )
    return Survives(owner if owner in checks else checks[0], owner, fatal.when)
