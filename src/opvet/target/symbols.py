"""What an object file defines, and what it needs from others."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError


class ObjectSymbols(NamedTuple):
    defined: frozenset[str]
    needed: frozenset[str]


def read_symbols(path: Path) -> ObjectSymbols:
    """The global ones, demangled."""
    try:
        done = subprocess.run(["nm", "-g", "-C", path], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise OpvetError("reading symbols needs nm; install binutils") from error
    if done.returncode != 0:
        raise OpvetError(f"nm cannot read {path}: {os.fsdecode(done.stderr).strip()}")
    lines = os.fsdecode(done.stdout).splitlines()
    return ObjectSymbols(
        frozenset(line.split(None, 2)[-1] for line in lines if not line.startswith(" ")),
        frozenset(line.split(None, 1)[-1] for line in lines if line.startswith(" ")),
    )
