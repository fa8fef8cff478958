"""Max, average and Lp pooling in 1 to 3 dimensions.

`kind` is "max", "avg" or "lp", and the attributes are those of `pool_plan`, named as in Paddle.
Results are float64. The `_at` functions read only the windows that they need, so `x` can be
an untouched `np.zeros` or a `np.broadcast_to` of any size.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.reference.windows import pool_plan, pool_window, pool_windows_over


def pool_forward(x: Any, kind: str, **attributes: Any) -> Any:
    """The pooled values."""
    plan = pool_plan(x.shape, **attributes)
    out = np.empty(plan["shape"])
    planes, out_planes = _pool_planes(x, plan), _pool_planes(out, plan)
    for position in np.ndindex(out_planes.shape[2:]):
        out_planes[(..., *position)] = _pool_value(planes, kind, plan, position)
    return out


def pool_indices(x: Any, **attributes: Any) -> Any:
    """Where each maximum is, as a flat int64 offset into its own plane. The first of a tie wins."""
    plan = pool_plan(x.shape, **attributes)
    out = np.empty(plan["shape"], np.int64)
    planes, out_planes = _pool_planes(x, plan), _pool_planes(out, plan)
    for position in np.ndindex(out_planes.shape[2:]):
        out_planes[(..., *position)] = _pool_offset(planes, plan, position)
    return out


def pool_backward(x: Any, out_grad: Any, kind: str, **attributes: Any) -> Any:
    """The gradient of `x`. Where windows overlap, their parts add up."""
    plan = pool_plan(x.shape, **attributes)
    x_grad = np.zeros(x.shape)
    incoming = _pool_planes(np.broadcast_to(out_grad, plan["shape"]), plan)
    planes, grad_planes = _pool_planes(x, plan), _pool_planes(x_grad, plan)
    for position in np.ndindex(incoming.shape[2:]):
        scale = incoming[(..., *position, *[None] * len(position))]
        slices, _ = pool_window(plan, position)
        grad_planes[(..., *slices)] += scale * _pool_slopes(planes, kind, plan, position)
    return x_grad


def pool_forward_at(x: Any, kind: str, positions: Sequence[Sequence[int]], **attributes: Any) -> Any:
    """`pool_forward` at chosen full indices of the output alone. Negative indices count from the end."""
    plan = pool_plan(x.shape, **attributes)
    spots = [_pool_spot(position, plan["shape"], plan) for position in positions]
    return np.array([_pool_value(_pool_planes(x, plan)[plane], kind, plan, at) for plane, at in spots])


def pool_indices_at(x: Any, positions: Sequence[Sequence[int]], **attributes: Any) -> Any:
    """`pool_indices` at chosen full indices of the output alone."""
    plan = pool_plan(x.shape, **attributes)
    spots = [_pool_spot(position, plan["shape"], plan) for position in positions]
    return np.array([_pool_offset(_pool_planes(x, plan)[plane], plan, at) for plane, at in spots], np.int64)


def pool_backward_at(
    x: Any, out_grad: Any, kind: str, positions: Sequence[Sequence[int]], **attributes: Any
) -> Any:
    """`pool_backward` at chosen full indices of the input alone. `out_grad` may be one number."""
    plan = pool_plan(x.shape, **attributes)
    incoming = _pool_planes(np.broadcast_to(out_grad, plan["shape"]), plan)
    totals = np.zeros(len(positions))
    for number, position in enumerate(positions):
        plane, at = _pool_spot(position, x.shape, plan)
        for window in itertools.product(*map(pool_windows_over, plan["axes"], at)):
            inside = tuple(index - part.start for index, part in zip(at, pool_window(plan, window)[0]))
            slopes = _pool_slopes(_pool_planes(x, plan)[plane], kind, plan, window)
            totals[number] += incoming[plane][window] * slopes[inside]
    return totals


def _pool_planes(array: Any, plan: dict[str, Any]) -> Any:
    """A view with the batch and the channel first."""
    return np.moveaxis(array, -1, 1) if plan["channel_last"] else array


def _pool_spot(position: Sequence[int], shape: Sequence[int], plan: dict[str, Any]) -> tuple[Any, Any]:
    """Split a full index into (batch, channel) and its spatial part."""
    if len(position) != len(shape) or not all(-size <= i < size for i, size in zip(position, shape)):
        raise IndexError(f"position {list(position)} is outside shape {list(shape)}")
    index = tuple(int(i) % int(size) for i, size in zip(position, shape))
    return ((index[0], index[-1]), index[1:-1]) if plan["channel_last"] else (index[:2], index[2:])


def _pool_rows(planes: Any, slices: tuple[slice, ...]) -> Any:
    """One window of every plane, flattened into the last axis."""
    window = np.asarray(planes[(..., *slices)], np.float64)
    return window.reshape((*window.shape[: -len(slices)], math.prod(window.shape[-len(slices) :])))


def _pool_is_max(kind: str, plan: dict[str, Any]) -> bool:
    if kind not in ("max", "avg", "lp"):
        raise ValueError(f"kind {kind!r} is not 'max', 'avg' or 'lp'")
    return kind == "max" or (kind == "lp" and plan["norm_type"] == math.inf)


def _pool_value(planes: Any, kind: str, plan: dict[str, Any], position: Sequence[int]) -> Any:
    slices, divisor = pool_window(plan, position)
    rows = _pool_rows(planes, slices)
    with np.errstate(all="ignore"):
        if _pool_is_max(kind, plan):
            return rows.max(axis=-1, initial=-np.inf)
        if kind == "avg":
            return rows.sum(axis=-1) / divisor
        return (rows ** plan["norm_type"]).sum(axis=-1) ** (1 / plan["norm_type"])


def _pool_offset(planes: Any, plan: dict[str, Any], position: Sequence[int]) -> Any:
    slices, _ = pool_window(plan, position)
    rows = _pool_rows(planes, slices)
    if rows.shape[-1] == 0:
        return -1
    offsets = np.zeros((), np.int64)
    for part, axis in zip(slices, plan["axes"]):
        offsets = offsets[..., None] * axis["size"] + np.arange(part.start, part.stop, dtype=np.int64)
    return offsets.reshape(-1)[rows.argmax(axis=-1)]


def _pool_slopes(planes: Any, kind: str, plan: dict[str, Any], position: Sequence[int]) -> Any:
    """The derivative of one window's value by each element of that window."""
    slices, divisor = pool_window(plan, position)
    rows = _pool_rows(planes, slices)
    if rows.size == 0:
        slopes = rows
    elif _pool_is_max(kind, plan):
        slopes = np.arange(rows.shape[-1]) == rows.argmax(axis=-1)[..., None]
    elif kind == "avg":
        slopes = np.full(rows.shape, 1 / divisor)
    else:
        norm = np.asarray(_pool_value(planes, kind, plan, position))[..., None]
        with np.errstate(all="ignore"):
            slopes = (rows / norm) ** (plan["norm_type"] - 1)
        if plan["norm_type"] != 1:
            slopes = np.where(norm == 0, 0, slopes)  # a kink, where 0 is the usual choice
    return slopes.reshape(planes[(..., *slices)].shape)
