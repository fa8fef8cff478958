"""The options and the ending that probe and audit share."""

import functools
import inspect
import io
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console

from opvet import OpvetError
from opvet.findings import Baseline, Format, Gap, Report, Severity, render, save_report
from opvet.findings.digest import needs_digest, print_digest
from opvet.findings.formats import format_of
from opvet.findings.phrases import NOTHING_CHECKED, describe_gap, plural
from opvet.findings.text import print_report

_GAPS_NAMED = 5


def _option(name: str, description: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=description, metavar=metavar, rich_help_panel="Output")


FormatOption = Annotated[Format, _option("--format", f"One of {', '.join(Format)}.", "FORMAT")]
ExitZeroOption = Annotated[bool, _option("--exit-zero", "Exit 0 even with findings.")]
RunOption = Annotated[
    Path, typer.Option("--run", metavar="DIR", help="A probe's --out folder, or a file in its runs/.")
]
SourceOption = Annotated[
    Path | None,
    typer.Option("--source", metavar="TREE", help="Give each finding its place in this Paddle tree."),
]


@dataclass(frozen=True)
class _Options:
    output_format: FormatOption = Format.TEXT
    report_files: Annotated[
        list[Path] | None,
        _option(
            "--report", "Also write a .html, .json, .sarif, .xml (JUnit) or .txt file. Repeatable.", "FILE"
        ),
    ] = None
    baseline: Annotated[
        Path | None, _option("--baseline", "Report only what it does not accept.", "FILE")
    ] = None
    write_baseline: Annotated[
        Path | None, _option("--write-baseline", "Accept this run's findings there, and exit 0.", "FILE")
    ] = None
    prune_baseline: Annotated[
        bool, _option("--prune-baseline", "Drop fixed entries from --baseline, and accept nothing new.")
    ] = False
    fail_on: Annotated[
        Severity, _option("--fail-on", "The least severity that exits 1: error, warning or note.", "SEVERITY")
    ] = Severity.NOTE
    exit_zero: ExitZeroOption = False
    fail_on_unchecked: Annotated[
        bool, _option("--fail-on-unchecked", "Exit 2 if anything that was asked for was not checked.")
    ] = False


@dataclass(frozen=True)
class _ProbeOptions(_Options):
    in_full: Annotated[bool, _option("--all", "On a terminal, print every finding and not a digest.")] = False


def probing_command(run: Callable[..., Report]) -> Callable[..., NoReturn]:
    return reporting_command(run, _ProbeOptions)


def reporting_command(run: Callable[..., Report], kind: type[_Options] = _Options) -> Callable[..., NoReturn]:
    """Make a command of a function that returns a report: add the output options, print, and exit."""
    shared = inspect.signature(kind).parameters
    own = inspect.signature(run, eval_str=True).parameters

    @functools.wraps(run)
    def command(**arguments: Any) -> NoReturn:
        options = kind(**{name: arguments.pop(name) for name in shared})
        baseline = _check_before_the_run(options)
        _end(run(**arguments), baseline, options)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *shared.values())]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def refuse_gaps(gaps: Sequence[Gap], *, nothing_checked: bool, fail_on_unchecked: bool) -> None:
    """Raise, so that the command exits 2, if the run did not do the job."""
    if nothing_checked:
        raise OpvetError("\n  ".join([f"{NOTHING_CHECKED}:", *map(describe_gap, gaps[:_GAPS_NAMED])]))
    if gaps and fail_on_unchecked:
        headline = f"--fail-on-unchecked: the run has {plural(len(gaps), 'gap')}; --format json lists each:"
        raise OpvetError("\n  ".join([headline, *map(describe_gap, gaps[:_GAPS_NAMED])]))


def print_as(report: Report, output_format: Format, *, may_digest: bool = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console()
    if output_format is not Format.TEXT or not console.is_terminal:
        sys.stdout.write(render(report, output_format))
    elif may_digest and needs_digest(report):
        print_digest(report, console)
    else:
        print_report(report, console)
    sys.stdout.flush()


def write_out(text: str) -> None:
    """As UTF-8, which Python and Markdown files are in whatever the locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def _check_before_the_run(options: _Options) -> Baseline | None:
    """Refuse now whatever would otherwise lose a long run's results. Gives the baseline to apply."""
    if options.prune_baseline and (options.write_baseline or not options.baseline):
        raise OpvetError("--prune-baseline needs --baseline FILE, and cannot go with --write-baseline")
    baselines = {os.path.realpath(path) for path in (options.baseline, options.write_baseline) if path}
    for path in options.report_files or ():
        format_of(path)
        _check_writable(path)
        if os.path.realpath(path) in baselines:
            raise OpvetError(f"--report {path} would overwrite the baseline")
    if options.write_baseline:
        _check_writable(options.write_baseline)
        Baseline.read(options.write_baseline, missing_ok=True)
    if options.baseline and options.prune_baseline:
        _check_writable(options.baseline)
    return Baseline.read(options.baseline) if options.baseline else None


def _check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise OpvetError(f"cannot write {path}: it is not a plain file")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OpvetError(f"cannot write {path}: {folder} is not a folder that you can write in")


def _end(report: Report, baseline: Baseline | None, options: _Options) -> NoReturn:
    written = None
    if options.write_baseline and not report.nothing_checked:
        written = Baseline.read(options.write_baseline, missing_ok=True).accepting(report)
    elif baseline and options.prune_baseline and not report.nothing_checked:
        written = baseline.pruned(report)
    if applied := baseline or written:
        report = applied.apply(report)
    closing = []
    if written:
        written.write()
        closing.append(f"wrote {plural(len(written.entries), 'entry', 'entries')} to {written.path}")
    elif baseline and report.summary["baseline"]["fixed"]:
        closing.append("--prune-baseline drops the fixed entries, so that they cannot come back unseen")
    for path in options.report_files or ():
        save_report(report, path)
    report = replace(report, summary_lines=(*report.summary_lines, *closing))
    print_as(
        report, options.output_format, may_digest=isinstance(options, _ProbeOptions) and not options.in_full
    )
    refuse_gaps(
        report.gaps, nothing_checked=report.nothing_checked, fail_on_unchecked=options.fail_on_unchecked
    )
    failing = any(finding.severity.rank <= options.fail_on.rank for finding in report.findings)
    raise typer.Exit(int(failing and not options.exit_zero and options.write_baseline is None))
