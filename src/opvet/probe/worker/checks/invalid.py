"""An argument that is wrong in one way kills the process, or makes it leave its buffers.

Each argument of a working call is spoiled in turn: an axis or an index out of range, a count of zero, a
negative or a large one, a tensor of another size or rank, a list of another length, another dtype or Python
type. A Python error is right, and so is a result, since the call may still be valid. A signal, an access out
of bounds, a hang, a negative size and unwritten memory are not. A large count that runs out of time or
memory is not judged.

Remedy: check the argument in shape inference, or in the kernel where it is a tensor's values, and raise
InvalidArgument or OutOfRange.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model.call import Call
from opvet.probe.model.case import Case, Check, ConditionKind, Trial
from opvet.probe.model.expectations import Expectation, HasShape, Written
from opvet.probe.model.observation import Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import ANY_STAGE, Program
from opvet.probe.model.settings import Settings
from opvet.probe.worker.misuse import misuses

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_MOST_FORMS = 4
_MOST_OUTPUTS_JUDGED = 8


@dataclass(frozen=True)
class Invalid(Check):
    name = "invalid"
    rank = 120
    yields_lead = True
    needs_results = False

    valid: Call  # it names the kernels, which a call that dies cannot
    condition: ConditionKind
    when: str
    may_exhaust: bool = False

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        forms = operator.distinct_variants()
        for variant in forms if settings.thorough else forms[: 1 if operator.is_wrapper else _MOST_FORMS]:
            call = replace(variant.call, densified=False)  # or `to_dense` would die of any bad index
            for misuse in misuses(call, operator):
                if misuse.condition == "bad type" and variant is not forms[0] and not settings.thorough:
                    continue  # all forms pass through one parser of arguments
                keeps_tensors = [t.floating for t in misuse.call.tensors] == [
                    t.floating for t in call.tensors
                ]
                check = cls(call, misuse.condition, misuse.when, misuse.may_exhaust)
                yield Case(check, Program(misuse.call, variant.gradients if keeps_tensors else ()))

    def examine(self, program: Program, lab: Lab) -> None:
        lab.reference(Program(self.valid))
        trial = Trial(
            program,
            may_refuse=("inputs", *ANY_STAGE),
            when=self.when,
            expected="a Python error, or a defined result",
            condition=self.condition,
            may_exhaust=self.may_exhaust,
        )
        forward = trial.of(program.forward)
        expect: list[Expectation] = []
        for k in range(min(len(lab.observe(forward).outputs), _MOST_OUTPUTS_JUDGED)):
            result = Subject("result", k)
            expect += [
                HasShape("gives a negative size", result),
                Written("returns uninitialised memory", result),
            ]
        if not lab.hold(forward.expecting(expect)).error and program.wrt:
            lab.hold(trial)
