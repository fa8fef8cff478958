"""`opvet report`."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.cli.audited import with_audit
from opvet.cli.output import RunOption, SourceOption, probing_command
from opvet.findings import Report
from opvet.findings.phrases import DEFAULT_OUT
from opvet.probe.stored import report


@probing_command
def command(
    run: RunOption = Path(DEFAULT_OUT),
    source: SourceOption = None,
    family: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the findings of this family.")
    ] = None,
) -> Report:
    """Report a stored run again, in any format, without probing."""
    return with_audit(report(run, source=source, family=family))
