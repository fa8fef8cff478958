"""Which of a baseline's entries stands for which finding, after edits, renames and new releases."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from os.path import realpath

from opvet.findings.entries import Entry, RunExtent, code_digest, is_older, line_digest, rank
from opvet.findings.model import Finding


class Matches:
    """Each way of matching takes the entries that the surer ways before it left over, and gives the rest."""

    def __init__(self, entries: Sequence[Entry], findings: Sequence[Finding], extent: RunExtent) -> None:
        self.entry_of: dict[int, Entry] = {}  # by a finding's position
        self.fixed: list[Entry] = []
        self.unchecked: list[Entry] = []  # with no finding, and outside the run
        self._entries = entries
        self._findings = findings
        self._extent = extent
        left = self._by_id(entries)
        left = self._by_former_id(left)
        left = self._by_former_decoding(left)
        left = self._by_renamed_file(left)
        left = self._by_shape(left)
        left = self._by_related_line(left)
        for entry in left:
            (self.fixed if extent.has_checked(entry) else self.unchecked).append(entry)

    def _by_id(self, entries: Sequence[Entry]) -> list[Entry]:
        waiting: dict[tuple[str, str | None], list[Entry]] = defaultdict(list)
        for entry in entries:
            waiting[entry["id"], self._file(entry) if "path" in entry else None].append(entry)
        for number, finding in enumerate(self._findings):
            if same := waiting.get(
                (finding.id, realpath(finding.subject) if finding.is_about_file else None)
            ):
                self.entry_of[number] = same.pop(0)
        return [entry for same in waiting.values() for entry in same]

    def _by_former_id(self, entries: list[Entry]) -> list[Entry]:
        """An older entry accepts each finding that its own was split or merged into."""
        older = {entry["id"]: entry for entry in self._entries if is_older(entry)}
        alive = set()
        for number, finding in enumerate(self._findings):
            for former in (former for former in finding.former_ids if former in older):
                alive.add(former)
                self.entry_of.setdefault(number, older[former])
        return [entry for entry in entries if entry["id"] not in alive]

    def _by_former_decoding(self, entries: list[Entry]) -> list[Entry]:
        """Entries that hold a line as opvet 0.1.0 decoded it, here or in a file that is gone."""
        by_code: dict[str | None, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_code[entry.get("code") if "path" in entry else None].append(entry)
        for number, finding in self._unmatched():
            if not finding.former_source:
                continue
            same = by_code[code_digest(finding, finding.former_source)]
            for entry in same:
                if self._file(entry) == realpath(finding.subject) or not os.path.lexists(self._file(entry)):
                    self.entry_of[number] = entry
                    same.remove(entry)
                    break
        return [entry for same in by_code.values() for entry in same]

    def _by_renamed_file(self, entries: list[Entry]) -> list[Entry]:
        """The entries of files that are gone match the same code elsewhere."""
        homeless: dict[tuple[str | None, str], list[Entry]] = defaultdict(list)
        for entry in entries:
            is_gone = "path" in entry and not os.path.lexists(self._file(entry))
            homeless[entry.get("code") if is_gone else None, entry["severity"]].append(entry)
        for number, finding in self._unmatched():
            if finding.is_about_file and (
                same := homeless.get((code_digest(finding), finding.severity.value))
            ):
                self.entry_of[number] = same.pop(0)
        return [entry for same in homeless.values() for entry in same]

    def _by_shape(self, entries: list[Entry]) -> list[Entry]:
        """The same fault under other names, or one parameter's fault at another of its calls."""
        by_shape: dict[object, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_shape[entry.get("shape")].append(entry)
        for number, finding in self._unmatched():
            if finding.shape and (same := by_shape.get(finding.shape)):
                self.entry_of[number] = same.pop(0)
        return [entry for same in by_shape.values() for entry in same]

    def _by_related_line(self, entries: list[Entry]) -> list[Entry]:
        """An entry whose line is now one of a finding's places is not fixed, and stands for that finding."""
        by_file: dict[str, dict[object, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for entry in entries:
            if "path" in entry:
                by_file[self._file(entry)][entry.get("code")].append(entry)
        if not by_file:
            return entries
        rules, real, matched = {entry["rule"] for entry in entries}, cache(realpath), self.entry_of
        alive = set()
        for number, finding in enumerate(self._findings):
            for place, rule in product(finding.locations if finding.shape else (), rules):
                for entry in by_file.get(real(place.path), {}).get(line_digest(rule, place.source), ()):
                    # An entry with a shape would have matched by now, had this been its own first line.
                    if place is finding.locations[0] and (number in matched or "shape" in entry):
                        continue
                    alive.add(id(entry))
                    if number not in matched or rank(entry) < rank(matched[number]):
                        matched[number] = entry
        return [entry for entry in entries if id(entry) not in alive]

    def _unmatched(self) -> list[tuple[int, Finding]]:
        return [(number, each) for number, each in enumerate(self._findings) if number not in self.entry_of]

    def _file(self, entry: Entry) -> str:
        return self._extent.file(entry["path"])
