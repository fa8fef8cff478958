"""An operator's decomposition into primitives disagrees with its own kernels.

The compiler and higher-order gradients run the decomposed form, so the two must agree. The forward rule and
the backward rule are each tried, with static and dynamic shapes, on real input, with zeros, with inputs
frozen, and on complex input. The program's op list proves that something was decomposed. Where the gradients
differ, finite differences say which is wrong. A backward op that stays whole has no rule, which is a note.

Remedy: correct the rule in paddle/fluid/primitive, or write one and list it in the generator.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from opvet.probe.model import conditions
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import Expectation, HasShape, LacksOp, same_gradients, same_results
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Program, Static
from opvet.probe.model.settings import Settings
from opvet.probe.worker.slopes import broken_slopes, with_zeros

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_MOST_COMPOUND_FORMS = 2
_UNBUILT = "it cannot be built as a static program"
Part = Literal["backward", "all"]


@dataclass(frozen=True)
class Composite(Check):
    name = "composite"
    rank = 60
    builds_graphs = True

    ask: Literal["static", "dynamic", "zeros", "rule"]
    # The API's first program with the same kernels. It shows whether there is any rule to try.
    lead: Program

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if operator.is_wrapper and (operator.in_place or not settings.thorough):
            return  # a static program holds the ops of the API that it wraps
        if operator.is_compiled:
            return  # Paddle never decomposes a custom op
        counts: Counter[tuple[object, ...]] = Counter()
        leads: dict[tuple[object, ...], Program] = {}
        for variant in operator.variants:
            call = variant.call.in_double
            if not variant.computes or (variant.kind == "dtype" and not call.is_complex):
                continue
            program = Program(call, variant.gradients, magnitudes=operator.magnitudes_of(variant))
            form = (variant.kernels, call.is_complex)
            counts[form] += 1
            first = counts[form] == 1
            if variant.is_compound and (not first or len(counts) > _MOST_COMPOUND_FORMS):
                continue  # each of its ops has its options tried under its own API
            # A tensor in place of an attribute can give the static program other ops.
            lead = leads.setdefault((variant.kernels, bool(program.wrt), variant.has_tensor_option), program)
            yield Case(cls("static", lead), program)
            if not call.is_complex and (variant.kind != "option" or counts[form] % 2):
                yield Case(cls("dynamic", lead), program)
            if program.wrt and first and not call.is_complex and not variant.is_compound:
                yield Case(cls("rule", lead), program)
                yield Case(cls("zeros", lead), program)
                yield from (Case(cls("static", lead), each) for each in conditions.with_some_frozen(program))

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        if self.ask == "zeros":
            program = replace(program, call=with_zeros(program.call))
        eager = lab.reference(program)
        if self.ask == "rule":
            _require_rule(replace(program, magnitudes=()), lab)
            return
        for part in self._parts_with_rules(program, lab):
            trial = Trial(
                self._static(program, lab, part),
                when=self._when(program),
                expected="what the native op gives",
            )
            self._judge(trial, program, eager, lab)

    def _static(self, program: Program, lab: Lab, part: Part | Literal[""], *, runs: bool = True) -> Program:
        return _as_static(program, lab, Static(self.ask == "dynamic", part, runs))

    def _parts_with_rules(self, program: Program, lab: Lab) -> Iterator[Part]:
        """What is worth decomposing, as op lists prove."""
        for lead in (self.lead, program):
            native = lab.attempt(self._static(lead, lab, "", runs=False), self._when(lead))
            if not native.error or native.error.killed:
                break
        if native.error:
            raise NotRun(_UNBUILT + (" of dynamic shape" if self.ask == "dynamic" else ""))
        whole = lab.attempt(_as_static(lead, lab, Static(decomposed="all", runs=False)))
        if not whole.error and whole.ops == lab.attempt(_as_static(lead, lab, Static(runs=False))).ops:
            return
        has_forward_rule = whole.was_decomposed or (whole.error and whole.error.stage == "forward")
        if lead.wrt and not has_forward_rule:
            yield "backward"
            return
        if lead.wrt:
            backward = lab.attempt(self._static(lead, lab, "backward", runs=False), self._when(lead))
            if backward.error or backward.ops != native.ops:
                yield "backward"
        yield "all"

    def _judge(self, trial: Trial, program: Program, eager: Observation, lab: Lab) -> None:
        """Eager mode stands in for the native program, which runs only where the two disagree."""
        seen = lab.observe(trial)
        results = same_results("gives a wrong result when decomposed", eager.results)
        if not seen.error and not _broken([*results, *same_gradients("", eager)], seen):
            lab.hold(trial)
            return
        native_program = self._static(program, lab, "")
        native = lab.attempt(native_program, trial.when)
        if native.error:
            raise NotRun("it does not run as a static program")
        if lab.hold(trial).error:
            return
        if _broken(same_results("", native.results), seen):
            lab.hold(replace(trial, expect=results))
        shapes = [
            HasShape("gives a misshapen gradient when decomposed", Subject("gradient", i), value.shape)
            for i, value in native.gradients.items()
        ]
        # The rules that a 0-D input reaches all widen it to 1-D.
        lab.hold(replace(trial, expect=shapes, cause="" if program.call.tensors[0].shape else "0-D"))
        # Two answers are both right at a kink, so finite differences decide.
        differing = [broken.subject.index for broken in _broken(same_gradients("", native), seen)]
        sides = [(seen, "when", trial.program)]
        if not program.frozen:  # `gradient` reports what the native op then gets wrong
            sides.append((native, "unless", native_program))
        for side, words, shown in sides:
            expect = broken_slopes(
                lab, program, side, differing, f"gives a wrong gradient {words} decomposed"
            )
            lab.hold(replace(trial, program=shown, expect=expect))

    def _when(self, program: Program) -> str:
        when = {"dynamic": "with dynamic shapes", "zeros": "at zero"}
        return when.get(self.ask, "for complex input" if program.call.is_complex else "")

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.static is not None and not (program.amp or program.shapes)


def _as_static(program: Program, lab: Lab, static: Static) -> Program:
    return replace(program, static=static, outputs=lab.reference(program).outputs)


def _broken(expectations: list[Expectation], seen: Observation) -> list[Expectation]:
    return [expectation for expectation in expectations if expectation.violation(seen)]


def _require_rule(program: Program, lab: Lab) -> None:
    native = lab.attempt(_as_static(program, lab, Static(runs=False)))
    if native.error:
        raise NotRun(_UNBUILT)
    backward_ops = {op for op in native.ops if op.endswith("_grad")}
    if len(backward_ops) == 1:  # an API made of several ops leaves the note to the API of each
        (op,) = backward_ops
        decomposed = _as_static(program, lab, Static(decomposed="all", runs=False))
        rule = LacksOp(f"has no composite rule for {op}", Subject("gradient", program.wrt[0]), op)
        if not lab.attempt(decomposed).error:  # a rule that raises is another case's finding
            lab.hold(Trial(decomposed, [rule], severity="note", cause=op))
