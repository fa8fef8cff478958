"""Workflow commands, which GitHub Actions turns into annotations on a pull request."""

from opvet.findings.model import Finding, Gap, Report, Severity
from opvet.findings.phrases import NOTHING_CHECKED, describe_gap, explanation, one_line, plural, printable

_COMMANDS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})
_MOST_GAPS = 50


def to_github(report: Report) -> str:
    # GitHub shows only the first few annotations of a step.
    lines = [_annotation(finding) for finding in sorted(report.findings, key=lambda f: f.severity.rank)]
    if report.nothing_checked:
        lines.append(_command("error", {"title": "opvet"}, NOTHING_CHECKED))
    # Whole rules and files come first, since they leave more unchecked than a few lines do.
    gaps = sorted(report.gaps, key=lambda gap: bool(gap.line or gap.api))
    lines += map(_gap_annotation, gaps[:_MOST_GAPS])
    if more := len(gaps[_MOST_GAPS:]):
        message = f"and {plural(more, 'more gap')}; --format json lists them all"
        lines.append(_command("warning", {"title": "opvet: not checked"}, message))
    for line in printable("\n".join(report.summary_lines)).splitlines():
        # The runner obeys "::" at the start of a plain line, and "##[" anywhere in it.
        lines.append(f"opvet: {line.replace('##[', '## [')}")
    return "".join(f"{line}\n" for line in lines)


def _annotation(finding: Finding) -> str:
    properties = {"title": f"opvet {finding.rule}"}
    if finding.locations:
        place = finding.locations[0]
        properties = {"file": place.path, "line": str(place.line), **properties}
    return _command(_COMMANDS[finding.severity], properties, explanation(finding, first_location=1))


def _gap_annotation(gap: Gap) -> str:
    place = {"file": gap.path, "line": gap.line, "endLine": gap.end_line}
    properties = {key: str(value) for key, value in place.items() if value}
    return _command("warning", {**properties, "title": "opvet: not checked"}, describe_gap(gap))


def _command(name: str, properties: dict[str, str], message: str) -> str:
    listed = ",".join(f"{key}={one_line(value).translate(_PROPERTY)}" for key, value in properties.items())
    return f"::{name} {listed}::{message.translate(_MESSAGE)}"
