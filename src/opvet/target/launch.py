"""Run one of opvet's worker modules in an interpreter where opvet is not installed.

Usage: python launch.py MODULE [ARGUMENT]...

Putting opvet's parent folder on sys.path would also expose the controller's NumPy and Paddle,
so the packages are mounted by hand. Their `__init__` files, which need other libraries, do not run.
"""

import runpy
import sys
import types
import zlib  # noqa: F401 - Paddle 2.6 crashes if this loads after it, as NumPy can make it
from pathlib import Path


def main() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.argv.pop(0)
    module = sys.argv[0]
    for name in ("opvet", ".".join(module.split(".")[:2])):
        package = sys.modules[name] = types.ModuleType(name)
        package.__path__ = [str(here.parent.joinpath(*name.split(".")[1:]))]
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main()
