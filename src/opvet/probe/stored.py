"""Read a finished run again: all its findings, or one of them in the form that is needed."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from opvet.errors import OpvetError
from opvet.findings import Finding, Format, Report, Scope, render
from opvet.findings.phrases import DEFAULT_OUT, by_family
from opvet.probe.engine.store import Run, run_files
from opvet.probe.model.settings import Settings
from opvet.probe.run import StrPath, require_checked
from opvet.probe.triage.focused import build_name, with_focus
from opvet.probe.triage.issue import issue_text
from opvet.probe.triage.locations import source_tree
from opvet.probe.triage.regression import regression_test
from opvet.probe.triage.report import failures_of, located, read_report

Form = Literal["text", "script", "test", "issue"]
_MOST_IDS_NAMED = 5


def report(run: StrPath = DEFAULT_OUT, *, source: StrPath | None = None, family: str | None = None) -> Report:
    """The report of a stored run: an output folder's newest, or a file in its runs/. Nothing is probed.

    Findings get their places in `source`, or in the tree that the probe was given.
    """
    with Run.open_finished(run) as stored:
        tree = _tree(stored, source)
        whole = with_focus(_read(stored, tree), stored)
        require_checked(whole, stored)
        findings = whole.findings if family is None else _of_family(whole, family)
        placed = replace(whole, findings=located(findings, stored, tree))
    # The other families would look fixed to a baseline.
    return placed if family is None else replace(placed, scope=Scope())


def show(id: str, *, run: StrPath = DEFAULT_OUT, form: Form = "text", source: StrPath | None = None) -> str:
    """One finding, by its id or the start of that: in full, or as a script, a regression test or an issue."""
    if form not in get_args(Form):
        raise OpvetError(f"{form!r} is no form of a finding; choose from {', '.join(get_args(Form))}")
    if form == "text":
        return render(report_on(id, run, source), Format.TEXT)
    # An issue is about the build as it was shipped.
    path, cause = _find(id, Path(run), trials_last=form == "issue")
    with Run.open_finished(path) as stored:
        (evidence,) = (each for each in stored.evidence() if each.cause == cause)
        if form == "issue":
            single = _report_alone(stored, cause, source)
            return issue_text(single.findings[0], evidence.script, single.summary)
        if not evidence.script:
            raise OpvetError(
                f"{id} has no {form}: it was seen only after other calls, and no script shows it alone"
            )
        if form == "script":
            return evidence.script
        assert evidence.failure is not None
        if (aids := evidence.failure.trial.aids) is None:
            raise OpvetError(
                f"{path} is from an older opvet, which stored too little for a test; probe again"
            )
        title = _finding(_read(stored, None), cause).message
        return regression_test(evidence.failure, title, Settings(**stored.fact("settings")), aids)


def report_on(id: str, run: StrPath, source: StrPath | None) -> Report:
    """A report that holds that finding alone."""
    path, cause = _find(id, Path(run))
    with Run.open_finished(path) as stored:
        return _report_alone(stored, cause, source)


def _report_alone(stored: Run, cause: str, source: StrPath | None) -> Report:
    tree = _tree(stored, source)
    whole = _read(stored, tree)
    summary = {**whole.summary, "paddle": build_name(stored)}
    origin = f"Paddle {summary['paddle']} on {summary['device']}, in {stored.path}"
    return Report(located([_finding(whole, cause)], stored, tree), summary, (origin,))


def _read(stored: Run, tree: Path | None) -> Report:
    return read_report(stored, stored.path.parent.parent, tree)


def _tree(stored: Run, source: StrPath | None) -> Path | None:
    if source:
        return source_tree(source)
    remembered = stored.fact("source")
    return Path(remembered) if remembered and Path(remembered).is_dir() else None


def _of_family(whole: Report, family: str) -> list[Finding]:
    families = by_family(whole.findings)
    if family not in families:
        raise OpvetError(
            f"the run has no family {family!r}; it has {', '.join(map(repr, families)) or 'none'}"
        )
    return families[family]


def _finding(whole: Report, cause: str) -> Finding:
    """A part of a finding has an id too."""
    parts = (part for finding in whole.findings for part in finding.parts)
    return next(finding for finding in (*whole.findings, *parts) if finding.id == cause)


def _find(id: str, place: Path, *, trials_last: bool = False) -> tuple[Path, str]:
    """The newest run that has the finding, since a later probe, or the trial of its fix, may lack it."""
    start = id.strip().lower().removesuffix(":")
    if not re.fullmatch("[0-9a-f]+", start):
        raise OpvetError(f"{id!r} is not a finding's id, such as 4fe7bba2; `opvet report` lists them")
    paths = run_files(place) if place.is_dir() else []
    refusals, in_trials = [], []
    for path in reversed(paths or [place]):
        try:
            with Run.open_finished(path) as stored:
                causes = [cause for cause in failures_of(stored) if cause.startswith(start)]
                is_passed_over = trials_last and stored.fact("patch")
        except OpvetError as refusal:  # such as an interrupted run, which must not hide the ones before it
            refusals.append(refusal)
            continue
        if len(causes) > 1:
            named = ", ".join(causes[:_MOST_IDS_NAMED])
            raise OpvetError(
                f"{len(causes)} ids in {path} start with {start}; give more of one, such as {named}"
            )
        if causes and not is_passed_over:
            return path, causes[0]
        in_trials += [(path, cause) for cause in causes]
    if in_trials:
        return in_trials[0]
    if len(refusals) == len(paths or [place]):
        raise refusals[0]
    unread = "".join(f"\n  {refusal}" for refusal in refusals)
    raise OpvetError(
        f"no finding in {place} has an id that starts with {start}; `opvet report` lists them{unread}"
    )
