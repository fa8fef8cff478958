"""The public callables of this build, and the callable behind a name."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from pathlib import Path
from typing import Any

import paddle

MODULES = (
    "paddle",
    "paddle.nn.functional",
    "paddle.linalg",
    "paddle.fft",
    "paddle.signal",
    "paddle.vision.ops",
    "paddle.geometric",
    "paddle.compat",
    "paddle.compat.nn.functional",
    "paddle.incubate",
    "paddle.incubate.nn.functional",
    "paddle.nn.quant",
    "paddle.sparse",
    "paddle.sparse.nn.functional",
    "paddle.text",
    "paddle.metric",
)
_HOMES_OF_UNLISTED = {"paddle": "paddle.tensor.", "paddle.incubate.nn.functional": "paddle."}


@cache
def resolve(api: str) -> Any:
    """`paddle.a.b`, or `FILE.py:name` for a user's own op. Raises AttributeError where there is none."""
    if ":" in api:
        path, _, name = api.rpartition(":")
        return reduce(getattr, name.split("."), load_file(path))
    found = reduce(_member, api.split(".")[1:], paddle)
    if isinstance(found, property) or (api.startswith("paddle.Tensor.") and not callable(found)):
        return lambda tensor: getattr(tensor, api.rpartition(".")[2])
    return found


def exists(api: str) -> bool:
    try:
        return callable(resolve(api))
    except AttributeError:
        return False


def _member(owner: Any, name: str) -> Any:
    """Paddle leaves some of its packages for the user to import."""
    if hasattr(owner, "__path__") and not hasattr(owner, name):
        with contextlib.suppress(ImportError):
            importlib.import_module(f"{owner.__name__}.{name}")
    return getattr(owner, name)


@cache
def load_file(path: str) -> Any:
    sys.path.insert(0, str(Path(path).parent))
    with Path(path).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # importing may build the op, which two workers must not do at once
        module = importlib.import_module(Path(path).stem)
    if Path(getattr(module, "__file__", None) or "").resolve() != Path(path).resolve():
        raise ImportError(f"{path} has the name of another module, {module.__name__}; rename the file")
    return module


def python_paths(api: str) -> tuple[str, ...]:
    """How the paths of the Python files that make up an API start."""
    return (api.rpartition(":")[0],) if ":" in api else (os.path.join(Path(paddle.__file__).parent, ""),)  # noqa: PTH118


def parameters_of(api: str) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(resolve(api)).parameters)
    except (AttributeError, TypeError, ValueError):
        return {}


def example_scope() -> dict[str, Any]:
    """The names that docstring examples use without importing them."""
    return {"paddle": paddle, "F": paddle.nn.functional}


def inventory(extra: list[str]) -> list[list[str]]:
    """The names of each public callable, and of those in `extra` that exist; the usual name comes first."""
    by_object: dict[int, list[str]] = {}
    for api in dict.fromkeys([*functions_in(MODULES), *_tensor_methods(), *extra]):
        try:
            by_object.setdefault(id(_underlying(api)), []).append(api)
        except AttributeError:
            continue
    return sorted(sorted(names, key=_prominence) for names in by_object.values())


def _underlying(api: str) -> Any:
    function = resolve(api)
    # An operator takes other arguments than the function that implements it, so it is never an alias.
    # Nor is a method that two classes inherit, or a private name.
    is_own = api.endswith("__") or api.startswith(("paddle.distribution.", "paddle._"))
    return api if is_own else function


def functions_in(modules: Iterable[str]) -> list[str]:
    return list(_module_functions(modules))


def _module_functions(modules: Iterable[str]) -> Iterator[str]:
    for path in modules:
        try:
            module = resolve(path)
        except AttributeError:
            continue  # an older build
        for name in dir(module):
            member = getattr(module, name, None)
            # Some documented functions are missing from `__all__`.
            home = getattr(member, "__module__", None) or ""
            unlisted = home.startswith(_HOMES_OF_UNLISTED.get(path, ()))
            public = name in getattr(module, "__all__", ()) or unlisted or path == "paddle._C_ops"
            if public and name[0] != "_" and callable(member) and not inspect.isclass(member):
                yield f"{path}.{name}"


def _tensor_methods() -> Iterator[str]:
    for name in dir(paddle.Tensor):
        member = getattr(paddle.Tensor, name, None)
        inherited = member is getattr(object, name, None)
        public = name[0] != "_" or name.endswith("__")
        if public and not inherited and callable(member) and not inspect.isclass(member):
            yield f"paddle.Tensor.{name}"


def _prominence(api: str) -> tuple[bool, bool, int, str]:
    own_name = getattr(resolve(api), "__name__", "").lstrip("_")
    is_second = api.startswith(("paddle.Tensor.", "paddle.incubate.", "paddle.compat."))
    return is_second, not api.endswith(f".{own_name}"), -api.count("."), api
