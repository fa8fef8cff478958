"""An operator disagrees with opvet's NumPy reference, forward or backward.

A build can agree with itself and still be wrong. Pooling runs over drawn shapes, padding, ceil mode, layouts
and indices. Strided slices, item reads and item assignment run over drawn bounds and steps, in every dtype.
Elementwise operators run on real and complex input. A pool whose last window lies wholly in the padding has
no right value, so there only the shape is judged, and backward need only be safe.

Remedy: compare with the function in `opvet.reference`, which the repro script contains.
"""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.worker.case import DTYPES, Call, Case, Operator, TensorSpec
from opvet.probe.worker.kit import (
    Array,
    Function,
    backward,
    gradients_of,
    outputs_of,
    require_same,
    tensors_of,
    values_of,
    weights_for,
)
from opvet.probe.worker.pools import attributes_of, pool_of
from opvet.probe.worker.trial import NotApplicable, Trial, baseline
from opvet.probe.worker.variations import is_complex
from opvet.reference.elementwise import elementwise_backward, elementwise_forward
from opvet.reference.lookup import elementwise_rules
from opvet.reference.pooling import pool_backward, pool_forward, pool_indices
from opvet.reference.slicing import (
    set_value_backward,
    set_value_forward,
    slice_index,
    strided_slice_backward,
    strided_slice_forward,
)
from opvet.reference.windows import pool_is_defined, pool_shape

_DRAWS = 72
_SLICING = ("strided_slice", "__getitem__", "__setitem__")
_WITH_GRADIENT = ("float32", "float64", "complex64", "complex128")


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    name = operator.api.rpartition(".")[2] if operator.api.startswith("paddle.") else ""
    chance = random.Random(f"{operator.api} {settings['seed']}")
    if pool := pool_of(operator.api):
        yield from ((pool.draw(chance), {}) for _ in range(_DRAWS))
    elif name in _SLICING:
        yield from (_draw_slice(operator.api, DTYPES[n % len(DTYPES)], chance) for n in range(2 * _DRAWS))
    elif name in elementwise_rules():
        for variant in operator.variants:
            if all(spec.dtype in _WITH_GRADIENT for spec in variant.call.tensors):
                yield variant.call, {"rule": name, "wrt": variant.gradients}


def _draw_slice(api: str, dtype: str, chance: random.Random) -> tuple[Call, dict[str, Any]]:
    shape = tuple(chance.choice([0, *range(1, 6), *range(2, 6)]) for _ in range(chance.randint(1, 3)))
    axes = sorted(chance.sample(range(len(shape)), chance.randint(1, len(shape))))
    steps = [chance.choice([1, 1, 2, 3, -1, -2]) for _ in axes]
    bounds = [
        sorted(chance.randint(0, shape[axis] + 1) for _ in "ab")[:: 1 if s > 0 else -1]
        for axis, s in zip(axes, steps)
    ]
    # The same places, some of them counted from the end.
    bounds = [
        [b - shape[axis] * (b < shape[axis] and chance.random() < 0.4) for b in pair]
        for axis, pair in zip(axes, bounds)
    ]
    attributes = {
        "axes": axes,
        "starts": [b[0] for b in bounds],
        "ends": [b[1] for b in bounds],
        "strides": steps,
    }
    x = TensorSpec(shape, dtype, low=0, high=9)
    index = slice_index(len(shape), **attributes)
    if api.endswith("__getitem__"):
        return Call(api, (x, index)), {"slice": attributes}
    if not api.endswith("__setitem__"):
        return Call(api, (x,), attributes), {"slice": attributes}
    region = np.empty(shape)[index].shape
    value = tuple(chance.choice([size, size, 1]) for size in region)[chance.randint(0, len(region)) :]
    return Call(api, (x, index, replace(x, shape=value, name="value")), on_copy=True), {"slice": attributes}


def trials(case: Case) -> Iterator[Trial]:
    call, expected = case.call, "what the reference gives"
    if "slice" in case.params:
        if call.api.endswith("strided_slice") and call.kwargs != case.params["slice"]:
            raise NotApplicable
        wrt = list(range(len(call.tensors))) if call.tensors[0].dtype in _WITH_GRADIENT else []
        yield Trial(
            slices_like_reference, call, {"wrt": wrt, "attributes": case.params["slice"]}, expected=expected
        )
    elif pool := pool_of(call.api):
        try:
            pool_shape(call.tensors[0].shape, **attributes_of(call))
        except (ValueError, TypeError):
            raise NotApplicable from None
        arguments = {"kind": pool.kind, "attributes": attributes_of(call)}
        options = sorted({"divisor_override", "exclusive", "return_mask"} & set(call.kwargs))
        yield Trial(
            pools_like_reference,
            call,
            arguments,
            expected=expected,
            cause=" ".join([pool.kind, *options[:1]]),
        )
    else:
        yield _elementwise_trial(call, case.params["rule"], list(case.params["wrt"]))


def _elementwise_trial(call: Call, name: str, wrt: list[int]) -> Trial:
    baseline(call)
    rule = elementwise_rules(for_complex=is_complex(call)).get(name)
    try:
        inspect.signature(rule).bind(*call.tensors, **call.kwargs)  # type: ignore[arg-type]
    except TypeError:
        raise NotApplicable from None
    if (
        rule is None
        or len(call.args) != len(call.tensors)
        or any(isinstance(v, str) for v in call.kwargs.values())
    ):
        raise NotApplicable
    arguments = {"wrt": wrt, "attributes": call.kwargs}
    return Trial(
        follows_rule, call, arguments, "for complex input" * is_complex(call), helpers={"rule": rule}
    )


def pools_like_reference(call: Function, inputs: list[Array], kind: str, attributes: Any) -> Exception | None:
    (x,), tensors = inputs, tensors_of(inputs, [0])
    try:
        output, *mask = outputs_of(call(*tensors))
    except Exception as refusal:
        return refusal
    require_same(
        "gives the wrong shape", [np.zeros(output.shape)], [np.zeros(pool_shape(x.shape, **attributes))]
    )
    backward([output])
    if pool_is_defined(x.shape, **attributes):
        require_same("gives a wrong result", [values_of(output)], [pool_forward(x, kind, **attributes)])
        if mask:
            require_same("gives wrong indices", [values_of(mask[0])], [pool_indices(x, **attributes)])
        want = pool_backward(x, values_of(weights_for(output)), kind, **attributes)
        require_same("gives a wrong gradient", gradients_of(tensors, [0]), [want])
    return None


def slices_like_reference(
    call: Function, inputs: list[Array], wrt: list[int], attributes: Any
) -> Exception | None:
    tensors = tensors_of(inputs, wrt)
    x, *value = map(values_of, tensors)
    try:
        output = call(*tensors)
    except Exception as refusal:
        return refusal
    want = set_value_forward(x, value[0], **attributes) if value else strided_slice_forward(x, **attributes)
    require_same("gives a wrong result", [values_of(output)], [want], 0)
    if wrt and not output.stop_gradient and x.size:
        backward([output])
        weights = values_of(weights_for(output))
        wanted = (
            set_value_backward(value[0], weights, **attributes)
            if value
            else [strided_slice_backward(x, weights, **attributes)]
        )
        require_same("gives a wrong gradient", gradients_of(tensors, wrt), wanted)
    return None


def follows_rule(
    call: Function, inputs: list[Array], wrt: list[int], attributes: Any, rule: Function
) -> None:
    tensors = tensors_of(inputs, wrt)
    output, want = call(*tensors), elementwise_forward(rule, inputs, **attributes)
    defined = np.isfinite(want).all() and np.abs(want).max(initial=0) < 1e30
    if defined:
        require_same("gives a wrong result", [values_of(output)], [want])
    if defined and wrt:
        backward([output])
        wanted = elementwise_backward(rule, inputs, values_of(weights_for(output)), **attributes)
        if all(np.isfinite(wanted[i]).all() for i in wrt):
            require_same("gives a wrong gradient", gradients_of(tensors, wrt), [wanted[i] for i in wrt])
