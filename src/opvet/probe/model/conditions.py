"""Ways to vary any program: emptiness, views, dtype, frozen inputs, and a scalar passed as a tensor.

A check adds its own condition to a program that has one other, which covers the pairs. Only running a call
shows which dtypes and scalar tensors it takes, so discovery applies those two, and the checks start from
its variants.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from opvet.probe.model.call import INTEGER_DTYPES, Call, Dimension, TensorSpec
from opvet.probe.model.program import LAYOUTS, Layout, Program, Shape

_MOST_INPUTS_FROZEN = 5
_LONG_AXES_NEEDED = {"transposed": 2, "stepped": 1, "offset": 0}


def resized(program: Program, axes: Dimension, size: int) -> Program:
    """At size 0, the empty condition."""
    return replace(program, call=program.call.resized(axes, size))


def differs_as_view(layout: Layout, shape: Shape) -> bool:
    """Whether a tensor of this shape can lie otherwise in memory than a fresh one."""
    return 0 not in shape and sum(size > 1 for size in shape) >= _LONG_AXES_NEEDED[layout]


def viewable(call: Call, layout: Layout) -> list[int]:
    return [i for i, spec in enumerate(call.tensors) if differs_as_view(layout, spec.shape)]


def viewed(program: Program, layout: Layout, inputs: list[int] | None = None) -> Program:
    """By default every input that can be such a view is one."""
    chosen = viewable(program.call, layout) if inputs is None else inputs
    return replace(program, views=tuple((i, layout) for i in chosen))


def layouts_of(call: Call) -> list[Layout]:
    return [layout for layout in LAYOUTS if viewable(call, layout)]


def with_views(program: Program, turn: int) -> list[Program]:
    """The program with its inputs as views, if they can be. The layouts take turns."""
    layouts = layouts_of(program.call)
    return [viewed(program, layouts[turn % len(layouts)])] if layouts else []


def with_some_frozen(program: Program) -> list[Program]:
    """Each input as the only one that wants a gradient, and as the only one that does not."""
    wrt = program.wrt
    chosen = wrt[:_MOST_INPUTS_FROZEN] if len(wrt) > 1 else ()
    subsets = [*((i,) for i in chosen), *(tuple(j for j in wrt if j != i) for i in chosen)]
    return [replace(program, wrt=subset) for subset in dict.fromkeys(subsets)]


def without_option(program: Program, name: str) -> Program:
    kwargs = {other: value for other, value in program.call.kwargs.items() if other != name}
    return replace(program, call=replace(program.call, kwargs=kwargs))


def with_dtype(call: Call, dtype: str) -> Call:
    tensors = list(call.tensors)
    for index in call.data_inputs:
        spec = tensors[index]
        if spec.floating and dtype in INTEGER_DTYPES:
            spec = replace(spec, values=None, low=1, high=5)
        elif dtype == "bool":
            spec = replace(spec, values=None, low=0, high=1)
        elif dtype == "uint8" and spec.values:
            spec = replace(spec, values=tuple(abs(value) % 256 for value in spec.values))
        tensors[index] = replace(spec, dtype=dtype)
    return call.with_tensors(tensors)


def with_scalar_tensor(call: Call, place: int | str, name: str) -> Iterator[Call]:
    """The number at this position or keyword as a 0-D tensor, and as a tensor of one element."""
    number = float(call.args[place] if isinstance(place, int) else call.kwargs[place])
    dtype = next((spec.dtype for spec in call.tensors if spec.floating), "float32")
    for shape in ((), (1,)):
        tensor = TensorSpec(shape, dtype, (number,), number, number, "exact", name)
        if isinstance(place, int):
            yield replace(call, args=(*call.args[:place], tensor, *call.args[place + 1 :]), dimensions=())
        else:
            yield replace(call, kwargs={**call.kwargs, place: tensor}, dimensions=())
