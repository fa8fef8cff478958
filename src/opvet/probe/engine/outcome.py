"""Run one case, and make a failure of a death."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from opvet.files import read_text
from opvet.probe.apis import table
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.case import Case, Trial
from opvet.probe.model.death import BY_LIMIT, Ending, Fatal
from opvet.probe.model.failure import Failure, Outcome, Place, fault_of
from opvet.probe.model.program import Program
from opvet.probe.model.requests import RunCase
from opvet.probe.model.settings import NEEDS_MEMORY, NEEDS_NAMING, NEEDS_TIME
from opvet.target.memory import Side
from opvet.target.messages import NO_INFER_FUNCTION, Crash, read_crash, uncaught_error
from opvet.target.sanitizer import lines_of, read_report

_MOST_TRIES = 5
_NO_REPORT = Crash()


def run_case(
    worker: Worker,
    case: Case,
    *,
    traced: bool = False,
    fatal: Sequence[Program] = (),
    needs_results: bool = False,
    guarded_side: Side = "end",
) -> Outcome:
    """With `traced`, it runs alone in a fresh process, and a death has its frame."""
    avoided, waivers = list(fatal), table.waivers(case.program.call.api)
    reason = "the process dies before the question can be put"
    for _ in range(_MOST_TRIES):
        if traced:
            worker.refresh()
        try:
            return worker.ask(RunCase(case, waivers, avoided.copy(), traced, needs_results, guarded_side))
        except Death as death:
            met, trial = fatal_of(death), death.note.trial
            if met and trial and death.note.own:
                return _outcome_in_log(worker, case, trial, met.ending, death.log, guarded_side)
            if met:
                avoided.append(met.program)
            elif death.kind == "killed":
                reason = f"its worker was killed from outside ({death.detail})"
    return Outcome("not_run", reason)


def _outcome_in_log(
    worker: Worker, case: Case, trial: Trial, ending: Ending, log: str, side: Side
) -> Outcome:
    """With what Paddle's signal handler, or a sanitizer, has printed."""
    settings = worker.settings
    if settings.sanitizer_runtimes and (report := read_report(log)):
        places = tuple(
            Place(path, line, function, "sanitizer", _text_of(path, line))
            for path, line, function in lines_of(report, settings.library, settings.library_files)
        )
        return outcome_of_death(case, trial, ending, overrun=report.overrun, places=places)
    crash = read_crash(log)
    on_guard_page = crash.address is not None and crash.address in worker.guarded
    return outcome_of_death(case, trial, ending, crash, side if on_guard_page else None)


def _text_of(path: str, line: int) -> str:
    with contextlib.suppress(OSError, IndexError):  # it may have been edited since it was compiled
        return read_text(Path(path)).split("\n")[line - 1].strip()
    return ""


def fatal_of(death: Death) -> Fatal | None:
    """None where no program is to blame."""
    trial = death.note.trial
    if trial is None or death.kind == "killed":
        return None
    thrown = uncaught_error(death.log) if trial.program.call.is_custom else ""
    return Fatal(trial.program, trial.when, Ending(death.kind, death.detail, death.step, thrown))


def outcome_of_death(
    case: Case,
    trial: Trial,
    ending: Ending,
    crash: Crash = _NO_REPORT,
    overrun: Side | None = None,
    places: tuple[Place, ...] = (),
) -> Outcome:
    if ending.kind in BY_LIMIT and trial.program.huge:  # it may honestly need more than it was given
        slow = NEEDS_NAMING if trial.hurried else NEEDS_TIME
        return Outcome("not_run", slow if ending.kind == "hang" else NEEDS_MEMORY)
    if ending.kind in BY_LIMIT and trial.may_exhaust:
        return Outcome("not_run", NEEDS_TIME if ending.kind == "hang" else NEEDS_MEMORY)
    # Paddle does not catch an error of a custom op's shape inference, so an abort is its way to refuse.
    if NO_INFER_FUNCTION in ending.thrown:
        return Outcome("not_run", "a static program needs its InferShape and InferDtype functions")
    if ending.thrown and ending.step.stage == "forward" and _may_refuse_to_build(trial.program):
        return Outcome("refused", ending.thrown)
    step = ending.step
    failure = Failure(
        case,
        trial.knowing(step.outputs),
        ending.kind,
        step.stage,
        fault_of(ending.kind, step.stage),
        ending.detail,
        trial.expected,
        step.launched,
        crash.frame,
        crash.op,
        overrun,
        places=places,
        thrown=ending.thrown,
    )
    return Outcome("failed", failure.fault, failure)


def _may_refuse_to_build(program: Program) -> bool:
    """With a huge size, or with one that is unknown and is not the batch."""
    static = program.static
    return static is not None and (bool(program.shapes) or any(axis for _, axis in static.unknown))
