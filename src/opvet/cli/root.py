"""The options that come before a command."""

from typing import Annotated

import typer

from opvet import __version__


def _show_version(asked: bool) -> None:
    if asked:
        print(f"opvet {__version__}")
        raise typer.Exit


def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Vet tensor operators. Exit 0: clean. 1: findings. 2: opvet could not do the job."""
