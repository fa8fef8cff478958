"""Which input elements each pooling window covers. Sizes are Python integers, so nothing overflows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def pool_plan(
    shape: Sequence[int],
    kernel_size: Any = None,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    output_size: Any = None,
    data_format: str = "NC",
    exclusive: bool = True,
    divisor_override: float | None = None,
    norm_type: float = 2.0,
) -> dict[str, Any]:
    """Paddle's pooling attributes, spelled out for each spatial axis. `output_size` makes it adaptive."""
    if len(shape) not in (3, 4, 5):
        raise ValueError(f"pooling needs a batch, a channel and 1 to 3 spatial axes, not shape {shape}")
    if (kernel_size is None) == (output_size is None):
        raise ValueError("pooling needs either kernel_size or output_size")
    if norm_type == 0 or divisor_override == 0:
        raise ValueError("norm_type and divisor_override cannot be 0")
    channel_last = not data_format.startswith("NC")
    sizes = [int(size) for size in (shape[1:-1] if channel_last else shape[2:])]
    if output_size is not None:
        counts = [size if n is None else int(n) for size, n in zip(sizes, _per_pool_axis(output_size, sizes))]
        axes = [{"size": size, "count": count} for size, count in zip(sizes, counts)]
    else:
        kernels = _per_pool_axis(kernel_size, sizes)
        strides = kernels if stride is None else _per_pool_axis(stride, sizes)
        if min(*kernels, *strides) < 1:
            raise ValueError(f"kernel_size {kernel_size} and stride {stride} must be positive")
        pads = _pool_padding(padding, sizes, kernels, strides, channel_last)
        axes = [
            _sliding_axis(size, int(kernel), int(step), int(before), int(after), ceil_mode)
            for size, kernel, step, (before, after) in zip(sizes, kernels, strides, pads)
        ]
    counts = [axis["count"] for axis in axes]
    return {
        "axes": axes,
        "channel_last": channel_last,
        "shape": (shape[0], *counts, shape[-1]) if channel_last else (*shape[:2], *counts),
        "exclusive": exclusive,
        "divisor_override": divisor_override,
        "norm_type": float(norm_type),
    }


def _per_pool_axis(attribute: Any, sizes: list[int]) -> list[Any]:
    values = list(attribute) if isinstance(attribute, (list, tuple)) else [attribute] * len(sizes)
    if len(values) != len(sizes):
        raise ValueError(f"{attribute} must have one value for each of {len(sizes)} spatial axes")
    return values


def _pool_padding(
    padding: Any, sizes: list[int], kernels: list[int], strides: list[int], channel_last: bool
) -> list[tuple[int, int]]:
    """(before, after) for each axis, from any of the five forms that Paddle documents."""
    if isinstance(padding, str):
        if padding.upper() == "VALID":
            return [(0, 0)] * len(sizes)
        if padding.upper() != "SAME":
            raise ValueError(f"padding {padding!r} is neither 'SAME' nor 'VALID'")
        totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, kernels, strides)]
        return [(total // 2, total - total // 2) for total in totals]
    if np.shape(padding) == (len(sizes) + 2, 2):
        return [(before, after) for before, after in (padding[1:-1] if channel_last else padding[2:])]
    if np.shape(padding) == (2 * len(sizes),):
        return list(zip(padding[::2], padding[1::2]))
    return [(pad, pad) for pad in _per_pool_axis(padding, sizes)]


def _sliding_axis(size: int, kernel: int, stride: int, before: int, after: int, ceil: bool) -> dict[str, int]:
    room = before + size + after - kernel
    count = (-(-room // stride) if ceil else room // stride) + 1
    if count < 1 or min(before, after) < 0:
        raise ValueError(f"no window of {kernel} fits an axis of {size} padded by {before} and {after}")
    return {
        "size": size,
        "count": count,
        "kernel": kernel,
        "stride": stride,
        "before": before,
        "after": after,
    }


def pool_window(plan: dict[str, Any], position: Sequence[int]) -> tuple[tuple[slice, ...], float]:
    """The input slices under one spatial position of the output, and what their average divides by."""
    slices, divisor = [], 1
    for axis, index in zip(plan["axes"], position):
        size = axis["size"]
        if "kernel" in axis:
            start = index * axis["stride"] - axis["before"]
            stop = min(start + axis["kernel"], size + axis["after"])
        else:
            start, stop = index * size // axis["count"], -(-(index + 1) * size // axis["count"])
        first, last = min(max(start, 0), size), min(max(stop, 0), size)
        slices.append(slice(first, last))
        divisor *= last - first if plan["exclusive"] else max(stop - start, 0)
    return tuple(slices), plan["divisor_override"] or divisor


def pool_windows_over(axis: dict[str, int], index: int) -> range:
    """The output positions along one axis whose windows cover the input position `index`."""
    if "kernel" not in axis:
        return range(index * axis["count"] // axis["size"], -(-(index + 1) * axis["count"] // axis["size"]))
    padded = index + axis["before"]
    first = (padded - axis["kernel"]) // axis["stride"] + 1
    return range(max(first, 0), min(padded // axis["stride"] + 1, axis["count"]))


def pool_shape(shape: Sequence[int], **attributes: Any) -> tuple[int, ...]:
    """The output's shape for an input of `shape`. Nothing is allocated."""
    return tuple(int(size) for size in pool_plan(shape, **attributes)["shape"])


def pool_is_defined(shape: Sequence[int], **attributes: Any) -> bool:
    """Whether every window covers some input. One that lies wholly in padding has no right value."""
    plan = pool_plan(shape, **attributes)
    corners = ([0] * len(plan["axes"]), [axis["count"] - 1 for axis in plan["axes"]])
    return all(axis["count"] > 0 for axis in plan["axes"]) and all(
        part.stop > part.start for corner in corners for part in pool_window(plan, corner)[0]
    )
