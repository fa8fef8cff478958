"""An operator mishandles a tensor with no elements.

A zero goes into each axis of each input, alone and together with the axes that must match it. Options and
sizes that give an empty result from full inputs are tried too. Forward and backward run on poisoned memory.

It reports signals, uninitialised values, wrong output shapes, and gradients that are missing, misshapen or
not zero. The right shape is extrapolated from the same call at small sizes. A clean refusal is no defect,
but it is a warning where NumPy's function of the same meaning gives an answer, or where only backward
refuses. So is a gradient of NaN.

Remedy: allocate every output, fill those that have elements, and only then return early. Test the tensor
that the remaining work reads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.worker.case import INTEGER_DTYPES, Call, Case, Dimension, Operator, Variant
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
from opvet.probe.worker.trial import NotApplicable, NotRun, Trial, baseline, runs
from opvet.probe.worker.variations import data_inputs
from opvet.target.compat import empty_tensors_get_gradients

# Options that count or bound the result's elements, so that zero asks for none.
_COUNTS = ("ends", "length", "repeats", "repeat_times", "k")
# In backward: 0/0, which PyTorch also gives for some ops, and a refusal that is late but deliberate.
_ARGUABLE = r"^\[nan[na ]*\] at |/infermeta/"


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    for variant in operator.variants:
        if variant.kind == "dtype" and not settings["thorough"] and _repeats_its_kind(operator, variant):
            continue
        common: dict[str, Any] = {
            "wrt": variant.gradients,
            "numpy": operator.numpy * (variant.kind != "dtype"),
        }
        common["shape_law"] = not operator.shape_follows_values
        for axes in _axes_to_empty(variant):
            yield variant.call, {"axes": axes, **common}
        if variant.kind == "example":
            if not variant.gradients and any(output.size == 0 for output in variant.outputs):
                common["wrt"] = _gradients_of_siblings(
                    operator, variant
                )  # the emptiness may be what broke it
            for call in _empty_results(variant):
                yield call, {"axes": (), **common}
            for dimension in variant.call.dimensions if variant.call.least_size() == 1 else ():
                yield variant.call.resized(dimension, 1), {"axes": (), "if_empty": True, **common}


def _repeats_its_kind(operator: Operator, variant: Variant) -> bool:
    """One template serves each kind of dtype, and a wrapper's kernels are tried under their own API."""
    dtypes = {variant.call.tensors[i].dtype for i in data_inputs(variant.call)}
    return operator.is_wrapper or bool(dtypes & {"complex128", "int32", "int16", "int8", "uint8"})


def _gradients_of_siblings(operator: Operator, variant: Variant) -> tuple[int, ...]:
    names = [spec.name for spec in variant.call.tensors]
    siblings = (v for v in operator.variants if [spec.name for spec in v.call.tensors] == names)
    return next((v.gradients for v in siblings if v.gradients), ())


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
    axes, wrt, twin = case.params["axes"], list(case.params["wrt"]), case.params["numpy"]
    call, valid, shapes = case.call, True, None
    if case.params.get("if_empty") and (not runs(call) or all(array.size for array in baseline(call))):
        raise NotApplicable
    if axes:
        call = case.call.resized(axes, 0)
        valid, shapes = _learn(case.call, axes, call)
    when = "on an empty tensor" if axes else "when its result is empty"
    safe = "a result or a Python error"
    shapes = shapes if case.params["shape_law"] else None
    yield Trial(forward_is_sound, call, {"shapes": shapes}, when, expected=safe)
    # A square example can agree with NumPy by chance, so a longer one must too.
    free = [d for d in case.call.dimensions if d == axes and twin]
    longer = [case.call.resized(d, 2 * case.call.size_of(d)) for d in free]
    if axes and all(twin_agrees(twin, full) for full in (case.call, *longer)):
        yield from _numpy_trials(twin, call, when, bool(longer))
    if wrt and runs(call):
        expected = "gradients, since forward runs" if valid else safe
        arguments: dict[str, Any] = {"wrt": wrt, "strict": valid}
        if not empty_tensors_get_gradients():
            arguments["cause_if_none"] = "the autograd engine"
        yield Trial(backward_is_sound, call, arguments, when, "then backward", expected, warns_of=_ARGUABLE)


def _numpy_trials(name: str, call: Call, when: str, consistent: bool) -> Iterator[Trial]:
    answers = []
    try:
        for byte in (0xA5, 0x3C):
            poison_memory(byte)
            answers.append(numpy_answer(name, call))
        require_written("NumPy has such defects too", *answers)
    except IndexError:
        if _has_indices(call):
            yield Trial(refuses_index, call, {}, when, severity="warning")
    except Exception:
        return  # where NumPy refuses, an answer is a matter of convention
    else:
        if consistent or runs(call):
            shapes = [list(array.shape) for array in answers[0]]
            arguments = {"shapes": shapes, "values": [array.ravel().tolist() for array in answers[0]]}
            expected = f"shapes {shapes}, as NumPy's {name} gives"
            yield Trial(answers_like_numpy, call, arguments, when, "", expected, raising_severity="warning")


def _has_indices(call: Call) -> bool:
    others = [spec for i, spec in enumerate(call.tensors) if i not in data_inputs(call)]
    return call.api.endswith("item__") or any(spec.size and spec.dtype in INTEGER_DTYPES for spec in others)


def _learn(call: Call, axes: Dimension, emptied: Call) -> tuple[bool, list[list[int]] | None]:
    """Whether the call is still valid at size zero, and if these axes act as a batch, the shapes then."""
    results = baseline(call)
    if axes not in call.dimensions:
        return False, None
    unit = call.size_of(axes)
    sizes = [unit, 2 * unit, 3 * unit, 5 * unit]
    try:
        larger = [baseline(call.resized(axes, size)) for size in sizes[1:]]
    except NotRun:
        return False, None
    seen = [[array.shape for array in arrays] for arrays in (results, *larger)]
    shapes = extrapolate_shapes(sizes, seen, 0)
    # Any other law may bend before zero, as a window count does, or min(rows, columns) at size 1.
    follows = all(5 * unit in shape or 0 in shape for shape in seen[-1])
    if shapes and follows and all(0 in shape for shape in shapes) and all(map(np.prod, seen[0][:1])):
        one = call.resized(axes, 1)
        if (
            _has_indices(call)
            or not runs(one)
            or [list(array.shape) for array in baseline(one)] == extrapolate_shapes(sizes, seen, 1)
        ):
            return True, shapes
    return not _has_indices(emptied), None


def forward_is_sound(call: Function, inputs: list[Array], shapes: list[list[int]] | None) -> Exception | None:
    seen = []
    for byte in (0xA5, 0x3C):
        poison_memory(byte)
        try:
            outputs = outputs_of(call(*tensors_of(inputs)))
        except Exception as refusal:
            return refusal
        got = [list(output.shape) for output in outputs]
        if got != (shapes or [[max(0, size) for size in shape] for shape in got]):
            raise Defect(
                "gives the wrong shape", f"shapes {got}", f"shapes {shapes or 'with no negative size'}"
            )
        seen.append([values_of(output) for output in outputs])
    require_written("returns uninitialised memory", *seen)
    return None


def backward_is_sound(
    call: Function, inputs: list[Array], wrt: list[int], strict: bool, cause_if_none: str = ""
) -> Exception | None:
    """Where the shapes may not match (`strict` is false), backward need only be safe."""
    seen = []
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
        seen.append([values_of(tensors[i].grad) for i in wrt if tensors[i].grad is not None])
    require_written("leaves a gradient uninitialised", *seen)
    for i in wrt if strict else ():
        got, want = tensors[i].grad, f"a gradient of shape {list(tensors[i].shape)}"
        if got is None:
            raise Defect(
                "gives no gradient", f"input {i} has none", want, "" if inputs[i].size else cause_if_none
            )
        if got.shape != tensors[i].shape:
            raise Defect("gives a misshapen gradient", f"shape {list(got.shape)} for input {i}", want)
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
