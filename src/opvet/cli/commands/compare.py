"""`opvet compare`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from opvet.cli.output import ExitZeroOption
from opvet.findings import Format, Report, render
from opvet.probe import Comparison, compare

_RUN = "A probe's --out folder, or a file in its runs/."


def command(
    old_run: Annotated[Path, typer.Argument(help=_RUN)],
    new_run: Annotated[Path, typer.Argument(help=_RUN)],
    output_format: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
    exit_zero: ExitZeroOption = False,
) -> None:
    """List what regressed, was fixed or is unchanged between two builds. Exit 1 on a regression."""
    comparison = compare(old_run, new_run)
    print(json.dumps(comparison.to_json(), indent=2) if output_format == "json" else _text(comparison))
    raise typer.Exit(int(bool(comparison.regressed) and not exit_zero))


def _text(comparison: Comparison) -> str:
    sections = {
        "unchanged": (comparison.unchanged, Format.CONCISE),
        "undecided": (comparison.undecided, Format.TEXT),
        "fixed": (comparison.fixed, Format.CONCISE),
        "regressed": (comparison.regressed, Format.TEXT),
    }
    parts = [
        f"== {title} ==\n{render(Report(findings, {}), style).rstrip()}\n"
        for title, (findings, style) in sections.items()
        if findings
    ]
    counts = ", ".join(f"{len(findings)} {title}" for title, (findings, _) in reversed(sections.items()))
    return "\n".join([*parts, f"Paddle {comparison.old} to {comparison.new}: {counts}"])
