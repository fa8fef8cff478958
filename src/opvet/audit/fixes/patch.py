"""The fixes of an audit, as one change to each file."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opvet.audit.engine import AuditOutcome
from opvet.audit.fixes.formatting import formatted
from opvet.audit.fixes.rounds import Rounds
from opvet.audit.fixes.verify import Verifier
from opvet.audit.fixes.writing import write_changes
from opvet.audit.gaps import all_gaps, nothing_was_checked
from opvet.audit.job import AuditJob
from opvet.findings import Gap
from opvet.source.patch import unified_diff


@dataclass(frozen=True)
class Patch:
    """The fixes for an audit's findings. Nothing is written until `write` is called."""

    changes: Mapping[Path, tuple[bytes, bytes]]  # a file's bytes before and after
    fixed: int  # findings that it mends
    left: int  # findings that have no safe fix
    gaps: tuple[Gap, ...] = ()  # as in the audit's report
    nothing_checked: bool = False
    dispatched: int = 0  # those of the fixed findings that a dispatch mends
    refused: Mapping[str, str] = field(
        default_factory=dict
    )  # why a fix was tried and not made, by finding id
    dropped: Mapping[str, str] = field(default_factory=dict)  # the compiler's message, by place and rule
    verified: tuple[Path, ...] = ()  # the changed files that were compiled
    unverified: Mapping[Path, str] = field(default_factory=dict)  # those that need it and were not, and why
    notes: tuple[str, ...] = ()
    root: Path | None = None  # of the audited tree, which holds the journal while files are written

    def diff(self) -> bytes:
        """A patch for `git apply`, with paths from the working directory."""
        return b"".join(unified_diff(os.path.relpath(path), *change) for path, change in self.changes.items())

    def write(self) -> None:
        """Replace all the files, or none."""
        write_changes(self.root or Path.cwd(), self.changes)


def make_patch(
    job: AuditJob,
    audited: AuditOutcome,
    narrow: Callable[[AuditOutcome], AuditOutcome],
    verifier: Verifier | None,
    *,
    dispatch: bool,
) -> Patch:
    """`audited` is the job's outcome. `narrow` drops the findings that are not to be fixed."""
    rounds = Rounds(job, audited, narrow, verifier, dispatch=dispatch)
    rounds.run()
    before = {path: audited.tree.content(path) for path in sorted(rounds.contents)}
    after, notes = formatted({path: (before[path], rounds.contents[path]) for path in before})
    return Patch(
        {Path(path): (before[path], after[path]) for path in before},
        rounds.fixed,
        rounds.left,
        all_gaps(audited),
        nothing_was_checked(job, audited),
        rounds.dispatched,
        rounds.refused,
        rounds.dropped,
        tuple(Path(path) for path in before if verifier and path not in rounds.unverified),
        {Path(path): why for path, why in sorted(rounds.unverified.items())},
        tuple(notes),
        job.root,
    )
