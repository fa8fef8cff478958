"""`opvet merge`."""

from pathlib import Path
from typing import Annotated

import typer

from opvet.cli.output import probing_command
from opvet.findings import Report
from opvet.findings.phrases import DEFAULT_OUT
from opvet.probe import merge


@probing_command
def command(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Each shard's --out folder or run file.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the merged run.")] = Path(DEFAULT_OUT),
) -> Report:
    """Join the runs of `opvet probe --shard`, and report them as one."""
    return merge(runs, out=out)
