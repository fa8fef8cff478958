"""A report as a person reads it on a terminal."""

from rich.console import Console
from rich.text import Text

from opvet.findings.model import Finding, Report, Severity

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}


def print_report(report: Report, console: Console) -> None:
    for finding in report.findings:
        console.print(_finding_text(finding), soft_wrap=True)
    for line in report.summary_lines:
        console.print(Text(line), soft_wrap=True)


def _finding_text(finding: Finding) -> Text:
    text = Text()
    text.append(f"{finding.severity}[{finding.rule}]", f"bold {_COLOURS[finding.severity]}")
    text.append(f": {finding.message}\n", "bold")
    for location in finding.locations:
        text.append(f"  {location.path}:{location.line}", "blue")
        text.append(f"  {location.label}".rstrip() + "\n")
        if location.source:
            text.append(f"      {location.source.strip()}\n", "dim")
    for label, value in {**finding.details, "repro": finding.repro}.items():
        if value:
            text.append(f"  {label:<9} ", "dim")
            text.append(f"{value}\n")
    return text
