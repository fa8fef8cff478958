"""Workflow commands, which GitHub Actions turns into annotations on a pull request."""

from opvet.findings.model import Finding, Report, Severity
from opvet.findings.phrases import explanation, one_line, printable

_COMMANDS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def to_github(report: Report) -> str:
    # GitHub shows only the first few annotations of a step.
    lines = [_annotation(finding) for finding in sorted(report.findings, key=lambda f: f.severity.rank)]
    for line in printable("\n".join(report.summary_lines)).splitlines():
        # The runner obeys "::" at the start of a plain line, and "##[" anywhere in it.
        lines.append(f"opvet: {line.replace('##[', '## [')}")
    return "".join(f"{line}\n" for line in lines)


def _annotation(finding: Finding) -> str:
    properties = {"title": f"opvet {finding.rule}"}
    if finding.locations:
        properties = {"file": finding.subject, "line": str(finding.locations[0].line), **properties}
    listed = ",".join(f"{key}={one_line(value).translate(_PROPERTY)}" for key, value in properties.items())
    message = explanation(finding, first_location=1).translate(_MESSAGE)
    return f"::{_COMMANDS[finding.severity]} {listed}::{message}"
