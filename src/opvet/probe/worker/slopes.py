"""Judge a gradient by finite differences. Repro scripts copy these."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opvet.probe.worker.arrays import SYMMETRIC_FORMS, array_for
from opvet.probe.worker.case import MOST_LITERAL_VALUES, Call
from opvet.probe.worker.kit import Array, Function, evaluate


def symmetric_inputs(call: Call) -> list[int]:
    return [i for i, spec in enumerate(call.tensors) if spec.form in SYMMETRIC_FORMS]


def with_zeros(call: Call) -> Call:
    """A zero at one place in every input, and with several inputs, at another place in each alone."""
    tensors = list(call.tensors)
    for i, spec in enumerate(tensors):
        if spec.floating and spec.form in ("", "exact") and 0 < spec.size <= MOST_LITERAL_VALUES:
            values = array_for(spec, call.seed).real.astype("float64").round(6).ravel()
            values[[0, i + 1] if len(tensors) > 1 and spec.size > i + 2 else 0] = 0
            tensors[i] = replace(spec, values=tuple(values.tolist()), form="exact")
    return call.with_tensors(tensors)


def directions(array: Array, symmetric: bool) -> Iterator[tuple[str, Array]]:
    """Single elements, then all of them at once."""
    picks = [
        *dict.fromkeys([*range(min(4, array.size)), *np.linspace(0, array.size - 1, 5, dtype=int)]),
        None,
    ]
    for flat in picks if array.size else ():
        for unit in (1, 1j) if array.dtype.kind == "c" else (1,):
            steps = np.arange(array.size).reshape(array.shape)
            step = np.asarray(unit * (np.sin(steps + 1) if flat is None else steps == flat))
            part = "imaginary part of " if unit == 1j else ""
            where = "a random direction" if flat is None else f"{part}element {flat}"
            yield where, step + np.conj(np.swapaxes(step, -1, -2)) if symmetric else step


def wrong_slope(
    call: Function,
    inputs: list[Array],
    weights: dict[int, Array],
    gradients: dict[int, Array],
    symmetric: list[int],
) -> tuple[str, str] | None:
    """What a gradient says and what is measured, where they differ and there is no kink."""

    def loss(i: int, step: Array) -> float:
        try:
            outputs = evaluate(
                call, [np.asarray(a + step, a.dtype) if j == i else a for j, a in enumerate(inputs)]
            )
            return float(sum(np.vdot(weight, outputs[k]).real for k, weight in weights.items()))
        except Exception:
            return np.nan

    centre = loss(0, 0)
    for i, gradient in gradients.items() if abs(centre) < 1e5 else ():  # or rounding drowns the step
        for where, step in directions(inputs[i], i in symmetric):
            said = np.vdot(step[step != 0], gradient[step != 0]).real
            slopes = []
            for h in (1e-5, -1e-5, 1e-4, -1e-4):
                slopes.append((loss(i, h * step) - centre) / h)
                if np.isclose(said, slopes[-1], 0.02, 1e-3) or not np.isclose(
                    slopes[0], slopes[-1], 0.01, 1e-3
                ):
                    break
            else:
                if np.isfinite(slopes).all():
                    return (
                        f"{said:.5g} for {where} of input {i}",
                        f"{np.mean(slopes):.5g}, by finite differences",
                    )
    return None
