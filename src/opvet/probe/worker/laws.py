"""Predict a result at one size from results at a few small sizes."""

from __future__ import annotations

from collections.abc import Sequence

from opvet.probe.model.call import Call
from opvet.probe.model.program import Shape


def resized_shapes(call: Call, axes: Sequence[tuple[int, int]], size: int) -> tuple[Shape, ...]:
    """The shapes of the call's tensors, with `size` at these (input, axis) pairs."""
    return tuple(
        tuple(size if (i, axis) in axes else extent for axis, extent in enumerate(spec.shape))
        for i, spec in enumerate(call.tensors)
    )


def extrapolate(sizes: Sequence[int], seen: Sequence[int], size: int) -> int | None:
    """The value at `size`, where `seen` lies on one straight line and that gives a whole number."""
    rise, run = seen[1] - seen[0], sizes[1] - sizes[0]
    if any((value - seen[0]) * run != rise * (n - sizes[0]) for n, value in zip(sizes, seen)):
        return None
    steps, remainder = divmod(rise * (size - sizes[0]), run)
    return None if remainder else seen[0] + steps


def extrapolate_shapes(
    sizes: Sequence[int], seen: Sequence[Sequence[Sequence[int]]], size: int
) -> list[Shape] | None:
    """`seen` holds, for each size, the shape of each output."""
    if len({tuple(map(len, shapes)) for shapes in seen}) != 1:
        return None
    predicted = []
    for output in zip(*seen):
        shape = [extrapolate(sizes, extents, size) for extents in zip(*output)]
        if any(extent is None or extent < 0 for extent in shape):
            return None
        predicted.append(tuple(extent or 0 for extent in shape))
    return predicted
