"""`opvet audit` as functions."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from opvet.audit.checker import paused_collector
from opvet.audit.engine import AuditOutcome, run
from opvet.audit.fixes.patch import Patch, make_patch
from opvet.audit.gaps import nothing_was_checked
from opvet.audit.job import plan
from opvet.audit.report import build_report
from opvet.audit.since import introduced_since
from opvet.errors import OpvetError
from opvet.findings import Report, Scope
from opvet.findings.phrases import plural


@paused_collector()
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
    job = plan(paths, rules, config, jobs, cache)
    narrow = None if since is None else introduced_since(job, since)
    outcome = _if_any_read(run(job))
    nothing_checked = nothing_was_checked(job, outcome)
    if narrow is None:
        return build_report(job, outcome, nothing_checked=nothing_checked)
    new = narrow(outcome)
    older = len(outcome.raised) - len(new.raised)
    line = f"Left out: {plural(older, 'finding')} already in {since}."
    report = build_report(job, new, line, nothing_checked=nothing_checked, since=since, older=older)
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
) -> Patch:
    """Work out the safe fixes for what `audit` finds with the same arguments. This writes nothing."""
    job = plan(paths, rules, config, jobs, cache)
    narrow = (lambda outcome: outcome) if since is None else introduced_since(job, since)
    return make_patch(job, _if_any_read(run(job)), narrow)


def _if_any_read(outcome: AuditOutcome) -> AuditOutcome:
    if outcome.skipped and not outcome.files:
        raise OpvetError(
            "; ".join(f"{os.path.relpath(path)}: {why}" for path, why in outcome.skipped.items())
        )
    return outcome
