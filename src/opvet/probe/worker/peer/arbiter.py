"""Compare Paddle with PyTorch on one program, and decide who is right where they differ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.call import Call, short_name
from opvet.probe.model.case import Level, NotRun, Trial
from opvet.probe.model.observation import Observation, Subject, Value
from opvet.probe.model.peer import ApiSignature, PeerQuestion
from opvet.probe.model.program import Program
from opvet.probe.worker.differences import WRONG_GRADIENT, WRONG_RESULT, Measure, is_elementwise
from opvet.probe.worker.numpy_judge import NumPyJudge
from opvet.probe.worker.slopes import broken_slopes
from opvet.probe.worker.specials import Oddity, in_float64

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class Arbiter:
    lab: Lab
    signature: ApiSignature
    oddity: Oddity | None = None  # of the values in hand

    def theirs(self, program: Program) -> Observation:
        outputs = self.lab.attempt(program).outputs if program.wrt else ()
        return self.lab.ask_peer(PeerQuestion(replace(program, outputs=outputs), self.signature))

    def both_run(self, program: Program) -> bool:
        return not (self.theirs(program).error or self.lab.attempt(program).error)

    def agree(self, program: Program) -> bool:
        return self.both_run(program) and not self.differences(program)

    def differences(self, program: Program) -> list[Subject]:
        """Among the results or, for a program with a backward step, among the gradients."""
        theirs, ours = self.theirs(program).values, self.lab.attempt(program).values
        kind = "gradient" if program.wrt else "result"
        return [
            subject
            for subject, value in ours.items()
            if subject.kind == kind
            and subject in theirs
            and value.array is not None
            and not self._measure(program).agrees(theirs[subject].array, value)
            and not self._may_break_ties(program.call, subject, theirs[subject])
        ]

    def _may_break_ties(self, call: Call, subject: Subject, theirs: Value) -> bool:
        """Whether this may hold the indices of equal elements, which either side may order as it likes."""
        has_floats = any(spec.floating for spec in call.tensors)
        is_index = has_floats or subject.index > 0 or short_name(call.api).startswith("arg")
        if not (is_index and theirs.dtype.startswith("int")):
            return False
        if call.is_recorded and has_floats:  # enough drawn values hold some equal ones
            first = arrays_for(call)[0]
            return bool(len(np.unique(first)) < first.size)
        return self.oddity is not None or not has_floats

    def _measure(self, program: Program) -> Measure:
        is_exact = is_elementwise(program.call, self.lab.attempt(program)) and not program.wrt
        return Measure(any_non_finite=not is_exact)

    def judge_results(self, trial: Trial, judge: NumPyJudge | None) -> None:
        program = trial.program
        if self.oddity and self.oddity.is_open_for(program.call):
            return
        by_numpy = (judge.answer(program.call) if judge and not program.magnitudes else None) or []
        ours, theirs, measure = self.lab.attempt(program), self.theirs(program), self._measure(program)
        for subject in self.differences(program):
            answers = by_numpy[subject.index : subject.index + 1]
            if any(measure.agrees(answer, ours.values[subject]) for answer in answers):
                continue
            # A formula's NaN on an infinity may be its own inf - inf, which PyTorch's formula shares.
            is_formula_on_infinity = judge and not judge.is_twin and trial.condition == "infinite"
            answers = [each for each in answers if not (is_formula_on_infinity and np.isnan(each).any())]
            if any(measure.agrees(answer, theirs.values[subject]) for answer in answers):
                self._report(trial, subject, "error", "by PyTorch and NumPy")
            else:
                self._let_float64_decide(trial, subject)

    def judge_gradients(self, trial: Trial) -> None:
        program, lab = trial.program, self.lab
        ours = lab.attempt(program, trial.when)
        if ours.error or ours.gradients.keys().isdisjoint(self.theirs(program).gradients):
            raise NotRun("its results agree, but only one side gives a gradient")
        if not (differing := self.differences(program)):
            return
        if self.oddity is None:
            # Two answers are both right at a kink, so finite differences decide.
            exact, inputs = program.in_double, [subject.index for subject in differing]
            seen = lab.reference(exact)
            if all(output.dtype not in ("float32", "complex64") for output in seen.outputs):
                lab.hold(trial.of(exact).expecting(broken_slopes(lab, exact, seen, inputs, WRONG_GRADIENT)))
        elif self.agree(replace(program, call=self.oddity.ordinary)):
            for subject in differing:
                if _finite(self.theirs(program).values[subject]).all():
                    self._let_float64_decide(trial, subject)

    def _let_float64_decide(self, trial: Trial, subject: Subject) -> None:
        program, measure = trial.program, self._measure(trial.program)
        exact, theirs = replace(program, call=in_float64(program.call)), self.theirs(program).values[subject]
        ours_exact = self.lab.attempt(exact).values.get(subject) if exact != program else None
        theirs_exact = self.theirs(exact).values.get(subject) if ours_exact else None
        if ours_exact and theirs_exact:
            if not measure.agrees(theirs_exact.array, theirs):
                return  # PyTorch's own answer depends on the precision
            # Where a square overflows float32, float64 is right with no effort, and proves nothing.
            is_fair = theirs.dtype == "float32" and not (self.oddity and self.oddity.is_extreme)
            if is_fair and measure.agrees(ours_exact.array, theirs):
                self._report(trial, subject, "error", "by PyTorch, and by Paddle in float64")
                return
        if not self._is_excused(program, subject):
            self._report(trial, subject, "warning", "by PyTorch")

    def _is_excused(self, program: Program, subject: Subject) -> bool:
        """A finite gradient may be at a kink, and a NaN may reach further through a sum."""
        ours, theirs = self.lab.attempt(program).values[subject], self.theirs(program).values[subject]
        if ours.shape != theirs.shape:
            return False
        if subject.kind == "gradient":
            return bool(_finite(ours).all())
        spreads = self.oddity and not self.oddity.is_finite and self._measure(program).any_non_finite
        return bool(spreads and (_finite(ours) <= _finite(theirs)).all())

    def _report(self, trial: Trial, subject: Subject, severity: Level, source: str) -> None:
        program = trial.program
        ours, theirs = self.lab.attempt(program).values[subject], self.theirs(program).values[subject]
        if theirs.shape != ours.shape:
            fault = "gives another shape than PyTorch"
        elif subject.kind == "gradient":
            fault = WRONG_GRADIENT if severity == "error" else "gives another gradient than PyTorch"
        else:
            fault = WRONG_RESULT if severity == "error" else "gives another result than PyTorch"
        expect = self._measure(program).expectation(fault, subject, theirs.array, ours, source)
        self.lab.hold(replace(trial, expect=expect, severity=severity))


def _finite(value: Value) -> np.ndarray:
    return np.asarray(np.isfinite(np.asarray(value.array)))
