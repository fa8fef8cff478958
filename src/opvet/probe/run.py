"""A probe from start to finish."""

import contextlib
import difflib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from opvet.cores import usable_cores
from opvet.errors import OpvetError
from opvet.findings import Report, save_report
from opvet.findings.phrases import DEFAULT_OUT
from opvet.probe.custom import CustomOp, require_examples_run
from opvet.probe.engine import catalog
from opvet.probe.engine.catalog import Build
from opvet.probe.engine.events import Job, Result
from opvet.probe.engine.jobs import Selection
from opvet.probe.engine.operators import list_programs, record_examples
from opvet.probe.engine.peer import checked_peer
from opvet.probe.engine.pool import LocalPool, Pool
from opvet.probe.engine.store import Run
from opvet.probe.engine.supervisor import Worker
from opvet.probe.engine.sweep import sweep
from opvet.probe.focus import KernelChoice
from opvet.probe.folder import locked, plain_disk_errors, resume_or_start
from opvet.probe.model.failure import Failure
from opvet.probe.model.settings import DEFAULT_MAX_MEMORY, DEFAULT_TIMEOUT, DEVICE_TIMEOUT, REPLAY, Settings
from opvet.probe.patch import compile_patch, require_usable_patch, tree_around
from opvet.probe.recording import DEFAULT_PATIENCE, UserScript, require_death_explained
from opvet.probe.replay import Bench
from opvet.probe.triage.evidence import investigate
from opvet.probe.triage.focused import require_kernels, touches_no_kernel, with_focus
from opvet.probe.triage.locations import source_tree
from opvet.probe.triage.report import report_of
from opvet.probe.triage.summary import ran_no_case
from opvet.probe.verdicts import verdicts_of
from opvet.probe.worker.checks import checks_by_name
from opvet.target.interpreter import Interpreter

CHECKS = tuple(name for name in checks_by_name() if name != REPLAY)
PAGE = "report.html"
StrPath = str | os.PathLike[str]


class NothingRan(OpvetError):
    def __init__(self, message: str, *, uncovered: bool) -> None:
        super().__init__(message)
        self.uncovered = uncovered  # for want of a working call, and not because the checks had none to ask


@dataclass(frozen=True)
class Progress:
    stage: str  # "probing", which counts APIs or lines; then "confirming", which counts findings
    done: int
    total: int | None
    cases: int
    failed: int


def probe(
    apis: Sequence[str] = (),
    *,
    checks: Sequence[str] = (),
    python: StrPath | None = None,
    calls: Sequence[StrPath] = (),
    ops: Sequence[CustomOp] = (),
    device: str = "cpu",
    jobs: int | None = None,
    out: StrPath = DEFAULT_OUT,
    seed: int = 0,
    timeout: float | None = None,
    max_memory: int = DEFAULT_MAX_MEMORY,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
    progress: Callable[[Progress], None] | None = None,
    source: StrPath | None = None,
    kernels: Sequence[str] = (),
    changed: str | None = None,
    with_files: Sequence[StrPath] = (),
    sanitize: bool = False,
    include_dirs: Sequence[StrPath] = (),
    peer: StrPath | None = None,
    tolerance: float = 0,
    script: StrPath | None = None,
    script_args: Sequence[str] = (),
    patience: int = DEFAULT_PATIENCE,
) -> Report:
    """Run `checks` (default: all) on the APIs that match the globs in `apis` (default: all).

    `calls` are call files to use in place of the docstring cases, and `ops` are the caller's own ops.
    The run, the repro scripts and an HTML page go under `out`. An interrupted run there is resumed.
    With `source`, a Paddle tree, each finding gets its place there.

    `kernels` are globs of the registry's names, and `changed` is a git revision of `source`: only the APIs
    that launch those kernels, or the ones changed since, are probed. `with_files` are kernel sources to
    swap in, with ASan and UBSan if `sanitize`; `summary["patch"]` says what they fixed and broke.

    `peer` is a Python that has PyTorch, for the check of that name. By default it is this one, if it does.
    `tolerance` is the relative error that the references of `ops` allow, for an op that approximates.

    `script` is run with `script_args` until it has made `patience` calls with nothing new. Its calls are then
    checked as it has made them.
    """
    if any(
        isinstance(one, (str, os.PathLike))
        for one in (apis, checks, calls, kernels, with_files, include_dirs, script_args)
    ):
        raise TypeError(
            "apis, checks and calls are lists, even of one item; so are kernels, files and arguments"
        )
    if timeout is None:
        timeout = DEFAULT_TIMEOUT if device.lower() == "cpu" else DEVICE_TIMEOUT
    if seed < 0 or timeout <= 0 or max_memory <= 0 or (jobs is not None and jobs < 1):
        raise OpvetError("--jobs, --timeout and --max-memory must be positive, and --seed not negative")
    if not 0 <= tolerance < 1:
        raise OpvetError("--tolerance is a share from 0 to 1, such as 0.01")
    user_script = UserScript(Path(script), script_args, patience) if script else None
    _require_usable_script(user_script, bool(script_args), spread=bool(shard or scheduler))
    files = [Path(path) for path in with_files]
    require_usable_patch(files, device, sanitize, bool(include_dirs), spread=bool(shard or scheduler))
    tree = source_tree(source) if source else tree_around(files)
    choice = KernelChoice(kernels, changed, tree, device.lower())
    is_focused = choice.is_explicit or bool(files)
    custom = [call for op in ops for call in op.calls]
    selection = Selection(apis, [Path(path) for path in calls], custom, shard)
    selection.references = {call.api: op.reference for op in ops for call in op.calls if op.reference}
    settings = Settings(
        checks=_chosen_checks(
            checks, replay=bool(calls or script), as_made=bool(script) and not (calls or ops)
        ),
        python=str(python or "") if scheduler else str(Interpreter(python).executable),
        device=device.lower(),
        seed=seed,
        timeout=timeout,
        max_memory=max_memory,
        thorough=bool(apis or ops) or is_focused,
        files=tuple(dict.fromkeys(file for op in ops for file in op.files)),
        folder=str(Path.cwd()) if ops else "",
        tolerance=tolerance,
        logs_kernels=is_focused,
        peer=str(peer or "") if scheduler or not peer else checked_peer(peer),
    )
    with plain_disk_errors(), contextlib.ExitStack() as stack:
        patch = None
        if files:
            patch = compile_patch(
                files, settings, Path(out), tree=tree, include_dirs=include_dirs, sanitize=sanitize, jobs=jobs
            )
        pool = plain_pool = stack.enter_context(contextlib.closing(_open_pool(settings, jobs, scheduler)))
        build = plain = _describe(pool, settings)
        pool.run(require_examples_run, ops, lambda _: None)
        facts: dict[str, Any] = {}
        if user_script:
            with locked(Path(out)):
                facts["script"] = user_script.record(settings.python, build, Path(out))
            selection.calls = [*selection.calls, user_script.call_file(Path(out))]
        if patch:
            settings = patch.applied_to(settings)
            pool = stack.enter_context(contextlib.closing(_open_pool(settings, jobs, None)))
            build = patch.loaded_by(_idle_worker(pool))
            facts["patch"] = patch.fact(build, choice.changed_sources)
        if is_focused:
            focus = choice.focus(plain_pool, plain, build, apis, has_calls=bool(selection.calls or ops))
            selection.only, facts["focus"] = focus.apis, focus.fact
        total = selection.count(build)
        if patch and not selection.calls:
            known = (job.names for job in selection.jobs(build) if not job.calls)
            plain_pool.run(partial(list_programs, plain), known, selection.plain_programs.update)
        stack.enter_context(locked(Path(out)))
        run = stack.enter_context(resume_or_start(Path(out), settings, build, selection, facts))
        run.start_writing()
        run.set_fact("source", str(tree) if tree else None)
        _sweep_all(pool, run, build, selection, _Tally(run, "probing", total, progress))
        causes = run.causes_without_evidence()
        groups = ((cause, list(run.example_failures(cause).values())) for cause in causes)
        pool.run(
            partial(_investigate, build), groups, _Tally(run, "confirming", len(causes), progress).record
        )
        if patch and run.reached(swapped=True):
            benches = Bench(_idle_worker(pool), build), Bench(_idle_worker(plain_pool), plain)
            run.set_fact("verdicts", verdicts_of(run, Path(out), *benches))
        return conclude(run, Path(out), tree)


def _idle_worker(pool: Pool) -> Worker:
    assert isinstance(pool, LocalPool)
    return pool.idle_worker


def _require_usable_script(script: UserScript | None, has_arguments: bool, *, spread: bool) -> None:
    if has_arguments and not script:
        raise OpvetError("arguments are for a script, which --script names; --api selects an API")
    if script and spread:
        raise OpvetError(
            "--script runs on one machine; record with it, and spread the recording with --calls"
        )


def _chosen_checks(checks: Sequence[str], *, replay: bool, as_made: bool) -> tuple[str, ...]:
    known = [name for name in CHECKS if not as_made or checks_by_name()[name].has_cases_as_made()]
    for name in checks:
        if name == REPLAY and not replay:
            raise OpvetError("the replay check runs a call file; give one with --calls")
        if name not in (*CHECKS, REPLAY):
            close = "".join(f" did you mean {match}?" for match in difflib.get_close_matches(name, CHECKS, 1))
            raise OpvetError(f"unknown check {name!r};{close} The checks are {', '.join(CHECKS)}")
        if name not in (*known, REPLAY):
            others = ", ".join([REPLAY, *known])
            raise OpvetError(
                f"{name} changes a call, and --script checks calls as made; choose from {others}"
            )
    chosen = tuple(name for name in known if name in checks or not checks)
    return (REPLAY, *chosen) if replay else chosen


def _open_pool(settings: Settings, jobs: int | None, scheduler: str | None) -> Pool:
    if scheduler:
        from opvet.probe.engine.cluster import ClusterPool

        return ClusterPool(settings, scheduler)
    if jobs is None:
        cores = usable_cores()
        # Only the large check and recorded calls come near the bound, and then every worker may at once.
        need = settings.max_memory if {"large-tensor", REPLAY} & set(settings.checks) else 1 << 29
        jobs = (
            max(1, min(cores, psutil.virtual_memory().available // need)) if settings.device == "cpu" else 1
        )
    return LocalPool(settings, jobs)


def _describe(pool: Pool, settings: Settings) -> Build:
    builds: list[Build] = []
    pool.run(_describe_build, [settings], builds.append)
    return builds[0]


def _describe_build(worker: Worker, _: Settings, emit: Callable[[Any], None]) -> None:
    emit(catalog.describe_build(worker))


def _investigate(
    build: Build, worker: Worker, group: tuple[str, list[Failure]], emit: Callable[[Any], None]
) -> None:
    emit(investigate(worker, build, *group))


class _Tally:
    """Stores each event, and reports progress."""

    def __init__(
        self, run: Run, stage: str, total: int | None, show: Callable[[Progress], None] | None
    ) -> None:
        self._run, self._show = run, show
        counts = "SELECT count(*), count(cause) FROM cases WHERE status != 'not_applicable'"
        self._stage, self._done, self._total = stage, 0, total
        self._cases, self._failed = run.query(counts).fetchone()

    def record(self, event: Any) -> None:
        self._run.record(event)
        if not isinstance(event, Result):
            self.advance()
        elif event.outcome.status != "not_applicable":
            self._cases += 1
            self._failed += event.outcome.status == "failed"

    def advance(self) -> None:
        self._done += 1
        if self._show:
            self._show(Progress(self._stage, self._done, self._total, self._cases, self._failed))


def _sweep_all(pool: Pool, run: Run, build: Build, selection: Selection, tally: _Tally) -> None:
    def unfinished() -> Iterator[Job]:
        for job in selection.jobs(build):
            if run.has_job(job.key):
                tally.advance()
            else:
                yield replace(job, done=run.finished_cases(job.key))

    if selection.is_whole_build:
        pool.run(partial(record_examples, build), (job.names for job in selection.jobs(build)), tally.record)
    pool.run(partial(sweep, build), unfinished(), tally.record)
    run.set_fact("bad_lines", {"count": selection.bad_count, "first": selection.bad_lines})
    run.set_fact("no_line_selected", bool(selection.calls) and not (selection.line_count or selection.custom))


def conclude(run: Run, out: Path, source: Path | None = None) -> Report:
    """Close a run that has all its results, and write what a person reads."""
    run.finish()
    report = with_focus(report_of(run, out, source), run)
    require_checked(report, run)
    save_report(report, out / PAGE)
    return report


def require_checked(report: Report, run: Run) -> None:
    """Raise if the run checked nothing of what was asked for, since its report would read as clean."""
    require_death_explained(report)
    # One shard of many may well be empty, but not all of them.
    is_whole = not run.fact("selection")["shard"] or run.fact("no_line_selected")
    if is_whole and not touches_no_kernel(report.summary):
        require_kernels(report)
        _require_cases(report)


def _require_cases(report: Report) -> None:
    summary = report.summary
    if not ran_no_case(summary):
        return
    reasons = [
        *(f"{api}: {reason}" for api, reason in summary["uncovered"].items()),
        *summary["reasons"]["not_run"],
        *summary["bad_lines"]["first"],
    ]
    if not reasons and REPLAY in summary["checks"]:
        reasons = ["the call file has no call, or none that --api matches"]
    because = "".join(f"\n  {reason}" for reason in reasons[:5])
    message = f"no case could be run:{because or ' the checks do not apply to what was selected'}"
    raise NothingRan(message, uncovered=bool(summary["uncovered"]))
