"""A report as a person reads it on a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from opvet.findings.model import Finding, Report, Severity
from opvet.findings.phrases import labelled_lines, one_line, printable

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_LABEL_WIDTH = 9
_LONGEST_SOURCE = 200


def print_report(report: Report, console: Console) -> None:
    for block in _blocks(report):
        console.print(block, soft_wrap=True)


def to_text(report: Report) -> str:
    return "".join(f"{block.plain}\n" for block in _blocks(report))


def to_concise(report: Report) -> str:
    """A line for each finding, in the `path:line:` form that editors jump to."""
    lines = [_brief(finding).plain for finding in report.findings]
    return "".join(f"{line}\n" for line in [*lines, *map(printable, report.summary_lines)])


def _blocks(report: Report) -> Iterator[Text]:
    yield from (_in_full(finding) for finding in report.findings if finding.severity is not Severity.NOTE)
    notes = [finding for finding in report.findings if finding.severity is Severity.NOTE]
    yield from map(_brief, notes)
    if notes:
        yield Text()
    yield from (Text(printable(line)) for line in report.summary_lines)


def _headline(finding: Finding) -> Text:
    label = one_line(f"{finding.severity}[{finding.rule}]")
    return Text.assemble((label, f"bold {_COLOURS[finding.severity]}"), f": {one_line(finding.message)}")


def _brief(finding: Finding) -> Text:
    if finding.locations:
        place = one_line(f"{finding.locations[0].path}:{finding.locations[0].line}")
        return Text.assemble((place, "blue"), ": ", _headline(finding))
    return Text.assemble(
        _headline(finding), (f" ({one_line(finding.repro)})" if finding.repro else "", "dim")
    )


def _in_full(finding: Finding) -> Text:
    text = _headline(finding)
    text.stylize("bold")
    text.append("\n")
    for location in finding.locations:
        text.append(one_line(f"  {location.path}:{location.line}"), "blue")
        text.append(one_line(f"  {location.label}").rstrip() + "\n")
        if source := one_line(location.source.strip()):
            if len(source) > _LONGEST_SOURCE:
                source = f"{source[:_LONGEST_SOURCE]} ..."
            text.append(f"      {source}\n", "dim")
    for label, value in labelled_lines(finding).items():
        text.append(f"  {label:<{_LABEL_WIDTH}} ", "dim")
        text.append(value.replace("\n", "\n" + " " * (_LABEL_WIDTH + 3)) + "\n")
    return text
