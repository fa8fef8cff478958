"""Record calls by running a docstring's examples. Only ever run in a process that is then thrown away."""

from __future__ import annotations

import ast
import contextlib
import random
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.model.arrays import range_around
from opvet.probe.model.call import MOST_LITERAL_VALUES, Call, TensorSpec, map_leaves
from opvet.probe.worker.live_values import bare_spec, plain
from opvet.target import eager
from opvet.target.apis import example_scope, resolve

_FORBIDDEN_EVENTS = ("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn")
_SKIPPED_STATEMENTS = re.compile(r"^print\(|enable_static\(|set_device\(")
_SMALL_ENOUGH_TO_READ = 10_000_000


def run_examples(api: str, names: list[str], report: Callable[[Call], None]) -> None:
    """Report each call of `api`, or of anything called by one of `names`, just before it is made."""
    target = resolve(api)
    sys.addaudithook(_stay_offline)
    for seed in (eager.seed, np.random.seed, random.seed):
        seed(0)

    def watch(name: str, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if callee is target or name in names:
            owner = getattr(callee, "__self__", None)
            given = (owner, *args) if eager.is_tensor(owner) else args
            with contextlib.suppress(TypeError, ValueError):
                report(Call(api, map_leaves(given, _plain), _plain_keywords(kwargs)))
        return callee(*args, **kwargs)

    scope = {**example_scope(), "np": np, "__watch__": watch}
    for statement in _statements(target.__doc__ or ""):
        with contextlib.suppress(Exception, SystemExit):  # later statements often still work
            tree = ast.fix_missing_locations(_Watch().visit(ast.parse(statement)))
            exec(compile(tree, f"<example of {api}>", "exec"), scope)


def _stay_offline(event: str, _: tuple[Any, ...]) -> None:
    if event.startswith(_FORBIDDEN_EVENTS):
        raise PermissionError(f"{event} is disabled while examples run")


def _statements(docstring: str) -> Iterator[str]:
    """Doctest's own parser rejects a whole docstring for one badly indented line, and many have one."""
    for block in re.findall(r"^[ \t]*>>> .*(?:\n[ \t]*\.\.\.(?: .*)?$)*", docstring, re.MULTILINE):
        statement = textwrap.dedent("\n".join(line.strip()[4:] for line in block.splitlines()))
        if not _SKIPPED_STATEMENTS.search(statement):
            yield statement
        elif statement.startswith("print("):
            yield "(lambda *values, **options: None)" + statement[len("print") :]


class _Watch(ast.NodeTransformer):
    """Rewrite `f(x)` as `__watch__("f", f, x)`, which sees the example's own calls and not Paddle's."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        name = getattr(node.func, "attr", "")
        return ast.Call(
            ast.Name("__watch__", ast.Load()), [ast.Constant(name), node.func, *node.args], node.keywords
        )


def _plain_keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: map_leaves(value, _plain) for name, value in kwargs.items() if name not in ("name", "out")}


def _plain(value: Any) -> Any:
    return plain(value, _spec_of)


def _spec_of(tensor: Any) -> TensorSpec:
    spec = bare_spec(tensor)
    if not 0 < spec.size <= _SMALL_ENOUGH_TO_READ:
        return spec
    values = np.real(eager.values_of(tensor)).ravel()
    finite = values[np.isfinite(values)].astype("float64")
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (-1.0, 1.0)
    if spec.floating and low == high:
        low, high = range_around(low)
    if spec.floating and spec.size > MOST_LITERAL_VALUES:
        return replace(spec, low=low, high=high)
    kept = values[:MOST_LITERAL_VALUES]
    kept = kept.astype("float64").round(6) if spec.floating else kept
    return replace(spec, values=tuple(kept.tolist()), low=low, high=high)
