"""Compare the runs of two builds."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opvet.errors import OpvetError
from opvet.findings import Finding
from opvet.findings.model import JSON_VERSION
from opvet.probe import catalog, knowledge
from opvet.probe.outcome import Failure, Outcome, confirm, run_case
from opvet.probe.report import aliases_of, details_of, findings_of
from opvet.probe.run import StrPath
from opvet.probe.settings import Settings
from opvet.probe.store import Run
from opvet.probe.supervisor import Worker
from opvet.probe.worker.case import Case

VERDICTS = ("regressed", "fixed", "unchanged", "undecided")


@dataclass(frozen=True)
class Comparison:
    """A finding that names several APIs is split where they fared differently."""

    old: str  # Paddle's version
    new: str
    regressed: tuple[Finding, ...]
    fixed: tuple[Finding, ...]
    unchanged: tuple[Finding, ...]
    undecided: tuple[Finding, ...]  # the case could not run on the other build; the details say why

    def to_json(self) -> dict[str, Any]:
        lists = {verdict: [finding.to_json() for finding in getattr(self, verdict)] for verdict in VERDICTS}
        counts = {verdict: len(findings) for verdict, findings in lists.items()}
        return {"version": JSON_VERSION, "summary": {"old": self.old, "new": self.new, **counts}, **lists}


def compare(old_run: StrPath, new_run: StrPath) -> Comparison:
    """Sort both runs' findings. A case that one run lacks is run now, on that run's build."""
    with contextlib.ExitStack() as stack:
        old, new = (_Side(stack.enter_context(Run.open_finished(p)), stack) for p in (old_run, new_run))
        verdicts: dict[str, list[Finding]] = {verdict: [] for verdict in VERDICTS}
        for status, finding in _judge(new, old):
            verdicts[{"failed": "unchanged", "sound": "regressed"}.get(status, "undecided")].append(finding)
        live = {(finding.rule, api) for finding in verdicts["unchanged"] for api in finding.apis}
        for status, finding in _judge(old, new):
            if status != "failed":
                verdicts["fixed" if status == "sound" else "undecided"].append(finding)
            elif any((finding.rule, api) not in live for api in finding.apis):
                verdicts["unchanged"].append(finding)
        return Comparison(old.version, new.version, *(tuple(verdicts[verdict]) for verdict in VERDICTS))


def _judge(here: "_Side", there: "_Side") -> Iterator[tuple[str, Finding]]:
    """Each finding of `here`, with how its APIs fare `there`: "failed", "sound" or "unknown"."""
    shown = {evidence.cause: evidence.failure for evidence in here.run.evidence()}
    for finding in here.findings.values():
        twin, example = there.findings.get(finding.id), shown[finding.id]
        cases = {f.case.call.api: f for f in [*here.run.confirmed_failures(finding.id), example] if f}
        fates: dict[str, dict[str, str]] = {}
        for api, failure in cases.items():
            known = twin is not None and api in twin.apis
            outcome = Outcome("failed", "the same finding") if known else there.outcome(failure.case)
            status = {"failed": "failed", "passed": "sound", "refused": "sound"}.get(
                outcome.status, "unknown"
            )
            said = ": ".join(filter(None, [outcome.status.replace("_", " "), outcome.reason]))
            fates.setdefault(status, {})[api] = said
        for status, apis in fates.items():
            lead = example.case.call.api if example and example.case.call.api in apis else next(iter(apis))
            yield status, here.restated(finding, cases[lead], list(apis), {f"on {there.version}": apis[lead]})


class _Side:
    def __init__(self, run: Run, stack: contextlib.ExitStack) -> None:
        self.run, self._stack = run, stack
        self.version = str(run.fact("build")["version"])
        self.findings = {finding.id: finding for finding in findings_of(run, run.path.parent.parent)}
        self._aliases = aliases_of(run)

    def restated(self, finding: Finding, failure: Failure, apis: list[str], more: dict[str, str]) -> Finding:
        names = tuple(name for api in apis for name in self._aliases.get(api, [api]))
        if failure.case.call.api != finding.apis[0]:
            finding = replace(finding, message=failure.headline, repro=None)
        return replace(finding, apis=names, details={**details_of(failure, apis), **more})

    def outcome(self, case: Case) -> Outcome:
        stored = self.run.query("SELECT status, reason FROM cases WHERE key = ?", case.key).fetchone()
        if stored:
            return Outcome(*stored)
        if isinstance(self._live, str):
            return Outcome("not_run", self._live)
        worker, build = self._live
        if ":" not in case.call.api and not catalog.is_operator(build, case.call.api):
            return Outcome("not_run", knowledge.why_not_probed(case.call.api) or "it has no such API")
        worker.refresh()
        outcome = run_case(worker, case)
        return confirm(worker, case, outcome) if outcome.doubtful else outcome

    @cached_property
    def _live(self) -> tuple[Worker, catalog.Build] | str:
        """A worker on this run's build, or why there can be none."""
        try:
            worker = self._stack.enter_context(Worker(Settings(**self.run.fact("settings"))))
            build = catalog.describe_build(worker)
        except OpvetError as error:
            return f"its build cannot be run: {error}"
        if build.fingerprint != self.run.fact("build")["fingerprint"]:
            return f"the Paddle in {worker.settings.python} has changed since the run"
        return worker, build
