"""How a case ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from opvet.probe.model.case import Case, Level, Trial
from opvet.probe.model.codec import Storable
from opvet.probe.model.death import DeathKind
from opvet.probe.model.program import Stage
from opvet.target.memory import Side

STATUSES = ("passed", "failed", "refused", "not_run")
Status = Literal["passed", "failed", "refused", "not_run", "not_applicable"]
_VERBS = {
    "signal": "dies",
    "exit": "exits",
    "hang": "hangs",
    "memory": "exhausts memory",
    "device": "causes a device error",
    "raises": "raises an error",
}


def fault_of(kind: DeathKind | Literal["raises"], stage: Stage) -> str:
    return _VERBS[kind] + (" in backward" if stage in ("backward", "gradients") else "")


@dataclass(frozen=True)
class Place(Storable):
    """A source line that the run itself has shown, so that no tree is needed for it."""

    path: str  # absolute
    line: int
    function: str
    seen_by: Literal["traceback", "definition", "sanitizer"]
    source: str = ""  # the line's text


@dataclass(frozen=True)
class Failure(Storable):
    case: Case
    trial: Trial  # with only the expectation that it broke
    kind: DeathKind | Literal["wrong", "raises"]
    stage: Stage
    fault: str
    happened: str
    expected: str
    launched: tuple[str, ...] = ()  # the call's forward kernels
    frame: str = ""  # where it died, and
    op: str = ""  # in which operator
    overrun: Side | None = None  # it died on the guard page at this side of a tensor
    needs_poison: bool = False  # the wrong value comes from fresh memory, which can be right by luck
    recurs: bool = True  # false for a death that needs the calls before it
    guilty: tuple[str, ...] = ()  # the kernels at fault, once that has been looked into
    places: tuple[Place, ...] = ()  # the most telling first
    stack: tuple[str, ...] = ()  # the C++ functions that it died or raised in, the outermost first
    method: str = ""  # the last C++ method of a tensor that the API called
    misinferred: bool = False  # its wrong shape is declared before any kernel runs
    thrown: str = ""  # as `Ending.thrown`
    # Only from a run of format 1, whose trial has the call alone: what was done to it, in words.
    steps: str | None = None

    @property
    def api(self) -> str:
        return self.case.program.call.api

    @property
    def is_custom(self) -> bool:
        return self.case.program.call.is_custom

    @property
    def is_death(self) -> bool:
        return self.kind not in ("wrong", "raises")

    @property
    def is_abort(self) -> bool:
        return self.kind == "signal" and self.happened == "SIGABRT"

    @property
    def in_backward(self) -> bool:
        return self.stage in ("backward", "gradients")

    @property
    def is_decomposed(self) -> bool:
        static = self.trial.program.static
        return bool(static and static.decomposed)

    @property
    def has_wrong_shape(self) -> bool:
        return self.kind == "wrong" and self.happened.startswith("shape")

    @property
    def severity(self) -> Level:
        if self.is_death:
            return "error" if self.recurs else "warning"
        return self.trial.severity


@dataclass(frozen=True)
class Outcome(Storable):
    status: Status
    reason: str = ""
    failure: Failure | None = None
