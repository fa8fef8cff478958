"""An operator, a layer, an optimizer or a distribution disagrees with PyTorch.

Values and gradients are compared over options in pairs, sizes of 1, operands that broadcast, and the values
of `special`. A mapping is trusted only once it agrees on the API's ordinary examples. Where the two differ,
NumPy, float64 or finite differences decide if they can, and what stays open is a warning. A call that either
side refuses is not judged. The peer of a sparse tensor or a sparse gradient is its dense form, which needs
no PyTorch.

Remedy: compare with the documentation. If the difference is by design, say so there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.call import Call, is_optimizer, short_name
from opvet.probe.model.case import Case, Check, Level, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import Expectation, same_results
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.operator import Operator, without_plumbing
from opvet.probe.model.peer import PeerQuestion, Signature
from opvet.probe.model.program import ANY_STAGE, RESIZED, Program
from opvet.probe.model.settings import Settings
from opvet.probe.worker import grids
from opvet.probe.worker.dense_twin import dense_twin
from opvet.probe.worker.differences import Measure, is_elementwise
from opvet.probe.worker.numpy_judge import judge_for
from opvet.probe.worker.slopes import broken_slopes
from opvet.probe.worker.specials import Oddity, in_float64, special_reals
from opvet.target.messages import is_broadcast_mismatch

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_DTYPES = ("float32", "float64", "complex64", "int64")
_MOST_EXAMPLES, _MOST_FORMS = 3, 3
_WRONG_RESULT, _WRONG_GRADIENT = "gives a wrong result", "gives a wrong gradient"


@dataclass(frozen=True)
class Peer(Check):
    name = "peer"
    rank = 170
    yields_lead = True

    signature: Signature | None = None  # without one, the peer is the call's dense form
    examples: tuple[Program, ...] = ()  # on which the mapping earns its trust
    numpy: str = ""
    when: str = ""
    oddity: Oddity | None = None

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        variants = [
            v for v in operator.own_variants() if v.kind != "dtype" or v.call.tensors[0].dtype in _DTYPES
        ]
        for variant in variants:
            if not variant.call.is_complex and dense_twin(variant.call):
                yield Case(cls(), Program(variant.call))
        variants = [v for v in variants if not (v.call.is_sparse or v.call.kwargs.get("sparse"))]
        if (
            not variants
            or not operator.api.startswith("paddle.")
            or (operator.twin and not settings.thorough)
        ):
            return
        programs = [replace(v.program, magnitudes=operator.magnitudes_of(v)) for v in variants]
        examples = [p.forward for p, v in zip(programs, variants) if v.kind == "example"][:_MOST_EXAMPLES]
        examples += _moments_of(examples[0].call) if examples else []
        check = cls(Signature(operator.parameters, operator.defaults), tuple(examples), operator.numpy)
        yield from (Case(check, program) for program in programs[: None if settings.peer else 1])
        if not settings.peer or (operator.is_wrapper and not settings.thorough):
            return
        lead = programs[0]
        for call in grids.option_pairs(replace(operator, variants=tuple(variants))):
            yield Case(check, replace(lead, call=call, wrt=call.trainable_inputs if lead.wrt else ()))
        forms = [programs[variants.index(v)] for v in operator.distinct_variants() if v in variants]
        for program in (p for p, variant in zip(programs, variants) if variant.kind == "option"):
            yield from (
                Case(check, replace(program, call=call).forward)
                for call in grids.other_sizes(program.call, operator)
            )
        for program in forms if settings.thorough else forms[:_MOST_FORMS]:
            for when, call in grids.neighbours(program.call, operator):
                yield Case(replace(check, when=when), replace(program, call=call))
            for oddity, call in special_reals(program.call, operator) if _is_function(program.call) else ():
                yield Case(replace(check, when=oddity.when, oddity=oddity), replace(program, call=call))

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        if self.signature is None:
            _against_dense(program, lab)
            return
        if not self._is_mapped(program, lab):
            return
        if self._ask(program.forward, lab).error:
            return
        if self.when and not self.oddity and lab.attempt(program.forward, RESIZED).error:
            return  # Paddle need not take other sizes, and a death on them is for `invalid` to report
        trial = Trial(
            program.forward,
            may_refuse=ANY_STAGE,
            when=self.when,
            expected="what PyTorch gives",
            condition=self.oddity.condition if self.oddity else None,
        )
        if error := lab.hold(trial).error:
            if not self.when and is_broadcast_mismatch(error.summary) and self._is_compound(lab):
                # The API has taken these options, and its own operands then do not fit each other.
                lab.hold(replace(trial, may_refuse=(), severity="warning"))
            return
        if self._differences(program.forward, lab):
            self._judge_results(trial, lab)
        elif program.wrt:
            self._judge_gradients(trial.of(program), lab)

    def _is_mapped(self, program: Program, lab: Lab) -> bool:
        known = [
            each for each in self.examples if not (lab.attempt(each).error or self._ask(each, lab).error)
        ]
        agreeing = [example for example in known if self._agrees(example, lab)]
        if known and 2 * len(agreeing) >= len(known):
            return self.oddity is None or self._agrees(
                replace(program.forward, call=self.oddity.ordinary), lab
            )
        if program.forward in self.examples:
            reason = "means something else" if known else "is missing, or takes other arguments"
            raise NotRun(f"PyTorch's function of that name {reason}")
        return False

    def _is_compound(self, lab: Lab) -> bool:
        return len(without_plumbing(lab.attempt(self.examples[0]).kernels)) > 2

    def _agrees(self, program: Program, lab: Lab) -> bool:
        theirs, ours = self._ask(program, lab), lab.attempt(program)
        return not (theirs.error or ours.error) and not self._differences(program, lab)

    def _ask(self, program: Program, lab: Lab) -> Observation:
        assert self.signature is not None
        outputs = lab.attempt(program).outputs if program.wrt else ()
        return lab.ask_peer(PeerQuestion(replace(program, outputs=outputs), self.signature))

    def _differences(self, program: Program, lab: Lab) -> list[Subject]:
        """Among the results, or for a program with a backward step, among the gradients."""
        theirs, ours = self._ask(program, lab), lab.attempt(program)
        kind = "gradient" if program.wrt else "result"
        has_ties = self.oddity is not None or not any(spec.floating for spec in program.call.tensors)
        return [
            subject
            for subject, value in ours.values.items()
            if subject.kind == kind
            and subject in theirs.values
            and value.array is not None
            and not (has_ties and _may_break_ties(program.call, subject, theirs))
            and not self._measure(program, ours).agrees(theirs.values[subject].array, value)
        ]

    def _measure(self, program: Program, seen: Observation) -> Measure:
        return Measure(any_non_finite=not is_elementwise(program.call, seen) or bool(program.wrt))

    def _judge_results(self, trial: Trial, lab: Lab) -> None:
        program = trial.program
        if self.oddity and not self.oddity.is_finite and ".linalg." in program.call.api:
            return  # LAPACK leaves open what comes of them
        ours, theirs = lab.attempt(program), self._ask(program, lab)
        judge = judge_for(self.numpy, self.oddity.ordinary if self.oddity else self.examples[0].call, lab)
        by_numpy = (judge.answer(program.call) if judge and not program.magnitudes else None) or []
        measure = self._measure(program, ours)
        for subject in self._differences(program, lab):
            value, wanted, k = ours.values[subject], theirs.values[subject], subject.index
            if k < len(by_numpy) and measure.agrees(by_numpy[k], value):
                continue
            if k < len(by_numpy) and measure.agrees(by_numpy[k], wanted):
                self._hold(trial, subject, "error", "by PyTorch and NumPy", lab)
            else:
                self._let_float64_decide(trial, subject, lab)

    def _judge_gradients(self, trial: Trial, lab: Lab) -> None:
        program = trial.program
        ours = lab.attempt(program, self.when)
        if ours.error or ours.gradients.keys().isdisjoint(self._ask(program, lab).gradients):
            raise NotRun("its results agree, but only one side gives a gradient")
        differing = self._differences(program, lab)
        if differing and self.oddity:
            ordinary = replace(program, call=self.oddity.ordinary)
            if (
                self.oddity.condition != "magnitude"
                or lab.attempt(ordinary).error
                or self._differences(ordinary, lab)
            ):
                return  # conventions differ on NaN, on the infinities and at a kink
            for subject in differing:
                if np.isfinite(np.asarray(self._ask(program, lab).values[subject].array)).all():
                    self._let_float64_decide(trial, subject, lab)
        elif differing:
            # Two answers are both right at a kink, so finite differences decide.
            exact = program.in_double
            seen = lab.reference(exact)
            if all(output.dtype not in ("float32", "complex64") for output in seen.outputs):
                inputs = [subject.index for subject in differing]
                lab.hold(trial.of(exact).expecting(broken_slopes(lab, exact, seen, inputs, _WRONG_GRADIENT)))

    def _let_float64_decide(self, trial: Trial, subject: Subject, lab: Lab) -> None:
        program = trial.program
        exact = replace(program, call=in_float64(program.call))
        measure, wanted = (
            self._measure(program, lab.attempt(program)),
            self._ask(program, lab).values[subject],
        )
        if exact != program and subject in (ours := lab.attempt(exact).values):
            theirs = self._ask(exact, lab).values.get(subject)
            if theirs and not measure.agrees(theirs.array, wanted):
                return  # PyTorch's own answer depends on the precision
            if theirs and measure.agrees(ours[subject].array, wanted) and wanted.dtype == "float32":
                self._hold(trial, subject, "error", "by PyTorch, and by Paddle in float64", lab)
                return
        if wanted.shape != lab.attempt(program).values[subject].shape:
            self._hold(trial, subject, "warning", "by PyTorch", lab)
            return
        is_finite = np.isfinite(np.asarray(lab.attempt(program).values[subject].array))
        if subject.kind == "gradient" and is_finite.all():
            return  # it may be at a kink
        spreads = self.oddity and not self.oddity.is_finite and measure.any_non_finite
        if not (
            spreads and (is_finite <= np.isfinite(np.asarray(wanted.array))).all()
        ):  # a NaN may reach further
            self._hold(trial, subject, "warning", "by PyTorch", lab)

    def _hold(self, trial: Trial, subject: Subject, severity: Level, source: str, lab: Lab) -> None:
        ours, theirs = lab.attempt(trial.program), self._ask(trial.program, lab).values[subject]
        fault = _WRONG_GRADIENT if subject.kind == "gradient" else _WRONG_RESULT
        fault = fault if severity == "error" else f"gives another {subject.kind} than PyTorch"
        if theirs.shape != ours.values[subject].shape:
            fault = "gives another shape than PyTorch"
        expect: list[Expectation] = self._measure(trial.program, ours).expectation(
            fault, subject, theirs.array, ours.values[subject], source
        )
        lab.hold(replace(trial, expect=expect, severity=severity))


def _is_function(call: Call) -> bool:
    return not (call.inner_calls or is_optimizer(call.api))


def _may_break_ties(call: Call, subject: Subject, theirs: Observation) -> bool:
    """Whether this result may hold indices of equal elements, which either side may order as it likes."""
    is_index = subject.index > 0 or short_name(call.api).startswith("arg") or call.tensors[0].floating
    return is_index and subject.kind == "result" and theirs.values[subject].dtype.startswith("int")


def _moments_of(call: Call) -> list[Program]:
    """Where a distribution's mean and variance agree, its parameters mean the same for all its methods."""
    if not (call.is_method and call.inner_calls):
        return []
    owner = call.api.rpartition(".")[0]
    return [Program(Call(f"{owner}.{name}", call.args[:1], seed=call.seed)) for name in ("mean", "variance")]


def _against_dense(program: Program, lab: Lab) -> None:
    twin: Call | None = dense_twin(program.call)
    if twin is None:
        return
    dense = lab.attempt(Program(twin))
    if dense.error:
        raise NotRun("its dense form is refused")
    trial = Trial(program, may_refuse=ANY_STAGE, expected="what the dense form gives")
    # A sparse result keeps the axes of size 1 that its storage needs.
    wanted = [
        array.reshape(shape) if array.ndim < 2 and array.size == math.prod(shape) else array
        for array, shape in zip(dense.results, lab.observe(trial).shapes)
    ]
    lab.hold(trial.expecting(same_results("differs from its dense form", wanted)))
