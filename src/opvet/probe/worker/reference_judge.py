"""Judge a custom op, forward and backward, by the function that its author gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for
from opvet.probe.model.call import Call, short_name
from opvet.probe.model.case import NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import Expectation, Present
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.program import Program
from opvet.probe.worker.differences import WRONG_RESULT, Measure
from opvet.probe.worker.given_gradient import incoming_gradients, wrong_slopes
from opvet.probe.worker.numpy_judge import NumPyJudge
from opvet.probe.worker.slope_search import WeightedSum, coarsest
from opvet.reference.precision import to_double

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_FLOOR, _RELATIVE = 1e-6, 1e-3
# How far rounding may move an input, and how many times that it may cost a long sum.
_ROUNDING = {"float16": (2**-10, 4), "bfloat16": (2**-7, 4)}
_USUAL_ROUNDING = (2**-22, 50)
_INTEGER_ROUNDING, _MOST_ROUNDING = 2**-21, 0.05
_NUDGES = 2  # directions, each taken both ways


@dataclass(frozen=True)
class ReferenceJudge:
    reference: str
    lab: Lab

    @property
    def _name(self) -> str:
        return short_name(self.reference)

    def for_special_values(self, ordinary: Call) -> NumPyJudge | None:
        """In the op's own dtype, since an overflow that the reference shares is none of the kernel's."""
        seen = self.lab.attempt(Program(ordinary))
        if seen.error:
            return None
        try:
            if any(self._wrong_results(ordinary, seen, self._wanted(ordinary))):
                return None  # `reference` reports that
        except NotRun:
            return None
        return NumPyJudge(lambda call: self._ask(call, arrays_for(call)), is_twin=False, name=self._name)

    def judge(self, program: Program) -> None:
        require_repeatable(program)
        call, seen = program.call, self.lab.attempt(program.forward)
        if seen.error:
            return  # it need not take this size, and a death is a case of its own
        wanted = self._wanted(call)
        trial = Trial(program.forward, expected=f"what {self._name} gives")
        self.lab.hold(trial.expecting(list(self._wrong_results(call, seen, wanted))))
        if program.wrt and not call.is_complex and not call.has_empty_input:
            unjudged = {*range(len(wanted), len(seen.outputs)), *program.backward.zeroed}
            backward = replace(program.backward, zeroed=tuple(sorted(unjudged)))
            self._judge_backward(trial.of(replace(program, backward=backward)), wanted)

    def _judge_backward(self, trial: Trial, wanted: list[Array]) -> None:
        call, seen = trial.program.call, self.lab.attempt(trial.program)
        if seen.error:
            raise NotRun("its results agree, but its backward fails")
        if not (weights := incoming_gradients(trial.program, seen)):
            return

        def function(arrays: Sequence[Array]) -> list[Array] | None:
            try:
                return self._ask(call, arrays)
            except NotRun:
                return None

        precision = coarsest(["float64", *(wanted[k].dtype.name for k in weights)])
        source = f"by finite differences of {self._name}"
        loss = WeightedSum(
            function, _in_double(call), wanted, weights, precision, source, self._allowed_error(call)
        )
        self.lab.hold(trial.expecting(wrong_slopes(trial.program, seen, loss, self.lab)))

    def _ask(self, call: Call, arrays: Sequence[Array]) -> list[Array]:
        return self.lab.ask_reference(self.reference, call, arrays)

    def _wanted(self, call: Call) -> list[Array]:
        return self._ask(call, _in_double(call))

    def _wrong_results(self, call: Call, seen: Observation, wanted: list[Array]) -> Iterator[Expectation]:
        """The reference may leave out the last outputs."""
        for k, array in enumerate(wanted):
            subject = Subject("result", k)
            if (value := seen.values.get(subject)) is None:
                yield Present("gives too few outputs", subject)
                continue
            measure = self._measure(call, array)
            if not measure.agrees(array, value):
                among = value.shape == array.shape and self._is_beyond_rounding(call, k, array, value.array)
                yield from measure.expectation(WRONG_RESULT, subject, array, value, f"by {self._name}", among)

    def _allowed_error(self, call: Call) -> float:
        """An integer past every size is no index. It enters the arithmetic, as a position does an angle."""
        integers = [spec.largest for spec in call.tensors if not spec.floating]
        largest, longest = max(integers, default=0), max(max(t.shape, default=1) for t in call.tensors)
        rounding = min(largest * _INTEGER_ROUNDING, _MOST_ROUNDING) if largest > longest else 0
        return max(self.lab.settings.tolerance, rounding)

    def _measure(self, call: Call, wanted: Array) -> Measure:
        allowed = self._allowed_error(call)
        finite = np.abs(to_double(wanted)[np.isfinite(wanted)])
        floor = allowed * float(finite.mean()) if finite.size else 0
        return Measure(max(_FLOOR, floor), relative=max(_RELATIVE, allowed))

    def _is_beyond_rounding(self, call: Call, k: int, wanted: Array, got: Array) -> Array:
        """False where nudged inputs move the reference as far: at a tie, a jump or a cancellation."""
        if call.has_empty_input:
            return np.isfinite(wanted)  # the mean of nothing is a matter of convention
        dtypes = [spec.dtype for spec in call.tensors]
        nudge, factor = next((_ROUNDING[name] for name in dtypes if name in _ROUNDING), _USUAL_ROUNDING)
        arrays, wanted, random = _in_double(call), to_double(wanted), np.random.default_rng(0)
        moved = np.zeros(wanted.shape)
        for _ in range(_NUDGES):
            shifts = [
                a * random.uniform(-nudge, nudge, a.shape) if a.dtype.kind in "fc" else 0 for a in arrays
            ]
            for sign in (1, -1):
                nudged = [np.asarray(a + sign * shift, a.dtype) for a, shift in zip(arrays, shifts)]
                other = self._ask(call, nudged)[k]
                moved = np.fmax(moved, np.abs(other - wanted) if other.shape == wanted.shape else np.inf)
        error = np.abs(got - wanted)
        is_index = got.dtype.kind not in "fc"
        return np.isfinite(wanted) & ((moved == 0) if is_index else ~(error <= factor * moved))


def _in_double(call: Call) -> list[Array]:
    return [to_double(array) if array.dtype.kind in "fc" else array for array in arrays_for(call)]
