"""Drawn index expressions, and what NumPy makes of them."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for
from opvet.probe.model.call import GET_ITEM, HALF_DTYPES, Call, TensorSpec

_KINDS = ("slice", "slice", "whole", "integer", "list", "tensor", "tensor", "matrix", "0-D", "mask")


def draw_indexing(api: str, chance: random.Random) -> Call | None:
    """None where NumPy refuses it, or where an assignment would write one element twice."""
    shape = tuple(chance.sample(range(2, 6), chance.randint(2, 4)))
    length, parts = chance.randint(1, 2), list[Any]()
    count = chance.randint(1, len(shape))
    from_end = chance.random() < 0.2
    for n, size in enumerate(shape[-count:] if from_end else shape[:count]):
        parts.append(_draw_part(chance.choice(_KINDS), size, length, f"index{n}", chance))
    for _ in range(chance.choice([0, 0, 1, 1, 2])):
        parts.insert(chance.randint(0, len(parts)), None)
    x = TensorSpec(shape, "float64", form="drawn")
    call = Call(GET_ITEM, (x, (*[...][: int(from_end)], *parts)))
    try:
        places = places_of(call)
    except IndexError:
        return None
    if api == GET_ITEM:
        return call
    if len(np.unique(places)) < places.size:
        return None
    value = TensorSpec(places.shape[chance.choice([0, 0, 1]) :], "float64", form="drawn", name="value")
    return Call(api, (*call.args, chance.choice([value, value, 2.5])), on_copy=True)


def _draw_part(kind: str, size: int, length: int, name: str, chance: random.Random) -> Any:
    places = [place - size * (chance.random() < 0.25) for place in chance.sample(range(size), length)]
    if kind == "slice":
        return chance.choice([slice(1, None), slice(None, -1), slice(None, None, 2), slice(None, None, -1)])
    if kind == "mask":
        flags = tuple(int(n in [place % size for place in places]) for n in range(size))
        return TensorSpec((size,), "bool", flags, 0, 1, "exact", name)
    shapes = {"tensor": (length,), "matrix": (length, 1), "0-D": ()}
    if kind in shapes:
        values = tuple(places[: length if shapes[kind] else 1])
        return TensorSpec(shapes[kind], "int64", values, min(values), max(values), "exact", name)
    return {"whole": slice(None), "integer": places[0], "list": places}[kind]


def places_of(call: Call) -> Array:
    """The flat place in `x` of each element that the index selects. Raises IndexError as NumPy does."""
    (x, index, *_), _ = call.fill(arrays_for(call))
    return np.asarray(np.arange(x.size).reshape(x.shape)[index])


def is_judged_by_numpy(call: Call) -> bool:
    """Whether NumPy takes the index, and an assignment writes each element once and in its own dtype."""
    try:
        places = places_of(call)
    except (IndexError, TypeError, ValueError):
        return False
    if call.api == GET_ITEM:
        return True
    value, dtype = call.args[2], call.tensors[0].dtype
    is_exact = value.dtype == dtype if isinstance(value, TensorSpec) else dtype not in HALF_DTYPES
    return is_exact and len(np.unique(places)) == places.size


def feature_of(call: Call) -> str:
    """The first of these that the index has. Each takes its own path through Paddle's indexing code."""
    parts = call.args[1] if isinstance(call.args[1], tuple) else (call.args[1],)
    is_array = [isinstance(p, list) or (isinstance(p, TensorSpec) and bool(p.shape)) for p in parts]
    selects = [array or isinstance(p, (int, TensorSpec)) for p, array in zip(parts, is_array)]
    if not any(is_array):
        return "a basic index"
    if None in parts:
        return "None beside an index array"
    if selects.count(True) > is_array.count(True):
        return "an integer beside an index array"
    if any(isinstance(p, slice) and (p.step or 1) != 1 for p in parts):
        return "a step beside an index array"
    return "a mask" if any(isinstance(p, TensorSpec) and p.dtype == "bool" for p in parts) else "index arrays"
