"""A file for each check, found by being here. Its docstring is what `opvet explain` prints.

It holds one subclass of `model.case.Check`, which makes programs and works out what they should give.
It reaches Paddle only through its `Lab`, so the controller can import it too.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from functools import cache

from opvet.probe.model.case import Check


@cache
def checks_by_name() -> dict[str, type[Check]]:
    """In the order of their ranks."""
    modules = {
        importlib.import_module(f"{__name__}.{m.name}").__name__ for m in pkgutil.iter_modules(__path__)
    }
    checks = [check for check in Check.__subclasses__() if check.__module__ in modules]
    return {check.name: check for check in sorted(checks, key=lambda check: check.rank)}


@cache
def check_docs() -> dict[str, str]:
    """Each check's description, by name."""
    return {name: inspect.getdoc(inspect.getmodule(check)) or "" for name, check in checks_by_name().items()}
