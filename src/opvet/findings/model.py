"""What probe and audit report."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

JSON_VERSION = 1


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def rank(self) -> int:
        """0 for the most severe."""
        return _RANKS[self]


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class Impact(StrEnum):
    """What a defect does to a user, the most harmful first."""

    WRONG_RESULT = "wrong-result"
    MEMORY = "memory"  # it reads or writes out of bounds, or returns what it never wrote
    CRASH = "crash"
    ERROR = "error"


@dataclass(frozen=True)
class Location:
    """A source line. `path` is relative to the working directory and `line` starts at 1."""

    path: str
    line: int
    label: str = ""  # this line's part in the finding
    source: str = ""  # the line's text


@dataclass(frozen=True)
class KernelRef:
    name: str
    backend: str


@dataclass(frozen=True)
class Finding:
    """One defect. The first location is the primary one."""

    id: str
    rule: str
    severity: Severity
    message: str
    apis: tuple[str, ...] = ()
    kernels: tuple[KernelRef, ...] = ()
    locations: tuple[Location, ...] = ()
    repro: str | None = None
    details: Mapping[str, str] = field(default_factory=dict)  # labelled lines, in display order
    former_ids: tuple[str, ...] = ()  # what opvet 0.1.0, which grouped failures otherwise, may have called it
    former_source: str = ""  # the first location's line as opvet 0.1.0 decoded it, where that differs
    shape: str = ""  # a digest that, unlike the id, outlasts a variable's renaming; like faults share it
    callers: tuple[str, ...] = ()  # its files that an audit of the first location's file alone would not read
    impact: Impact = Impact.ERROR
    family: str | None = None  # a short name that the findings with one remedy share
    checks: tuple[str, ...] = ()  # for a probe's finding, each check that saw it; `rule` is the first
    # Where several checks or APIs showed one defect, what each would report alone. The first has this id.
    parts: tuple["Finding", ...] = ()

    @property
    def is_about_file(self) -> bool:
        """A probe's finding is about its APIs, also once it has been given a place in the source."""
        return bool(self.locations) and not self.checks

    @property
    def subject(self) -> str:
        """The primary file, or the first API."""
        return self.locations[0].path if self.is_about_file else next(iter(self.apis), "")

    @property
    def short_id(self) -> str:
        return self.id[:8]

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "rule": self.rule,
            "severity": self.severity.value,
            "message": self.message,
            "impact": self.impact.value,
            "family": self.family,
            "checks": list(self.checks),
            "apis": list(self.apis),
            "kernels": [asdict(kernel) for kernel in self.kernels],
            "locations": [dict(vars(location)) for location in self.locations],
            "repro": self.repro,
            "details": dict(self.details),
            "parts": [
                {"id": part.id, "rule": part.rule, "message": part.message, "repro": part.repro}
                for part in self.parts
            ],
        }


class GapKind(StrEnum):
    SKIPPED = "skipped"  # a whole file or folder
    UNPARSED = "unparsed"  # lines of a source file or of a call file
    NOT_RUN = "not_run"  # a rule, or a probe's cases


@dataclass(frozen=True)
class Gap:
    """Something that was asked for and not checked. A field that does not apply is empty, or 0."""

    kind: GapKind
    reason: str
    path: str = ""  # relative to the working directory
    line: int = 0
    end_line: int = 0
    rule: str = ""  # empty where it holds for every rule or check
    api: str = ""

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "kind": self.kind.value}


@dataclass(frozen=True)
class Scope:
    """What a run looked at. A baseline entry outside it is never called fixed."""

    covered: Mapping[str, frozenset[str]] = field(default_factory=dict)  # rule: its paths or APIs
    folders: tuple[str, ...] = ()  # folders read whole, so that a file missing from one was deleted
    unread: Mapping[str, str] = field(default_factory=dict)  # a path with gaps: a digest of their text

    @classmethod
    def of_matrix(cls, matrix: Mapping[str, Mapping[str, Mapping[str, str]]]) -> "Scope":
        """The cells of a probe's map of APIs by check that ran."""
        covered: dict[str, set[str]] = {}
        for api, cells in matrix.items():
            for check, cell in cells.items():
                if cell["status"] in ("passed", "failed", "refused"):
                    covered.setdefault(check, set()).add(api)
        return cls({check: frozenset(apis) for check, apis in covered.items()})


@dataclass(frozen=True)
class Report:
    """The result of one probe or audit."""

    findings: tuple[Finding, ...]  # a probe's are in the order of their rank
    summary: Mapping[str, Any]  # plain JSON data
    summary_lines: tuple[str, ...] = ()  # the summary as a person reads it
    rules: Mapping[str, str] = field(default_factory=dict)  # the documentation of each rule that ran
    scope: Scope = field(default_factory=Scope)
    accepted: tuple[Finding, ...] = ()  # what a baseline took out of `findings`
    gaps: tuple[Gap, ...] = ()
    nothing_checked: bool = False  # the gaps cover all that was asked for

    def to_json(self) -> dict[str, Any]:
        return {
            "version": JSON_VERSION,
            "summary": dict(self.summary),
            "findings": [finding.to_json() for finding in self.findings],
            "gaps": [gap.to_json() for gap in self.gaps],
            "nothing_checked": self.nothing_checked,
        }


def finding_id(rule: str, *identity: str) -> str:
    """A stable id. Pass only what survives reruns and unrelated edits: never a line number."""
    return hashlib.sha256("\0".join((rule, *identity)).encode(errors="replace")).hexdigest()[:16]
