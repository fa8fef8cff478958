"""What the controller can ask of a worker, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from opvet.probe.model.call import Call
from opvet.probe.model.case import Case, Trial
from opvet.probe.model.codec import Storable
from opvet.probe.model.failure import Outcome
from opvet.probe.model.operator import Hints, Operator, Waiver
from opvet.probe.model.program import Program
from opvet.target.memory import Side

Reply = TypeVar("Reply")


class WorkerRequest(Storable, Generic[Reply]):
    pass


@dataclass(frozen=True)
class Note(Storable):
    """What a worker is about to do. The controller reads it only when the worker is slow or dead."""

    serial: int  # tells two runs of one program apart
    trial: Trial | None = None
    case: Case | None = None
    own: bool = False  # the case's own trial, and not a run that it learns from


@dataclass(frozen=True)
class SwappedKernel(Storable):
    """A kernel of `Settings.library`."""

    name: str
    fits: bool  # it takes the arguments that the build passes
    kept: tuple[str, ...]  # the dtypes and layouts for which its backend still has the build's own kernel


@dataclass(frozen=True)
class Description(Storable):
    version: str
    commit: str
    callables: list[list[str]]  # each one's names, the usual one first
    replayable: list[str]  # operators that only a call file brings in
    kernels: list[str]  # the live registry's names
    poisons: bool  # whether fresh memory can be poisoned
    guarded: bool  # whether tensors end at guard pages
    is_paddle_2: bool
    device_kernels: list[str]  # those that are registered for the device
    swapped: tuple[SwappedKernel, ...] = ()


@dataclass(frozen=True)
class Describe(WorkerRequest[Description]):
    extra: list[str]
    replayable_modules: list[str]


@dataclass(frozen=True)
class FindMentions(WorkerRequest[list[str]]):
    """Gives those of `apis` whose code may call an operator that is named like one of `kernels`."""

    apis: list[str]
    kernels: list[str]


@dataclass(frozen=True)
class RunExamples(WorkerRequest[None]):
    """Streams each call of `api`, or of one of `names`, in its docstring, just before that is made."""

    api: str
    names: list[str]


@dataclass(frozen=True)
class Discover(WorkerRequest[Operator]):
    operator: Operator  # with the programs known to be fatal, which are not run
    hints: Hints
    recorded: list[Call]
    supplied: list[Call]


@dataclass(frozen=True)
class TryExample(WorkerRequest[str]):
    """Gives the reason, if a custom op's example does not run as it is given, or its reference does not."""

    call: Call
    reference: str  # by default, the one that is named after the op, if its file has one


@dataclass(frozen=True)
class Finished(Storable):
    key: str
    rule: str
    outcome: Outcome


@dataclass(frozen=True)
class RunChecks(WorkerRequest[None]):
    """Streams a `Finished` for each case."""

    operator: Operator
    checks: tuple[str, ...]
    waivers: tuple[Waiver, ...]
    done: list[str]  # the keys of cases to pass over
    fatal: list[Program]


@dataclass(frozen=True)
class RunCase(WorkerRequest[Outcome]):
    case: Case
    waivers: tuple[Waiver, ...]
    fatal: list[Program]
    traced: bool = False  # a crash prints its C++ stack; only a fresh process can promise that
    needs_results: bool = False  # the case does not apply if its program's results are empty
    guarded_side: Side = "end"


@dataclass(frozen=True)
class RunScript(WorkerRequest[str]):
    """Gives the error that the script ends with, if any."""

    path: str
    trial: Trial  # for its limits
    guarded_side: Side | None


@dataclass(frozen=True)
class Ready(Storable):
    """A fresh process takes requests."""

    pid: int
    guarded: range  # the addresses of its guarded tensors


@dataclass(frozen=True)
class Answer(Storable):
    """Ends a request. Whatever else comes before it is an item of its stream."""

    value: Any = None


@dataclass(frozen=True)
class Abandoned(Storable):
    """The process is about to end itself."""

    reason: str
    by_device: bool  # for an error of the device, which may stick to it; otherwise opvet itself cannot go on


@dataclass(frozen=True)
class Ended(Storable):
    code: int  # as subprocess gives it
