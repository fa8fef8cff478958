"""An operator mishandles a tensor with no elements.

A zero goes into each axis of each input, alone and together with the axes that must match it. Options that
give an empty result from full inputs are tried too. Forward and backward run with memory poisoned.

It reports signals, uninitialised values, wrong output shapes, and gradients that are missing, misshapen or
not zero. The right shape is extrapolated from the same call at small sizes. A clean refusal is no defect,
but it is a warning where NumPy's function of the same meaning gives an answer.

Remedy: allocate every output, fill those that have elements, and only then return early. Test the tensor
that the remaining work reads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import Call, Case, Dimension, Operator, Variant
from opvet.probe.worker.kit import (
    Array,
    Defect,
    Function,
    backward,
    differentiable,
    evaluate,
    outputs_of,
    poison_memory,
    require_same,
    tensors_of,
    values_of,
)
from opvet.probe.worker.laws import extrapolate_shapes
from opvet.probe.worker.numpy_twin import numpy_answer, twin_agrees
from opvet.probe.worker.trial import NotRun, Trial, baseline

# Options that count or bound the result's elements, so that zero asks for none.
_COUNTS = ("ends", "length", "repeats", "repeat_times", "k")


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    for variant in operator.variants:
        common = {"wrt": variant.gradients, "numpy": operator.numpy}
        for axes in _axes_to_empty(variant):
            yield variant.call, {"axes": axes, **common}
        if variant.kind == "example":
            for call in _empty_results(variant):
                yield call, {"axes": (), **common}


def _axes_to_empty(variant: Variant) -> Iterator[Dimension]:
    call = variant.call
    yield from call.dimensions[:1] if variant.kind == "dtype" else call.dimensions
    if variant.kind in ("example", "shape"):
        axes = {
            (i, axis): size for i, spec in enumerate(call.tensors) for axis, size in enumerate(spec.shape)
        }
        yield from ((axis,) for axis in axes)
        for size in sorted(set(axes.values())):
            yield tuple(axis for axis in axes if axes[axis] == size)


def _empty_results(variant: Variant) -> Iterator[Call]:
    call = variant.call
    if any(output.size == 0 for output in variant.outputs):
        yield call
    for name in _COUNTS:
        value = call.kwargs.get(name)
        if type(value) is int:
            yield replace(call, kwargs={**call.kwargs, name: 0})
        elif isinstance(value, (list, tuple)) and value and type(value[0]) is int:
            first = call.kwargs.get("starts", [0]) if name == "ends" else [0]
            if isinstance(first, (list, tuple)) and type(first[0]) is int:
                yield replace(call, kwargs={**call.kwargs, name: [first[0], *value[1:]]})
    if any(spec.dtype == "bool" for spec in call.tensors):
        yield call.with_tensors(
            [replace(t, values=(False,)) if t.dtype == "bool" else t for t in call.tensors]
        )


def trials(case: Case) -> Iterator[Trial]:
    axes, wrt = case.params["axes"], list(case.params["wrt"])
    call = case.call.resized(axes, 0)
    if axes:
        baseline(case.call)
    sound, shapes = _learn(case.call, axes) if axes else (True, None)
    when = "on an empty tensor" if axes else "when its result is empty"
    safe = "a result or a Python error"
    yield Trial(forward_is_sound, call, {"shapes": shapes}, when, expected=safe)
    if axes and twin_agrees(case.params["numpy"], case.call):
        yield from _numpy_trials(case.params["numpy"], call, when, sound)
    if wrt and _runs(call):
        yield Trial(backward_is_sound, call, {"wrt": wrt, "strict": sound}, when, "then backward", safe)


def _numpy_trials(name: str, call: Call, when: str, sound: bool) -> Iterator[Trial]:
    try:
        answer = numpy_answer(name, call)
    except IndexError:
        yield Trial(refuses_index, call, {}, when)
    except Exception:
        return  # where NumPy refuses, an answer is a matter of convention
    else:
        if sound or _runs(call):
            shapes = [list(array.shape) for array in answer]
            arguments = {"shapes": shapes, "values": [array.ravel().tolist() for array in answer]}
            expected = f"shapes {shapes}, as NumPy's {name} gives"
            yield Trial(answers_like_numpy, call, arguments, when, "", expected, raising_severity="warning")


def _runs(call: Call) -> bool:
    try:
        baseline(call)
    except NotRun:
        return False
    return True


def _learn(call: Call, axes: Dimension) -> tuple[bool, list[list[int]] | None]:
    """Whether these axes may take any size, and if a law predicts them, the output shapes at size zero."""
    if axes not in call.dimensions:
        return False, None
    unit = call.size_of(axes)
    seen = {}
    for size in (unit * 2, unit * 3, unit * 5, unit, *([1] if call.least_size() == 1 else [])):
        sized = call.resized(axes, size)
        try:
            seen[size] = [array.shape for array in evaluate(bind(sized), arrays_for(sized))]
        except Exception:
            if size >= unit:
                return False, None
    shapes = extrapolate_shapes(list(seen), list(seen.values()), 0)
    if shapes is None:
        return True, None
    # An extent that stays put may follow the data or min(rows, columns); only size 1 tells those apart.
    vanishes = all(0 in shape for shape in shapes)
    return True, shapes if 1 in seen or (vanishes and len(shapes) == 1) else None


def forward_is_sound(call: Function, inputs: list[Array], shapes: list[list[int]] | None) -> Exception | None:
    runs = []
    for byte in (0xA5, 0x3C):
        poison_memory(byte)
        try:
            outputs = outputs_of(call(*tensors_of(inputs)))
        except Exception as refusal:
            return refusal
        got = [list(output.shape) for output in outputs]
        if shapes is not None and got != shapes:
            raise Defect("gives the wrong shape", f"shapes {got}", f"shapes {shapes}")
        runs.append([values_of(output) for output in outputs])
    require_written("returns uninitialised memory", *runs)
    return None


def backward_is_sound(call: Function, inputs: list[Array], wrt: list[int], strict: bool) -> Exception | None:
    """Where the shapes may not match (`strict` is false), backward need only be safe."""
    runs = []
    for byte in (0xA5, 0x3C):
        poison_memory(byte)
        tensors = tensors_of(inputs, wrt)
        outputs = outputs_of(call(*tensors))
        try:
            backward(outputs)
        except Exception as refusal:
            if strict and differentiable(outputs):
                raise
            return refusal
        runs.append([values_of(tensors[i].grad) for i in wrt if tensors[i].grad is not None])
    require_written("leaves a gradient uninitialised", *runs)
    for i in wrt if strict else ():
        got, want = tensors[i].grad, f"a gradient of shape {tensors[i].shape}"
        if got is None:
            raise Defect("gives no gradient", f"input {i} has none", want)
        if got.shape != tensors[i].shape:
            raise Defect("gives a misshapen gradient", f"shape {got.shape} for input {i}", want)
        if all(0 in output.shape for output in differentiable(outputs)):
            require_same("gives a gradient that is not zero", [values_of(got)], [np.zeros(got.shape)], 0)
    return None


def require_written(fault: str, first: list[Array], second: list[Array]) -> None:
    for a, b in zip(first, second):
        if a.tobytes() != b.tobytes():
            seen = f"{a.ravel()[:3]} or {b.ravel()[:3]}, by what fresh memory held"
            raise Defect(fault, seen, "defined values or a Python error")


def answers_like_numpy(call: Function, inputs: list[Array], shapes: list[Any], values: list[Any]) -> None:
    want = [np.reshape([complex(v) for v in flat], shape) for flat, shape in zip(values, shapes)]
    require_same("differs from NumPy", evaluate(call, inputs), list(map(np.real_if_close, want)), 1e-2)


def refuses_index(call: Function, inputs: list[Array]) -> Exception:
    try:
        got = evaluate(call, inputs)
    except Exception as refusal:
        return refusal
    raise Defect("accepts an index out of range", f"shape {list(got[0].shape)}", "an error, as in NumPy")
