"""What a sweep is given, and what it gives to the store."""

from dataclasses import dataclass

from opvet.probe.model.call import Call
from opvet.probe.model.failure import Failure, Outcome
from opvet.probe.model.program import Program
from opvet.probe.model.recording import CallUsage, ScriptLine


@dataclass(frozen=True)
class Job:
    """One callable, with its docstring's calls or the user's own; or one line of a call file."""

    key: str
    names: tuple[str, ...]
    calls: tuple[Call, ...] = ()
    replay: bool = False
    done: frozenset[str] = frozenset()  # the keys of cases that an interrupted run finished
    plain_programs: tuple[Program, ...] = ()  # those that run on the build without the patch
    reference: str = ""  # the one that a custom op's author has named
    usage: CallUsage | None = None  # for a line of a script's recording


@dataclass(frozen=True)
class Result:
    key: str
    job: str
    api: str
    check: str
    outcome: Outcome
    cause: str | None = None
    is_example: bool = False  # of its cause in this job, so the whole failure is stored


@dataclass(frozen=True)
class Reached:
    """A case has run this kernel."""

    kernel: str
    swapped: bool  # the patch's, and not the build's


@dataclass(frozen=True)
class JobDone:
    key: str
    names: tuple[str, ...]
    problem: str  # why it has no working call
    origins: tuple[ScriptLine, ...] = ()  # where a script makes its call


@dataclass(frozen=True)
class Evidence:
    cause: str
    failure: Failure | None  # None where a wrong result or an error did not show again in a script
    script: str = ""
