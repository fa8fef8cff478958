"""What a patch fixed and what it broke."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.findings import Finding
from opvet.probe.engine.store import Run, run_files
from opvet.probe.model.failure import Failure, Outcome
from opvet.probe.replay import (
    Bench,
    Fate,
    StoredFindings,
    fate_of,
    in_words,
    only_sanitizers_see,
    unless_blind,
)
from opvet.probe.triage.harm import is_fixed_by_refusal

Cell = tuple[str, str]  # an API and a check
ByVerdict = dict[str, list[Finding]]
_VERDICTS = ("fixed", "broke", "unchanged", "undecided")
_WORST_FIRST = ("failed", "not_run", "not_applicable", "refused", "passed")
_ONLY_REFUSED = "refused, which is a fix only if the call is invalid"
_MOST_REPLAYS = 40  # of one finding's cases on the plain build
_MOST_HUGE_REPLAYS = 2
_EXAMPLES_PER_API = 3
_MOST_OBSTACLES = 3


def verdicts_of(run: Run, out: Path, patched: Bench, plain: Bench) -> dict[str, Any]:
    """As plain data: the earlier runs that were consulted, and a list of findings for each verdict."""
    with contextlib.ExitStack() as stack:
        earlier = [(StoredFindings(other), cells) for other, cells in _earlier_runs(run, out, stack)]
        judge = _Judge(StoredFindings(run), [stored for stored, _ in earlier], patched, plain)
        sorted_runs = [(judge.now, judge.present_findings())]
        # The plain build's findings come first, since a trial's may only repeat them.
        for stored, cells in sorted(earlier, key=lambda pair: _is_trial(pair[0].run)):
            sorted_runs.append((stored, judge.past_findings(stored, cells)))
        lists = {verdict: _listed(verdict, sorted_runs) for verdict in _VERDICTS}
        broken = {finding["id"] for finding in lists["broke"]}
        lists["unchanged"] = [finding for finding in lists["unchanged"] if finding["id"] not in broken]
        runs = [stored.run for stored, _ in reversed(earlier)]
        return {
            "earlier": [str(other.path) for other in runs],
            **lists,
            "newly_not_run": _obstacles(run, runs),
        }


def _obstacles(run: Run, earlier: list[Run]) -> dict[str, int]:
    """How many cases each new reason keeps from being judged. A patch that only hides a fault has these."""
    query = "SELECT api, rule, reason FROM cases WHERE status = 'not_run'"
    known = {row for other in earlier for row in other.query(query)}
    cells = {cell for other in earlier for cell in _cells(other)}
    reasons = Counter(row[2] for row in run.query(query) if row[:2] in cells and row not in known)
    return dict(reasons.most_common(_MOST_OBSTACLES))


def _listed(verdict: str, sorted_runs: list[tuple[StoredFindings, ByVerdict]]) -> list[dict[str, Any]]:
    listed: list[Finding] = []
    causes: set[str] = set()
    for stored, by_verdict in sorted_runs:
        new = [finding for finding in by_verdict[verdict] if finding.id not in causes]
        causes.update(finding.id for finding in new)
        listed += stored.joined(new)
    return [finding.to_json() for finding in listed]


def _is_trial(run: Run) -> bool:
    return bool(run.fact("patch"))


def _earlier_runs(run: Run, out: Path, stack: contextlib.ExitStack) -> list[tuple[Run, set[Cell]]]:
    """The newest first, each with the cells of this run that it speaks for."""
    others = list(_comparable_runs(run, out, stack))
    plain = _first_for_each(_cells(run), [other for other in others if not _is_trial(other)])
    trials = [other for other in others if _is_trial(other)]
    # The first trial shows how things stood, where no plain run does or only a sanitizer can.
    starts = _first_for_each(_cells(run).difference(*plain.values()), trials[::-1])
    sanitized = _first_for_each(_cells(run), [t for t in trials[::-1] if t.fact("patch")["sanitized"]])
    choices = (plain, _first_for_each(_cells(run), trials), starts, sanitized)
    chosen = [(other, {cell for each in choices for cell in each.get(other, ())}) for other in others]
    return [(other, cells) for other, cells in chosen if cells]


def _first_for_each(cells: set[Cell], runs: list[Run]) -> dict[Run, set[Cell]]:
    found = {}
    for run in runs:
        found[run] = cells & _cells(run)
        cells = cells - found[run]
    return found


def _comparable_runs(run: Run, out: Path, stack: contextlib.ExitStack) -> Iterator[Run]:
    for path in reversed([path for path in run_files(out) if path != run.path]):
        with contextlib.suppress(OpvetError), contextlib.ExitStack() as opened:  # unfinished, or damaged
            other = opened.enter_context(Run.open_finished(path))
            if _is_comparable(other, run) and _cells(other) & _cells(run):
                stack.enter_context(opened.pop_all())
                yield other


def _is_comparable(other: Run, run: Run) -> bool:
    """What another trial broke in a kernel or a file that is left out now would pass, and look fixed."""
    builds = [(one.fact("build").get("fingerprint"), one.fact("settings")["device"]) for one in (other, run)]
    if builds[0] != builds[1] or not _is_trial(other):
        return builds[0] == builds[1]
    then, now = other.fact("patch"), run.fact("patch")
    names = [{Path(file).name for file in patch["files"]} for patch in (then, now)]
    # A lone file is known by its kernels, so it may come back under another name.
    return set(then["kernels"]) <= set(now["kernels"]) and (len(names[0]) == 1 or names[0] <= names[1])


def _cells(run: Run) -> set[Cell]:
    apis = [api for (api,) in run.query("SELECT DISTINCT api FROM jobs")]
    return set(itertools.product(apis, run.fact("settings")["checks"]))


class _Judge:
    """It goes by cases. A finding's id says too little, since two faults of one kernel can share it."""

    def __init__(
        self, now: StoredFindings, earlier: list[StoredFindings], patched: Bench, plain: Bench
    ) -> None:
        self.now, self._patched, self._plain = now, patched, plain
        self._plain_runs = [stored for stored in earlier if not _is_trial(stored.run)]
        self._sanitized_runs = [stored for stored in earlier if stored.sanitized]
        self._unchanged: set[tuple[str, str]] = set()  # causes, each with an API

    def present_findings(self) -> ByVerdict:
        by_verdict: ByVerdict = defaultdict(list)
        for verdict, finding in map(self._weigh_present, self.now.by_id.values()):
            by_verdict[verdict].append(finding)
        self._unchanged = {(finding.id, api) for finding in by_verdict["unchanged"] for api in finding.apis}
        return by_verdict

    def past_findings(self, stored: StoredFindings, cells: set[Cell]) -> ByVerdict:
        """Those with a case in `cells`, less what `present_findings` has listed as unchanged."""
        by_verdict: ByVerdict = defaultdict(list)
        for cause, past in stored.by_id.items():
            if not cells.isdisjoint(stored.run.query("SELECT api, rule FROM cases WHERE cause = ?", cause)):
                for verdict, finding in self._weigh_past(stored, past):
                    # If an earlier patch's case still fails, the present findings say how.
                    if verdict != "unchanged" or not _is_trial(stored.run):
                        by_verdict[verdict].append(finding)
        return by_verdict

    def _weigh_present(self, finding: Finding) -> tuple[str, Finding]:
        """The patch broke it if one of its cases is sound without the patch."""
        outcomes, fails_alike = [], False
        for failure, before in self._without_patch(finding):
            if fate_of(before) == "sound":
                if self._fails_by_patch(failure):
                    more = {"without the patch": in_words(before)}
                    return "broke", self.now.restated(finding, failure, [failure.api], more)
                before = Outcome("not_run", "it passes there, but did not fail again in a swapped kernel")
            outcomes.append(before)
            fails_alike |= fate_of(before) == "failed" and before.reason == failure.fault
        if fails_alike:
            return "unchanged", finding
        said = in_words(outcomes[0])
        return "undecided", replace(finding, details={**finding.details, "without the patch": said})

    def _without_patch(self, finding: Finding) -> Iterator[tuple[Failure, Outcome]]:
        failures = [self.now.shown[finding.id], *self.now.run.example_failures(finding.id).values()]
        replays_left = {False: _MOST_REPLAYS, True: _MOST_HUGE_REPLAYS}
        for failure in failures:
            key, is_huge = failure.case.key, failure.trial.program.huge
            if only_sanitizers_see(failure) and (seen := _stored(self._sanitized_runs, key)):
                yield failure, unless_blind(failure, seen, sanitized=True)
                continue
            before = _stored(self._plain_runs, key)
            if before is None and replays_left[is_huge]:
                replays_left[is_huge] -= 1
                before = self._plain.outcome(failure.case, fresh=False)
            if before:
                yield failure, unless_blind(failure, before, sanitized=False)

    def _fails_by_patch(self, failure: Failure) -> bool:
        """Bad memory passes by luck at times, so both sides are asked once more."""
        outcome, ran = self._with_patch(failure)
        if not (ran and fate_of(outcome) == "failed"):
            return False
        return only_sanitizers_see(failure) or fate_of(self._plain.outcome(failure.case)) == "sound"

    def _with_patch(self, failure: Failure) -> tuple[Outcome, bool]:
        """Its case in a fresh process, and whether a swapped kernel ran in that."""
        worker = self._patched.worker
        worker.refresh()
        worker.take_launches()
        outcome = self._patched.outcome(failure.case)
        return outcome, bool(worker.take_launches().swapped)

    def _weigh_past(self, stored: StoredFindings, finding: Finding) -> Iterator[tuple[str, Finding]]:
        """It is fixed for an API if all its cases there are sound now."""
        examples: dict[str, list[Failure]] = {}
        for failure in (stored.shown[finding.id], *stored.run.example_failures(finding.id).values()):
            examples.setdefault(failure.api, []).append(failure)
        fates: dict[Fate, dict[str, Outcome]] = {}
        for api, failures in examples.items():
            if (finding.id, api) not in self._unchanged:
                outcome = self._outcome_now(stored, finding.id, failures[:_EXAMPLES_PER_API])
                fates.setdefault(fate_of(outcome), {})[api] = outcome
        for fate, outcomes in fates.items():
            lead = next(iter(outcomes))
            said = in_words(outcomes[lead]).removeprefix("not run: ")
            more = {"with the patch": said, "found in": str(stored.run.path)}
            verdict = {"sound": "fixed", "failed": "unchanged", "unknown": "undecided"}[fate]
            yield verdict, stored.restated(finding, examples[lead][0], list(outcomes), more)

    def _outcome_now(self, stored: StoredFindings, cause: str, failures: list[Failure]) -> Outcome:
        """The worst among the cause's cases for one API, of which `failures` are examples."""
        keys = stored.run.query("SELECT key FROM cases WHERE cause = ? AND api = ?", cause, failures[0].api)
        outcomes = [outcome for (key,) in keys if (outcome := self.now.outcome(key))]
        shown = stored.shown[cause]
        # ASan's allocator can hide the damage that a kernel does where ASan is not watching.
        is_unwatched = shown.guilty and set(shown.guilty).isdisjoint(self.now.run.fact("patch")["kernels"])
        if self.now.sanitized and not stored.sanitized and shown.is_death and is_unwatched:
            outcomes.append(
                Outcome("not_run", "it died in a kernel that is not swapped; try without --sanitize")
            )
        for failure in failures:
            if any(fate_of(outcome) == "failed" for outcome in outcomes):
                break
            outcome, ran = self._with_patch(failure)
            outcome = unless_blind(failure, outcome, sanitized=self.now.sanitized)
            if fate_of(outcome) == "sound" and not ran:
                outcome = Outcome("not_run", "its case passes, but no swapped kernel runs in it")
            if outcome.status == "refused" and not is_fixed_by_refusal(failure):
                outcome = Outcome("not_run", f"{_ONLY_REFUSED}: {outcome.reason}")
            # Under ASan only a script has guard pages, which also watch the code that was not compiled again.
            if fate_of(outcome) == "sound" and (failure.overrun or failure is shown):
                outcome = self._patched.unless_script_fails(failure, outcome)
            outcomes.append(outcome)
        return min(outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.status))


def _stored(runs: list[StoredFindings], key: str) -> Outcome | None:
    return next(filter(None, (stored.outcome(key) for stored in runs)), None)
