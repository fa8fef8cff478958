"""Run all the cases of one job."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from opvet.probe import catalog, knowledge
from opvet.probe.catalog import Build
from opvet.probe.outcome import Outcome, confirm, run_encoded
from opvet.probe.settings import REPLAY
from opvet.probe.supervisor import Death, Worker
from opvet.probe.worker.case import NEEDS_MEMORY, Call, Case, Operator, dumps, loads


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


Emit = Callable[[Result | JobDone], None]


def sweep(worker: Worker, build: Build, job: Job, emit: Emit) -> None:
    cases = _Cases(worker, job, emit)
    checks = [check for check in worker.settings.checks if check != REPLAY]
    problem = cases.replay(build) if job.replay else ""
    if checks and not problem:
        operator = _operator(worker, build, job)
        problem, encoded = operator.problem, dumps(operator)
        worker.refresh()
        for check in checks if operator.variants else ():
            cases.run_check(check, encoded)
    emit(JobDone(job.key, job.names, problem))


class _Cases:
    """Runs one job's cases. The first failure of each cause is confirmed in a fresh process."""

    def __init__(self, worker: Worker, job: Job, emit: Emit) -> None:
        self._worker, self._job, self._emit = worker, job, emit
        self._confirmed: set[str] = set()

    def replay(self, build: Build) -> str:
        """Run the job's line as written. Gives the reason, where it does not run."""
        (call,) = self._job.calls
        if reason := _why_not_replayed(self._worker, build, call):
            self._record(self._job.key, REPLAY, Outcome("not_run", reason))
            return reason
        return self._run(self._job.key, REPLAY, dumps(Case(REPLAY, _as_written(self._worker, call)))).reason

    def run_check(self, check: str, operator: str) -> None:
        try:
            cases = self._plan(check, operator)
        except Death as death:
            last_words = death.log.strip().rpartition("\n")[2]
            outcome = Outcome("not_run", f"its cases could not be planned: {last_words}")
            self._record(f"{self._job.key} {check}", check, outcome)
            return
        may_be_exempt = knowledge.has_exemptions(self._job.names[0], check)
        for key, text in cases.items():
            if key in self._job.done:
                continue
            if may_be_exempt and (reason := knowledge.why_exempt(loads(text))):
                self._record(key, check, Outcome("not_run", reason))
            else:
                self._run(key, check, text)

    def _plan(self, check: str, operator: str) -> dict[str, str]:
        with contextlib.suppress(Death):  # heap damage from the last case can strike here
            return dict(self._worker.ask("plan", check=check, operator=operator))
        return dict(self._worker.ask("plan", check=check, operator=operator))

    def _run(self, key: str, check: str, text: str) -> Outcome:
        outcome = run_encoded(self._worker, text)
        first = outcome.doubtful or bool(outcome.failure and outcome.failure.cause not in self._confirmed)
        if first:
            outcome = confirm(self._worker, loads(text), outcome)
        if outcome.failure:
            self._confirmed.add(outcome.failure.cause)
        self._record(key, check, outcome, confirmed=first)
        return outcome

    def _record(self, key: str, check: str, outcome: Outcome, *, confirmed: bool = False) -> None:
        self._emit(Result(key, self._job.key, self._job.names[0], check, outcome, confirmed))


def _operator(worker: Worker, build: Build, job: Job) -> Operator:
    if not job.calls:
        return catalog.operator_for(worker, build, job.names)
    api = job.calls[0].api
    twin = api[:-1] if knowledge.family(api) != knowledge.short_name(api) else ""
    worker.refresh()
    return catalog.discover(worker, api, [], list(job.calls), twin=twin, vary=not job.replay)


def _why_not_replayed(worker: Worker, build: Build, call: Call) -> str:
    if not catalog.is_operator(build, call.api):
        return knowledge.why_not_probed(call.api) or "it names no tensor operator of this build"
    if sum(spec.size for spec in call.tensors) * 16 > worker.settings.max_memory:
        return NEEDS_MEMORY
    return ""


def _as_written(worker: Worker, call: Call) -> Call:
    tensors = [replace(spec, name=f"x{index}") for index, spec in enumerate(call.tensors)]
    return replace(call.with_tensors(tensors), seed=worker.settings.seed)
