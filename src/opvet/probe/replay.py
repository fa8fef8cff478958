"""Put a stored failure to another build, or to the same build with other kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from opvet.findings import Finding
from opvet.probe.apis import table
from opvet.probe.engine import catalog
from opvet.probe.engine.catalog import Build
from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.store import Run
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.case import Aids, Case
from opvet.probe.model.failure import Failure, Outcome
from opvet.probe.model.script import write_script
from opvet.probe.model.titles import title_of
from opvet.probe.triage.evidence import script_ending
from opvet.probe.triage.report import aliases_of, details_of, failures_of, findings_of, read_report
from opvet.target.sanitizer import needs_sanitizer

Fate = Literal["failed", "sound", "unknown"]
_FATES: dict[str, Fate] = {"failed": "failed", "passed": "sound", "refused": "sound"}


def fate_of(outcome: Outcome) -> Fate:
    return _FATES.get(outcome.status, "unknown")


def in_words(outcome: Outcome) -> str:
    return ": ".join(filter(None, [outcome.status.replace("_", " "), outcome.reason]))


def only_sanitizers_see(failure: Failure) -> bool:
    """Without one, a guard page still stops an access past the end of a small tensor."""
    is_guarded = failure.overrun == "end" and not failure.trial.program.huge
    return needs_sanitizer(failure.happened) and not is_guarded


def unless_blind(failure: Failure, outcome: Outcome, *, sanitized: bool) -> Outcome:
    """A pass means nothing where the fault could not have shown."""
    if fate_of(outcome) != "sound":
        return outcome
    if not failure.recurs:
        return Outcome("not_run", "it dies only after other calls, so one that passes shows nothing")
    if only_sanitizers_see(failure) and not sanitized:
        return Outcome("not_run", "only a sanitizer sees this fault, and none was on")
    return outcome


@dataclass(frozen=True)
class Bench:
    """A build that cases can be put to now."""

    worker: Worker
    build: Build

    def outcome(self, case: Case, *, fresh: bool = True) -> Outcome:
        api = case.program.call.api
        if not case.program.call.is_custom and not catalog.is_operator(self.build, api):
            return Outcome("not_run", table.why_not_probed(api) or "it has no such API")
        return run_case(self.worker, case, traced=fresh)

    def unless_script_fails(self, failure: Failure, sound: Outcome) -> Outcome:
        """A build can pass a check by agreeing with itself, and still not give what the script expects."""
        if failure.steps is not None:
            return sound
        described = self.build.described
        aids = Aids(
            guard_pages=failure.overrun if described.guarded else None, for_paddle_2=described.is_paddle_2
        )
        ending = script_ending(self.worker, write_script(failure, self.worker.settings, aids), failure, aids)
        if ending in ("signal", "exit", "hang", "memory"):
            return Outcome("failed", f"its script ends by {ending}")
        if ending:
            return Outcome("not_run", f"the case is {sound.status}, but its script fails: {ending}")
        return sound


class StoredFindings:
    """A run's findings, one for each cause, and the cases behind them."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.by_id = {finding.id: finding for finding in findings_of(run, run.path.parent.parent)}
        self.shown = failures_of(run)
        self.sanitized = bool(run.fact("settings").get("sanitizer_runtimes"))
        self._aliases = aliases_of(run)

    def outcome(self, key: str) -> Outcome | None:
        stored = self.run.query("SELECT status, reason FROM cases WHERE key = ?", key).fetchone()
        return Outcome(*stored) if stored else None

    def restated(
        self, finding: Finding, failure: Failure, apis: list[str], more: Mapping[str, str]
    ) -> Finding:
        """For some of its APIs, of which `failure` is the example."""
        names = tuple(name for api in apis for name in self._aliases.get(api, [api]))
        if failure != self.shown[finding.id]:
            finding = replace(finding, message=title_of(failure), repro=None)
        return replace(finding, apis=names, details={**details_of(failure, apis), **more})

    def joined(self, findings: Sequence[Finding]) -> list[Finding]:
        """Where they hold all the parts of one of its report's findings, that stands for them."""
        by_id = {finding.id: finding for finding in findings}
        for whole in self._joined if findings else ():
            if all(part.id in by_id and set(part.apis) <= set(by_id[part.id].apis) for part in whole.parts):
                by_id[whole.id] = replace(whole, details={**by_id[whole.id].details, **whole.details})
                for part in whole.parts[1:]:
                    del by_id[part.id]
        return list(by_id.values())

    @cached_property
    def _joined(self) -> list[Finding]:
        report = read_report(self.run, self.run.path.parent.parent, None)
        return [finding for finding in report.findings if finding.parts]
