"""Compare the runs of two builds."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opvet.errors import OpvetError
from opvet.findings import Finding
from opvet.findings.model import JSON_VERSION
from opvet.probe.apis import table
from opvet.probe.engine import catalog
from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.store import Run
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.case import Case
from opvet.probe.model.failure import Failure, Outcome
from opvet.probe.model.script import Aids, write_script
from opvet.probe.model.settings import Settings
from opvet.probe.run import StrPath
from opvet.probe.triage.evidence import script_ending
from opvet.probe.triage.report import aliases_of, details_of, findings_of

VERDICTS = ("regressed", "fixed", "unchanged", "undecided")
_FATES = {"failed": "failed", "passed": "sound", "refused": "sound"}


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
        example = shown[finding.id]
        assert example is not None
        cases = {
            failure.api: (key, failure) for key, failure in here.run.example_failures(finding.id).items()
        }
        cases[example.api] = (cases.get(example.api, ("",))[0], example)
        fates: dict[str, dict[str, str]] = {}
        for api, (key, failure) in cases.items():
            known = there.has_same(finding, api)
            outcome = Outcome("failed", "the same finding") if known else there.outcome(key, failure.case)
            if failure is example and _FATES.get(outcome.status) == "sound":
                outcome = there.unless_script_fails(example, outcome)
            said = ": ".join(filter(None, [outcome.status.replace("_", " "), outcome.reason]))
            fates.setdefault(_FATES.get(outcome.status, "unknown"), {})[api] = said
        for fate, apis in fates.items():
            lead = example.api if example.api in apis else next(iter(apis))
            yield (
                fate,
                here.restated(finding, cases[lead][1], list(apis), {f"on {there.version}": apis[lead]}),
            )


class _Side:
    def __init__(self, run: Run, stack: contextlib.ExitStack) -> None:
        self.run, self._stack = run, stack
        self.version = str(run.fact("build")["version"])
        self.findings = {finding.id: finding for finding in findings_of(run, run.path.parent.parent)}
        self._aliases = aliases_of(run)

    def restated(self, finding: Finding, failure: Failure, apis: list[str], more: dict[str, str]) -> Finding:
        names = tuple(name for api in apis for name in self._aliases.get(api, [api]))
        if failure.api != finding.apis[0]:
            finding = replace(finding, message=failure.headline, repro=None)
        return replace(finding, apis=names, details={**details_of(failure, apis), **more})

    def has_same(self, finding: Finding, api: str) -> bool:
        """Whether this run has that finding for the API, under its id or, in format 1, under a former one."""
        ids = (finding.id, *finding.former_ids) if self.run.has_released_ids else (finding.id,)
        return any(api in self.findings[known].apis for known in ids if known in self.findings)

    def outcome(self, key: str, case: Case) -> Outcome:
        """Of the stored case with that key, or failing that of `case`, run now."""
        stored = self.run.query("SELECT status, reason FROM cases WHERE key = ?", key).fetchone()
        if stored:
            return Outcome(*stored)
        if isinstance(self._live, str):
            return Outcome("not_run", self._live)
        worker, build = self._live
        api = case.program.call.api
        if ":" not in api and not catalog.is_operator(build, api):
            return Outcome("not_run", table.why_not_probed(api) or "it has no such API")
        return run_case(worker, case, traced=True)

    def unless_script_fails(self, failure: Failure, sound: Outcome) -> Outcome:
        """A build can pass a check by agreeing with itself, and still not give what the script expects."""
        if failure.steps is not None or isinstance(self._live, str):
            return sound
        worker, build = self._live
        aids = Aids(
            guard_pages=failure.overrun if build.described.guarded else None,
            for_paddle_2=build.described.is_paddle_2,
        )
        ending = script_ending(worker, write_script(failure, worker.settings, aids), failure, aids)
        if ending in ("signal", "exit", "hang", "memory"):
            return Outcome("failed", f"its script ends by {ending}")
        return (
            Outcome("not_run", f"the case is {sound.status}, but its script fails: {ending}")
            if ending
            else sound
        )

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
