"""Backward fails when only one output of a multi-output operator is used.

An unused output has no gradient tensor, and a kernel that reads it anyway crashes. Backward runs through
each output alone, and must give what it gives when the other outputs have a gradient of zeros.

Remedy: mark the incoming gradients optional, or have the grad node fill missing ones with zeros.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model import conditions
from opvet.probe.model.case import Case, Check, NotRun, Trial
from opvet.probe.model.expectations import same_gradients
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Program
from opvet.probe.model.settings import Settings

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_MOST_OUTPUTS_TRIED = 4


@dataclass(frozen=True)
class UnusedOutput(Check):
    name = "unused-output"
    rank = 30

    used: int

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        for variant in operator.variants:
            outputs = [k for k in variant.differentiable if k not in operator.statistics]
            if len(variant.differentiable) > 1 and (variant.gradients or variant.kind != "dtype"):
                more = conditions.with_some_frozen(variant.program) if variant.is_basic else []
                for used in outputs[: _MOST_OUTPUTS_TRIED - 1] + outputs[-1:]:
                    yield from (Case(cls(used), program) for program in [variant.program, *more])

    def examine(self, program: Program, lab: Lab) -> None:
        if len(lab.reference(program.forward).outputs) <= max(self.used, 1):
            return
        if not program.wrt:
            raise NotRun("backward fails even through all its outputs")
        padded = lab.reference(replace(program, backward=replace(program.backward, only=self.used, pad=True)))
        spec = program.call.tensors[program.wrt[0]]
        lab.hold(
            Trial(
                replace(program, backward=replace(program.backward, only=self.used)),
                same_gradients("gives a wrong gradient", padded),
                when="when an output is unused",
                expected=f"a {spec.dtype}{list(spec.shape)} gradient",
            )
        )

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.backward.only is not None and not program.backward.pad
