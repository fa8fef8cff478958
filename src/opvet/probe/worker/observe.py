"""Run a candidate call and note what it does."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import Call, Dimension, TensorSpec, Variant, digest
from opvet.probe.worker.examples import dtype_name
from opvet.probe.worker.kit import Array, backward, differentiable, evaluate, outputs_of, tensors_of
from opvet.probe.worker.trial import error_summary
from opvet.target.compat import kernels_launched

_MOST_DIMENSION_ATTEMPTS = 40
_SEEDS_TO_REVEAL_RANDOMNESS = 6
_MOST_OUTPUTS = 64


class Observer:
    """Names each run before it starts. If one kills the process, the controller asks again without it."""

    def __init__(self, fatal: Iterable[str], announce: Callable[[str], None]) -> None:
        self._fatal = set(fatal)
        self._announce = announce
        self.problem = ""  # why the latest call did not run

    def _may_try(self, stage: str, call: Call) -> bool:
        attempt = f"{stage}:{digest(call)}"
        if attempt in self._fatal:
            self.problem = "the process dies on the unchanged call"
            return False
        self._announce(attempt)
        return True

    def results(self, call: Call, inputs: list[Array] | None = None) -> list[Array] | None:
        if not self._may_try("forward", call):
            return None
        try:
            return evaluate(bind(call), arrays_for(call) if inputs is None else inputs)
        except Exception as error:
            self.problem = error_summary(error)
            return None

    def has_results(self, call: Call) -> bool:
        results = self.results(call)
        return results is not None and all(array.size for array in results)

    def variant(self, call: Call, kind: str) -> Variant | None:
        if not self._may_try("forward", call):
            return None
        wrt = [i for i, spec in enumerate(call.tensors) if spec.trainable]
        try:
            tensors = tensors_of(arrays_for(call), wrt)
            paddle.seed(0)
            with kernels_launched() as kernels:
                outputs = outputs_of(bind(call)(*tensors))
            shapes = tuple(TensorSpec(tuple(o.shape), dtype_name(o.dtype)) for o in outputs)
            if not 0 < len(outputs) <= _MOST_OUTPUTS or not all(output.is_dense() for output in outputs):
                raise TypeError("its result is not a few dense tensors")
            if kind != "dtype" and not call.reseed:
                call = replace(call, reseed=self._is_random(call))
        except Exception as error:
            self.problem = error_summary(error)
            return None
        live = tuple(i for i, output in enumerate(outputs) if differentiable([output])) if wrt else ()
        gradients: tuple[int, ...] = ()
        if live and self._may_try("backward", call):
            try:
                backward(outputs)
                gradients = tuple(i for i in wrt if tensors[i].grad is not None)
            except Exception:
                gradients = ()  # the gradient checks report it
        return Variant(call, kind, shapes, live, gradients, tuple(kernels))

    def _is_random(self, call: Call) -> bool:
        function, inputs = bind(call), arrays_for(call)

        def sample(seed: int) -> bytes:
            paddle.seed(seed)
            return b"".join(array.tobytes() for array in evaluate(function, inputs))

        first = sample(0)
        state = paddle.get_rng_state("cpu")[0].__getstate__()
        paddle.seed(0)
        drew = state != paddle.get_rng_state("cpu")[0].__getstate__()
        if not drew and sample(1) == first:
            return False
        if sample(0) != first:
            raise ValueError("its result changes from run to run, even with one seed")
        return any(sample(seed) != first for seed in range(1, _SEEDS_TO_REVEAL_RANDOMNESS))

    def dimensions(self, call: Call, fixed: list[str]) -> tuple[Dimension, ...]:
        """The smallest sets of equal axes that can be doubled together with the call still running."""
        by_size: dict[int, list[tuple[int, int]]] = {}
        for index, spec in enumerate(call.tensors):
            for axis, size in enumerate(() if spec.name in fixed else spec.shape):
                by_size.setdefault(size, []).append((index, axis))
        found: list[Dimension] = []
        for size, axes in by_size.items():
            free = list(axes) if size else []
            for candidate in _likely_sets(call, axes):
                if (
                    set(candidate) <= set(free)
                    and self.results(call.resized(candidate, 2 * size)) is not None
                ):
                    found.append(candidate)
                    free = [axis for axis in free if axis not in candidate]
        return tuple(sorted(found))

    def agree(self, first: list[Array] | None, second: list[Array] | None) -> bool:
        if first is None or second is None or len(first) != len(second):
            return False
        return all(a.shape == b.shape and np.allclose(a, b, equal_nan=True) for a, b in zip(first, second))


def _likely_sets(call: Call, axes: list[tuple[int, int]]) -> Iterable[Dimension]:
    """Axes that line up across inputs come first: Paddle does not always check that they match."""
    ranks = [len(spec.shape) for spec in call.tensors]
    aligned = [tuple((i, a) for i, a in axes if a - ranks[i] == axis - ranks[own]) for own, axis in axes]
    aligned += [tuple((i, a) for i, a in axes if a == axis) for _, axis in axes]
    everywhere = [found for found in aligned if len(found) == len(ranks) or found[0][1] == 0]
    subsets = (c for count in range(1, 5) for c in itertools.combinations(axes, count))
    return dict.fromkeys([*everywhere, *itertools.islice(subsets, _MOST_DIMENSION_ATTEMPTS), tuple(axes)])
