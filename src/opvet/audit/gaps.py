"""What an audit did not check, and so what its silence does not prove."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from opvet.audit.api import TEST_CODE
from opvet.audit.engine import AuditOutcome
from opvet.audit.job import AuditJob
from opvet.audit.suppression import UNUSED_SUPPRESSION
from opvet.findings import Gap, GapKind, Scope
from opvet.findings.model import finding_id
from opvet.source.files import UnreadableSource

# A line that only opens or closes a scope holds nothing for a rule to judge.
_NO_CODE = re.compile(r"(?:(?:using\s+)?namespace\b[\w\s:]*)?[\s{};]*")


def all_gaps(outcome: AuditOutcome) -> tuple[Gap, ...]:
    return (*skipped_files(outcome), *unparsed_lines(outcome), *project_gaps(outcome))


def skipped_files(outcome: AuditOutcome) -> list[Gap]:
    return [Gap(GapKind.SKIPPED, why, os.path.relpath(path)) for path, why in outcome.skipped.items()]


def unparsed_lines(outcome: AuditOutcome) -> list[Gap]:
    return [
        Gap(GapKind.UNPARSED, reason, os.path.relpath(path), first, last)
        for path, parts in outcome.unread.items()
        for first, last, reason in parts
    ]


def project_gaps(outcome: AuditOutcome) -> list[Gap]:
    """Rules that could not run, and registrations that could not be read."""
    return [replace(gap, path=gap.path and os.path.relpath(gap.path)) for gap in outcome.project_gaps]


def nothing_was_checked(job: AuditJob, outcome: AuditOutcome) -> bool:
    """Whether no rule could run, or no line could be read. A finding proves that something was."""
    if outcome.suppressed or any(raised.rule != UNUSED_SUPPRESSION.name for raised in outcome.raised):
        return False
    # A hook may name only files that the settings exclude.
    if not job.files and not any(path.is_dir() for path in job.paths):
        return False
    if outcome.rules_that_ran(job) <= {UNUSED_SUPPRESSION.name}:
        return True
    # A hook may name only tests, too.
    reasons = {reason for parts in outcome.unread.values() for _, _, reason in parts}
    has_unread_code = bool(outcome.skipped or reasons - {TEST_CODE})
    return has_unread_code and not any(_has_parsed_code(outcome, path) for path in outcome.files)


def _has_parsed_code(outcome: AuditOutcome, path: str) -> bool:
    content, unread = outcome.tree.content(path), outcome.unread_lines(path)
    code, start = outcome.tree.file(path).text, 0
    for number, line in enumerate(content.split(b"\n"), 1):
        if number not in unread and not _NO_CODE.fullmatch(code[start : start + len(line)].strip()):
            return True
        start += len(line) + 1
    return False


def scope_of(job: AuditJob, outcome: AuditOutcome) -> Scope:
    """What was looked at, so that a baseline's entries there can be called fixed."""
    paths = frozenset(map(os.path.relpath, outcome.files))
    by_path: dict[str, list[Gap]] = defaultdict(list)
    for gap in all_gaps(outcome):
        if gap.path:
            by_path[gap.path].append(gap)
    return Scope(
        dict.fromkeys(sorted(outcome.rules_that_ran(job)), paths),
        tuple(os.path.relpath(path) for path in job.paths if path.is_dir()),
        {path: _unread_digest(outcome, path, gaps) for path, gaps in by_path.items()},
    )


def _unread_digest(outcome: AuditOutcome, path: str, gaps: Iterable[Gap]) -> str:
    """Changes with the text of a file's gaps, and not with their place or their spacing."""
    try:
        lines = outcome.tree.content(os.path.abspath(path)).split(b"\n")  # noqa: PTH100
    except UnreadableSource:
        lines = []
    numbers = sorted({number for gap in gaps for number in range(gap.line, gap.end_line + 1)})
    text = b"".join(line for number in numbers for line in lines[number - 1 : number])
    return finding_id(b"".join(text.split()).hex())
