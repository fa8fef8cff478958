"""Run all the cases of one job."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from opvet.probe import catalog, knowledge
from opvet.probe.catalog import Build
from opvet.probe.outcome import Outcome, confirm, run_case
from opvet.probe.settings import REPLAY
from opvet.probe.supervisor import Death, Worker
from opvet.probe.worker.case import Call, Case, Operator


@dataclass(frozen=True)
class Job:
    """One callable, with its docstring's calls or the user's own; or one line of a call file."""

    key: str
    names: tuple[str, ...]
    calls: tuple[Call, ...] = ()
    replay: bool = False
    done: frozenset[str] = frozenset()  # the keys of cases that an interrupted run finished


@dataclass(frozen=True)
class Result:
    key: str
    job: str
    api: str
    check: str
    outcome: Outcome
    confirmed: bool = False


@dataclass(frozen=True)
class JobDone:
    key: str
    names: tuple[str, ...]
    problem: str  # why it has no working call


def sweep(worker: Worker, build: Build, job: Job, emit: Callable[[Result | JobDone], None]) -> None:
    confirmed_causes: set[str] = set()

    def run(case: Case, key: str) -> Outcome:
        outcome, confirmed = _exempt_or_run(worker, case), False
        if outcome.doubtful or (outcome.failure and outcome.failure.cause not in confirmed_causes):
            outcome, confirmed = confirm(worker, case, outcome), True
        if outcome.failure and confirmed:
            confirmed_causes.add(outcome.failure.cause)
        emit(Result(key, job.key, job.names[0], case.check, outcome, confirmed))
        return outcome

    checks = [check for check in worker.settings.checks if check != REPLAY]
    if job.replay:
        problem = _why_not_replayed(worker, build, job.calls[0])
        if problem:
            emit(Result(job.key, job.key, job.names[0], REPLAY, Outcome("not_run", problem)))
        else:
            problem = run(Case(REPLAY, _as_written(worker, job.calls[0])), job.key).reason
        if problem or not checks:
            emit(JobDone(job.key, job.names, problem))
            return
    operator = _operator(worker, build, job)
    worker.refresh()
    for check in checks if operator.variants else ():
        try:
            cases = _plan(worker, check, operator)
        except Death as death:
            reason = f"its cases could not be planned: {death.log.strip().rpartition(chr(10))[2]}"
            emit(Result(f"{job.key} {check}", job.key, job.names[0], check, Outcome("not_run", reason)))
            continue
        for case in cases:
            if (key := case.key) not in job.done:
                run(case, key)
    emit(JobDone(job.key, job.names, operator.problem))


def _exempt_or_run(worker: Worker, case: Case) -> Outcome:
    reason = knowledge.why_exempt(case.call, case.check, case.params)
    return Outcome("not_run", reason) if reason else run_case(worker, case)


def _plan(worker: Worker, check: str, operator: Operator) -> list[Case]:
    with contextlib.suppress(Death):  # heap damage from the last case can strike here
        return list(worker.ask("plan", check=check, operator=operator))
    return list(worker.ask("plan", check=check, operator=operator))


def _operator(worker: Worker, build: Build, job: Job) -> Operator:
    if not job.calls:
        return catalog.operator_for(worker, build, job.names)
    api = job.calls[0].api
    twin = api.removesuffix("_") if api != (stem := api.removesuffix("_")) and stem[-1] != "_" else ""
    worker.refresh()
    return catalog.discover(worker, api, [], list(job.calls), twin=twin, vary=not job.replay)


def _why_not_replayed(worker: Worker, build: Build, call: Call) -> str:
    if not catalog.is_operator(build, call.api):
        return knowledge.why_not_probed(call.api) or "it names no tensor operator of this build"
    if sum(spec.size for spec in call.tensors) * 16 > worker.settings.max_memory:
        return "it needs more than --max-memory"
    return ""


def _as_written(worker: Worker, call: Call) -> Call:
    tensors = [replace(spec, name=f"x{index}") for index, spec in enumerate(call.tensors)]
    return replace(call.with_tensors(tensors), seed=worker.settings.seed)
