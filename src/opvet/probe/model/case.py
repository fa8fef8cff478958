"""What passes between a check and the engine."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

from opvet.probe.model.codec import Storable, digest
from opvet.probe.model.expectations import Expectation
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Output, Program, Stage
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import Settings
from opvet.target.memory import Side

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

Level = Literal["error", "warning", "note"]
ConditionKind = Literal[
    "amp",
    "batch",
    "complex",
    "decomposed",
    "dtype",
    "dynamic",
    "empty",
    "frozen",
    "large",
    "mismatch",
    "option",
    "other",
    "scalar",
    "static",
    "to_static",
    "unstrided",
    "unused",
    "view",
    "zero",
    # An argument that is wrong.
    "bad count",
    "bad index",
    "bad list",
    "bad type",
    # Special values.
    "big integer",
    "infinite",
    "long",
    "magnitude",
    "mixed",
    "nan",
    "threshold",
    "tiny",
    # Other ways to run.
    "predictor",
    "second",
]


class NotRun(Exception):
    """The question could not be put. The argument says why."""


class Check(Storable):
    """A check is a frozen dataclass in its own file of worker/checks. An instance is one of its questions."""

    name: ClassVar[str]
    rank: ClassVar[int]  # its place among the checks
    builds_graphs: ClassVar[bool] = False  # then a worker warms static mode up before it forks
    # It needs a spoiled call, another mode or PyTorch, so any other check shows the same defect better.
    yields_lead: ClassVar[bool] = False
    needs_results: ClassVar[bool] = True  # shrinking keeps to calls that run and give elements

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        """The cases for one API. It runs nothing."""
        return iter(())

    @classmethod
    def plan_as_made(cls, operator: Operator, usage: CallUsage) -> Iterator[Case]:
        """The cases for a call that a script makes. They add no condition that the script does not meet."""
        return iter(())

    @classmethod
    def has_cases_as_made(cls) -> bool:
        return "plan_as_made" in vars(cls)

    def examine(self, program: Program, lab: Lab) -> None:
        """Work out what should hold, and put that to `lab.hold`. Without that, the case does not apply."""
        raise NotImplementedError

    @classmethod
    def owns(cls, program: Program) -> bool:
        """Whether a death of this program belongs here, whichever check met it."""
        return False

    @property
    def rule(self) -> str:
        """The check that the case counts under."""
        return self.name

    @property
    def home(self) -> str:
        """The check that a finding's id is made from."""
        return self.name


@dataclass(frozen=True)
class Case(Storable):
    """One question about one program. The check adds its own condition to those that the program has."""

    check: Check
    program: Program

    @cached_property
    def key(self) -> str:
        return digest(self)


@dataclass(frozen=True)
class Trait(Storable):
    """What an experiment has shown of a failure, and its program alone does not."""

    kind: Literal["option", "dtype", "batch", "conjugate", "zero"]
    name: str = ""  # of the option, the dtype, or the input that needs a zero


@dataclass(frozen=True)
class Aids(Storable):
    """What a script needs besides its program."""

    poison: bool = False
    guard_pages: Side | None = None
    for_paddle_2: bool = False


@dataclass(frozen=True)
class Trial(Storable):
    """A program with what must hold of it. This is all that a script contains."""

    program: Program
    expect: Sequence[Expectation] = ()
    may_refuse: tuple[Stage, ...] = ()  # a Python error is no defect in these stages
    when: str = ""  # its condition, in the words of a title
    expected: str = "a result"  # for a death or an error, where no expectation had a say
    severity: Level = "error"  # of a wrong result or an error; a death is always an error
    cause: str = ""  # set where whatever goes wrong is known to share its cause with other APIs
    limit: str = ""  # a pattern for errors that only declare a limit
    hurried: bool = False  # a huge program that gets little time, and is not run if that is too little
    traits: tuple[Trait, ...] = ()
    aids: Aids | None = None  # with which its script was seen to fail
    condition: ConditionKind | None = None  # what `when` is about; each is a cause of its own
    may_exhaust: bool = False  # its arguments may honestly ask for more time or memory than there is

    def is_limit(self, message: str) -> bool:
        return bool(self.limit and re.search(self.limit, message))

    def of(self, program: Program) -> Trial:
        return replace(self, program=program)

    def expecting(self, expect: Sequence[Expectation]) -> Trial:
        return replace(self, expect=expect)

    def knowing(self, outputs: tuple[Output, ...]) -> Trial:
        """With the outputs that its script will refer to."""
        return self if self.program.outputs else replace(self, program=replace(self.program, outputs=outputs))


@dataclass(frozen=True)
class Holds(Check):
    """Asks a trial whose expectations are worked out already."""

    name = "holds"

    trial: Trial

    def examine(self, program: Program, lab: Lab) -> None:
        lab.hold(replace(self.trial, program=program))


def require_repeatable(program: Program) -> None:
    if program.call.reseed:
        raise NotRun("its result is random")
