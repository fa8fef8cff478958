"""Ways to change a call. Each gives candidates; discover.py keeps those that run."""

from __future__ import annotations

import inspect
import itertools
import keyword
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.model.call import (
    INTEGER_DTYPES,
    Call,
    Inner,
    TensorSpec,
    holds_tensor,
    is_layer,
    is_optimizer,
    map_leaves,
)
from opvet.probe.model.conditions import with_scalar_tensor

Parameters = dict[str, inspect.Parameter]

_ITEM_PARAMETERS = ["x", "index", "value"]
_SLOW_SIZE = 100_000
_CHANNEL_LAST = {3: ("NLC", "NWC"), 4: ("NHWC",), 5: ("NDHWC",)}
_NOT_OPTIONS = ("name", "out", "copy", "stop_gradient", "requires_grad", "pin_memory", "inplace", "blocking")


def named(call: Call, parameters_of: Callable[[str], Parameters], by_keyword: bool) -> Call:
    """Name the tensors after their parameters, and pass the options by keyword so that they can be varied."""
    # The signature of a layer or an optimizer is that of its keywords alone.
    parameters = {} if is_layer(call.api) or is_optimizer(call.api) else parameters_of(call.api)
    names = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    args, kwargs = list(call.args), dict(call.kwargs)
    while len(args) < len(names) and holds_tensor(kwargs.get(names[len(args)])):
        args.append(kwargs.pop(names[len(args)]))
    if not args and kwargs and holds_tensor(next(iter(kwargs.values()))):
        args.append(kwargs.pop(next(iter(kwargs))))  # an alias such as `input=`, which a method cannot take
    if by_keyword and len(args) <= len(names) and not call.api.endswith("__"):
        lead = max(1, len(list(itertools.takewhile(holds_tensor, args))))
        kwargs = {**dict(zip(names[lead:], args[lead:])), **kwargs}
        del args[lead:]
    taken = {"self"}

    def label(value: Any, wanted: str) -> Any:
        def rename(leaf: Any) -> Any:
            if not isinstance(leaf, TensorSpec):
                return leaf
            stem = "x" if wanted == "self" else wanted
            options = itertools.chain([stem], (f"{stem}{n}" for n in itertools.count(2)))
            name = next(name for name in options if name not in taken and not keyword.iskeyword(name))
            taken.add(name)
            return replace(leaf, name=name)

        if isinstance(value, Inner):
            own = itertools.chain(parameters_of(value.api), itertools.repeat("x"))
            return replace(value, args=tuple(map(label, value.args, own)))
        return map_leaves(value, rename)

    positional = [*names, *["x", "y", "z"][len(names) :]]
    if call.api.endswith("item__"):
        positional = _ITEM_PARAMETERS
    elif is_layer(call.api):
        positional = ["x", "state", "lengths"]
    elif is_optimizer(call.api):
        positional = ["x", "index"]
    return replace(
        call,
        args=tuple(label(v, positional[i] if i < len(positional) else "x") for i, v in enumerate(args)),
        kwargs={name: label(value, name) for name, value in kwargs.items()},
    )


def plain_defaults(parameters: Parameters) -> dict[str, Any]:
    return {
        name: parameter.default
        for name, parameter in parameters.items()
        if name not in _NOT_OPTIONS and type(parameter.default) in (bool, int, float, str, type(None))
    }


def option_values(parameters: Parameters, table: dict[str, list[Any]]) -> Iterator[tuple[str, Any]]:
    """Values worth trying for each parameter: both truths, each literal, and those in the options table."""
    for name, parameter in parameters.items():
        if name in _NOT_OPTIONS:
            continue
        values = [not parameter.default] if isinstance(parameter.default, bool) else []
        for choices in re.findall(r"Literal\[(.*?)\]", str(parameter.annotation)):
            values += re.findall(r"['\"](.*?)['\"]", choices)
        if not isinstance(parameter.default, bool) and name != "data_format":
            values += [value for value in table.get(name, ()) if value not in values]
        yield from ((name, value) for value in values if repr(value) != repr(parameter.default))


def with_option(call: Call, name: str, value: Any) -> Call | None:
    """None where the value is in use, or would make the call invalid in a way that Paddle may not check."""
    if repr(call.kwargs.get(name, ...)) == repr(value) or holds_tensor(call.kwargs.get(name)):
        return None
    changed = replace(call, kwargs={**call.kwargs, name: value})
    if not name.startswith(("axis", "axes", "dim")) or not call.tensors:
        return changed
    shape = call.tensors[0].shape
    axes = [axis for axis in (value if isinstance(value, list) else [value]) if axis is not None]
    if any(not -len(shape) <= axis < len(shape) for axis in axes):
        return None
    if len({axis % len(shape) for axis in axes}) < len(axes):
        return None
    # Indices that suited the old axis must suit the new one.
    bound = min(shape, default=1) or 1
    tensors = [
        replace(t, values=tuple(v % bound for v in t.values), low=0, high=bound - 1)
        if i and t.values and t.dtype in INTEGER_DTYPES and re.search("ind|label", t.name)
        else t
        for i, t in enumerate(call.tensors)
    ]
    return changed.with_tensors(tensors)


def channel_last(call: Call, parameters: Parameters) -> Iterator[Call]:
    if "data_format" not in parameters or not call.tensors:
        return
    first = call.tensors[0]
    if not str(call.kwargs.get("data_format") or "NC").startswith("NC"):
        return
    for layout in _CHANNEL_LAST.get(len(first.shape), ()):
        shape = (first.shape[0], *first.shape[2:], first.shape[1])
        tensors = [replace(t, shape=shape) if t.shape == first.shape else t for t in call.tensors]
        yield replace(call.with_tensors(tensors), kwargs={**call.fill(tensors)[1], "data_format": layout})


def without_options(call: Call, parameters: Parameters) -> Iterator[Call]:
    """Leave out each optional tensor, and then every optional argument."""
    optional = [n for n, p in parameters.items() if p.default is not p.empty and n != "data_format"]
    spelled = {**dict(zip(parameters, call.args)), **call.kwargs}
    required = max(1, len([p for p in parameters.values() if p.default is p.empty]))
    if len(call.args) > len(parameters) or is_layer(call.api) or is_optimizer(call.api):
        return
    for dropped in [*([name] for name in optional if holds_tensor(spelled.get(name))), optional]:
        kept = {name: value for name, value in list(spelled.items())[required:] if name not in dropped}
        yield replace(call, args=tuple(list(spelled.values())[:required]), kwargs=kept)


def reshaped(call: Call, shape: tuple[int, ...]) -> Call | None:
    """Another shape for a call whose tensors all share one."""
    if len({spec.shape for spec in call.tensors}) != 1 or call.tensors[0].shape == shape:
        return None
    return call.with_tensors([spec.resized(shape) for spec in call.tensors])


def smaller_first(call: Call) -> Iterator[Call]:
    """A call that would take seconds is first tried with its long axes cut short, all at once."""
    if call.size > _SLOW_SIZE:
        most = max(16, call.least_size())
        yield call.with_tensors(
            [spec.resized(tuple(min(n, most) for n in spec.shape)) for spec in call.tensors]
        )
    yield call


def batched(call: Call) -> Call:
    return call.with_tensors([replace(spec, shape=(2, *spec.shape)) for spec in call.tensors])


def broadcast_forms(call: Call) -> Iterator[Call]:
    """For tensors of one shape: the second as a row, then the first as a column too."""
    if len(call.tensors) < 2 or len({spec.shape for spec in call.tensors}) != 1:
        return
    first, second, *rest = call.tensors
    if len(first.shape) >= 2:
        row = second.resized(second.shape[-1:])
        yield call.with_tensors([first, row, *rest])
        if not call.on_copy and not rest:
            yield call.with_tensors([first.resized((*first.shape[:-1], 1)), row])


def tensor_arguments(call: Call, parameters: Parameters) -> Iterator[Call]:
    """Pass a shape, an axis or another integer argument as a tensor."""

    def as_tensor(name: str, value: Any) -> TensorSpec | None:
        items = list(value) if isinstance(value, (list, tuple)) else [value]
        if not items or any(type(item) is not int for item in items):
            return None
        return TensorSpec(np.shape(value), "int64", tuple(items), min(items), max(items), "constant", name)

    if call.args and (spec := as_tensor(next(iter(parameters), "shape"), call.args[0])):
        yield replace(call, args=(spec, *call.args[1:]))
    for name, value in call.kwargs.items():
        annotation = str(getattr(parameters.get(name), "annotation", ""))
        accepted = re.search("Tensor|ShapeLike|empty", annotation)  # Paddle 2 has no annotations
        if accepted and (spec := as_tensor(name, value)):
            yield replace(call, kwargs={**call.kwargs, name: spec})


def scalar_tensors(call: Call, parameters: Parameters) -> Iterator[Call]:
    """Pass a real argument, given or left at its default, as a tensor that can want a gradient."""
    names = _ITEM_PARAMETERS if call.api.endswith("item__") else list(parameters)
    for index, value in enumerate(call.args):
        name = names[index] if index < len(names) else "scalar"
        if _is_real(value, name, parameters):
            yield from with_scalar_tensor(call, index, name)
    unspoken = list(parameters.values())[len(call.args) :]
    defaults = {p.name: p.default for p in unspoken if re.search("Tensor|Numeric", str(p.annotation))}
    for name, value in {**defaults, **call.kwargs}.items():
        if _is_real(value, name, parameters):
            yield from with_scalar_tensor(replace(call, kwargs={**call.kwargs, name: value}), name, name)


def _is_real(value: Any, name: str, parameters: Parameters) -> bool:
    """Examples often write a real argument as an integer."""
    annotation = getattr(parameters.get(name), "annotation", "")
    means_real = re.search("value|float|Numeric|Numb|Scalar", f"{name} {annotation}")
    return (type(value) is float and math.isfinite(value)) or (type(value) is int and bool(means_real))


def other_integer_lists(call: Call) -> Iterator[Call]:
    """Each list of sizes or steps reversed, and as all ones. Steps of one make windows overlap."""
    for name, value in call.kwargs.items():
        is_list = (
            isinstance(value, (list, tuple)) and len(value) > 1 and all(type(item) is int for item in value)
        )
        if is_list and re.search("shape|stride|step", name):
            for other in (value[::-1], [1] * len(value)):
                yield replace(call, kwargs={**call.kwargs, name: list(other)})
