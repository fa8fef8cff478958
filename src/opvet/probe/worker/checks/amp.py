"""An operator fails under automatic mixed precision, or strays far from float32.

Each call runs forward and backward under O1 and O2, in float16 and bfloat16. An in-place op or an item
assignment also runs with a target and a value of different dtypes; the target must stay the same tensor,
in its own dtype. Eager AMP does nothing on the CPU, so there the call runs as a static program, and a case
into which AMP put no cast is not run. Nor is one whose low-precision kernel the CPU lacks.

Remedy: register the low-precision kernels, forward and backward, and accumulate in float32. AMP cannot cast
around an in-place op, so cast the value and never the target.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import paddle

from opvet.probe.worker.arrays import array_for, arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import MOST_LITERAL_VALUES, Call, Case, Operator
from opvet.probe.worker.kit import (
    Array,
    Defect,
    Function,
    backward,
    evaluate,
    outputs_of,
    require_same,
    tensors_of,
    values_of,
    weights_of,
)
from opvet.probe.worker.static import dtype_of, lacks_kernel, static_run
from opvet.probe.worker.trial import NotRun, Trial, baseline, require_repeatable
from opvet.probe.worker.variations import for_static_graph, is_complex, with_dtype
from opvet.reference.precision import round_to_dtype
from opvet.target.compat import eager_amp_engages, has_static_amp

_MODES = [(level, dtype) for level in ("O1", "O2") for dtype in ("float16", "bfloat16")]


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    if operator.is_wrapper and not operator.in_place and not settings["thorough"]:
        return
    seen = set()
    for variant in operator.variants:
        floats = [i for i, spec in enumerate(variant.call.tensors) if spec.floating]
        form = (variant.kernels, len(floats))
        if not floats or is_complex(variant.call) or variant.kind == "dtype" or form in seen:
            continue
        seen.add(form)
        for level, dtype in _MODES:
            params = {"level": level, "dtype": dtype, "wrt": variant.gradients}
            call = with_dtype(variant.call, "float32")
            if not operator.in_place:
                yield call, params
            elif floats[0] == 0:
                for low in floats[:2]:
                    yield call, {**params, "low": low}


def trials(case: Case) -> Iterator[Trial]:
    require_repeatable(case.call)
    level, dtype, wrt = case.params["level"], case.params["dtype"], list(case.params["wrt"])
    plain = _representable(case.call, dtype)
    baseline(plain)
    low = case.params.get("low")
    call = plain.with_tensors(
        [replace(t, dtype=dtype) if i == low else t for i, t in enumerate(plain.tensors)]
    )
    call = replace(call, on_copy=False)  # AMP would cast the copy
    static = not eager_amp_engages(level, dtype)
    arguments = {"plain": plain, "wrt": wrt, "level": level, "dtype": dtype}
    if static:
        call = for_static_graph(call)
        if low is not None and call.api != "paddle.static.setitem":
            raise NotRun("eager AMP does nothing on this device, and a static program has no in-place form")
        _require_static_casts(call, **arguments)
    helpers: dict[str, Function] = {"run": run_static if static else run_eager}
    if low is not None and not static:
        helpers["run"] = run_eager_in_place
    oracle = stays_near_float32 if low is None else keeps_its_target
    how = f"under {level} {dtype}" + " with use_promote=False" * (level == "O2" and low is None)
    how += ", as a static program" * static
    yield Trial(oracle, call, arguments, "under AMP", how, "about what float32 gives", helpers=helpers)


def _representable(call: Call, dtype: str) -> Call:
    """Inputs that the cast leaves as they are, so that only the op's own error is measured."""
    return call.with_tensors(
        [
            replace(
                t, values=tuple(round_to_dtype(array_for(t, call.seed), dtype).ravel().tolist()), form="exact"
            )
            if t.floating and t.size <= MOST_LITERAL_VALUES
            else t
            for t in call.tensors
        ]
    )


def _require_static_casts(call: Call, plain: Call, wrt: list[int], level: str, dtype: str) -> None:
    if not has_static_amp():
        raise NotRun("eager AMP does nothing on this device, and this Paddle has no static AMP")
    inputs = arrays_for(call)
    try:
        before = static_run(bind(for_static_graph(plain)), arrays_for(plain), [], {}, run=False)[0]
    except Exception as error:
        raise NotRun("it cannot be built as a static program") from error
    try:
        after = static_run(under_amp(bind(call), level, dtype), inputs, [], {}, run=False)[0]
        if after.count("cast") > before.count("cast"):
            run_static(bind(call), inputs, wrt, weights_of(bind(plain), arrays_for(plain), wrt), level, dtype)
            return
    except Exception as error:
        if lacks_kernel(error):
            raise NotRun("this device has no such low-precision kernel") from error
        return  # the trial shows the error
    raise NotRun("AMP inserted no cast")


def under_amp(call: Function, level: str, dtype: str) -> Function:
    def cast_call(*tensors: Any) -> Any:
        # Promotion is the default, but given float32 alone it leaves O2 nearly nothing to cast.
        mixed = any(dtype_of(tensor) == dtype for tensor in tensors)
        with paddle.amp.auto_cast(level=level, dtype=dtype, use_promote=mixed):
            return call(*tensors)

    return cast_call


def as_floats(array: Array) -> Array:
    return (array.astype("uint32") << 16).view("float32") if array.dtype == "uint16" else array


def run_static(
    call: Function, inputs: list[Array], wrt: list[int], weights: Any, level: str, dtype: str
) -> tuple[list[Array], dict[int, Array]]:
    return static_run(under_amp(call, level, dtype), inputs, wrt, weights)[1:]


def run_eager(
    call: Function, inputs: list[Array], wrt: list[int], weights: Any, level: str, dtype: str
) -> tuple[list[Array], dict[int, Array]]:
    tensors = tensors_of(inputs, wrt)
    outputs = outputs_of(under_amp(call, level, dtype)(*tensors))
    if weights:
        backward(outputs)
    return [o.numpy() for o in outputs], {
        i: tensors[i].grad.numpy() for i in wrt if tensors[i].grad is not None
    }


def run_eager_in_place(
    call: Function, inputs: list[Array], wrt: list[int], weights: Any, level: str, dtype: str
) -> tuple[list[Array], dict[int, Array]]:
    """The result is the target itself, whatever the op returns."""

    def changed_target(x: Any, *rest: Any) -> Any:
        with paddle.amp.auto_cast(enable=False):
            target = x.clone()
        call(target, *rest)
        return target

    return run_eager(changed_target, inputs, wrt, weights, level, dtype)


def stays_near_float32(
    call: Function,
    inputs: list[Array],
    plain: Function,
    wrt: list[int],
    level: str,
    dtype: str,
    run: Function,
) -> None:
    wide, weights = [as_floats(a) for a in inputs], weights_of(plain, inputs, wrt)
    got, gradients = run(call, inputs, wrt, weights, level, dtype)
    tensors = tensors_of(wide, wrt)
    outputs = outputs_of(plain(*tensors))
    if weights:
        backward(outputs)
    pairs = [("result", a, values_of(b)) for a, b in zip(got, outputs)]
    pairs += [("gradient", a, values_of(tensors[i].grad)) for i, a in gradients.items()]
    for what, a, b in pairs:
        scale = max(1, np.abs(b).max(initial=0)) if b.dtype.kind == "f" else np.inf
        if scale < 6e4:  # beyond that, float16 overflows by right
            fault = f"gives a {what} far from float32's"
            require_same(fault, [as_floats(a) / scale], [b / scale], 0.25)


def keeps_its_target(
    call: Function,
    inputs: list[Array],
    plain: Function,
    wrt: list[int],
    level: str,
    dtype: str,
    run: Function,
) -> None:
    wide = [as_floats(a) if a.dtype != "float16" else a.astype("float32") for a in inputs]
    (got, *_), _ = run(call, inputs, wrt, weights_of(plain, wide, wrt), level, dtype)
    if got.dtype != inputs[0].dtype:
        raise Defect("changes its target's dtype", f"{dtype_of(got)}", f"{dtype_of(inputs[0])}")
    require_same("leaves wrong values in its target", [as_floats(got)], evaluate(plain, wide)[:1], 0.05)
