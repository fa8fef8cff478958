"""An operator crashes or computes wrongly on a tensor of about 2^31 elements.

The tensor is zeros that end in a few planted values. Its pages are never written, so it costs almost no
memory. It grows by one large plane, by a large batch, and for two inputs by broadcasting a column against a
row. The results' corners must follow the law that three small sizes give. Pooling is compared with the
reference operators at its last windows. Each call runs in the narrowest dtype that the op takes, just over
and just under 2^31, and backward where memory allows. A case that a smaller run shows to need more than
`--max-memory`, or four times `--timeout`, is not run. A sweep with no `--api` keeps to the quick cases,
and counts the rest as not run.

Remedy: index in 64 bits, or dispatch on the index type. `opvet audit` finds the line.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import (
    MOST_LITERAL_VALUES,
    NEEDS_MEMORY,
    NEEDS_NAMING,
    Call,
    Case,
    Operator,
    Variant,
)
from opvet.probe.worker.footprint import footprint
from opvet.probe.worker.huge import corners, planted, wrap
from opvet.probe.worker.kit import (
    Array,
    Defect,
    Function,
    Tensor,
    differentiable,
    outputs_of,
    require_same,
    values_of,
)
from opvet.probe.worker.laws import extrapolate, extrapolate_shapes, resized_shapes
from opvet.probe.worker.pools import Pool, attributes_of, pool_of
from opvet.probe.worker.trial import NotRun, Trial, require_repeatable
from opvet.probe.worker.variations import data_inputs
from opvet.reference.pooling import pool_forward_at, pool_indices_at

_NARROWEST_FIRST = ("uint8", "int8", "bool", "int16", "float32", "int32", "int64", "float64")
_PERIOD = 24
_SMALL_SIZES = (48, 72, 120)
_LIMIT = 2**31
# Elements, and the slack for fixed costs. The first only spares the second a cubic op.
_REHEARSALS = ((2**17, 20), (2**21, 1))
_OVERHEAD = 400 << 20  # Paddle itself

Shapes = list[list[int]]


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    limits = {name: settings[name] for name in ("max_memory", "timeout", "thorough")}
    if pool := pool_of(operator.api):
        for call, growth in _pool_calls(pool):
            yield from ((call, {"growth": growth, "side": side}) for side in ("over", "under"))
    by_kernels: dict[tuple[str, ...], list[Variant]] = {}
    for variant in () if pool and not pool.adaptive else operator.variants:
        inputs = data_inputs(variant.call)
        readable = all(output.dtype != "bfloat16" for output in variant.outputs)
        if (
            variant.computes
            and inputs
            and readable
            and variant.call.tensors[inputs[0]].dtype in _NARROWEST_FIRST
        ):
            by_kernels.setdefault(_working(variant.kernels), []).append(variant)
    for variants in by_kernels.values():
        sides = {"over": min(variants, key=_cost)}
        if trainable := [variant for variant in variants if variant.gradients and not operator.in_place]:
            sides["backward"] = min(trainable, key=_cost)
        for side, variant in sides.items():
            own_kernel = _working(variant.kernels) in ((), (operator.api.rpartition(".")[2],))
            for growth, axes in _growths(variant.call):
                # Its kernels get the same case under their own APIs.
                repeats = (
                    operator.is_wrapper or variant.is_compound or (growth == "broadcast" and not own_kernel)
                )
                params = {"growth": growth, "axes": axes, "side": side, "repeats": repeats, **limits}
                yield replace(variant.call, on_copy=False), params


def _working(kernels: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in kernels if name not in ("cast", "full", "assign"))


def _cost(variant: Variant) -> tuple[int, int]:
    spec = variant.call.tensors[data_inputs(variant.call)[0]]
    return _NARROWEST_FIRST.index(spec.dtype), -min(len(variant.call.dimensions), 2)


def _growths(call: Call) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    first = data_inputs(call)[0]
    own = [d for d in call.dimensions if [i for i, _ in d].count(first) == 1]
    own.sort(key=lambda dimension: dict(dimension)[first])
    if own:
        yield "batch", list(own[0])
    if len(own) > 1:
        yield "plane", [*own[-2], *own[-1]]
    if len(call.tensors) == 2 and call.tensors[0].shape == call.tensors[1].shape and not call.on_copy:
        yield "broadcast", []


def _pool_calls(pool: Pool) -> Iterator[tuple[Call, str]]:
    for mask in () if pool.adaptive else (False, True) if pool.kind == "max" else (False,):
        options = {"norm_type": 2.0, "kernel_size": 2, **({"return_mask": True} if mask else {})}
        call = pool.call([1, 1] + [2] * pool.rank, "float32", options)
        yield from ((call, growth) for growth in ("plane", "batch"))


def trials(case: Case) -> Iterator[Trial]:
    require_repeatable(case.call)
    yield from _law_trials(case) if "axes" in case.params else [_pool_trial(case)]


def _pool_trial(case: Case) -> Trial:
    """A stride of nearly the whole side gives two windows an axis, so the result is small."""
    pool = pool_of(case.call.api)
    assert pool is not None
    over = case.params["side"] == "over"
    if case.params["growth"] == "plane":
        batch, side = 1, math.floor(_LIMIT ** (1 / pool.rank)) + (12 if over else -12)
    else:
        side = round(2 ** (24 / pool.rank))
        batch = 128 + (1 if over else -1)
    call = replace(case.call, kwargs={**case.call.kwargs, "stride": side - 2})
    shape = [batch, 1] + [side] * pool.rank
    arguments = {"shape": shape, "kind": pool.kind, "attributes": attributes_of(call)}
    how, expected = f"grown to {shape}", "the reference's last window"
    return Trial(pools_last_window, call, arguments, _when(over), how, expected, huge=True)


def _when(over: bool) -> str:
    return f"{'past' if over else 'just under'} 2^31 elements"


def _law_trials(case: Case) -> Iterator[Trial]:
    call, params = case.call, case.params
    broadcast, train = params["growth"] == "broadcast", params["side"] == "backward"
    if train and params["max_memory"] < 4 * _LIMIT + _OVERHEAD:
        raise NotRun(NEEDS_MEMORY)
    if params["repeats"] and not params["thorough"]:
        raise NotRun(NEEDS_NAMING)
    if broadcast:
        x, y = call.tensors
        call = call.with_tensors([x.resized((3, 1)), y.resized((1, 3))])

    def shapes_at(size: int) -> Shapes:
        return resized_shapes(call, params["axes"] or [(0, 0), (1, 1)], size)

    def count_at(size: int) -> int:
        return size * size if broadcast else max(map(math.prod, shapes_at(size)))

    over, under = _size_for(count_at, _LIMIT + 4096), _size_for(count_at, _LIMIT) - _PERIOD
    # A sweep of the whole build has time for small results alone. It tries a broadcast all the same, briefly:
    # one whose count wraps skips its loop, and so comes back at once however slow the op is.
    roomy = params["thorough"] or broadcast
    arguments, result_bytes = _predict(call, shapes_at, over, train)
    _require_room(result_bytes, params["max_memory"], roomy)
    allowed = math.inf if broadcast else params["timeout"] * (4 if roomy else 0.1)
    hurried = broadcast and not params["thorough"]
    for count, slack in _REHEARSALS:
        size = _size_for(count_at, count)
        memory, seconds = _rehearse(call, shapes_at(size), train, count_at(over) / count_at(size))
        if seconds > allowed * slack:
            raise NotRun("it needs a longer --timeout" if roomy else NEEDS_NAMING)
    _require_room(memory, params["max_memory"], roomy)
    for size in (over, under) if params["thorough"] or seconds < params["timeout"] / 50 else (over,):
        arguments = arguments if size == over else _predict(call, shapes_at, size, train)[0]
        how = f"grown to {shapes_at(size)}" + ", then backward" * train
        expected = "the corners that small sizes predict"
        when = _when(size == over)
        yield Trial(corners_follow_law, call, arguments, when, how, expected, huge=True, hurried=hurried)


def _require_room(needed: float, max_memory: int, roomy: bool) -> None:
    if needed + _OVERHEAD > max_memory:
        raise NotRun(NEEDS_MEMORY)
    if needed > _LIMIT / 3 and not roomy:
        raise NotRun(NEEDS_NAMING)


def _size_for(count_at: Callable[[int], int], count: int) -> int:
    """The least multiple of the period that gives `count` elements."""
    low, high = 1, _LIMIT
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if count_at(middle * _PERIOD) >= count else (middle + 1, high)
    return low * _PERIOD


def _predict(
    call: Call, shapes_at: Callable[[int], Shapes], size: int, train: bool
) -> tuple[dict[str, Any], int]:
    """The oracle's arguments at `size`, and the bytes that the results will take."""
    function, inputs = bind(call), arrays_for(call)
    sized = [list(map(planted, inputs, shapes_at(small))) for small in _SMALL_SIZES]
    try:
        runs = [run_on(function, arrays, train) for arrays in sized]
    except Exception as error:
        raise NotRun("it refuses a tensor of mostly zeros") from error
    seen = [[list(result.shape) for result in results] for results in runs]
    shapes = extrapolate_shapes(_SMALL_SIZES, seen, size)
    if shapes is None:
        raise NotRun("its shapes follow no straight line")
    long = [[a for a, n in enumerate(shape) if n != small[a]] for shape, small in zip(shapes, seen[0])]
    expected = []
    for k, axes in enumerate(long):
        samples = [corners(results[k], axes).ravel() for results in runs]
        expected.append([_predict_value(values, size) for values in zip(*samples)])
    if max(map(len, expected)) > MOST_LITERAL_VALUES or not any(any(values) for values in expected):
        raise NotRun("its corners follow no law that would show a fault")
    results, arrays = runs[0], sized[0]
    owned = [
        not any(0 <= r.data_ptr() - array.ctypes.data < array.nbytes for array in arrays) for r in results
    ]
    taken = sum(math.prod(shape) * r.element_size() for shape, r, own in zip(shapes, results, owned) if own)
    return {
        "shapes": shapes_at(size),
        "train": train,
        "results": shapes,
        "long": long,
        "expected": expected,
    }, taken


def _predict_value(seen: tuple[Any, ...], size: int) -> Any:
    """An integer may grow with the size, as an index does. A float must stay put: a long sum drifts."""
    if seen[0].dtype.kind in "iu" and seen[0].itemsize >= 4:
        return extrapolate(_SMALL_SIZES, [int(value) for value in seen], size)
    steady = np.isfinite(seen[0]) and np.allclose(seen, seen[0], 1e-6, 0)
    return seen[0].item() if steady else None


def _rehearse(call: Call, shapes: Shapes, train: bool, factor: float) -> tuple[float, float]:
    """The bytes and the seconds of a run `factor` times the size of this one."""
    arrays = [planted(small, shape) for small, shape in zip(arrays_for(call), shapes)]
    for array in arrays:
        array.max()  # maps its pages now: at full size that takes a few huge pages, and next to no time
    try:
        memory, seconds = footprint(lambda: run_on(bind(call), arrays, train))
    except NotRun:
        raise
    except Exception as error:
        raise NotRun("it refuses a tensor of mostly zeros") from error
    return memory * factor, seconds * factor


def run_on(call: Function, arrays: list[Array], train: bool) -> list[Tensor]:
    """The outputs, or with `train` the gradients. They may share the arrays' memory."""
    tensors = [wrap(array, train and array.dtype.kind == "f") for array in arrays]
    outputs = outputs_of(call(*tensors))
    if train:
        paddle.autograd.backward(differentiable(outputs))
        return [tensor.grad for tensor in tensors if tensor.grad is not None]
    return outputs


def corners_follow_law(
    call: Function,
    inputs: list[Array],
    shapes: Shapes,
    train: bool,
    results: Shapes,
    long: Shapes,
    expected: Any,
) -> Exception | None:
    arrays = [planted(small, shape) for small, shape in zip(inputs, shapes)]
    try:
        outputs = run_on(call, arrays, train)
    except Exception as refusal:
        return refusal
    if [list(output.shape) for output in outputs] != results:
        raise Defect(
            "gives the wrong shape", f"shapes {[list(o.shape) for o in outputs]}", f"shapes {results}"
        )
    for output, axes, values in zip(outputs, long, expected):
        got = corners(output, axes).ravel()
        want = np.array([g if value is None else value for g, value in zip(got, values)])
        require_same("gives a wrong result", [got], [want], 1e-3 if got.dtype.kind in "fc" else 0)
    return None


def pools_last_window(
    call: Function, inputs: list[Array], shape: list[int], kind: str, attributes: Any
) -> Exception | None:
    x, last = planted(np.abs(inputs[0]), shape), [(-1,) * len(shape)]
    try:
        got = [values_of(output).ravel()[-1:] for output in outputs_of(call(wrap(x)))]
    except Exception as refusal:
        return refusal
    require_same("gives a wrong result", got[:1], [pool_forward_at(x, kind, last, **attributes)])
    if got[1:]:
        require_same("gives a wrong index", got[1:], [pool_indices_at(x, last, **attributes)], 0)
    return None
