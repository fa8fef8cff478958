"""Gather the findings' fixes into one change to each file, until no fix is left."""

import os
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opvet.audit.api import Edit, all_rules
from opvet.audit.engine import AuditOutcome, run
from opvet.audit.gaps import all_gaps, nothing_was_checked
from opvet.audit.job import AuditJob
from opvet.errors import OpvetError
from opvet.files import write_atomically
from opvet.findings import Gap
from opvet.source.files import read_source
from opvet.source.patch import apply_edits, unified_diff

# Widening one variable can show the next to be too narrow. No chain seen comes near this.
_MAX_ROUNDS = 12


@dataclass(frozen=True)
class Patch:
    """The fixes for an audit's findings. Nothing is written until `write` is called."""

    changes: Mapping[Path, tuple[bytes, bytes]]  # a file's bytes before and after
    fixed: int  # findings that it mends
    left: int  # findings that have no safe fix
    gaps: tuple[Gap, ...] = ()  # as in the audit's report
    nothing_checked: bool = False

    def diff(self) -> bytes:
        """A patch for `git apply`, with paths from the working directory."""
        return b"".join(unified_diff(os.path.relpath(path), *change) for path, change in self.changes.items())

    def write(self) -> None:
        """Replace each file in one step. If one cannot be written, the others are put back."""
        for path, (before, _) in self.changes.items():
            if read_source(path) != before:
                raise OpvetError(f"{path} changed during the audit; nothing was written")
            if not os.access(path, os.W_OK):
                raise OpvetError(f"{path} is read-only; nothing was written")
        written: list[Path] = []
        try:
            for path, (_, after) in self.changes.items():
                write_atomically(path, after)
                written.append(path)
        except BaseException:
            for path in written:
                write_atomically(path, self.changes[path][0])
            raise


def make_patch(job: AuditJob, audited: AuditOutcome, narrow: Callable[[AuditOutcome], AuditOutcome]) -> Patch:
    """`audited` is the job's outcome. `narrow` drops the findings that are not to be fixed."""
    outcome = first = narrow(audited)
    overlay: dict[str, bytes] = {}
    once = {name for name, rule in all_rules().items() if rule.subject == "project"}
    again = replace(job, rules=tuple(name for name in job.rules if name not in once))
    for _ in range(_MAX_ROUNDS):
        edits = _compatible(raised.diagnostic.fix for raised in outcome.raised)
        if not edits:
            break
        overlay |= {path: apply_edits(outcome.tree.content(path), edits[path]) for path in edits}
        outcome = narrow(run(again, overlay))
    changes = {Path(path): (first.tree.content(path), after) for path, after in sorted(overlay.items())}
    fixed = sum(bool(raised.diagnostic.fix) for raised in first.raised)
    left = [r for r in first.raised if r.rule in once] + [r for r in outcome.raised if r.rule not in once]
    unfixable = sum(not raised.diagnostic.fix for raised in left)
    return Patch(changes, fixed, unfixable, all_gaps(audited), nothing_was_checked(job, audited))


def _compatible(fixes: Iterable[tuple[Edit, ...]]) -> dict[str, list[Edit]]:
    """The edits of as many whole fixes as do not overlap. The others wait for the next round."""
    taken: dict[str, list[Edit]] = defaultdict(list)
    for fix in fixes:
        if not any(_clashes(edit, taken[edit.path]) for edit in fix):
            for edit in fix:
                insort(taken[edit.path], edit)
    return {path: edits for path, edits in taken.items() if edits}


def _clashes(edit: Edit, taken: list[Edit]) -> bool:
    at = bisect_left(taken, edit)
    return any(
        other != edit and other.start < edit.end and edit.start < other.end
        for other in taken[max(at - 1, 0) : at + 1]
    )
