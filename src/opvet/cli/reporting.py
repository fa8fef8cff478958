"""The options and the ending that probe and audit share."""

import json
from enum import StrEnum
from typing import Annotated, NoReturn

import typer
from rich.console import Console

from opvet.findings import Report
from opvet.findings.text import print_report


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the findings.")]
ExitZeroOption = Annotated[bool, typer.Option("--exit-zero", help="Exit 0 even with findings.")]


def finish(report: Report, output_format: Format, *, exit_zero: bool) -> NoReturn:
    """Print the report and exit with the code that it calls for."""
    if output_format is Format.JSON:
        print(json.dumps(report.to_json(), indent=2))
    else:
        print_report(report, Console())
    raise typer.Exit(int(bool(report.findings) and not exit_zero))
