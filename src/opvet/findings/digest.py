"""A long probe's report in a screen or two: the most harmful findings, and a line for each family."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rich.console import Console
from rich.text import Text

from opvet.findings.model import Finding, Impact, Report, Severity
from opvet.findings.phrases import by_family, one_line, place_of, plural, printable, run_option

_MOST_HARMFUL = 10
_MOST_NOTES = 30
_COLOURS = {
    Impact.WRONG_RESULT: "red",
    Impact.MEMORY: "magenta",
    Impact.CRASH: "yellow",
    Impact.ERROR: "cyan",
}
_IMPACT_WIDTH = max(map(len, Impact))


def needs_digest(report: Report) -> bool:
    """One family alone is what a reader of the digest asks for next."""
    notes = sum(finding.severity is Severity.NOTE for finding in report.findings)
    is_long = len(report.findings) - notes > _MOST_HARMFUL or notes > _MOST_NOTES
    return is_long and len(by_family(report.findings)) > 1


def print_digest(report: Report, console: Console) -> None:
    summary = (Text(printable(line)) for line in report.summary_lines)
    for line in chain(_most_harmful(report), _families(report), summary, _commands(report)):
        console.print(line, soft_wrap=True)


def _most_harmful(report: Report) -> Iterator[Text]:
    yield Text(f"The {_MOST_HARMFUL} most harmful of {plural(len(report.findings), 'finding')}", "bold")
    for finding in report.findings[:_MOST_HARMFUL]:
        impact = f"{finding.impact:<{_IMPACT_WIDTH}}"
        yield Text.assemble("  ", (impact, _COLOURS[finding.impact]), "  ", _entry(finding))
        for place in finding.locations[:1]:
            margin = " " * (_IMPACT_WIDTH + len(finding.short_id) + 6)
            yield Text(margin + place_of(place), "blue")
    yield Text()


def _families(report: Report) -> Iterator[Text]:
    yield Text("By family, each with its worst finding that is not above", "bold")
    shown = {finding.id for finding in report.findings[:_MOST_HARMFUL]}
    families = by_family(report.findings)
    width = max(map(len, families))
    for name, findings in families.items():
        line = Text(one_line(f"  {len(findings):>4} {name:<{width}}  "))
        if worst := next((finding for finding in findings if finding.id not in shown), None):
            line.append(_entry(worst))
        yield line
    yield Text()


def _entry(finding: Finding) -> Text:
    title = finding.message.replace("paddle.nn.functional.", "F.", 1).removeprefix("paddle.")
    # A function, its method and its in-place form count as one.
    others = len({api.rpartition(".")[2].strip("_") for api in finding.apis}) - 1
    spread = f"  +{plural(others, 'API')}" if others > 0 else ""
    return Text.assemble((one_line(finding.short_id), "bold"), f"  {one_line(title)}", (spread, "dim"))


def _commands(report: Report) -> Iterator[Text]:
    run = one_line(run_option(Path(report.summary["out"] or report.summary["run"])))
    yield Text()
    yield Text.assemble("One finding:  ", (f"opvet show ID{run}", "bold"))
    yield Text.assemble("One family:   ", (f"opvet report{run} --family NAME", "bold"))
    yield Text.assemble("All in full:  ", (f"opvet report{run} --all", "bold"))
