"""What a patch fixed and what it broke."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.findings import Finding
from opvet.probe.engine.store import Run, run_files
from opvet.probe.model.failure import Failure, Outcome
from opvet.probe.replay import Bench, StoredFindings, fate_of, in_words, is_sanitizers_alone, unless_blind

Cell = tuple[str, str]  # an API and a check
_MOST_REPLAYS = 40  # of one finding's cases on the plain build
_MOST_HUGE_REPLAYS = 2
_EXAMPLES_PER_API = 3


def verdicts_of(run: Run, out: Path, patched: Bench, plain: Bench) -> dict[str, Any]:
    """As plain data: the earlier runs that were consulted, and a list of findings for each verdict."""
    with contextlib.ExitStack() as stack:
        earlier = [(StoredFindings(other), cells) for other, cells in _earlier_runs(run, out, stack)]
        judge = _Judge(StoredFindings(run), [stored for stored, _ in earlier], patched, plain)
        for finding in judge.now.by_id.values():
            judge.weigh_present(finding)
        for stored, cells in sorted(earlier, key=lambda pair: _is_trial(pair[0].run)):
            for finding in stored.by_id.values():
                if not cells.isdisjoint(_failing_cells(stored, finding)):
                    judge.weigh_past(stored, finding)
        lists = {verdict: [f.to_json() for f in found.values()] for verdict, found in judge.verdicts.items()}
        return {"earlier": [str(stored.run.path) for stored, _ in earlier], **lists}


def _is_trial(run: Run) -> bool:
    return bool(run.fact("patch"))


def _earlier_runs(run: Run, out: Path, stack: contextlib.ExitStack) -> Iterator[tuple[Run, set[Cell]]]:
    """For each cell of this run, the newest run of the plain build that has it, and the newest trial."""
    wanted = {is_trial: _cells(run) for is_trial in (False, True)}
    for path in reversed(run_files(out)):
        if path == run.path:
            continue
        with contextlib.suppress(OpvetError), contextlib.ExitStack() as opened:  # unfinished, or damaged
            other = opened.enter_context(Run.open_finished(path))
            if _is_comparable(other, run) and (cells := wanted[_is_trial(other)] & _cells(other)):
                wanted[_is_trial(other)] -= cells
                stack.enter_context(opened.pop_all())
                yield other, cells


def _is_comparable(other: Run, run: Run) -> bool:
    """What another trial broke in a kernel that is not swapped now would pass, and look fixed."""
    builds = [(one.fact("build").get("fingerprint"), one.fact("settings")["device"]) for one in (other, run)]
    swapped = set(other.fact("patch")["kernels"]) if _is_trial(other) else set()
    return builds[0] == builds[1] and swapped <= set(run.fact("patch")["kernels"])


def _cells(run: Run) -> set[Cell]:
    apis = [api for (api,) in run.query("SELECT DISTINCT api FROM jobs")]
    return set(itertools.product(apis, run.fact("settings")["checks"]))


def _failing_cells(stored: StoredFindings, finding: Finding) -> Iterator[Cell]:
    for cause in stored.causes(finding):
        yield from stored.run.query("SELECT DISTINCT api, rule FROM cases WHERE cause = ?", cause)


class _Judge:
    """It goes by cases. A finding's id says too little, since two faults of one kernel can share it."""

    def __init__(
        self, now: StoredFindings, earlier: list[StoredFindings], patched: Bench, plain: Bench
    ) -> None:
        self.now, self._patched, self._plain = now, patched, plain
        self._plain_runs = [stored for stored in earlier if not _is_trial(stored.run)]
        self._sanitized_runs = [stored for stored in earlier if stored.sanitized]
        self.verdicts: dict[str, dict[str, Finding]] = {
            "fixed": {},
            "broke": {},
            "unchanged": {},
            "undecided": {},
        }
        self._unchanged_causes: set[str] = set()

    def weigh_present(self, finding: Finding) -> None:
        """The patch broke it if one of its cases is sound without the patch."""
        outcomes, fails_alike = [], False
        for failure, before in self._without_patch(finding):
            if fate_of(before) == "sound":
                if self._fails_by_patch(failure):
                    more = {"without the patch": in_words(before)}
                    return self._add("broke", self.now.restated(finding, failure, [failure.api], more))
                before = Outcome("not_run", "it passes there, but did not fail again in a swapped kernel")
            outcomes.append(before)
            fails_alike |= fate_of(before) == "failed" and before.reason == failure.fault
        if fails_alike:
            self._unchanged_causes.update(self.now.causes(finding))
            return self._add("unchanged", finding)
        details = {**finding.details, "without the patch": in_words(outcomes[0])}
        return self._add("undecided", replace(finding, details=details))

    def _without_patch(self, finding: Finding) -> Iterator[tuple[Failure, Outcome]]:
        causes = self.now.causes(finding)
        failures = [self.now.shown[cause] for cause in causes]
        failures += [failure for cause in causes for failure in self.now.run.example_failures(cause).values()]
        replays_left = {False: _MOST_REPLAYS, True: _MOST_HUGE_REPLAYS}
        for failure in failures:
            key, is_huge = failure.case.key, failure.trial.program.huge
            if is_sanitizers_alone(failure) and (seen := _stored(self._sanitized_runs, key)):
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
        if is_sanitizers_alone(failure):
            return True
        before = self._plain.outcome(failure.case)
        return fate_of(before) == "sound"

    def _with_patch(self, failure: Failure) -> tuple[Outcome, bool]:
        """Its case in a fresh process, and whether a swapped kernel ran in that."""
        worker = self._patched.worker
        worker.refresh()
        worker.take_launches()
        outcome = self._patched.outcome(failure.case)
        return outcome, bool(worker.take_launches().swapped)

    def weigh_past(self, stored: StoredFindings, finding: Finding) -> None:
        """It is fixed for an API if all its cases there are sound now."""
        keys: dict[str, list[str]] = {}
        examples: dict[str, list[Failure]] = {}
        for cause in stored.causes(finding):
            for key, api in stored.run.query("SELECT key, api FROM cases WHERE cause = ?", cause):
                keys.setdefault(api, []).append(key)
            by_api: dict[str, list[Failure]] = {}
            for failure in (stored.shown[cause], *stored.run.example_failures(cause).values()):
                by_api.setdefault(failure.api, []).append(failure)
            for api, failures in by_api.items():
                examples.setdefault(api, []).extend(failures[:_EXAMPLES_PER_API])
        fates: dict[str, dict[str, Outcome]] = {}
        for api, failures in examples.items():
            if not self._is_listed_as_unchanged(keys.get(api, [])):
                outcome = self._outcome_now(stored, keys.get(api, []), failures)
                fates.setdefault(fate_of(outcome), {})[api] = outcome
        for fate, outcomes in fates.items():
            lead = next(iter(outcomes))
            more = {"with the patch": in_words(outcomes[lead]), "found in": str(stored.run.path)}
            verdict = {"sound": "fixed", "failed": "unchanged", "unknown": "undecided"}[fate]
            self._add(verdict, stored.restated(finding, examples[lead][0], list(outcomes), more))

    def _is_listed_as_unchanged(self, keys: list[str]) -> bool:
        rows = (
            row for key in keys for row in self.now.run.query("SELECT cause FROM cases WHERE key = ?", key)
        )
        return any(cause in self._unchanged_causes for (cause,) in rows)

    def _outcome_now(self, stored: StoredFindings, keys: list[str], failures: list[Failure]) -> Outcome:
        """The worst of them."""
        outcomes = [outcome for key in keys if (outcome := self.now.outcome(key))]
        for failure in failures:
            if any(fate_of(outcome) == "failed" for outcome in outcomes):
                break
            outcome, ran = self._with_patch(failure)
            outcome = unless_blind(failure, outcome, sanitized=self.now.sanitized)
            if fate_of(outcome) == "sound" and not ran:
                outcome = Outcome("not_run", "its case passes, but no swapped kernel runs in it")
            # Under ASan only a script has guard pages, which also watch the code that was not compiled again.
            if fate_of(outcome) == "sound" and (failure.overrun or failure in stored.shown.values()):
                outcome = self._patched.unless_script_fails(failure, outcome)
            outcomes.append(outcome)
        return min(outcomes, key=lambda outcome: ("failed", "unknown", "sound").index(fate_of(outcome)))

    def _add(self, verdict: str, finding: Finding) -> None:
        self.verdicts[verdict].setdefault(finding.id, finding)


def _stored(runs: list[StoredFindings], key: str) -> Outcome | None:
    return next(filter(None, (stored.outcome(key) for stored in runs)), None)
