"""The cells of the page's map: APIs by check for a probe, and files by rule for an audit."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opvet.findings.model import Finding, Gap, Report
from opvet.findings.phrases import plural

# Each look that a cell can have, in the order of the legend.
LOOKS = {
    "failed": "failed",
    "passed": "passed",
    "refused": "refused cleanly",
    "partial": "partly checked",
    "incomplete": "failed or refused, and partly run",
    "not_run": "not run",
    "not_applicable": "does not apply",
}


@dataclass(frozen=True)
class MapCell:
    status: str
    reason: str = ""
    tone: str = ""  # the worst that a failed cell holds, so that a note does not look alarming
    cases: int = 0  # 0 where the report has no count
    ran: int = 0
    left_out: tuple[str, ...] = ()  # why some cases did not run, where others did

    @property
    def looks(self) -> tuple[str, ...]:
        if self.status == "not_run" or not (self.left_out or self.ran < self.cases):
            return (self.status,)
        return ("partial",) if self.status == "passed" else (self.status, "incomplete")

    @property
    def description(self) -> str:
        text = LOOKS.get(self.looks[0], self.status)
        if self.cases:
            text += f", {self.ran:,} of {plural(self.cases, 'case')} ran"
        if self.reason:
            text += f": {self.reason}"
        if self.left_out:
            text += f". Not run: {'; '.join(self.left_out)}"
        return text


def map_of(report: Report) -> tuple[list[str], dict[str, list[MapCell]]]:
    """The names of the columns, and each row's cells."""
    return _api_map(report) if "matrix" in report.summary else _file_map(report)


def rows_of(finding: Finding) -> tuple[str, ...]:
    return (finding.subject,) if finding.is_about_file else finding.apis


def columns_of(finding: Finding) -> tuple[str, ...]:
    return finding.checks or (finding.rule,)


def _api_map(report: Report) -> tuple[list[str], dict[str, list[MapCell]]]:
    """A cell that the run says nothing about was not run."""
    matrix, uncovered = report.summary["matrix"], report.summary.get("uncovered", {})
    named = [check for finding in (*report.findings, *report.accepted) for check in columns_of(finding)]
    checks = list(dict.fromkeys([*report.summary.get("checks", ()), *named]))
    tones = _tones(report)
    left_out: dict[tuple[str, str], list[str]] = defaultdict(list)
    for gap in report.gaps:
        left_out[gap.api, gap.rule].append(gap.reason)

    def cell(api: str, check: str) -> MapCell:
        stored: Mapping[str, Any] | None = matrix.get(api, {}).get(check)
        if stored is None:
            return MapCell("not_run", uncovered.get(api, ""))
        status, reason = stored["status"], stored.get("reason") or ""
        tone = tones.get((api, check), "") if status == "failed" else ""
        cases, ran, reasons = stored.get("cases", 0), stored.get("ran", 0), left_out[api, check]
        if status == "not_run":
            return MapCell(status, "; ".join(reasons) or reason, cases=cases)
        return MapCell(status, reason, tone, cases, ran, tuple(reasons))

    return checks, {api: [cell(api, check) for check in checks] for api in sorted({*matrix, *uncovered})}


def _file_map(report: Report) -> tuple[list[str], dict[str, list[MapCell]]]:
    """The files that have findings or gaps, by rule."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in (*report.findings, *report.accepted):
        counts[finding.subject][finding.rule] += 1
    rules = sorted({*report.rules, *(rule for found in counts.values() for rule in found)})
    tones = _tones(report)
    not_run = {gap.rule: gap.reason for gap in report.gaps if gap.rule}
    gaps: dict[str, list[Gap]] = defaultdict(list)
    for gap in report.gaps:
        if gap.path:
            gaps[gap.path].append(gap)

    def cell(path: str, rule: str) -> MapCell:
        if counts[path][rule]:
            return MapCell("failed", plural(counts[path][rule], "finding"), tones.get((path, rule), ""))
        if rule in not_run:
            return MapCell("not_run", not_run[rule])
        was_read = path in report.scope.covered.get(rule, ()) and not report.nothing_checked
        if path not in gaps:
            return MapCell("passed" if was_read else "not_run")
        first, more = gaps[path][0], len(gaps[path]) - 1
        reason = f"{first.reason}, and {plural(more, 'more gap')}" if more else first.reason
        return MapCell("partial" if was_read else "not_run", reason)

    return rules, {path: [cell(path, rule) for rule in rules] for path in sorted({*counts, *gaps})}


def _tones(report: Report) -> dict[tuple[str, str], str]:
    mildest_first = sorted(report.findings, key=lambda finding: -finding.severity.rank)
    toned = [(finding, "accepted") for finding in report.accepted]
    toned += [(finding, finding.severity.value) for finding in mildest_first]
    return {
        (row, column): tone
        for finding, tone in toned
        for row in rows_of(finding)
        for column in columns_of(finding)
    }
