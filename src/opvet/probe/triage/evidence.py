"""From the failures with one cause to a small case, its kernel, and a script that is seen to fail."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opvet.probe.engine.catalog import Build
from opvet.probe.engine.cause import sole_kernel
from opvet.probe.engine.events import Evidence
from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.call import short_name
from opvet.probe.model.case import Aids
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import ROUNDS_TO_DIE
from opvet.probe.model.requests import RunScript
from opvet.probe.model.script import write_script
from opvet.probe.triage.blame import blamed
from opvet.probe.triage.shrink import shrink
from opvet.probe.triage.traits import with_traits
from opvet.probe.worker.survival import Survives
from opvet.target.messages import DEVICE_ERROR

_MOST_CANDIDATES = 3


def investigate(worker: Worker, build: Build, cause: str, failures: Sequence[Failure]) -> Evidence:
    candidates = sorted(failures, key=plainness)[:_MOST_CANDIDATES]
    second_best: tuple[Failure, str] | None = None
    for original in candidates:
        smaller = shrink(worker, original)
        for candidate in [smaller] if smaller is original else [smaller, original]:
            for failure, aids in _ways_to_show(
                worker, build, with_traits(worker, _with_frame(worker, candidate))
            ):
                script = write_script(failure, worker.settings, aids)
                ending = script_ending(worker, script, failure, aids)
                if ending and _is_alike(ending, failure):
                    return _evidence(worker, build, cause, failure, script)
                # Bad memory ends in a death one time, and in an error the next.
                if ending == "signal" or (failure.is_death and ending not in ("", "killed")):
                    second_best = second_best or (failure, script)
    # A process has died, whether or not a script can show it.
    if second_best is None and (death := next((f for f in candidates if f.is_death), None)):
        second_best = _with_frame(worker, death), ""
    return _evidence(worker, build, cause, *second_best) if second_best else Evidence(cause, None)


def _evidence(worker: Worker, build: Build, cause: str, failure: Failure, script: str) -> Evidence:
    return Evidence(cause, blamed(worker, build, failure), script)


def _with_frame(worker: Worker, failure: Failure) -> Failure:
    if failure.kind != "signal" or not failure.recurs:
        return failure
    if failure.is_abort:  # a damaged canary aborts too, long after the write at fault
        before = run_case(worker, failure.case, traced=True, guarded_side="start").failure
        if before and before.overrun:
            return before
    traced = failure if failure.frame else run_case(worker, failure.case, traced=True).failure
    return traced if traced and traced.fault == failure.fault else failure


def plainness(failure: Failure) -> tuple[object, ...]:
    """Sorts first the failure that shows its cause most directly."""
    call = failure.case.program.call
    return (
        not failure.recurs,
        not sole_kernel(failure),
        isinstance(failure.case.check, Survives),
        failure.is_abort,  # often late damage to the heap, which says little
        len(failure.launched),
        not any(spec.dtype in ("float32", "float64") for spec in call.tensors),
        short_name(call.api) not in failure.launched,
        call.api.startswith("paddle.Tensor.") + call.api.endswith("_"),
        len(failure.trial.when),
        len(call.kwargs),
        len(call.api),
        call.size,
        failure.case.key,
    )


def _ways_to_show(worker: Worker, build: Build, failure: Failure) -> Iterator[tuple[Failure, Aids]]:
    """The plainest first. An overrun goes straight to guard pages: without them, it kills by luck."""
    plain, described = Aids(for_paddle_2=build.described.is_paddle_2), build.described
    program = failure.trial.program
    attempts = (
        []
        if failure.overrun
        else [(failure, replace(plain, poison=failure.needs_poison and described.poisons))]
    )
    if (
        described.poisons
        and not failure.overrun
        and program.can_be_poisoned
        and worker.settings.device == "cpu"
    ):
        attempts.append((failure, replace(plain, poison=True)))
    if failure.kind == "signal" and described.guarded:
        attempts.append((failure, replace(plain, guard_pages=failure.overrun or "end")))
    if failure.kind == "signal" and not (program.huge or program.static):
        repeated = replace(
            failure, trial=replace(failure.trial, program=replace(program, rounds=ROUNDS_TO_DIE))
        )
        # Without guard pages, damage that kills late is seldom shown by one round.
        is_late = not described.guarded and (failure.is_abort or not failure.frame)
        attempts.insert(0 if is_late else len(attempts), (repeated, replace(plain, poison=described.poisons)))
    return ((replace(shown, trial=replace(shown.trial, aids=aids)), aids) for shown, aids in attempts)


def script_ending(worker: Worker, script: str, failure: Failure, aids: Aids) -> str:
    """How the script ends in a fresh process: with nothing, an error's summary, or the kind of a death."""
    with tempfile.TemporaryDirectory(prefix="opvet-") as folder:
        path = Path(folder, "repro.py")
        path.write_text(script, "utf-8")
        for _ in range(2):
            worker.refresh()
            try:
                return worker.ask(RunScript(str(path), replace(failure.trial, expect=()), aids.guard_pages))
            except Death as death:
                if death.kind != "killed":
                    return "hang" if death.detail == "SIGALRM" else death.kind
            finally:
                worker.refresh()  # a script leaves flags and modes behind
    return "killed"


def _is_alike(ending: str, failure: Failure) -> bool:
    if failure.kind == "device":
        return bool(re.search(DEVICE_ERROR, ending)) or ending.startswith(failure.happened.partition(" ")[0])
    if failure.kind == "memory":
        return ending == "memory" or ending.startswith("MemoryError")
    if failure.is_death:
        return ending == failure.kind
    return ending.startswith(
        "AssertionError:" if failure.kind == "wrong" else failure.happened.partition(" ")[0]
    )
