"""A baseline's entries: what one records of a finding, and whether a run looked where it points."""

import os
from functools import cached_property
from os.path import realpath
from pathlib import Path
from typing import Any

from opvet.findings.model import Finding, Scope, Severity, finding_id

# As it stands in the file, so that keys added by a user, such as "reason", survive a rewrite.
Entry = dict[str, Any]

_GROUPING = 2  # how a probe's failures were made into findings; an entry without it is from opvet 0.1.0
_LEFT_OUT_IF_EMPTY = ("shape", "through", "callers", "unread")


class RunExtent:
    """What one run looked at, in the terms of the baseline in `folder`."""

    def __init__(self, folder: Path, scope: Scope) -> None:
        self._folder = folder
        self._scope = scope

    def file(self, stored: str) -> str:
        """The real path for one that an entry holds."""
        return realpath(self._folder / stored)

    def has_checked(self, entry: Entry) -> bool:
        """Whether the run would have seen the entry's finding, if it were still there."""
        if (covered := self._covered.get(entry["rule"])) is None:
            return False
        if "path" not in entry:
            return bool(entry.get("apis")) and covered.issuperset(entry["apis"])
        # The finding was seen in spite of the gaps that its files had then. Any other gap may hide it.
        return self._unread(entry) in ("", entry.get("unread")) and not self._left_out(entry)

    def entry(self, finding: Finding, old: Entry) -> Entry:
        """The entry for a finding. `old` is the one that it has had so far, or is empty."""
        entry = old | {"id": finding.id, "rule": finding.rule, "severity": finding.severity.value}
        entry = (
            self._with_files(entry, finding, old)
            if finding.is_about_file
            else self._with_apis(entry, finding)
        )
        # The old wording stays, since a message may quote a line number.
        return entry | {"message": old.get("message", finding.message)}

    def _with_files(self, entry: Entry, finding: Finding, old: Entry) -> Entry:
        covered = self._covered.get(finding.rule, frozenset())
        callers = {self._stored(path) for path in finding.callers if path in covered}
        # One parameter is one finding, and this run may have seen only some of its calls.
        if "path" in old and old["rule"] == finding.rule and (unseen := self._left_out(old)):
            callers.update(path for path in unseen if os.path.lexists(self.file(path)))
            if callers and rank(old) < finding.severity.rank:
                entry["severity"] = old["severity"]
        entry["path"] = self._stored(finding.subject)
        entry["code"] = code_digest(finding)
        entry["shape"] = finding.shape
        others = callers | {self._stored(place.path) for place in finding.locations}
        entry["through"] = sorted(others - {entry["path"]})
        entry["callers"] = sorted(callers - {entry["path"]})
        entry["unread"] = self._unread(entry)
        return {key: value for key, value in entry.items() if value or key not in _LEFT_OUT_IF_EMPTY}

    def _with_apis(self, entry: Entry, finding: Finding) -> Entry:
        # An alias has no cell in the run, and a run of a few APIs sees only a part of a finding.
        covered = self._scope.covered.get(finding.rule, frozenset())
        seen = covered.intersection(finding.apis) or set(finding.apis)
        return entry | {"grouping": _GROUPING, "apis": sorted(seen | (set(entry.get("apis", ())) - covered))}

    def _left_out(self, entry: Entry) -> list[str]:
        """The entry's file and its callers' files, less those that the run read or found deleted."""
        covered = self._covered.get(entry["rule"], frozenset())
        return [
            path
            for path in (entry["path"], *entry.get("callers", ()))
            if self.file(path) not in covered and not self._is_deleted(self.file(path))
        ]

    def _is_deleted(self, file: str) -> bool:
        folders = map(realpath, self._scope.folders)
        return not os.path.lexists(file) and any(map(Path(file).is_relative_to, folders))

    def _unread(self, entry: Entry) -> str:
        """A digest of what the run did not check in the entry's files. Empty if they have no gaps."""
        if not self._gaps:
            return ""
        files = map(self.file, (entry["path"], *entry.get("through", ())))
        digests = [self._gaps[file] for file in files if file in self._gaps]
        return finding_id(*digests)[:8] if digests else ""

    def _stored(self, path: str) -> str:
        return Path(os.path.relpath(realpath(path), realpath(self._folder))).as_posix()

    @cached_property
    def _covered(self) -> dict[str, frozenset[str]]:
        """Each rule's subjects, also spelled as real paths. Rules mostly share one set of them."""
        covered = self._scope.covered
        widened = {subjects: subjects.union(map(realpath, subjects)) for subjects in set(covered.values())}
        return {rule: widened[subjects] for rule, subjects in covered.items()}

    @cached_property
    def _gaps(self) -> dict[str, str]:
        return {realpath(path): digest for path, digest in self._scope.unread.items()}


def is_older(entry: Entry) -> bool:
    """Whether opvet 0.1.0 wrote it for a probe's finding."""
    return "path" not in entry and "grouping" not in entry


def rank(entry: Entry) -> int:
    return Severity(entry["severity"]).rank


def code_digest(finding: Finding, line: str = "") -> str:
    """A digest of the rule and the line's text, which unlike an id does not depend on the file's name."""
    text = line or finding.locations[0].source
    return line_digest(finding.rule, text) if text.strip() else finding_id(finding.rule, finding.message)[:8]


def line_digest(rule: str, line: str) -> str:
    return finding_id(rule, "".join(line.split()))[:8]


def problem_with(entry: object) -> str:
    """Why something read from a file is no entry. Empty if it is one."""
    if not isinstance(entry, dict):
        return "is not an object"
    optional = [key for key in ("path", "code", "shape", "message", "unread") if key in entry]
    for key in ("id", "rule", "severity", *optional):
        if not isinstance(entry.get(key), str):
            return f'needs a string for "{key}"'
    if entry["severity"] not in list(Severity):
        return f"has the severity {entry['severity']!r}, not one of {', '.join(Severity)}"
    for key in ("apis", "through", "callers"):
        names = entry.get(key, [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            return f'needs a list of strings for "{key}"'
    try:
        for path in (entry.get("path", ""), *entry.get("through", ()), *entry.get("callers", ())):
            realpath(path)
    except ValueError:
        return "has a path that no file can have"
    return ""
