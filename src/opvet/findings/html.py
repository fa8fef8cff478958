"""One self-contained page: a map of what ran, filters, and each finding with its repro or source."""

import base64
import hashlib
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Any

from opvet import __version__
from opvet.files import read_text
from opvet.findings.model import Finding, Gap, Location, Report
from opvet.findings.phrases import describe_gap, labelled_lines, plural, printable

MOST_REPRO_BYTES = 2**18
MOST_SOURCE_BYTES = 2**23
_CONTEXT_LINES = 2
_LONGEST_LINE = 300
_STATUSES = {
    "failed": "failed",
    "passed": "passed",
    "refused": "refused cleanly",
    "partial": "partly checked",
    "not_run": "not run",
    "not_applicable": "does not apply",
}


@dataclass(frozen=True)
class _Cell:
    status: str
    reason: str = ""


def to_html(report: Report) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    style, script = _asset("report.css"), _asset("report.js")
    columns, rows = _api_map(report) if "matrix" in report.summary else _file_map(report)
    blocks: dict[str, int] = {}
    read_lines = cache(_source_lines)
    cards = [
        _card(finding, accepted, blocks, read_lines)
        for accepted, findings in ((False, report.findings), (True, report.accepted))
        for finding in sorted(findings, key=lambda finding: finding.severity.rank)
    ]
    page = environment.from_string(_asset("report.html")).render(
        report=report,
        version=__version__,
        is_probe="matrix" in report.summary,
        severities=Counter(finding.severity.value for finding in report.findings),
        rules={name: inspect.cleandoc(report.rules.get(name, "")) for name in columns},
        rows=rows,
        tones=_tones(report),
        folder="" if "matrix" in report.summary else _common_folder(list(rows)),
        statuses=_STATUSES,
        totals=Counter(cell.status for cells in rows.values() for cell in cells),
        cards=cards,
        gaps=[(gap, describe_gap(gap)) for gap in report.gaps],
        blocks=list(blocks),
        plural=plural,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_source_hash(style)}; script-src {_source_hash(script)}",
    )
    # ASCII, so that the page is right in whatever encoding it is then written.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value


def _asset(name: str) -> str:
    return (files("opvet.findings") / "page" / name).read_text("ascii")


def _source_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _api_map(report: Report) -> tuple[list[str], dict[str, list[_Cell]]]:
    """APIs by check. A cell that the run says nothing about was not run."""
    matrix, uncovered = report.summary["matrix"], report.summary.get("uncovered", {})
    named = [finding.rule for finding in (*report.findings, *report.accepted)]
    checks = list(dict.fromkeys([*report.summary.get("checks", ()), *named]))
    rows = {}
    left_out = {(gap.api, gap.rule): gap.reason for gap in report.gaps}
    for api in sorted({*matrix, *uncovered}):
        absent = {"status": "not_run", "reason": uncovered.get(api, "")}
        cells = [matrix.get(api, {}).get(check, absent) for check in checks]
        rows[api] = [
            _api_cell(cell["status"], cell.get("reason") or "", left_out.get((api, check)))
            for check, cell in zip(checks, cells, strict=True)
        ]
    return checks, rows


def _api_cell(status: str, reason: str, left_out: str | None) -> _Cell:
    if status == "passed" and left_out is not None:
        return _Cell("partial", f"some cases did not run: {left_out}")
    return _Cell(status, reason)


def _file_map(report: Report) -> tuple[list[str], dict[str, list[_Cell]]]:
    """The files that have findings or gaps, by rule."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in (*report.findings, *report.accepted):
        counts[finding.subject][finding.rule] += 1
    rules = sorted({*report.rules, *(rule for found in counts.values() for rule in found)})
    not_run = {gap.rule: gap.reason for gap in report.gaps if gap.rule}
    gaps: dict[str, list[Gap]] = defaultdict(list)
    for gap in report.gaps:
        if gap.path:
            gaps[gap.path].append(gap)

    def cell(path: str, rule: str) -> _Cell:
        if counts[path][rule]:
            return _Cell("failed", plural(counts[path][rule], "finding"))
        if rule in not_run:
            return _Cell("not_run", not_run[rule])
        was_read = path in report.scope.covered.get(rule, ()) and not report.nothing_checked
        if path not in gaps:
            return _Cell("passed" if was_read else "not_run")
        first, more = gaps[path][0], len(gaps[path]) - 1
        reason = f"{first.reason}, and {plural(more, 'more gap')}" if more else first.reason
        return _Cell("partial" if was_read else "not_run", reason)

    return rules, {path: [cell(path, rule) for rule in rules] for path in sorted({*counts, *gaps})}


def _tones(report: Report) -> dict[tuple[str, str], str]:
    """The worst that each failed cell holds, so that a note or an accepted finding does not look alarming."""
    tones = {(name, f.rule): "accepted" for f in report.accepted for name in _row_names(f)}
    for finding in sorted(report.findings, key=lambda finding: -finding.severity.rank):
        tones |= {(name, finding.rule): finding.severity.value for name in _row_names(finding)}
    return tones


def _row_names(finding: Finding) -> tuple[str, ...]:
    return (finding.subject,) if finding.is_about_file else finding.apis


def _common_folder(paths: list[str]) -> str:
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "".join(f"{names[0]}/" for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _card(
    finding: Finding, accepted: bool, blocks: dict[str, int], read_lines: Callable[[str], list[str]]
) -> dict[str, Any]:
    script = _read_text(finding.repro, MOST_REPRO_BYTES) if (finding.repro or "").endswith(".py") else ""
    return {
        "finding": finding,
        "accepted": accepted,
        "subjects": list(map(printable, _row_names(finding))),
        "details": labelled_lines(finding),
        "excerpts": [
            (place, _excerpt(place, read_lines(place.path) if number == 0 else []))
            for number, place in enumerate(finding.locations)
        ],
        # Repro scripts share most of their functions, so the page holds each function once.
        "repro": [
            blocks.setdefault(part, len(blocks)) for part in printable(script).split("\n\n\n") if script
        ],
    }


def _read_text(path: str | None, limit: int) -> str:
    """Nothing for a file that is gone or too large: the page still names it."""
    try:
        if path and Path(path).is_file() and Path(path).stat().st_size <= limit:
            return read_text(Path(path))
    except (OSError, ValueError):
        pass
    return ""


def _source_lines(path: str) -> list[str]:
    return _read_text(path, MOST_SOURCE_BYTES).split("\n")


def _excerpt(place: Location, lines: list[str]) -> list[tuple[int, str]]:
    """The numbered line, with its neighbours if `lines`, the file's, still has it there."""
    source = place.source.strip()
    if not source:
        return []
    if place.line > len(lines) or source not in lines[place.line - 1]:
        return [(place.line, place.source.rstrip()[:_LONGEST_LINE])]
    numbers = range(max(place.line - _CONTEXT_LINES, 1), min(place.line + _CONTEXT_LINES, len(lines)) + 1)
    return [(number, lines[number - 1].rstrip()[:_LONGEST_LINE]) for number in numbers]
