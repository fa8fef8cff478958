"""Backward fails, or disagrees with finite differences; or the call does not even survive.

Each call runs in float64, and in complex128 where it takes complex input. It runs again with zeros among its
values, with each input as the only one that wants a gradient and as the only one that is frozen, and with a
scalar argument as a tensor that wants one. A slope counts only where four one-sided differences agree, so
kinks and ties raise no alarm. A symmetric input is moved symmetrically, and an output of arbitrary sign or
phase is judged by its magnitude. An input that never gets a gradient, such as a label, is left alone.

A custom op also runs at sizes around block widths, and must write all of its results and gradients. Its
gradient, and that of a script's call, is taken in the call's own dtype. The differences use float64 if
forward takes that, and otherwise steps that suit the precision.

A call that kills the process with no check's condition added is reported here too.

Remedy: correct the grad kernel. Any of its outputs may be null, dividing the result by an input is wrong at
zero, and a complex gradient needs the conjugate of the derivative.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model import conditions
from opvet.probe.model.arrays import SYMMETRIC_FORMS
from opvet.probe.model.call import is_custom
from opvet.probe.model.case import Case, Check, NotRun, Trial
from opvet.probe.model.expectations import Present, same_gradients
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import ANY_STAGE, FORWARD, ROUNDS_TO_DIE, Program
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import Settings
from opvet.probe.worker.given_gradient import (
    incoming_gradients,
    own_sum,
    right_shapes,
    wrong_slopes,
)
from opvet.probe.worker.slopes import broken_slopes, with_zeros

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_COARSE = ("float32", "float16", "bfloat16", "complex64")


@dataclass(frozen=True)
class Gradient(Check):
    name = "gradient"
    rank = 50

    at_zero: bool = False
    as_given: bool = False  # in the call's own dtype, and not in float64
    left_out: str = ""  # such a case only says what a custom op's other cases do not cover

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        is_own = is_custom(operator.api)
        if is_own:
            for case in cls._plan_as_given(operator):
                yield replace(case, program=operator.without_statistics(case.program))
        for variant in operator.variants:
            if is_own and not variant.call.is_complex:
                continue
            call = variant.call.in_double
            if not variant.differentiable or not call.trainable_inputs:
                continue
            if variant.kind == "dtype" and not (call.is_complex and variant.gradients):
                continue  # a missing grad kernel is for grad-dtype to report
            program = Program(call, call.trainable_inputs, magnitudes=operator.magnitudes_of(variant))
            yield Case(cls(), program)
            if variant.gradients and not call.is_complex:
                yield Case(cls(at_zero=True), program)
            yield from (
                Case(cls(), p) for p in conditions.with_some_frozen(replace(program, wrt=variant.gradients))
            )

    @classmethod
    def plan_as_made(cls, operator: Operator, usage: CallUsage) -> Iterator[Case]:
        program = operator.as_made.contiguous  # `replay` holds a view to what a copy gives
        is_special = program.call.is_complex or any(t.form in SYMMETRIC_FORMS for t in program.call.tensors)
        if program.wrt:
            yield Case(cls(), program.in_double) if is_special else Case(cls(as_given=True), program)

    @classmethod
    def _plan_as_given(cls, operator: Operator) -> Iterator[Case]:
        given = cls(as_given=True)
        for variant in operator.variants:
            call = variant.call
            if call.is_complex or (variant.kind == "dtype" and not variant.gradients):
                continue  # a missing grad kernel is for grad-dtype to report
            program = Program(call, call.trainable_inputs if variant.differentiable else ())
            yield Case(given, program)
            if variant.gradients and variant.kind != "dtype":
                yield Case(replace(given, at_zero=True), program)
                yield from (Case(given, each) for each in conditions.with_some_frozen(variant.program))
        yield from (Case(given, each) for each in operator.widths if not each.call.is_complex)
        reasons = [
            f"backward ignores output {k}, which is taken for a statistic" for k in operator.statistics
        ]
        reasons += [] if operator.widths else ["no size of its example could be changed; give more examples"]
        yield from (Case(cls(left_out=reason), operator.variants[0].program) for reason in reasons)

    def examine(self, program: Program, lab: Lab) -> None:
        if self.left_out:
            raise NotRun(self.left_out)
        if self.as_given:
            self._examine_as_given(program, lab)
        else:
            self._examine_in_double(program, lab)

    def _examine_as_given(self, program: Program, lab: Lab) -> None:
        when = "at zero" if self.at_zero else ""
        if self.at_zero:
            program = replace(program, call=with_zeros(program.call))
        if program.call.is_custom:  # for a script's call, `replay` asks this
            rounds = 1 if lab.guarded or program.huge else ROUNDS_TO_DIE
            forward = Trial(replace(program.forward, rounds=rounds), may_refuse=FORWARD, when=when)
            if lab.hold_written(forward).error or not program.wrt:
                return
        trial = Trial(program, right_shapes(program), when=when, expected="a gradient")
        seen = lab.hold_written(trial) if program.call.is_custom else lab.hold(trial)
        if not seen.error and incoming_gradients(program, seen):
            lab.hold(trial.expecting(wrong_slopes(program, seen, own_sum(program, seen, lab), lab)))

    def _examine_in_double(self, program: Program, lab: Lab) -> None:
        if not (lab.guarded or self.at_zero or program.frozen or program.call.is_complex):
            # Without guard pages, a write past the end of a buffer kills only when that memory is used again.
            lab.hold(Trial(replace(program.forward, rounds=ROUNDS_TO_DIE), may_refuse=ANY_STAGE))
        if lab.attempt(program.forward).error:
            raise NotRun("it does not run in float64")
        if self.at_zero:
            program = replace(program, call=with_zeros(program.call))
        if any(output.dtype in _COARSE for output in lab.reference(program.forward).outputs):
            raise NotRun("its result is too coarse for finite differences")
        trial = Trial(
            program, right_shapes(program), when="at zero" if self.at_zero else "", expected="a gradient"
        )
        seen = lab.hold(trial)
        if seen.error:
            return
        suspects = list(seen.gradients)
        if program.frozen:
            # The call with nothing frozen is a case of its own, so only what differs from it is measured.
            whole = lab.attempt(replace(program, wrt=program.call.trainable_inputs))
            changed = [
                e.subject
                for e in same_gradients("", whole)
                if e.subject.index in program.wrt and e.violation(seen)
            ]
            lab.hold(replace(trial, expect=[Present("gives no gradient", subject) for subject in changed]))
            suspects = suspects if whole.error else [subject.index for subject in changed]
        lab.hold(replace(trial, expect=broken_slopes(lab, program, seen, suspects, "gives a wrong gradient")))
