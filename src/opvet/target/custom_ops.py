"""See the C++ custom ops that a piece of Python runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import paddle

from opvet.target import eager
from opvet.target.apis import resolve

_RUNNER = "_run_custom_op"  # takes the op's name, its inputs and its attributes
# Paddle 2's generated functions find it in the first, and later ones in the second.
_HOMES = ("paddle.base.core.eager", "paddle._C_ops")
RUNNERS = [f"{home}.{_RUNNER}" for home in _HOMES]


@dataclass(frozen=True)
class CustomLaunch:
    """The tensors that one op was given."""

    overwritten: list[eager.Tensor]  # by its `SetInplaceMap`
    optional: list[eager.Tensor]


@contextlib.contextmanager
def launches() -> Iterator[list[CustomLaunch]]:
    """The list fills as the block runs."""
    seen: list[CustomLaunch] = []

    def watched(runner: Callable[..., Any], name: str, *arguments: Any) -> Any:
        seen.append(_launch_of(name, arguments))
        return runner(name, *arguments)

    runners = [(home, getattr(home, _RUNNER)) for home in map(resolve, _HOMES) if hasattr(home, _RUNNER)]
    for home, runner in runners:
        setattr(home, _RUNNER, partial(watched, runner))
    try:
        yield seen
    finally:
        for home, runner in runners:
            setattr(home, _RUNNER, runner)


def _launch_of(name: str, arguments: tuple[Any, ...]) -> CustomLaunch:
    inputs = paddle.base.framework.OpProtoHolder.instance().get_op_proto(name).inputs
    targets = paddle.base.core.eager._get_custom_operator_inplace_map(name).values()
    optional = [value for slot, value in zip(inputs, arguments) if "@OPTIONAL" in slot.name]
    return CustomLaunch(
        overwritten=list(eager.flattened([arguments[index] for index in targets]).values()),
        optional=list(filter(eager.is_tensor, optional)),
    )
