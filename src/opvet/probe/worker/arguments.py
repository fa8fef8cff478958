"""A call's arguments by name, whether they are positional, keywords or left at their defaults."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from opvet.probe.model.call import Call, TensorSpec, is_layer, is_optimizer
from opvet.probe.model.operator import Operator

_ITEM_PARAMETERS = ("x", "index", "value")


@dataclass(frozen=True)
class Argument:
    call: Call
    name: str
    value: Any
    position: int | None = None  # of a positional one
    is_given: bool = True

    def set_to(self, value: Any) -> Call:
        call = self.call
        if self.position is None:
            call = replace(call, kwargs={**call.kwargs, self.name: value})
        else:
            call = replace(call, args=(*call.args[: self.position], value, *call.args[self.position + 1 :]))
        return call if call.tensors == self.call.tensors else replace(call, dimensions=())


def arguments_of(call: Call, operator: Operator) -> Iterator[Argument]:
    """The tensor that a method or an in-place op works on is left out."""
    is_object = is_layer(call.api) or is_optimizer(call.api)
    names = () if is_object else _ITEM_PARAMETERS if call.is_subscript else operator.parameters
    for position, value in enumerate(call.args):
        if position or not (call.is_method or call.on_copy or is_object):
            name = names[position] if position < len(names) else "argument"
            yield Argument(call, value.name if isinstance(value, TensorSpec) else name, value, position)
    yield from (Argument(call, name, value) for name, value in call.kwargs.items())
    for name, value in operator.defaults.items():
        if name not in call.kwargs and name not in names[: len(call.args)]:
            yield Argument(call, name, value, is_given=False)
