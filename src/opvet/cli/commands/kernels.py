"""`opvet kernels`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from opvet.registry import Role, kernels
from opvet.registry.table import dtype_table, summary


def command(
    tree: Annotated[Path | None, typer.Argument(help="A source tree, a folder of it or a file.")] = None,
    python: Annotated[
        str | None, typer.Option(metavar="EXE", help="List this Python's Paddle. Default: opvet's own.")
    ] = None,
    name: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these names.")] = None,
    backend: Annotated[list[str] | None, typer.Option(help="Only these backends.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="Only kernels with one of these dtypes.")] = None,
    role: Annotated[list[Role] | None, typer.Option(help="Only these roles.")] = None,
    ops_yaml: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take roles from this Paddle tree's ops YAML.")
    ] = None,
    output_format: Annotated[
        Literal["text", "json"], typer.Option("--format", help="How to print the kernels.")
    ] = "text",
) -> None:
    """List the kernels that a source tree or a live build registers."""
    registry = kernels(
        tree,
        python=python,
        names=name or (),
        backends=backend or (),
        dtypes=dtype or (),
        roles=role or (),
        ops_yaml=ops_yaml,
    )
    if output_format == "json":
        print(json.dumps(registry.to_json(), indent=2))
    else:
        print("\n".join([*dtype_table(registry.kernels), "", *summary(registry)]))
    for unread in registry.unread:
        print(f"opvet: not read: {unread.path}:{unread.line}: {unread.reason}", file=sys.stderr)
