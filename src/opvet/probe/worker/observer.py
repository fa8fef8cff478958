"""Run a candidate call, and note what it does."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from opvet.probe.model.arrays import Array
from opvet.probe.model.call import FLOATING_DTYPES, Call, Dimension
from opvet.probe.model.observation import CompiledUse
from opvet.probe.model.operator import Variant, VariantKind
from opvet.probe.model.program import RESIZED, Backward, Program
from opvet.probe.worker.lab import Lab
from opvet.target import eager

_MOST_DIMENSION_ATTEMPTS = 40
_SEEDS_TO_REVEAL_RANDOMNESS = 6
_MOST_OUTPUTS = 64


class Observer:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.problem = ""  # why the latest call did not run

    def results(
        self, call: Call, arrays: Sequence[Array] | None = None, when: str = ""
    ) -> list[Array] | None:
        program = Program(call)
        seen = self._lab.attempt(program, when) if arrays is None else self._lab.evaluate(program, arrays)
        if seen.error or any(array is None for array in seen.results):
            self.problem = seen.error.summary if seen.error else "its result is not a few dense tensors"
            return None
        return seen.results

    def refuses(self, call: Call) -> bool:
        """With a Python error. A call that kills the process has been accepted."""
        error = self._lab.attempt(Program(call)).error
        return error is not None and not error.killed

    def compiled_use(self, call: Call) -> CompiledUse | None:
        return self._lab.attempt(Program(call)).compiled

    def ignores(self, variant: Variant, output: int) -> bool:
        """Whether backward makes nothing of that output's gradient."""
        seen = self._lab.attempt(replace(variant.program, backward=Backward(only=output, pad=True)))
        gradients = [value.array for value in seen.gradients.values() if value.array is not None]
        return bool(gradients) and not any(gradient.any() for gradient in gradients)

    def gives_sparse(self, call: Call) -> bool:
        if not (call.is_sparse or "sparse" in call.api):
            return False
        seen = self._lab.attempt(Program(call))
        return not seen.error and any(array is None for array in seen.results)

    def has_results(self, call: Call) -> bool:
        results = self.results(call, when=RESIZED)
        return results is not None and all(array.size for array in results)

    def variant(self, call: Call, kind: VariantKind, *, tries_backward: bool = True) -> Variant | None:
        results = self.results(call)
        if results is None:
            return None
        if not 0 < len(results) <= _MOST_OUTPUTS:
            self.problem = "its result is not a few dense tensors"
            return None
        forward = self._lab.attempt(Program(call))
        wrt = call.trainable_inputs if tries_backward else ()
        # A backward that fails leaves the variant without gradients, and the gradient checks report it.
        trained = self._lab.attempt(Program(call, wrt))
        if trained.error and trained.error.stage == "forward" and not trained.error.killed:
            self.problem = trained.error.summary
            return None
        outputs = trained.outputs or tuple(
            replace(output, differentiable=output.dtype in FLOATING_DTYPES) for output in forward.outputs
        )
        if kind != "dtype" and not call.reseed and (is_random := self._is_random(call, results)) is not False:
            if is_random is None:
                self.problem = "its result changes from run to run, even with one seed"
                return None
            call = replace(call, reseed=True)
        return Variant(
            call, kind, outputs, () if trained.error else tuple(trained.gradients), forward.kernels
        )

    def _is_random(self, call: Call, earlier: list[Array]) -> bool | None:
        """None where not even a seed makes it repeat itself."""

        def sample(seed: int | None) -> bytes:
            if seed is not None:
                eager.seed(seed)
            seen = self._lab.evaluate(Program(call))
            return b"" if seen.error else b"".join(np.asarray(array).tobytes() for array in seen.results)

        state = eager.random_state()
        if sample(None) == b"".join(array.tobytes() for array in earlier) and state == eager.random_state():
            return False
        first = sample(0)
        if sample(0) != first:
            return None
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
                    and self.results(call.resized(candidate, 2 * size), when=RESIZED) is not None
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
