"""The Python that has PyTorch, found without importing it."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from opvet.errors import OpvetError

_FIND = "import importlib.util as u; print('lacks:', *[n for n in ('torch', 'numpy') if not u.find_spec(n)])"


def own_peer() -> str:
    """This Python, if the `peer` extra is installed in it."""
    return sys.executable if importlib.util.find_spec("torch") else ""


def checked_peer(python: str | os.PathLike[str]) -> str:
    advice = "give --peer a Python that has PyTorch and NumPy"
    if (found := shutil.which(python)) is None:
        raise OpvetError(f"{python} is not a program; {advice}")
    executable = str(Path(found).absolute())  # not resolved, which would leave its virtual environment
    try:
        asked = subprocess.run(
            [executable, "-c", _FIND], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OpvetError(f"cannot run {executable}: {error}") from error
    _, has_answered, missing = os.fsdecode(asked.stdout).rpartition("lacks:")
    if not has_answered:
        raise OpvetError(f"{executable} is not Python 3; {advice}")
    if missing.strip():
        raise OpvetError(f"{executable} has no {' and no '.join(missing.split())}; {advice}")
    return executable
