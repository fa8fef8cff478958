"""`opvet show`."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.cli.audited import with_audit
from opvet.cli.output import RunOption, SourceOption, print_as, write_out
from opvet.findings import Format
from opvet.findings.phrases import DEFAULT_OUT
from opvet.probe.stored import Form, report_on, show


def command(
    id: Annotated[str, typer.Argument(metavar="ID", help="A probe's finding: its id, or the start of that.")],
    run: RunOption = Path(DEFAULT_OUT),
    form: Annotated[
        Form, typer.Option("--as", help="In full, its script, a unittest file, or the text of an issue.")
    ] = "text",
    source: SourceOption = None,
) -> None:
    """Print one finding of a stored run, or its script, regression test or issue text."""
    if form == "text":
        print_as(with_audit(report_on(id, run, source)), Format.TEXT)
    else:
        write_out(show(id, run=run, form=form, source=source))
