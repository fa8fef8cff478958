"""`opvet audit`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from opvet import OpvetError
from opvet.audit import Patch, audit, fix
from opvet.audit.fixes.summary import describe_patch, summary_of, unverified_gaps
from opvet.audit.fixes.writing import recover
from opvet.audit.job import plan
from opvet.audit.library import report_of
from opvet.audit.report import is_only_counted, unparsed_count, urgent_gap_lines
from opvet.cli.output import refuse_gaps, reporting_command
from opvet.findings import Gap, Report
from opvet.findings.phrases import describe_gap, plural

_REPORT_OPTIONS = ("report_files", "baseline", "write_baseline")


def _fixing(name: str, description: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=description, metavar=metavar, rich_help_panel="Fixing")


@reporting_command
def command(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help="Source files, or folders of them.")],
    rule: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Run only these rules.")] = None,
    diff: Annotated[bool, _fixing("--diff", "Print the fixes as a patch for `git apply`.")] = False,
    write: Annotated[bool, _fixing("--fix", "Write the fixes, then report what is left.")] = False,
    dispatch: Annotated[
        bool, _fixing("--dispatch", "Make kernels templates over an index type that is chosen by size.")
    ] = False,
    verify: Annotated[bool, _fixing("--verify", "Compile the fixes, and drop those that fail.")] = False,
    python: Annotated[
        Path | None, _fixing("--python", "Compile against this Python's Paddle.", "EXE")
    ] = None,
    compile_commands: Annotated[
        Path | None, _fixing("--compile-commands", "Compile by this compile_commands.json.", "FILE")
    ] = None,
    include_dirs: Annotated[
        list[Path] | None, _fixing("--include-dir", "Add an include folder. Repeatable.", "DIR")
    ] = None,
    compiler_flags: Annotated[
        list[str] | None, _fixing("--compiler-flag", "Add a compiler flag. Repeatable.", "FLAG")
    ] = None,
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
    chosen: dict[str, Any] = {"rules": rule or (), "config": config, "jobs": jobs, "cache": cache}
    if not (diff or write):
        if dispatch or verify or python or compile_commands or include_dirs or compiler_flags:
            raise OpvetError("--dispatch, --verify and the compiler's options need --fix or --diff")
        return _with_unparsed(audit(paths, since=since, **chosen), show_unparsed)
    job = plan(paths, **chosen)
    restored = recover(job.root) if write else []
    patch = fix(
        paths,
        since=since,
        dispatch=dispatch,
        verify=verify,
        python=python,
        compile_commands=compile_commands,
        include_dirs=include_dirs or (),
        compiler_flags=compiler_flags or (),
        progress=_tell if sys.stderr.isatty() else None,
        **chosen,
    )
    if diff:
        _print_diff(patch, context.params)
    patch.write()
    report = report_of(job, since, patch.refused)
    lines = [f"Put back {plural(len(restored), 'file')} of a fix that was killed."] if restored else []
    report = replace(
        report,
        summary={**report.summary, "fix": summary_of(patch)},
        summary_lines=(*lines, *describe_patch(patch, "Fixed", compiled=verify), *report.summary_lines),
        gaps=(*report.gaps, *(unverified_gaps(patch) if verify else ())),
    )
    return _with_unparsed(report, show_unparsed)


def _tell(step: str) -> None:
    print(step, file=sys.stderr)


def _with_unparsed(report: Report, is_asked: bool) -> Report:
    return (
        replace(report, summary_lines=(*_unlisted(report.gaps), *report.summary_lines))
        if is_asked
        else report
    )


def _print_diff(patch: Patch, options: Mapping[str, Any]) -> NoReturn:
    sys.stdout.buffer.write(patch.diff())
    asked = _unlisted(patch.gaps) if options["show_unparsed"] else []
    for line in (
        *asked,
        *urgent_gap_lines(patch.gaps),
        *describe_patch(patch, "Would fix", compiled=options["verify"]),
        *unparsed_count(patch.gaps),
    ):
        print(line, file=sys.stderr)
    gaps = (*patch.gaps, *(unverified_gaps(patch) if options["verify"] else ()))
    refuse_gaps(gaps, nothing_checked=patch.nothing_checked, fail_on_unchecked=options["fail_on_unchecked"])
    raise typer.Exit(int(bool(patch.changes or patch.left) and not options["exit_zero"]))


def _unlisted(gaps: Sequence[Gap]) -> list[str]:
    return [describe_gap(gap) for gap in gaps if is_only_counted(gap)]
