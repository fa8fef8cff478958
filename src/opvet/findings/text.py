"""A report as a person reads it on a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from opvet.findings.model import Finding, Report, Severity
from opvet.findings.phrases import (
    NO_FAMILY,
    REMEDY_LABELS,
    by_family,
    labelled_lines,
    one_line,
    place_of,
    plural,
    printable,
)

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
    families = by_family(finding for finding in report.findings if finding.severity is not Severity.NOTE)
    has_headings = any(name != NO_FAMILY and len(findings) > 1 for name, findings in families.items())
    for name, findings in families.items():
        if has_headings:
            yield Text(one_line(f"== {name}: {plural(len(findings), 'finding')} ==") + "\n", "bold")
        yield from map(_in_full, findings)
    notes = [finding for finding in report.findings if finding.severity is Severity.NOTE]
    yield from (_brief(note, with_id=True) for note in notes)
    if notes:
        yield Text()
    yield from (Text(printable(line)) for line in report.summary_lines)


def _headline(finding: Finding, *, with_id: bool = False) -> Text:
    """Only a probe's finding shows its id, since `opvet show` takes no other."""
    label = one_line(f"{finding.severity}[{finding.rule}]")
    known_as = one_line(f" {finding.short_id}") if with_id and finding.checks else ""
    return Text.assemble(
        (label, f"bold {_COLOURS[finding.severity]}"), f"{known_as}: {one_line(finding.message)}"
    )


def _brief(finding: Finding, *, with_id: bool = False) -> Text:
    headline = _headline(finding, with_id=with_id)
    if finding.locations:
        place = one_line(f"{finding.locations[0].path}:{finding.locations[0].line}")
        return Text.assemble((place, "blue"), ": ", headline)
    return Text.assemble(headline, (f" ({one_line(finding.repro)})" if finding.repro else "", "dim"))


def _in_full(finding: Finding) -> Text:
    text = _headline(finding, with_id=True)
    text.stylize("bold")
    text.append("\n")
    for location in finding.locations if finding.is_about_file else ():
        text.append(one_line(f"  {location.path}:{location.line}"), "blue")
        text.append(one_line(f"  {location.label}").rstrip() + "\n")
        if source := one_line(location.source.strip()):
            if len(source) > _LONGEST_SOURCE:
                source = f"{source[:_LONGEST_SOURCE]} ..."
            text.append(f"      {source}\n", "dim")
    for label, value in (_probed_lines(finding) if finding.checks else labelled_lines(finding)).items():
        text.append(f"  {label:<{_LABEL_WIDTH}} ", "dim")
        text.append(value.replace("\n", "\n" + " " * (_LABEL_WIDTH + 3)) + "\n")
    return text


def _probed_lines(finding: Finding) -> dict[str, str]:
    """What was seen, then its harm and its place, and then what can be done about it."""
    lines = labelled_lines(finding)
    remedies = {label: lines.pop(label) for label in REMEDY_LABELS if label in lines}
    lines["impact"] = one_line(finding.impact + (f"; family: {finding.family}" if finding.family else ""))
    if places := [f"{place_of(at)}  {one_line(at.label)}".rstrip() for at in finding.locations]:
        lines["source"] = "\n".join(places)
    return lines | remedies
