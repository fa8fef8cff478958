"""The interpreter that has the Paddle under test, seen from the controlling process."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from opvet.errors import OpvetError

_FIND_PADDLE = (
    "import importlib.util, sys, sysconfig; sys.path[:] = filter(None, sys.path); "
    "spec = importlib.util.find_spec('paddle'); "
    "wheels = importlib.util.find_spec('nvidia'); "
    "[print('nvidia:' + folder) for folder in wheels and wheels.submodule_search_locations or ()]; "
    "print('headers:' + sysconfig.get_path('include')); "
    "print('opvet:%d.%d:%s' % (*sys.version_info[:2], spec and spec.origin or ''))"
)


def launch_command(python: str, module: str, *arguments: str) -> list[str]:
    return [python, str(Path(__file__).with_name("launch.py")), module, *arguments]


class Interpreter:
    """A Python that has Paddle. Making one checks that, without importing Paddle."""

    def __init__(self, python: str | os.PathLike[str] | None = None) -> None:
        found = shutil.which(python or sys.executable)
        if found is None:
            raise OpvetError(f"{python} is not a program; give --python a Python that has Paddle")
        # Not resolved: a virtual environment's python is a link, and its place selects the environment.
        self.executable = Path(found).absolute()
        said = self._ask()
        self.paddle_dir = self._find_paddle(said)
        # Where NVIDIA's wheels are installed for it.
        self.nvidia_dirs = [Path(line.partition(":")[2]) for line in said if line.startswith("nvidia:")]
        # Where its Python.h is, which `paddle/extension.h` includes.
        self.header_dirs = [Path(line.partition(":")[2]) for line in said if line.startswith("headers:")]

    def command(self, module: str, *arguments: str) -> list[str]:
        """The command line that runs one of opvet's worker modules there."""
        return launch_command(str(self.executable), module, *arguments)

    def _ask(self) -> list[str]:
        try:
            asked = subprocess.run(
                [self.executable, "-c", _FIND_PADDLE],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=60,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise OpvetError(f"cannot run {self.executable}: {error}") from error
        return os.fsdecode(asked.stdout).splitlines()

    def _find_paddle(self, said: list[str]) -> Path:
        answers = [line for line in said if line.startswith("opvet:")]
        if not answers:
            raise OpvetError(f"{self.executable} is not Python 3; give --python a Python that has Paddle")
        _, version, origin = answers[-1].split(":", 2)
        if tuple(map(int, version.split("."))) < (3, 9):
            raise OpvetError(f"{self.executable} is Python {version}; give --python one of 3.9 or later")
        if not origin:
            raise OpvetError(
                f"{self.executable} has no Paddle; install it with "
                f"`{self.executable} -m pip install paddlepaddle`, or give --python a Python that has it"
            )
        return Path(origin).parent
