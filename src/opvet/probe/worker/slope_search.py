"""Search a real gradient of any size and precision for an element that finite differences contradict.

One step along all the elements at once clears most gradients. Where it does not, the block that disagrees
most is halved until one element is left. Only there is a verdict given, by steps to both sides, so that a
kink, a tie or rounding is never taken for a fault.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opvet.probe.model.arrays import Array
from opvet.probe.model.case import NotRun
from opvet.probe.model.expectations import HasSlope
from opvet.probe.model.observation import Subject
from opvet.reference.precision import round_to_dtype, to_double

# The results for these inputs, or None where there are none.
Function = Callable[[Sequence[Array]], "list[Array] | None"]


@dataclass(frozen=True)
class _Precision:
    noise: float  # of a result, relative to its size
    gradient_noise: float  # the same for a gradient, which is often a long sum
    block_steps: tuple[float, ...]  # relative to the spread of the input; the last one serves the search
    element_steps: tuple[float, float]


# A step of 1e-8 crosses no kink, even among millions of elements.
_PRECISIONS = {
    "float64": _Precision(1e-14, 1e-6, (1e-8, 1e-5), (1e-5, 1e-4)),
    "float32": _Precision(2**-22, 1e-4, (2**-8,), (2**-9, 2**-7)),
    "float16": _Precision(2**-10, 2**-8, (2**-4,), (2**-5, 2**-4)),
    "bfloat16": _Precision(2**-8, 2**-5, (2**-3,), (2**-3, 2**-2)),
}
_REAL_PARTS = {"complex64": "float32", "complex128": "float64"}
_LEAST_ERROR = 0.01  # of a typical element; anything less is no finding
_NEGLIGIBLE = 1e-12  # a gradient that should be zero is seldom exactly so
_CLEAR_SHARE, _DECIDED_SHARE = 0.25, 0.6  # of a typical element: the error that could still hide
_LEAST_SUSPICION = 1e-3  # of a block that is too noisy to be cleared
_FEWEST_TRIES, _MOST_TRIES = 40, 240  # blocks and elements, for one input
_ELEMENTS_WORKED = 20_000_000  # in all, unless that leaves fewer tries


def coarsest(dtypes: Sequence[str]) -> str:
    reals = (_REAL_PARTS.get(dtype, dtype) for dtype in dtypes)
    return max((dtype for dtype in reals if dtype in _PRECISIONS), key=list(_PRECISIONS).index)


@dataclass(frozen=True)
class _Change:
    """Of the weighted sum of the results."""

    total: float
    terms: float  # the norm of what is summed
    noise: float


class WeightedSum:
    """A function's results, each weighted by its incoming gradient."""

    def __init__(
        self,
        function: Function,
        arrays: Sequence[Array],
        results: Sequence[Array],
        weights: Mapping[int, Array],
        dtype: str,
        source: str = "by finite differences",
        slack: float = 0,
    ) -> None:
        """`results` are the function's for `arrays`, and `dtype` is the precision that it works in.

        `slack` is the relative error that a gradient may have, where the function only approximates the op.
        """
        self._function, self._weights = function, weights
        self.arrays, self.dtype, self.source, self.slack = list(arrays), dtype, source, slack
        if (centre := self._weighted(results)) is None:
            raise NotRun("it gives no result for finite differences")
        if any(np.isnan(result).any() for result in centre.values()):
            raise NotRun("its result has a NaN, so it needs values from a narrower range")
        self.centre = centre
        self._sizes = {k: self._rounded_sizes(k) for k in weights}

    def _rounded_sizes(self, k: int) -> Array:
        """A small result is often the difference of ordinary ones, and has their rounding."""
        sizes = np.where(np.isfinite(self.centre[k]), np.abs(self.centre[k]), 0)
        return np.maximum(sizes, _typical(sizes)) * np.abs(self._weights[k])

    def results(self, i: int, moved: Array) -> dict[int, Array] | None:
        """With that in place of input `i`."""
        return self._weighted(self._function([*self.arrays[:i], moved, *self.arrays[i + 1 :]]))

    def _weighted(self, found: Sequence[Array] | None) -> dict[int, Array] | None:
        """Those that have a weight. None where the function has raised, or a shape has moved."""
        shapes = {k: weights.shape for k, weights in self._weights.items()}
        if found is None or any(k >= len(found) or np.shape(found[k]) != shapes[k] for k in shapes):
            return None
        return {k: to_double(found[k]) for k in shapes}

    def change(self, before: dict[int, Array] | None, after: dict[int, Array] | None) -> _Change:
        """Results that stay the same cancel exactly, and add no noise."""
        if before is None or after is None:
            return _Change(np.nan, np.nan, np.nan)
        total = squares = noise = 0.0
        for k, weights in self._weights.items():
            moved = before[k] != after[k]
            terms = (np.where(moved, after[k] - before[k], 0) * np.conj(weights)).real
            total, squares = total + terms.sum(), squares + np.vdot(terms, terms)
            sizes = self._sizes[k]
            noise += np.vdot(sizes, sizes * moved) + sizes.max(initial=0) ** 2
        return _Change(float(total), float(np.sqrt(squares)), np.sqrt(noise) * _PRECISIONS[self.dtype].noise)


class SlopeSearch:
    """For the gradient of input `i`, which has been computed in `dtype`."""

    def __init__(self, loss: WeightedSum, i: int, gradient: Array, dtype: str) -> None:
        self._loss, self._i, self._array = loss, i, loss.arrays[i]
        self._gradient = np.asarray(gradient, "float64").ravel()
        self._gradient_noise = _PRECISIONS[dtype].gradient_noise
        self._precision = _PRECISIONS[loss.dtype]
        values = np.asarray(self._array, "float64")
        self._spread = float(values.std() or np.abs(values).max() or 1)
        self._typical = _typical(self._gradient[np.isfinite(self._gradient)])
        draws = np.random.default_rng(i).random(values.size, "float32") - 0.5
        self._direction = draws + np.copysign(0.5, draws)  # no element is nearly still
        self.is_decided = False  # whether anything was seen to be right

    def first_wrong(self, fault: str) -> HasSlope | None:
        size = self._array.size
        for step in self._precision.block_steps:
            if not (suspicion := self._suspicion(0, size, step)):
                self.is_decided = True
                return None
        # Faults gather at the two ends, and a block's own noise may drown them.
        queue = [(-np.inf, 1, 0), (-np.inf, 1, size - 1), (-suspicion, size, 0)]
        work = sum(array.size for array in (*self._loss.arrays, *self._loss.centre.values()))
        for _ in range(np.clip(_ELEMENTS_WORKED // work, _FEWEST_TRIES, _MOST_TRIES)):
            if not queue:
                break
            _, count, start = heapq.heappop(queue)
            if count == 1 and (wrong := self._judge(start, fault)):
                return wrong
            for first, end in _halves(start, count):
                if suspicion := self._suspicion(first, end, self._precision.block_steps[-1]):
                    heapq.heappush(queue, (-suspicion, end - first, first))
                else:
                    self.is_decided = True
        return None

    def _moved(self, start: int, end: int, step: float) -> Array:
        moved = self._array.copy()
        block = moved.reshape(-1)[start:end]
        shifted = block + step * self._spread * self._direction[start:end].astype("float64")
        block[:] = round_to_dtype(shifted, self._loss.dtype)
        return moved

    def _suspicion(self, start: int, end: int, step: float) -> float:
        """Zero for a block that is clearly right. Otherwise, by how many allowances it is off."""
        lower, upper = self._moved(start, end, -step), self._moved(start, end, step)
        seen = self._loss.change(self._loss.results(self._i, lower), self._loss.results(self._i, upper))
        moves = np.subtract(upper.ravel()[start:end], lower.ravel()[start:end], dtype="float64")
        said = self._gradient[start:end] * moves
        if not (np.isfinite(seen.total) and np.isfinite(said).all()):
            return np.inf
        if end - start == self._array.size and moves.any():
            self._typical = max(self._typical, seen.terms / float(np.linalg.norm(moves)))
        error, unit = abs(said.sum() - seen.total), self._typical * _typical(moves)
        rounding = self._gradient_noise * (seen.terms + float(np.linalg.norm(said)))
        excused = seen.noise + np.clip(rounding, _LEAST_ERROR * unit / 2, _CLEAR_SHARE * unit)
        could_show = seen.noise <= _CLEAR_SHARE * unit or not self._typical
        if could_show and error <= excused:
            return 0
        return float(max(error / (seen.noise + rounding), _LEAST_SUSPICION))

    def _judge(self, flat: int, fault: str) -> HasSlope | None:
        slopes, noises, said = [], [], self._gradient[flat]
        for step in (sign * size for size in self._precision.element_steps for sign in (1, -1)):
            moved = self._moved(flat, flat + 1, step / abs(self._direction[flat]))
            move = np.float64(moved.flat[flat]) - self._array.flat[flat]
            seen = self._loss.change(self._loss.centre, self._loss.results(self._i, moved))
            slopes.append(seen.total / move)
            noises.append((seen.noise + self._gradient_noise * seen.terms) / abs(move))
        slope = float(np.mean(slopes))
        scale = max(abs(slope), self._typical)
        # At a kink the slopes of the two sides differ, and anything between them is right.
        tolerance = (
            2 * np.ptp(slopes)
            + max(noises)
            + max(_LEAST_ERROR, self._gradient_noise, self._loss.slack) * scale
        )
        tolerance = np.maximum(tolerance, _NEGLIGIBLE)
        if not np.isfinite(tolerance):
            return None
        tolerance = float(f"{tolerance:.2g}")  # as its script will have it
        if abs(said - slope) <= tolerance:
            self.is_decided |= bool(tolerance <= _DECIDED_SHARE * scale)
            return None
        if not np.isfinite(said) and tolerance > _DECIDED_SHARE * scale:
            return None  # the slope may be infinite
        at = tuple(int(index) for index in np.unravel_index(flat, self._array.shape))
        subject = Subject("gradient", self._i)
        return HasSlope(fault, subject, at, slope, rtol=0, atol=tolerance, source=self._loss.source)


def _halves(start: int, count: int) -> list[tuple[int, int]]:
    middle = start + count // 2
    return [(start, middle), (middle, start + count)] if count > 1 else []


def _typical(values: Array) -> float:
    return float(np.sqrt(np.vdot(values, values) / values.size)) if values.size else 0.0
