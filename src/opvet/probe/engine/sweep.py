"""Run all the cases of one job."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from opvet.probe.apis import table
from opvet.probe.engine import catalog
from opvet.probe.engine.catalog import Build
from opvet.probe.engine.cause import cause_of, likeness, sole_kernel
from opvet.probe.engine.events import Job, JobDone, Reached, Result
from opvet.probe.engine.operators import Search, operator_for
from opvet.probe.engine.outcome import fatal_of, outcome_of_death, run_case
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.call import Call, family, short_name
from opvet.probe.model.case import Case
from opvet.probe.model.death import BY_LIMIT, Fatal
from opvet.probe.model.failure import Failure, Outcome
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import ROUNDS_TO_DIE, Program
from opvet.probe.model.requests import RunChecks
from opvet.probe.model.settings import NEEDS_MEMORY, REPLAY
from opvet.probe.worker.checks.replay import Replay
from opvet.probe.worker.continuity import StillRuns
from opvet.probe.worker.survival import Survives, survival_of

Emit = Callable[[Result | Reached | JobDone], None]
_MOST_STRIKES = 2
_USUAL_CHECK = "gradient"  # it also asks that forward works


def sweep(build: Build, worker: Worker, job: Job, emit: Emit) -> None:
    cases = _Cases(worker, job, emit)
    problem = (
        _check_as_made(cases, build, worker, job) if job.usage else _check_varied(cases, build, worker, job)
    )
    cases.emit_launches()
    emit(JobDone(job.key, job.names, problem, job.usage.origins if job.usage else ()))


def _check_as_made(cases: "_Cases", build: Build, worker: Worker, job: Job) -> str:
    """Gives the reason, where the call does not run."""
    (call,) = job.calls
    if reason := _why_not_replayed(worker, build, call):
        return reason
    examples: tuple[Program, ...] = ()
    if "peer" in worker.settings.checks and call.api in build.aliases:
        ordinary = operator_for(worker, build, build.aliases[call.api], vary=False)
        examples = tuple(ordinary.program_of(variant).forward for variant in ordinary.variants)
    worker.refresh()
    operator = replace(_operator(worker, build, job), examples=examples)
    cases.run_checks(operator, table.checks_for(call.api, worker.settings.checks, is_own_call=True))
    return operator.problem


def _check_varied(cases: "_Cases", build: Build, worker: Worker, job: Job) -> str:
    """Gives the reason, where it has no working call."""
    checks = [check for check in worker.settings.checks if check != REPLAY]
    problem = cases.replay(build) if job.replay else ""
    if checks and not problem:
        # In a sweep of the whole build a process serves a few APIs, since warming up is a fifth of its work.
        worker.refresh(spare_young=not (worker.settings.thorough or job.calls))
        operator = _operator(worker, build, job)
        if worker.settings.logs_kernels:  # what discovery has run is no case, and would not run again
            worker.refresh()
            worker.take_launches()
        problem = operator.problem
        if applicable := table.checks_for(operator.api, checks, is_own_call=bool(job.calls)):
            cases.run_checks(operator, applicable)
    return problem


class _Cases:
    """Runs one job's cases. Of the failures that look alike, the first is stored whole."""

    def __init__(self, worker: Worker, job: Job, emit: Emit) -> None:
        self._worker, self._job, self._emit = worker, job, emit
        self._done = set(job.done)
        self._fatal: dict[str, Program] = {}  # by text, since 1 == True == 1.0
        self._strikes: Counter[str] = Counter()
        self._deaths: list[tuple[Result, Failure]] = []
        self._causes: dict[tuple[object, ...], str] = {}
        self._reached: set[Reached] = set()

    def replay(self, build: Build) -> str:
        """Run the job's line as written. Gives the reason, where it does not run."""
        (call,) = self._job.calls
        if reason := _why_not_replayed(self._worker, build, call):
            outcome = Outcome("not_run", reason)
        else:
            outcome = run_case(self._worker, Case(Replay(), Program(_as_written(self._worker, call))))
        self._finish(self._job.key, REPLAY, outcome)
        self._settle_deaths()
        has_run = outcome.failure is not None and outcome.failure.kind == "wrong"
        return "" if has_run else outcome.reason

    def run_checks(self, operator: Operator, checks: list[str]) -> None:
        """The worker goes through the cases by itself. After a death, it goes on with those that are left."""
        for fatal in operator.fatal:
            self._finish_fatal(fatal, checks)
        self._run_lost_programs(operator, checks)
        operator, waivers = _seeded(operator, self._worker.settings.seed), table.waivers(operator.api)
        left = list(checks) if operator.variants else []
        while left:
            request = RunChecks(
                operator, tuple(left), waivers, sorted(self._done), list(self._fatal.values())
            )
            try:
                for finished in self._worker.stream(request):
                    self._finish(finished.key, finished.rule, finished.outcome)
                    del left[: left.index(finished.rule)]
                left.clear()
            except Death as death:
                if not self._blame(death, checks):
                    self._strike(death, left)
        self._settle_deaths()

    def _run_lost_programs(self, operator: Operator, checks: list[str]) -> None:
        known = {*self._fatal, *(Program(variant.call).text for variant in operator.variants)}
        check = StillRuns(
            _USUAL_CHECK if _USUAL_CHECK in checks else checks[0], _USUAL_CHECK, "with the patch"
        )
        for case in (
            Case(check, program) for program in self._job.plain_programs if program.text not in known
        ):
            if case.key not in self._done:
                self._finish(case.key, check.rule, run_case(self._worker, case))

    def emit_launches(self) -> None:
        launches = self._worker.take_launches()
        seen = {Reached(name, swapped=False) for name in launches.chosen}
        seen |= {Reached(name, swapped=True) for name in launches.swapped}
        for event in seen - self._reached:
            self._emit(event)
        self._reached |= seen

    def _blame(self, death: Death, checks: list[str]) -> bool:
        """False where no program is to blame, or one that is dealt with already."""
        fatal, case, trial = fatal_of(death), death.note.case, death.note.trial
        if not (fatal and case and trial):
            return False
        hit_limit = fatal.ending.kind in BY_LIMIT and fatal.program.huge
        if (death.note.own or hit_limit) and case.key not in self._done:
            self._finish(case.key, case.check.rule, outcome_of_death(case, trial, fatal.ending))
        elif fatal.program.text not in self._fatal:
            self._finish_fatal(fatal, checks)
        else:
            return False
        return True

    def _strike(self, death: Death, left: list[str]) -> None:
        """What was interrupted runs again. If that keeps happening, it is given up."""
        case = death.note.case if death.note.case and death.note.case.key not in self._done else None
        place = case.key if case else str(len(self._done))
        self._strikes[place] += 1
        if self._strikes[place] < _MOST_STRIKES:
            return
        outcome = Outcome("not_run", f"its worker keeps ending, with no program to blame: {death.last_words}")
        if case:
            self._finish(case.key, case.check.rule, outcome)
        while left and not case:
            self._finish(f"{self._job.key} {left[0]}", left.pop(0), outcome)

    def _finish_fatal(self, fatal: Fatal, checks: list[str]) -> None:
        self._fatal[fatal.program.text] = fatal.program
        survives = survival_of(fatal, checks)
        case = Case(survives, fatal.program)
        if case.key not in self._done:
            self._finish(
                case.key, survives.rule, outcome_of_death(case, survives.trial(fatal.program), fatal.ending)
            )

    def _finish(self, key: str, check: str, outcome: Outcome) -> None:
        self._done.add(key)
        self.emit_launches()  # before the case, which a resumed run would pass over
        result = Result(key, self._job.key, self._job.names[0], check, outcome)
        if outcome.failure is None:
            self._emit(result)
        elif outcome.failure.is_death:
            self._deaths.append((result, outcome.failure))  # looking into one takes the worker
        else:
            self._emit_failure(result, outcome.failure)

    def _emit_failure(self, result: Result, failure: Failure) -> None:
        alike = likeness(failure)
        is_first = alike not in self._causes
        cause = cause_of(failure) if is_first else self._causes[alike]
        if failure.recurs:
            self._causes[alike] = cause
        outcome = Outcome("failed", failure.fault, failure)
        # Any one of them may be the case that a patch has broken.
        is_example = is_first or bool(self._worker.settings.library)
        self._emit(replace(result, outcome=outcome, cause=cause, is_example=is_example))

    def _settle_deaths(self) -> None:
        """The first of those that look alike runs again alone, in a fresh process."""
        asked = {
            _gist(failure)
            for _, failure in self._deaths
            if not (isinstance(failure.case.check, Survives) or failure.case.check.yields_lead)
        }
        for result, failure in self._deaths:
            if isinstance(failure.case.check, Survives) and _gist(failure) in asked:
                self._emit(replace(result, outcome=Outcome("not_applicable", "a check reports this death")))
            elif likeness(failure) in self._causes:
                self._emit_failure(result, failure)
            else:
                self._settle_alone(result, failure)
        self._deaths.clear()

    def _settle_alone(self, result: Result, death: Failure) -> None:
        alone = self._run_alone(death, death.case.program)
        if not alone.failure and death.kind == "signal" and not death.trial.program.huge:
            # Only tensors have guard pages. Damage to other memory kills when that is used again.
            alone = self._run_alone(death, replace(death.case.program, rounds=ROUNDS_TO_DIE))
        if alone.failure:
            self._emit_failure(result, alone.failure)
        else:
            self._emit(replace(result, outcome=alone))
        # A busy machine can explain a limit that was hit once. Nothing explains a signal away.
        if not (alone.failure and alone.failure.is_death) and death.kind not in BY_LIMIT:
            self._emit_failure(replace(result, key=f"{result.key} in company"), replace(death, recurs=False))

    def _run_alone(self, death: Failure, program: Program) -> Outcome:
        self._worker.refresh()
        needs_frame = not sole_kernel(death)  # to tell its cause
        case, fatal = replace(death.case, program=program), list(self._fatal.values())
        return run_case(self._worker, case, traced=needs_frame, fatal=fatal)


def _gist(death: Failure) -> tuple[object, ...]:
    shapes = tuple(spec.shape for spec in death.trial.program.call.tensors)
    return death.fault, death.happened, death.launched, shapes


def _seeded(operator: Operator, seed: int) -> Operator:
    variants = (replace(v, call=replace(v.call, seed=seed)) for v in operator.variants)
    widths = (replace(program, call=replace(program.call, seed=seed)) for program in operator.widths)
    return replace(operator, variants=tuple(variants), widths=tuple(widths), fatal=())


def _operator(worker: Worker, build: Build, job: Job) -> Operator:
    if not job.calls:
        return operator_for(worker, build, job.names)
    api = job.calls[0].api
    twin = api[:-1] if family(api) != short_name(api) else ""
    usage = job.usage and replace(job.usage, origins=())  # a worker has no use for those
    blank = replace(table.blank_operator(api, twin), reference=job.reference, usage=usage)
    return Search(worker).discover(blank, [], list(job.calls), twin=twin, vary=not job.replay)


def _why_not_replayed(worker: Worker, build: Build, call: Call) -> str:
    if not catalog.is_operator(build, call.api):
        return table.why_not_probed(call.api) or "it names no tensor operator of this build"
    if not table.suits_call_line(call.api):
        return "it takes a sparse tensor or is a class, which a line cannot describe"
    return NEEDS_MEMORY if sum(spec.extent for spec in call.tensors) * 16 > worker.settings.max_memory else ""


def _as_written(worker: Worker, call: Call) -> Call:
    tensors = [replace(spec, name=f"x{index}") for index, spec in enumerate(call.tensors)]
    return replace(call.with_tensors(tensors), seed=worker.settings.seed)
