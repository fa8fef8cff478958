"""Compare the runs of two builds."""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.findings import Finding
from opvet.findings.model import JSON_VERSION
from opvet.probe.engine import catalog
from opvet.probe.engine.store import Run
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.failure import Failure, Outcome
from opvet.probe.model.settings import Settings
from opvet.probe.replay import Bench, Fate, StoredFindings, fate_of, in_words, unless_blind
from opvet.probe.run import StrPath
from opvet.probe.triage.focused import build_name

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
        present, past = _judge(new, old), _judge(old, new)
        live = {(finding.rule, api) for finding in present["failed"] for api in finding.apis}
        lingering = [f for f in past["failed"] if any((f.rule, api) not in live for api in f.apis)]
        return Comparison(
            old.version,
            new.version,
            regressed=tuple(new.joined(present["sound"])),
            fixed=tuple(old.joined(past["sound"])),
            unchanged=(*new.joined(present["failed"]), *old.joined(lingering)),
            undecided=(*new.joined(present["unknown"]), *old.joined(past["unknown"])),
        )


def _judge(here: "_Side", there: "_Side") -> dict[Fate, list[Finding]]:
    """The findings of `here`, by how their APIs fare `there`."""
    judged: dict[Fate, list[Finding]] = {"failed": [], "sound": [], "unknown": []}
    for finding in here.by_id.values():
        example = here.shown[finding.id]
        cases = {
            failure.api: (key, failure) for key, failure in here.run.example_failures(finding.id).items()
        }
        cases[example.api] = (cases.get(example.api, ("",))[0], example)
        fates: dict[Fate, dict[str, str]] = {}
        for api, (key, failure) in cases.items():
            known = there.has_same(finding, api)
            outcome = Outcome("failed", "the same finding") if known else there.outcome_of(key, failure)
            if failure is example and fate_of(outcome) == "sound" and isinstance(there.live, Bench):
                outcome = there.live.unless_script_fails(example, outcome)
            fates.setdefault(fate_of(outcome), {})[api] = in_words(outcome)
        for fate, apis in fates.items():
            lead = example.api if example.api in apis else next(iter(apis))
            judged[fate].append(
                here.restated(finding, cases[lead][1], list(apis), {f"on {there.version}": apis[lead]})
            )
    return judged


class _Side(StoredFindings):
    def __init__(self, run: Run, stack: contextlib.ExitStack) -> None:
        super().__init__(run)
        self._stack = stack
        self.version = build_name(run)

    def has_same(self, finding: Finding, api: str) -> bool:
        """Whether this run has that finding for the API, under its id or, in format 1, under a former one."""
        ids = (finding.id, *finding.former_ids) if self.run.has_released_ids else (finding.id,)
        return any(api in self.by_id[known].apis for known in ids if known in self.by_id)

    def outcome_of(self, key: str, failure: Failure) -> Outcome:
        """Of the stored case with that key, or failing that of the failure's case, run now."""
        outcome = self.outcome(key)
        if outcome is None:
            live = self.live
            outcome = live.outcome(failure.case) if isinstance(live, Bench) else Outcome("not_run", live)
        return unless_blind(failure, outcome, sanitized=self.sanitized)

    @cached_property
    def live(self) -> Bench | str:
        """A worker on this run's build, with its patch if it had one; or why there can be none."""
        settings = Settings(**self.run.fact("settings"))
        if settings.library and not Path(settings.library).is_file():
            return f"its compiled patch, {settings.library}, is gone"
        try:
            worker = self._stack.enter_context(Worker(settings))
            build = catalog.describe_build(worker)
        except OpvetError as error:
            return f"its build cannot be run: {error}"
        if build.fingerprint != self.run.fact("build")["fingerprint"]:
            return f"the Paddle in {settings.python} has changed since the run"
        return Bench(worker, build)
