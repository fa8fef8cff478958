"""The operators that an API's Python code may call, found without running it."""

from __future__ import annotations

import builtins
import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import paddle

from opvet.target.apis import resolve

# Following these would lead from every API to every other.
_FRAMEWORK = re.compile(r"paddle\.(base|static|framework|distributed|device|utils)\b")


def likely_launchers(apis: Sequence[str], kernels: Sequence[str]) -> list[str]:
    """The APIs whose code names the operator of one of the kernels, and those whose work is done in C++.

    Arithmetic such as `x * y`, and a backward step that borrows another operator's kernel, name nothing.
    """
    in_cpp = {api for api in apis if api.endswith("__") or not isinstance(resolve(api), FunctionType)}
    mentions = {api: _mentions(resolve(api)) for api in apis if api not in in_cpp}
    known = set().union(*mentions.values())
    operators = {next((name for name in _starts(kernel) if name in known), "") for kernel in kernels} - {""}
    return [api for api in apis if api in in_cpp or mentions[api] & operators]


def _starts(kernel: str) -> Iterator[str]:
    """The longest first, since the operator `split` has the kernel `split_with_num`."""
    words = kernel.removesuffix("_grad").split("_")
    return ("".join(words[:count]) for count in range(len(words), 0, -1))


def _mentions(api: FunctionType) -> set[str]:
    """Each name in its code and in the tensor functions that it names, without underscores."""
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
    # An attribute may belong to a tensor, or to any module that the function names.
    homes = [paddle.Tensor, paddle, *filter(_is_paddle_module, found)]
    for home in homes:
        members = [vars(home).get(name) for name in names - vars(builtins).keys()]
        homes += [member for member in members if _is_paddle_module(member) and member not in homes]
        found += members
    callees = {item for item in found if isinstance(item, FunctionType) and _is_tensor_code(item)}
    wrapped = {item for item in _closed_over(function) if isinstance(item, FunctionType)}
    return {name.replace("_", "") for name in names}, callees | wrapped


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # as for getattr(_C_ops, op_type)
            yield constant


def _closed_over(function: FunctionType) -> Iterator[Any]:
    """A decorator keeps the function that it wraps there."""
    yield vars(function).get("__wrapped__")
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            yield cell.cell_contents


def _is_paddle_module(item: Any) -> bool:
    return isinstance(item, ModuleType) and item.__name__.partition(".")[0] == "paddle"


def _is_tensor_code(function: FunctionType) -> bool:
    module = function.__module__ or ""
    return module.startswith("paddle.") and not _FRAMEWORK.match(module)
