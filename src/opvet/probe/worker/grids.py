"""Calls around an API's working ones: options in pairs, other sizes, and operands that broadcast."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opvet.probe.model.call import Call, holds_tensor
from opvet.probe.model.operator import Operator
from opvet.probe.worker.arguments import arguments_of

_MOST_PAIRS = 60


def option_pairs(operator: Operator, most_examples: int) -> list[Call]:
    """Each call with one option that runs, together with another that does."""
    varied = [v.call for v in operator.variants if v.kind in ("example", "option")]
    values: dict[str, tuple[str, Any]] = {
        f"{name}={value!r}": (name, value)
        for call in varied
        for name, value in call.kwargs.items()
        if not holds_tensor(value)
        and name != "data_format"
        and repr(value) != repr(operator.defaults.get(name, value))
    }
    pairs = [
        {first[0]: first[1], second[0]: second[1]}
        for first, second in itertools.combinations(values.values(), 2)
        if first[0] != second[0]
    ]
    random.Random(operator.api).shuffle(pairs)
    bases = [v.call for v in operator.variants if v.kind == "example"][:most_examples]
    calls = [replace(base, kwargs={**base.kwargs, **pair}) for pair in pairs for base in bases]
    return calls[: most_examples * _MOST_PAIRS]


def other_sizes(call: Call, operator: Operator) -> Iterator[Call]:
    """Each integer option one larger, which makes an even one odd, and each item of a list of sizes as 1."""
    for argument in arguments_of(call, operator):
        value = argument.value
        if argument.is_given and type(value) is int and value > 1:
            yield argument.set_to(value + 1)
        elif isinstance(value, (list, tuple)) and all(type(item) is int for item in value):
            yield from (
                argument.set_to([*value[:n], 1, *value[n + 1 :]]) for n, item in enumerate(value) if item > 1
            )


def neighbours(call: Call, operator: Operator) -> Iterator[tuple[str, Call]]:
    """Each with the words for what has changed. Many are invalid, and the judge refuses those."""
    for axes in call.dimensions if call.least_size() == 1 else ():
        yield "for a size of 1", call.resized(axes, 1)
    yield from (("", other) for other in other_sizes(call, operator))
    for index, spec in enumerate(call.tensors if len(call.tensors) > 1 else ()):
        if spec.floating and not spec.form and len(spec.shape) > 1 and not (call.on_copy and index == 0):
            for shape in (spec.shape[1:], (1, *spec.shape[1:]), (*spec.shape[:-1], 1)):
                tensors = [*call.tensors[:index], spec.resized(shape), *call.tensors[index + 1 :]]
                yield f"when {spec.name} is broadcast", replace(call.with_tensors(tensors), dimensions=())
