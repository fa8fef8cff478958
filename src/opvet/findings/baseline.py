"""A file of accepted findings, so that only new ones fail a run."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from opvet.errors import OpvetError
from opvet.files import decode_text, write_atomically
from opvet.findings.entries import Entry, RunExtent, is_older, problem_with, rank
from opvet.findings.matches import Matches
from opvet.findings.model import Finding, Report
from opvet.findings.phrases import one_line, plural

BASELINE_VERSION = 1
MOST_BYTES = 64 * 2**20
_MOST_LISTED = 20


@dataclass(frozen=True)
class Baseline:
    """Accepted findings. An entry's path is relative to the folder of the baseline's own `path`."""

    path: Path
    entries: tuple[Entry, ...] = ()

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, missing_ok: bool = False) -> Self:
        """Read and check a baseline. With `missing_ok`, an absent or blank file is an empty baseline."""
        path = Path(path)
        try:
            with path.open("rb") as file:
                content = file.read(MOST_BYTES + 1)
        except FileNotFoundError:
            if not missing_ok:
                raise OpvetError(f"there is no baseline {path}; make one with --write-baseline") from None
            content = b""
        except OSError as error:
            raise OpvetError(f"cannot read the baseline {path}: {error.strerror}") from error
        try:
            return cls(path, _parse(content, blank_ok=missing_ok))
        except ValueError as error:
            raise OpvetError(f"cannot use the baseline {path}: {error}") from error

    def write(self) -> None:
        """Save it sorted, an entry to a line and with no line numbers, so that its diffs stay small."""
        ordered = sorted(self.entries, key=lambda entry: (_subjects(entry), entry["rule"], entry["id"]))
        lines = ",\n".join(f"    {json.dumps(entry, ensure_ascii=False)}" for entry in ordered)
        content = f'{{\n  "version": {BASELINE_VERSION},\n  "accepted": [\n{lines}\n  ]\n}}\n'
        write_atomically(self.path, content.replace("[\n\n  ]", "[]").encode(errors="backslashreplace"))

    def apply(self, report: Report) -> Report:
        """The report with accepted findings moved to `accepted`, and fixed entries in its summary."""
        extent, matches = self._compare(report)
        unknown = {
            id(part)
            for number, part in enumerate(_parts(report.findings))
            if not _accepts(matches.entry_of.get(number), part)
        }
        new: list[Finding] = []
        accepted: list[Finding] = []
        for finding in report.findings:
            verdicts = [id(part) in unknown for part in finding.parts or [finding]]
            if len(set(verdicts)) == 1:
                (new if verdicts[0] else accepted).append(finding)
                continue
            # A defect has spread to another kernel or check, and only that is news.
            for part, is_new in zip(finding.parts, verdicts, strict=True):
                (new if is_new else accepted).append(replace(part, locations=finding.locations))
        fixed = [
            {**entry, "path": os.path.relpath(extent.file(entry["path"]))} if "path" in entry else entry
            for entry in matches.fixed
        ]
        # Entries are counted, so that the accepted, the fixed and the unchecked add up to the file.
        known, unchecked = len(_parts(accepted)), len(matches.unchecked)
        outcome = {"new": len(new), "accepted": known, "fixed": fixed, "unchecked": unchecked}
        return replace(
            report,
            findings=tuple(new),
            accepted=tuple(accepted),
            summary={**report.summary, "baseline": outcome},
            summary_lines=(*report.summary_lines, *_outcome_lines(outcome)),
        )

    def accepting(self, report: Report) -> Self:
        """With the report's findings and without fixed entries. What the run did not cover stays."""
        extent, matches = self._compare(report)
        # An older entry may also stand for a finding that this run did not look for.
        kept = {
            id(entry): entry for entry in self.entries if is_older(entry) and not extent.has_checked(entry)
        }
        current = [
            extent.entry(finding, matches.entry_of.get(number, {}))
            for number, finding in enumerate(_parts(report.findings))
            if id(matches.entry_of.get(number)) not in kept
        ]
        kept |= {id(entry): entry for entry in matches.unchecked}
        return replace(self, entries=(*current, *kept.values()))

    def pruned(self, report: Report) -> Self:
        """Without the entries that the report shows to be fixed. Nothing new is accepted."""
        _, matches = self._compare(report)
        fixed = set(map(id, matches.fixed))
        return replace(self, entries=tuple(entry for entry in self.entries if id(entry) not in fixed))

    def _compare(self, report: Report) -> tuple[RunExtent, Matches]:
        if report.accepted:
            raise OpvetError("this report has already been through a baseline; pass the original one")
        extent = RunExtent(self.path.parent, report.scope)
        return extent, Matches(self.entries, _parts(report.findings), extent)


def _parts(findings: Sequence[Finding]) -> list[Finding]:
    """Entries are for these, since what joins into one finding depends on the APIs and checks of a run."""
    return [part for finding in findings for part in finding.parts or [finding]]


def _accepts(entry: Entry | None, finding: Finding) -> bool:
    # A former id covers the severity that the finding had then.
    return entry is not None and (entry["id"] in finding.former_ids or finding.severity.rank >= rank(entry))


def _subjects(entry: Entry) -> Sequence[str]:
    return [entry["path"]] if "path" in entry else list(entry.get("apis", ()))


def _outcome_lines(outcome: dict[str, Any]) -> list[str]:
    fixed = outcome["fixed"]
    counts = f"baseline: {outcome['new']:,} new, {outcome['accepted']:,} accepted, {len(fixed):,} fixed"
    lines = [counts + (f", {outcome['unchecked']:,} outside this run" if outcome["unchecked"] else "")]
    for entry in fixed[:_MOST_LISTED]:
        where = f"{entry['path']}: " if "path" in entry else ""
        lines.append(one_line(f"  fixed[{entry['rule']}]: {where}{entry.get('message', entry['id'])}"))
    if more := len(fixed[_MOST_LISTED:]):
        lines.append(f"  and {plural(more, 'more entry', 'more entries')}; --format json lists them all")
    return lines


def _parse(content: bytes, *, blank_ok: bool) -> tuple[Entry, ...]:
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is over the limit of {MOST_BYTES >> 20} MiB")
    try:
        # Nothing is replaced, since a rewrite would then lose what a user typed.
        text = decode_text(content, "surrogatepass")
    except UnicodeError as error:
        raise ValueError(f"it is not Unicode text ({error}); save it as UTF-8") from error
    if not text.strip():
        if blank_ok:
            return ()
        raise ValueError("it is empty; make one with --write-baseline")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        conflict = "\n<<<<<<< " in f"\n{text}"
        raise ValueError(
            "it has an unresolved merge conflict" if conflict else f"not JSON: {error}"
        ) from error
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > BASELINE_VERSION:
        raise ValueError(f"it has version {version}, and this opvet reads {BASELINE_VERSION}; upgrade opvet")
    if version != BASELINE_VERSION or not isinstance(document.get("accepted"), list):
        raise ValueError('it lacks "version": 1 or the list "accepted"; --write-baseline makes a baseline')
    for number, entry in enumerate(document["accepted"], 1):
        if problem := problem_with(entry):
            raise ValueError(f"entry {number} {problem}")
    return tuple(document["accepted"])
