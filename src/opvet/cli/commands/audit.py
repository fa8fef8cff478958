"""`opvet audit`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from opvet import OpvetError
from opvet.audit import Patch, audit, fix
from opvet.audit.report import is_only_counted, unparsed_count, urgent_gap_lines
from opvet.cli.output import refuse_gaps, reporting_command
from opvet.findings import Gap, Report
from opvet.findings.phrases import describe_gap, plural

_REPORT_OPTIONS = ("report_files", "baseline", "write_baseline")


@reporting_command
def command(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help="Source files, or folders of them.")],
    rule: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Run only these rules.")] = None,
    diff: Annotated[bool, typer.Option("--diff", help="Print the fixes as a patch for `git apply`.")] = False,
    write: Annotated[bool, typer.Option("--fix", help="Write the fixes, then report what is left.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="REV", help="Leave out what this git revision has.")
    ] = None,
    show_unparsed: Annotated[
        bool, typer.Option("--show-unparsed", help="List the code that was not read.")
    ] = False,
    config: Annotated[Path | None, typer.Option(help="Settings to use in place of the nearest ones.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes to use. Default: one a core.")] = None,
    cache: Annotated[bool, typer.Option(help="Reuse results for files that have not changed.")] = True,
) -> Report:
    """Find defects in C++ and CUDA kernel sources, with no build and no GPU."""
    if diff and write:
        raise OpvetError("choose --diff or --fix, not both")
    if diff and (context.params["output_format"] != "text" or any(map(context.params.get, _REPORT_OPTIONS))):
        raise OpvetError("--diff prints only a patch, so it takes no --format, --report or baseline")
    lines: list[str] = []
    if diff or write:
        patch = fix(paths, rules=rule or (), since=since, config=config, jobs=jobs, cache=cache)
        if diff:
            _print_diff(patch, context.params)
        patch.write()
        lines.append(_tally("Fixed", patch))
    report = audit(paths, rules=rule or (), since=since, config=config, jobs=jobs, cache=cache)
    if show_unparsed:
        lines[:0] = _unlisted(report.gaps)
    return replace(report, summary_lines=(*lines, *report.summary_lines))


def _print_diff(patch: Patch, options: Mapping[str, Any]) -> NoReturn:
    sys.stdout.buffer.write(patch.diff())
    asked = _unlisted(patch.gaps) if options["show_unparsed"] else []
    for line in (
        *asked,
        *urgent_gap_lines(patch.gaps),
        _tally("Would fix", patch),
        *unparsed_count(patch.gaps),
    ):
        print(line, file=sys.stderr)
    refuse_gaps(
        patch.gaps, nothing_checked=patch.nothing_checked, fail_on_unchecked=options["fail_on_unchecked"]
    )
    raise typer.Exit(int(bool(patch.changes or patch.left) and not options["exit_zero"]))


def _unlisted(gaps: Sequence[Gap]) -> list[str]:
    return [describe_gap(gap) for gap in gaps if is_only_counted(gap)]


def _tally(verb: str, patch: Patch) -> str:
    done = f"{verb} {plural(patch.fixed, 'finding')} in {plural(len(patch.changes), 'file')}"
    return f"{done}; no safe fix for {plural(patch.left, 'more finding')}." if patch.left else f"{done}."
