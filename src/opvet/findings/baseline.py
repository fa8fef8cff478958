"""A file of accepted findings, so that only new ones fail a run."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from os.path import realpath
from pathlib import Path
from typing import Any, Self

from opvet.errors import OpvetError
from opvet.files import decode_text, write_atomically
from opvet.findings.model import Finding, Report, Scope, Severity, finding_id
from opvet.findings.phrases import one_line, plural

BASELINE_VERSION = 1
MOST_BYTES = 64 * 2**20
_MOST_LISTED = 20
_GROUPING = 2  # how a probe's failures were made into findings; an entry without it is from opvet 0.1.0

# As it stands in the file, so that keys added by a user, such as "reason", survive a rewrite.
Entry = dict[str, Any]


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
        matched, fixed, unchecked = self._compare(report)
        new: list[Finding] = []
        accepted: list[Finding] = []
        for number, finding in enumerate(report.findings):
            entry = matched.get(number)
            # A former id covers the severity that the finding had then.
            known = entry is not None and (
                entry["id"] in finding.former_ids or finding.severity.rank >= _rank(entry)
            )
            (accepted if known else new).append(finding)
        fixed = [
            {**entry, "path": os.path.relpath(self._file(entry))} if "path" in entry else entry
            for entry in fixed
        ]
        outcome = {"new": len(new), "accepted": len(accepted), "fixed": fixed, "unchecked": len(unchecked)}
        return replace(
            report,
            findings=tuple(new),
            accepted=tuple(accepted),
            summary={**report.summary, "baseline": outcome},
            summary_lines=(*report.summary_lines, *_outcome_lines(outcome)),
        )

    def accepting(self, report: Report) -> Self:
        """With the report's findings and without fixed entries. What the run did not cover stays."""
        matched, _, unchecked = self._compare(report)
        # An older entry may also stand for a finding that this run did not look for.
        kept = {id(e): e for e in self.entries if _is_older(e) and not self._was_checked(e, report.scope)}
        scope = replace(report.scope, unread=_by_real_path(report.scope.unread))
        current = [
            self._entry(finding, matched.get(number, {}), scope)
            for number, finding in enumerate(report.findings)
            if id(matched.get(number)) not in kept
        ]
        return replace(self, entries=(*current, *(kept | {id(e): e for e in unchecked}).values()))

    def pruned(self, report: Report) -> Self:
        """Without the entries that the report shows to be fixed. Nothing new is accepted."""
        fixed = set(map(id, self._compare(report)[1]))
        return replace(self, entries=tuple(entry for entry in self.entries if id(entry) not in fixed))

    def _compare(self, report: Report) -> tuple[dict[int, Entry], list[Entry], list[Entry]]:
        """The entry for each finding that has one, by position; then the fixed and the unchecked entries."""
        if report.accepted:
            raise OpvetError("this report has already been through a baseline; pass the original one")
        waiting: dict[tuple[str, str | None], list[Entry]] = defaultdict(list)
        for entry in self.entries:
            waiting[entry["id"], self._file(entry) if "path" in entry else None].append(entry)
        matched = {}
        for number, finding in enumerate(report.findings):
            if same := waiting.get((finding.id, realpath(finding.subject) if finding.locations else None)):
                matched[number] = same.pop(0)
        left = [entry for same in waiting.values() for entry in same]
        left = self._follow_regrouping(left, report, matched)
        left = self._follow_former_decoding(left, report, matched)
        left = self._follow_renames(left, report, matched)
        left = self._follow_shapes(left, report, matched)
        left = self._follow_absorption(left, report, matched)
        scope = _with_real_paths(report.scope) if left else report.scope
        fixed: list[Entry] = []
        unchecked: list[Entry] = []
        for entry in left:
            (fixed if self._was_checked(entry, scope) else unchecked).append(entry)
        return matched, fixed, unchecked

    def _follow_regrouping(
        self, entries: list[Entry], report: Report, matched: dict[int, Entry]
    ) -> list[Entry]:
        """An older entry accepts each finding that its own was split or merged into. Gives the rest."""
        older = {entry["id"]: entry for entry in self.entries if _is_older(entry)}
        alive = set()
        for number, finding in enumerate(report.findings):
            for former in (former for former in finding.former_ids if former in older):
                alive.add(former)
                matched.setdefault(number, older[former])
        return [entry for entry in entries if entry["id"] not in alive]

    def _follow_former_decoding(
        self, entries: list[Entry], report: Report, matched: dict[int, Entry]
    ) -> list[Entry]:
        """Match entries that hold a line as opvet 0.1.0 decoded it, here or in a file that is gone."""
        by_code: dict[str | None, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_code[entry.get("code") if "path" in entry else None].append(entry)
        for number, finding in enumerate(report.findings):
            if number in matched or not finding.former_source:
                continue
            same = by_code[_code(finding, finding.former_source)]
            for entry in same:
                if self._file(entry) == realpath(finding.subject) or not os.path.lexists(self._file(entry)):
                    matched[number] = entry
                    same.remove(entry)
                    break
        return [entry for same in by_code.values() for entry in same]

    def _follow_renames(self, entries: list[Entry], report: Report, matched: dict[int, Entry]) -> list[Entry]:
        """Match the entries of files that are gone to the same code elsewhere. Gives those left over."""
        homeless: dict[tuple[str | None, str], list[Entry]] = defaultdict(list)
        for entry in entries:
            is_gone = "path" in entry and not os.path.lexists(self._file(entry))
            homeless[entry.get("code") if is_gone else None, entry["severity"]].append(entry)
        for number, finding in enumerate(report.findings):
            is_new = number not in matched and finding.locations
            if is_new and (same := homeless.get((_code(finding), finding.severity.value))):
                matched[number] = same.pop(0)
        return [entry for same in homeless.values() for entry in same]

    def _follow_shapes(self, entries: list[Entry], report: Report, matched: dict[int, Entry]) -> list[Entry]:
        """Match the same fault under other names, or one parameter's fault at another of its calls."""
        by_shape: dict[object, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_shape[entry.get("shape")].append(entry)
        for number, finding in enumerate(report.findings):
            if number not in matched and finding.shape and (same := by_shape.get(finding.shape)):
                matched[number] = same.pop(0)
        return [entry for same in by_shape.values() for entry in same]

    def _follow_absorption(
        self, entries: list[Entry], report: Report, matched: dict[int, Entry]
    ) -> list[Entry]:
        """An entry whose line is now one of a finding's places is not fixed, and stands for that finding."""
        by_file: dict[str, dict[object, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for entry in entries:
            if "path" in entry:
                by_file[self._file(entry)][entry.get("code")].append(entry)
        rules, real, alive = {entry["rule"] for entry in entries}, cache(realpath), set()
        for number, finding in enumerate(report.findings if by_file else ()):
            for place, rule in product(finding.locations if finding.shape else (), rules):
                for entry in by_file.get(real(place.path), {}).get(_line_digest(rule, place.source), ()):
                    # On the first line, only an entry from before shapes may have gone by another id.
                    if place is finding.locations[0] and (number in matched or "shape" in entry):
                        continue
                    alive.add(id(entry))
                    if number not in matched or _rank(entry) < _rank(matched[number]):
                        matched[number] = entry
        return [entry for entry in entries if id(entry) not in alive]

    def _was_checked(self, entry: Entry, scope: Scope) -> bool:
        if (covered := scope.covered.get(entry["rule"])) is None:
            return False
        if "path" not in entry:
            return bool(entry.get("apis")) and covered.issuperset(entry["apis"])
        # The finding was seen in spite of the gaps that its files had then. Any other gap may hide it.
        if self._unread(entry, scope) not in ("", entry.get("unread")):
            return False
        file = self._file(entry)
        return file in covered or (
            not os.path.lexists(file) and any(map(Path(file).is_relative_to, scope.folders))
        )

    def _unread(self, entry: Entry, scope: Scope) -> str:
        """A digest of what the run did not check in the entry's files. Empty if they have no gaps."""
        if not scope.unread:
            return ""
        files = (realpath(self.path.parent / path) for path in (entry["path"], *entry.get("through", ())))
        digests = [scope.unread[file] for file in files if file in scope.unread]
        return finding_id(*digests)[:8] if digests else ""

    def _stored_path(self, path: str) -> str:
        return Path(os.path.relpath(realpath(path), realpath(self.path.parent))).as_posix()

    def _file(self, entry: Entry) -> str:
        return realpath(self.path.parent / str(entry["path"]))

    def _entry(self, finding: Finding, old: Entry, scope: Scope) -> Entry:
        entry = old | {"id": finding.id, "rule": finding.rule, "severity": finding.severity.value}
        if finding.locations:
            entry["path"] = self._stored_path(finding.subject)
            entry["code"] = _code(finding)
            entry["shape"] = finding.shape
            others = {place.path for place in finding.locations} - {finding.subject}
            entry["through"] = sorted(map(self._stored_path, others))
            entry["unread"] = self._unread(entry, scope)
            entry = {
                key: value
                for key, value in entry.items()
                if value or key not in ("shape", "through", "unread")
            }
        else:
            # An alias has no cell in the run, and a run of a few APIs sees only a part of a finding.
            covered = scope.covered.get(finding.rule, frozenset())
            seen = covered.intersection(finding.apis) or set(finding.apis)
            entry["grouping"] = _GROUPING
            entry["apis"] = sorted(seen | (set(old.get("apis", ())) - covered))
        # The old wording stays, since a message may quote a line number.
        return entry | {"message": old.get("message", finding.message)}


def _is_older(entry: Entry) -> bool:
    """Whether opvet 0.1.0 wrote it for a probe's finding."""
    return "path" not in entry and "grouping" not in entry


def _code(finding: Finding, line: str = "") -> str:
    """A digest of the rule and the line's text, which unlike an id does not depend on the file's name."""
    text = line or finding.locations[0].source
    return _line_digest(finding.rule, text) if text.strip() else finding_id(finding.rule, finding.message)[:8]


def _line_digest(rule: str, line: str) -> str:
    return finding_id(rule, "".join(line.split()))[:8]


def _rank(entry: Entry) -> int:
    return Severity(entry["severity"]).rank


def _with_real_paths(scope: Scope) -> Scope:
    """The scope with each subject also spelled as a real path. Rules mostly share one set of them."""
    widened = {subjects: subjects.union(map(realpath, subjects)) for subjects in set(scope.covered.values())}
    covered = {rule: widened[subjects] for rule, subjects in scope.covered.items()}
    return Scope(covered, tuple(map(realpath, scope.folders)), _by_real_path(scope.unread))


def _by_real_path(digests: Mapping[str, str]) -> dict[str, str]:
    return {realpath(path): digest for path, digest in digests.items()}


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
        if problem := _entry_problem(entry):
            raise ValueError(f"entry {number} {problem}")
    return tuple(document["accepted"])


def _entry_problem(entry: object) -> str:
    if not isinstance(entry, dict):
        return "is not an object"
    for key in (
        "id",
        "rule",
        "severity",
        *{"path", "code", "shape", "message", "unread"}.intersection(entry),
    ):
        if not isinstance(entry.get(key), str):
            return f'needs a string for "{key}"'
    if entry["severity"] not in list(Severity):
        return f"has the severity {entry['severity']!r}, not one of {', '.join(Severity)}"
    for key in ("apis", "through"):
        names = entry.get(key, [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            return f'needs a list of strings for "{key}"'
    try:
        for path in (entry.get("path", ""), *entry.get("through", ())):
            realpath(path)
    except ValueError:
        return "has a path that no file can have"
    return ""
