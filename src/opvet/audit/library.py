"""`opvet audit` as functions."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opvet.audit.checker import paused_collector
from opvet.audit.engine import AuditOutcome, run
from opvet.audit.fixes.patch import Patch, make_patch
from opvet.audit.fixes.verify import Verifier
from opvet.audit.fixes.writing import is_interrupted
from opvet.audit.gaps import nothing_was_checked
from opvet.audit.job import AuditJob, plan
from opvet.audit.report import build_report, findings
from opvet.audit.since import introduced_since
from opvet.errors import OpvetError
from opvet.findings import Report, Scope
from opvet.findings.phrases import plural

_INTERRUPTED = "A fix was killed while it wrote files. `opvet audit --fix` puts them back, and starts again."


def audit(
    paths: Iterable[str | Path],
    *,
    rules: Sequence[str] = (),
    since: str | None = None,
    config: str | Path | None = None,
    jobs: int | None = None,
    cache: bool = True,
) -> Report:
    """Check C++ and CUDA files, or the folders that hold them.

    `rules` are globs; with none, the settings decide. `since` is a git revision, whose findings are left out.
    `config` is a settings file to use in place of the nearest one.
    """
    return report_of(plan(paths, rules, config, jobs, cache), since)


@paused_collector()
def report_of(job: AuditJob, since: str | None, refused: Mapping[str, str] | None = None) -> Report:
    """`refused` says why the fixes of some findings, by id, were tried and not made."""
    narrow = None if since is None else introduced_since(job, since)
    outcome = _if_any_read(run(job))
    for at, finding in enumerate(findings(outcome) if refused else ()):
        if refused and finding.id in refused:
            outcome.raised[at] = outcome.raised[at].unfixed(f"by hand, because {refused[finding.id]}")
    warnings = [_INTERRUPTED] if is_interrupted(job.root) else []
    nothing_checked = nothing_was_checked(job, outcome)
    if narrow is None:
        return build_report(job, outcome, *warnings, nothing_checked=nothing_checked)
    new = narrow(outcome)
    older = len(outcome.raised) - len(new.raised)
    line = f"Left out: {plural(older, 'finding')} already in {since}."
    report = build_report(
        job, new, line, *warnings, nothing_checked=nothing_checked, since=since, older=older
    )
    # What is left out is not thereby fixed.
    return replace(report, scope=Scope())


@paused_collector()
def fix(
    paths: Iterable[str | Path],
    *,
    rules: Sequence[str] = (),
    since: str | None = None,
    config: str | Path | None = None,
    jobs: int | None = None,
    cache: bool = True,
    dispatch: bool = False,
    verify: bool = False,
    python: str | Path | None = None,
    compile_commands: str | Path | None = None,
    include_dirs: Iterable[str | Path] = (),
    compiler_flags: Iterable[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Patch:
    """Work out the safe fixes for what `audit` finds with the same arguments. This writes nothing.

    With `dispatch`, kernels become templates over an index type, and device code is not otherwise widened.
    With `verify`, fixes that do not compile are dropped. They are compiled by `compile_commands`, or against
    the Paddle of `python`, with `include_dirs` and `compiler_flags` added. `progress` is told of each step.
    """
    include_dirs, compiler_flags = list(include_dirs), list(compiler_flags)
    if not verify and (python or compile_commands or include_dirs or compiler_flags):
        raise OpvetError("--python, --compile-commands, --include-dir and --compiler-flag need --verify")
    job = plan(paths, rules, config, jobs, cache)
    if is_interrupted(job.root):
        raise OpvetError(_INTERRUPTED)
    verifier = None
    if verify:
        verifier = Verifier(
            job.root, job.files, python, compile_commands, include_dirs, compiler_flags, jobs, cache, progress
        )
    narrow = (lambda outcome: outcome) if since is None else introduced_since(job, since)
    return make_patch(job, _if_any_read(run(job)), narrow, verifier, dispatch=dispatch)


def _if_any_read(outcome: AuditOutcome) -> AuditOutcome:
    if outcome.skipped and not outcome.files:
        raise OpvetError(
            "; ".join(f"{os.path.relpath(path)}: {why}" for path, why in outcome.skipped.items())
        )
    return outcome
