"""An operator goes wrong on NaN, infinities, extreme magnitudes, large integers or exact thresholds.

NumPy judges, through its function of the same name or a formula, once that agrees with Paddle on ordinary
values. At an extreme magnitude NumPy must itself get it right in the same dtype. Laws need no judge: a NaN
stays in its own entry of a batch, an integer that is only carried arrives whole past 2^53, a long sum and the
gradient of a long broadcast stay near float64, and mixed dtypes give the float64 values or an error. A Python
error is no defect. `peer` puts the same values to PyTorch, which knows more operators.

Remedy: subtract the maximum or scale before squaring, select in place of multiplying by a mask, write
comparisons so that NaN passes through, keep integers out of floats, and accumulate in a wider type.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from opvet.probe.model import conditions
from opvet.probe.model.arrays import Array, arrays_for
from opvet.probe.model.call import Call, Dimension, family, short_name
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import Expectation
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.operator import Operator, Variant
from opvet.probe.model.program import ANY_STAGE, Program
from opvet.probe.model.settings import Settings
from opvet.probe.model.titles import subject_words
from opvet.probe.worker import special_laws as laws
from opvet.probe.worker.arguments import Argument, arguments_of
from opvet.probe.worker.differences import WRONG_GRADIENT, WRONG_RESULT, Measure, is_elementwise
from opvet.probe.worker.long_sums import LENGTHS, sums_accurately
from opvet.probe.worker.numpy_judge import NumPyJudge, judge_for, rule_gradients
from opvet.probe.worker.reference_judge import ReferenceJudge
from opvet.probe.worker.slopes import broken_slopes
from opvet.probe.worker.specials import Oddity, in_float64, special_integers, special_reals, with_values
from opvet.reference.lookup import elementwise_rules

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_MOST_FORMS, _MOST_LONG_AXES = 3, 3
_SCALAR = re.compile(r"\w*value|min|max|bias|other|y|argument")  # the options that may end up in a result


@dataclass(frozen=True)
class Special(Check):
    name = "special"
    rank = 130
    yields_lead = True

    ask: Literal["values", "batch", "carried", "long", "mixed"]
    oddity: Oddity | None = None
    numpy: str = ""
    axes: Dimension = ()  # of a long sum
    scalar: tuple[str, int | None] | None = None  # the argument that is carried; by default, the inputs
    reference: str = ""  # of a custom op

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        forms = [v for v in operator.distinct_variants() if not v.call.reseed]
        for variant in forms[:1]:
            # Other ops may keep their first input's dtype by design, as an assignment does.
            is_arithmetic = family(operator.api) in elementwise_rules() and not operator.in_place
            for call in laws.mixed_forms(variant.call):
                if call.tensors[0].floating or is_arithmetic:
                    yield Case(cls("mixed"), Program(call))
        if operator.shape_follows_values:
            return  # a large value may be a size there
        yield from cls._on_integers(operator)
        if operator.is_wrapper and not settings.thorough:
            return
        for variant in forms if settings.thorough else forms[:_MOST_FORMS]:
            program = operator.program_of(variant)
            for oddity, call in special_reals(variant.call, operator):
                reference = "" if oddity.is_extreme or settings.tolerance else operator.reference
                check = cls("values", oddity, operator.numpy, reference=reference)
                yield Case(check, replace(program, call=call))
            first = variant.call.tensors[0]
            if first.dtype in ("float32", "float64") and len(first.shape) > 1 and first.shape[0] > 1:
                yield Case(cls("batch"), program.forward)
        for variant in forms[:1]:
            for oddity, call in special_reals(variant.call.in_double, operator):
                if oddity.is_scaled:
                    yield Case(cls("values", oddity, operator.numpy), Program(call))
        yield from cls._on_long_sums(operator, forms)

    @classmethod
    def _on_integers(cls, operator: Operator) -> Iterator[Case]:
        for variant in operator.variants:
            call = variant.call
            dtypes = {call.tensors[i].dtype for i in call.data_inputs}
            if call.reseed or dtypes not in ({"int64"}, {"int32"}):
                continue
            for oddity, special in special_integers(call):
                yield Case(cls("values", oddity, operator.numpy), Program(special))
            if dtypes == {"int64"} and len(call.data_inputs) <= 2:  # more of them describe a graph
                yield Case(cls("carried"), Program(call))
        for variant in operator.variants:
            call = conditions.with_dtype(variant.call, "int64")
            for argument in arguments_of(call, operator) if variant.kind == "example" else ():
                is_declared_real = type(operator.defaults.get(argument.name)) is float
                if (
                    type(argument.value) in (int, float)
                    and _SCALAR.fullmatch(argument.name)
                    and not is_declared_real
                ):
                    yield Case(cls("carried", scalar=(argument.name, argument.position)), Program(call))

    @classmethod
    def _on_long_sums(cls, operator: Operator, forms: list[Variant]) -> Iterator[Case]:
        dtypes = {variant.call.tensors[0].dtype for variant in operator.variants}
        for variant in forms[:_MOST_FORMS]:
            call = variant.call
            if not call.data_inputs or any(spec.floating and spec.form for spec in call.tensors):
                continue  # constants would break its preconditions
            for dtype in (dtype for dtype in LENGTHS if dtype in dtypes):
                program = replace(variant.program, call=conditions.with_dtype(call, dtype))
                yield from (
                    Case(cls("long", axes=axes), program) for axes in call.dimensions[:_MOST_LONG_AXES]
                )

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        if self.ask == "batch":
            laws.keeps_batch_apart(program, lab)
        elif self.ask == "long":
            sums_accurately(program, self.axes, lab)
        elif self.ask == "mixed":
            laws.promotes_or_raises(program, lab)
        elif self.ask == "carried":
            self._carry(program.call, lab)
        else:
            assert self.oddity is not None
            _judge_values(program, self.oddity, self._judge(self.oddity.ordinary, lab), lab)

    def _judge(self, ordinary: Call, lab: Lab) -> NumPyJudge | None:
        if self.reference:
            return ReferenceJudge(self.reference, lab).for_special_values(ordinary)
        return judge_for(self.numpy, ordinary, lab)

    def _carry(self, call: Call, lab: Lab) -> None:
        if self.scalar:
            name, position = self.scalar
            when = f"when {subject_words([name])} past 2^53"
            laws.carries_integers(Argument(call, name, None, position).set_to, when, lab)
            return
        arrays = {i: arrays_for(call)[i] for i in call.data_inputs}
        laws.carries_integers(
            lambda marker: with_values(call, {i: marker + 2 * array for i, array in arrays.items()}),
            "past 2^53",
            lab,
        )


def _judge_values(program: Program, oddity: Oddity, judge: NumPyJudge | None, lab: Lab) -> None:
    trial = Trial(
        program.forward,
        may_refuse=ANY_STAGE,
        when=oddity.when,
        expected="a result or a Python error",
        condition=oddity.condition,
        may_exhaust=oddity.condition in ("magnitude", "big integer"),
    )
    seen = lab.hold(trial)
    if seen.error:
        return
    if judge and not program.magnitudes:
        lab.hold(trial.expecting(list(_against_numpy(program.call, oddity, judge, seen))))
    if not program.wrt:
        return
    trial = trial.of(program)
    seen = lab.hold(trial)
    if seen.error:
        return
    if oddity.condition == "threshold":
        _judge_slopes(trial.of(program.in_double), oddity, lab)
    elif judge and oddity.condition != "tiny" and (wanted := rule_gradients(program, seen.outputs[0].shape)):
        lab.hold(trial.expecting(list(_against_rule(program, wanted, seen))))


def _against_numpy(call: Call, oddity: Oddity, judge: NumPyJudge, seen: Observation) -> Iterator[Expectation]:
    if oddity.is_open_for(call):
        return
    is_relative = judge.is_twin and oddity.is_scaled
    measure = Measure(floor=1e-37 if is_relative else 1e-4, any_non_finite=not is_elementwise(call, seen))
    answers, exact = judge.answer(call) or [], judge.answer(in_float64(call)) or []
    for k, (wanted, precise) in enumerate(zip(answers, exact[: len(seen.outputs)])):
        subject = Subject("result", k)
        value = seen.values[subject]
        if value.array is None or not wanted.shape == precise.shape == value.array.shape:
            continue
        if oddity.condition == "big integer":
            if _has_ties(call) and (k or short_name(call.api).startswith("arg")):
                continue  # they may go either way
            # NumPy wraps around too, which its answer in float64 shows.
            known = (wanted.dtype == value.array.dtype) & (wanted.dtype.kind != "f")
            known = known & (np.isclose(wanted, precise, 1e-6, 64) | (wanted.dtype == bool))
        elif wanted.dtype.kind in "iu":
            continue  # ties may go either way
        elif oddity.is_finite:  # where NumPy overflows too, there is no answer to hold Paddle to
            known = ~measure.differing(precise, wanted, value.dtype) & np.isfinite(precise)
        else:  # inf - inf and inf * 0 are often a formula's doing, and not the function's
            is_moot = np.isnan(wanted) & (np.isinf(value.array) | (not judge.is_twin))
            known = ~is_moot | (oddity.condition == "nan")
        yield from measure.expectation(WRONG_RESULT, subject, wanted, value, f"by {judge.name}", known)


def _has_ties(call: Call) -> bool:
    return any(len(np.unique(array)) < array.size for array in arrays_for(call)[:1])


def _against_rule(program: Program, wanted: list[Array], seen: Observation) -> Iterator[Expectation]:
    """Only where the inputs and the result are finite, since conventions differ on the rest."""
    finite = np.isfinite(seen.results[0])
    for array in arrays_for(program.call):
        finite = finite & np.isfinite(array)
    for i, value in seen.gradients.items():
        if value.shape == np.shape(finite) == wanted[i].shape:
            known = finite & (np.abs(wanted[i]) < 1e30)
            yield from Measure().expectation(
                WRONG_GRADIENT, Subject("gradient", i), wanted[i], value, "by NumPy", known
            )


def _judge_slopes(trial: Trial, oddity: Oddity, lab: Lab) -> None:
    program, seen = trial.program, lab.observe(trial)
    if seen.error or any(output.dtype == "float32" for output in seen.outputs):
        return
    try:
        broken = broken_slopes(lab, program, seen, list(seen.gradients), WRONG_GRADIENT)
        ordinary = replace(program, call=oddity.ordinary.in_double)
        # A gradient that is wrong anywhere, or at zero, is for `gradient` to report.
        if broken and not broken_slopes(lab, ordinary, lab.reference(ordinary), list(seen.gradients), ""):
            lab.hold(trial.expecting(broken))
    except NotRun:
        return  # some thresholds lie outside its domain
