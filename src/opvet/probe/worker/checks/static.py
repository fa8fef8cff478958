"""A static program or `to_static` refuses a call that eager mode accepts, or gives other values.

Each call is built with fixed shapes, with a dynamic batch, and with its other sizes dynamic, and runs forward
and backward. The shape and dtype that the program declares must be those of the result. A declared limit,
such as an API for eager mode alone or a dtype that static mode lists as unsupported, is no defect. Refusing
to build with a dynamic batch is a warning, and with another dynamic size it is allowed.

Remedy: correct the op's InferMeta function. In Python, read a size of -1 with `paddle.shape`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model.call import Dimension, short_name
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import (
    Expectation,
    HasDtype,
    HasShape,
    falls_short,
    same_gradients,
    same_results,
)
from opvet.probe.model.observation import Observation, StageError, Subject
from opvet.probe.model.operator import Operator, Variant
from opvet.probe.model.program import FORWARD, Program, Static
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import Settings
from opvet.probe.worker.slopes import broken_slopes
from opvet.target.messages import NO_OPTIONAL_GRADIENT, STATIC_LIMIT

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_BATCH = (0, 0)
_SWEPT_DTYPES = ("float64", "complex64", "int64")
_OTHER_DTYPES = (*_SWEPT_DTYPES, "int32")


@dataclass(frozen=True)
class AsStatic(Check):
    name = "static"
    rank = 140
    yields_lead = True
    builds_graphs = True

    unknown: Dimension = ()
    through_to_static: bool = False
    is_other_dtype: bool = False  # than its examples', which eager mode may take by accident
    may_refuse: bool = False  # nothing promises that it can be built
    declared_only: bool = False  # it is built and not run

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if operator.in_place and not operator.api.endswith("__"):
            return  # a static program has no in-place ops; `inplace` asks what to_static makes of them
        forms = operator.distinct_variants()
        for variant in operator.own_variants():
            if not variant.computes or not all(output.is_tensor for output in variant.outputs):
                continue
            if not _is_worth_building(variant, operator, forms, settings):
                continue
            program = operator.program_of(variant)
            if variant not in forms and not settings.thorough:
                program = program.forward
            yield Case(
                cls(may_refuse=variant.has_tensor_option, is_other_dtype=variant.kind == "dtype"), program
            )
            for axes in _axes_to_hide(variant, variant in forms):
                yield Case(cls(axes, may_refuse=not _is_batch(axes, variant)), program)
            if variant is operator.variants[0] and not operator.in_place:
                yield Case(cls(through_to_static=True), replace(program, magnitudes=()).forward)
        yield from (Case(cls(declared_only=True), program.forward) for program in operator.widths)

    @classmethod
    def plan_as_made(cls, operator: Operator, usage: CallUsage) -> Iterator[Case]:
        program = operator.as_made.contiguous
        has_static_form = not operator.in_place or operator.api.endswith("__")
        if usage.to_static and has_static_form and operator.variants[0].computes:
            yield Case(cls(), program.forward if usage.unused else program)

    def examine(self, program: Program, lab: Lab) -> None:
        if self.declared_only:
            _judge_declarations(program, lab)
            return
        require_repeatable(program)
        eager = lab.reference(program)
        fixed = replace(program, static=Static(), outputs=eager.outputs)
        trial = Trial(fixed, expected="what eager mode gives", limit=STATIC_LIMIT)
        if self.unknown or self.through_to_static:
            self._require_sound(trial.of(fixed.forward), eager, lab)
        if self.through_to_static:
            compiled = replace(program, to_static=True, returns=True)
            lab.hold(replace(trial, program=compiled, expect=_results(eager), when="under to_static"))
            return
        if self.unknown:
            dynamic = replace(fixed, static=Static(unknown=self.unknown))
            when = "with a dynamic batch" if _BATCH in self.unknown else "with a dynamic size"
            trial = replace(trial, program=dynamic, when=when)
        if self._holds_forward(trial.of(trial.program.forward), eager, lab) and program.wrt:
            self._judge_backward(trial, program, eager, lab)

    def _require_sound(self, trial: Trial, eager: Observation, lab: Lab) -> None:
        if falls_short(lab.attempt(trial.program), _results(eager)):
            raise NotRun("it does not work as a static program of fixed shape")

    def _holds_forward(self, trial: Trial, eager: Observation, lab: Lab) -> bool:
        seen = lab.observe(trial)
        if seen.error and seen.error.stage == "forward":
            if not _is_promised(trial.program, lab):
                raise NotRun(_unbuilt("it", trial.program, seen.error))
            if self.may_refuse:
                trial = replace(trial, may_refuse=FORWARD)
            elif self.unknown or seen.error.summary.endswith(
                f"attribute '{short_name(trial.program.call.api)}'"
            ):
                trial = replace(trial, severity="warning")
        elif len(seen.outputs) != len(eager.outputs):
            raise NotRun("it has other outputs as a static program")
        if seen.error and self.is_other_dtype:
            trial = replace(trial, severity="warning")
        if lab.hold(trial.expecting(_results(eager))).error:
            return False
        # The outputs of a static run are as the program declares them.
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in zip(seen.outputs, eager.outputs)):
            assert trial.program.static is not None
            built = replace(trial.program, static=replace(trial.program.static, runs=False))
            fixed = lab.attempt(replace(built, static=Static(runs=False))) if self.unknown else None
            expect = [e for e in _declarations(seen) if fixed is None or not e.violation(fixed)]
            lab.hold(trial.of(built).expecting(expect))
        return True

    def _judge_backward(self, trial: Trial, program: Program, eager: Observation, lab: Lab) -> None:
        if self.unknown and lab.attempt(replace(trial.program, static=Static())).error:
            return  # the case of fixed shape reports that
        error = lab.observe(trial).error
        if error and error.stage == "backward" and not _is_promised(program, lab):
            raise NotRun(_unbuilt("its backward", program, error))
        if error and NO_OPTIONAL_GRADIENT in error.message:
            raise NotRun("Paddle cannot run a custom op's static backward without its optional input")
        seen = lab.hold(trial)
        if seen.error:
            return
        # Two answers are both right at a kink, and where eager mode is the wrong one, `gradient` says so.
        for expectation in same_gradients("gives a wrong gradient", eager):
            if expectation.violation(seen) and _is_right(program, expectation.subject.index, lab):
                lab.hold(trial.expecting([expectation]))


def _judge_declarations(program: Program, lab: Lab) -> None:
    built = replace(program, static=Static(runs=False))
    eager = lab.attempt(program)
    if not (eager.error or lab.attempt(built).error):  # the example's own case says if it cannot be built
        lab.hold(Trial(built, list(_declarations(eager)), expected="what eager mode gives"))


def _is_promised(program: Program, lab: Lab) -> bool:
    """That it can be built. A custom op may be for eager mode alone, and Paddle 2's PIR has gaps."""
    return not program.call.is_custom and lab.has_static_programs()


def _unbuilt(what: str, program: Program, error: StageError) -> str:
    """A custom op's author can do something about the error."""
    return f"{what} cannot be built as a static program" + (
        f": {error.summary}" if program.call.is_custom else ""
    )


def _is_right(program: Program, index: int, lab: Lab) -> bool:
    if program.call.is_custom:  # one grad kernel serves both modes, so they must agree even at a kink
        return True
    exact = program.in_double
    return not broken_slopes(lab, exact, lab.reference(exact), [index], "")


def _is_worth_building(
    variant: Variant, operator: Operator, forms: list[Variant], settings: Settings
) -> bool:
    """A sweep takes one dtype of each kind, and only the forms of an operator such as `+`."""
    if operator.is_wrapper and not settings.thorough:
        return variant in forms
    dtypes = _OTHER_DTYPES if settings.thorough else _SWEPT_DTYPES
    return variant.kind != "dtype" or variant.call.tensors[0].dtype in dtypes


def _axes_to_hide(variant: Variant, is_distinct: bool) -> list[Dimension]:
    call = variant.call
    if not call.tensors[0].shape or 0 not in call.data_inputs or variant.kind in ("tensor-argument", "dtype"):
        return []
    batch = next((axes for axes in call.dimensions if _BATCH in axes), (_BATCH,))
    others = [axes for axes in call.dimensions if _BATCH not in axes and axes[0][0] == 0]
    # An option such as a length or an axis may be compared with a size, and a flag or a word is not.
    has_integer = any(type(value) in (int, list, tuple) for value in call.kwargs.values())
    together = tuple(axis for axes in others for axis in axes if has_integer)
    return list(dict.fromkeys([batch, *(others if is_distinct else filter(None, [together]))]))


def _is_batch(axes: Dimension, variant: Variant) -> bool:
    """Whether they are free to change together, and are the first axis of each of their inputs."""
    return axes in variant.call.dimensions and all(axis == 0 for _, axis in axes)


def _results(eager: Observation) -> list[Expectation]:
    """An output that was not asked for is empty in eager mode, and may be anything in a program."""
    return [
        each
        for each in same_results("gives a wrong result", eager.results)
        if eager.outputs[each.subject.index].size
    ]


def _declarations(seen: Observation) -> Iterator[Expectation]:
    for subject, value in seen.values.items():
        yield HasShape("declares a wrong shape", Subject("result", subject.index), value.shape, True)
        yield HasDtype("declares a wrong dtype", Subject("result", subject.index), (value.dtype,))
