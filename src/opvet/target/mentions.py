"""The operators that an API's Python code may call, without running it."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import paddle


def operator_names(kernel: str) -> set[str]:
    """What Python may call the operator that has this kernel: its name, or a start of it such as "split"."""
    words = kernel.split("_")
    starts = {"_".join(words[:count]) for count in range(1, len(words) + 1)}
    return starts | {f"{start}_" for start in starts}


def names_mentioned(api: Any) -> set[str] | None:
    """Each name in its code and in Paddle's tensor functions that it names. None if it has no Python code.

    `_C_ops.pool2d` gives "pool2d". Arithmetic such as `x * y` names nothing.
    """
    if not isinstance(api, FunctionType):
        return None
    names: set[str] = set()
    seen, waiting = {api}, [api]
    while waiting:
        own, callees = _one_step(waiting.pop())
        names |= own
        waiting += callees - seen
        seen |= callees
    return names


@cache
def _one_step(function: FunctionType) -> tuple[set[str], set[FunctionType]]:
    names = {function.__name__, *_names_in(function.__code__)}
    found = [function.__globals__.get(name) for name in names]
    # An attribute may belong to a tensor, or to any module that the function names, however deeply.
    homes = [paddle.Tensor, paddle, *filter(_is_paddle_module, found)]
    for home in homes:
        members = [vars(home).get(name) for name in names]
        homes += [member for member in members if _is_paddle_module(member) and member not in homes]
        found += members
    found += [inspect.unwrap(function), *_closed_over(function)]
    return names, {item for item in found if isinstance(item, FunctionType) and _may_call_operators(item)}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _closed_over(function: FunctionType) -> Iterator[Any]:
    """A decorator keeps the function that it wraps there."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            yield cell.cell_contents


def _is_paddle_module(item: Any) -> bool:
    return isinstance(item, ModuleType) and item.__name__.partition(".")[0] == "paddle"


def _may_call_operators(function: FunctionType) -> bool:
    """The framework's own code would lead from every API to every other."""
    module = function.__globals__.get("__name__", "")
    is_framework = module.startswith(
        ("paddle.base", "paddle.static", "paddle.framework", "paddle.distributed")
    )
    return module.startswith("paddle") and (
        not is_framework or ".dygraph." in module or "decorator" in module
    )
