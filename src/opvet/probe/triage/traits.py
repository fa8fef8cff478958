"""Experiments on a shrunk failure: the option, dtype, batch or zero that it needs, or a missing conjugate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.call import holds_tensor
from opvet.probe.model.case import Case, Holds, Trait, Trial
from opvet.probe.model.conditions import resized, with_dtype, without_option
from opvet.probe.model.expectations import Equals, Expectation, HasSlope
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import Program
from opvet.probe.model.titles import conditions_of
from opvet.probe.triage.shrink import can_shrink
from opvet.probe.worker.checks.gradient import Gradient
from opvet.probe.worker.checks.invalid import Invalid


def with_traits(worker: Worker, failure: Failure) -> Failure:
    """Each experiment that passes shows its trait. A call that is refused shows nothing."""
    if not can_shrink(failure) or isinstance(failure.case.check, Invalid):  # whose words name the argument
        return failure
    traits = [trait for trait, case in _experiments(failure) if run_case(worker, case).status == "passed"]
    # One matrix is also too little for most other conditions to matter, so the batch is the last resort.
    if any(trait.kind != "batch" for trait in traits):
        traits = [trait for trait in traits if trait.kind != "batch"]
    return replace(failure, trial=replace(failure.trial, traits=tuple(traits)))


def _experiments(failure: Failure) -> Iterator[tuple[Trait, Case]]:
    case, trial = failure.case, failure.trial
    call = case.program.call
    for name, value in call.kwargs.items():
        # At the default rate, a few steps are too short to show any fault.
        if not holds_tensor(value) and name != "learning_rate":
            yield Trait("option", name), replace(case, program=without_option(case.program, name))
    if call.is_complex:
        if conjugates := [e for e in map(_conjugate, trial.expect) if e]:
            yield Trait("conjugate"), _holds(replace(trial, expect=conjugates), trial.program)
    elif any(spec.dtype == "float64" for spec in call.tensors):
        # Finite differences need float64, so the check cannot be asked. What it worked out can.
        yield Trait("dtype", "float64"), _holds(trial, _in_float32(trial.program))
    if case.check == Gradient(at_zero=True) and len(call.tensors) > 1:
        yield from _without_each_zero(case.program, trial.program)
    batch = next((axes for axes in call.dimensions if (0, 0) in axes), None)
    if (
        batch
        and len(call.tensors[0].shape) > 2
        and not call.is_custom
        and not conditions_of(failure).keys() - {"complex"}
    ):
        yield Trait("batch"), replace(case, program=resized(case.program, batch, 1))


def _without_each_zero(plain: Program, zeroed: Program) -> Iterator[tuple[Trait, Case]]:
    for index, spec in enumerate(plain.call.tensors):
        tensors = list(zeroed.call.tensors)
        if tensors[index] != spec:
            tensors[index] = spec
            yield (
                Trait("zero", spec.name),
                Case(Gradient(), replace(plain, call=plain.call.with_tensors(tensors))),
            )


def _holds(trial: Trial, program: Program) -> Case:
    return Case(Holds(trial), program)


def _in_float32(program: Program) -> Program:
    outputs = tuple(replace(o, dtype="float32") if o.dtype == "float64" else o for o in program.outputs)
    return replace(program, call=with_dtype(program.call, "float32"), outputs=outputs)


def _conjugate(expectation: Expectation) -> Expectation | None:
    """What a gradient gives that lacks a conjugate, or has one too many."""
    if expectation.subject.kind != "gradient":
        return None
    if isinstance(expectation, Equals):
        return replace(expectation, values=np.conj(expectation.values))
    if isinstance(expectation, HasSlope) and expectation.part == "imag":
        return replace(expectation, slope=-expectation.slope)
    return None
