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

from opvet.probe.model.call import Call, is_custom, is_optimizer
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import same_results
from opvet.probe.model.operator import Operator, is_compound
from opvet.probe.model.peer import ApiSignature
from opvet.probe.model.program import ANY_STAGE, RESIZED, Program
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import Settings
from opvet.probe.worker import grids
from opvet.probe.worker.dense_twin import dense_twin
from opvet.probe.worker.numpy_judge import judge_for
from opvet.probe.worker.peer.arbiter import Arbiter
from opvet.probe.worker.specials import Oddity, special_reals
from opvet.target.messages import is_broadcast_mismatch

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_DTYPES = ("float32", "float64", "complex64", "int64")
_MOST_EXAMPLES, _SWEPT_EXAMPLES, _MOST_FORMS = 3, 2, 2


@dataclass(frozen=True)
class Peer(Check):
    name = "peer"
    rank = 170
    yields_lead = True

    signature: ApiSignature | None = None  # without one, the peer is the call's dense form
    examples: tuple[Program, ...] = ()  # on which the mapping earns its trust
    numpy: str = ""
    when: str = ""
    oddity: Oddity | None = None

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        own = [v for v in operator.own_variants() if v.kind != "dtype" or v.call.tensors[0].dtype in _DTYPES]
        yield from (Case(cls(), Program(v.call)) for v in own if not v.call.is_complex and dense_twin(v.call))
        dense = [v for v in own if not (v.call.is_sparse or v.call.kwargs.get("sparse"))]
        if not dense or is_custom(operator.api) or (operator.twin and not settings.thorough):
            return
        operator = replace(operator, variants=tuple(dense))
        examples = [operator.program_of(v).forward for v in dense if v.kind == "example"][:_MOST_EXAMPLES]
        examples += _moments_of(dense[0].call)
        check = cls(ApiSignature(operator.parameters, operator.defaults), tuple(examples), operator.numpy)
        # Without PyTorch, one case is enough to say so.
        yield from (Case(check, operator.program_of(v)) for v in (dense if settings.peer else dense[:1]))
        if settings.peer and (settings.thorough or not operator.is_wrapper):
            yield from check._around(operator, settings)

    @classmethod
    def plan_as_made(cls, operator: Operator, usage: CallUsage) -> Iterator[Case]:
        signature = ApiSignature(operator.parameters, operator.defaults)
        check = cls(signature, operator.examples[:_MOST_EXAMPLES], operator.numpy)
        yield Case(check, operator.as_made.forward.contiguous)

    def _around(self, operator: Operator, settings: Settings) -> Iterator[Case]:
        """The calls near those that discovery has found."""
        lead, forms = operator.program_of(operator.variants[0]), operator.distinct_variants()
        for call in grids.option_pairs(operator, _MOST_EXAMPLES if settings.thorough else _SWEPT_EXAMPLES):
            yield Case(self, replace(lead, call=call, wrt=call.trainable_inputs if lead.wrt else ()))
        for program in (operator.program_of(v).forward for v in operator.variants if v.kind == "option"):
            for call in grids.other_sizes(program.call, operator):
                yield Case(self, replace(program, call=call))
        for variant in forms if settings.thorough else forms[:_MOST_FORMS]:
            program = operator.program_of(variant)
            for when, call in grids.neighbours(variant.call, operator):
                yield Case(replace(self, when=when), replace(program, call=call))
            if not (variant.call.inner_calls or is_optimizer(operator.api)):
                for oddity, call in special_reals(variant.call, operator):
                    # Conventions differ on the gradient at NaN, at an infinity and at a threshold.
                    special = replace(program if oddity.is_scaled else program.forward, call=call)
                    yield Case(replace(self, when=oddity.when, oddity=oddity), special)

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        if self.signature is None:
            _against_dense(program, lab)
            return
        arbiter, forward = Arbiter(lab, self.signature, self.oddity), program.forward
        if program.call.is_recorded:
            self._examine_as_made(program, arbiter)
            return
        if not self._is_mapped(forward, replace(arbiter, oddity=None)) or arbiter.theirs(forward).error:
            return
        if self.when and not self.oddity and lab.attempt(forward, RESIZED).error:
            return  # Paddle need not take other sizes, and a death on them is for `invalid` to report
        condition = self.oddity.condition if self.oddity else None
        trial = Trial(forward, (), ANY_STAGE, self.when, "what PyTorch gives", condition=condition)
        if error := lab.hold(trial).error:
            is_python = is_compound(lab.attempt(self.examples[0]).kernels)
            if not self.when and is_python and is_broadcast_mismatch(error.summary):
                # The API has taken these options, and its own operands then do not fit each other.
                lab.hold(replace(trial, may_refuse=(), severity="warning"))
        elif arbiter.differences(forward):
            ordinary = self.oddity.ordinary if self.oddity else self.examples[0].call
            arbiter.judge_results(trial, judge_for(self.numpy, ordinary, lab))
        elif program.wrt:
            arbiter.judge_gradients(trial.of(program))

    def _examine_as_made(self, program: Program, arbiter: Arbiter) -> None:
        """No other check judges most of these values, so a call that is not judged must say so."""
        if arbiter.theirs(program).error:
            raise NotRun("PyTorch has no function that takes this call")
        trial = Trial(program, may_refuse=ANY_STAGE, expected="what PyTorch gives")
        if arbiter.lab.hold(trial).error or not arbiter.differences(program):
            return
        if not self._is_mapped(program, arbiter):
            raise NotRun("PyTorch's function of that name means something else")
        arbiter.judge_results(trial, judge_for(self.numpy, self.examples[0].call, arbiter.lab))

    def _is_mapped(self, program: Program, arbiter: Arbiter) -> bool:
        known = [example for example in self.examples if arbiter.both_run(example)]
        if known and 2 * sum(map(arbiter.agree, known)) >= len(known):
            return self.oddity is None or arbiter.agree(replace(program, call=self.oddity.ordinary))
        if program in self.examples:
            reason = "means something else" if known else "is missing, or takes other arguments"
            raise NotRun(f"PyTorch's function of that name {reason}")
        return False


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
    trial = Trial(program, may_refuse=ANY_STAGE, expected="what the dense form gives")
    seen = lab.observe(trial)  # first, since a finding goes by the kernels of its case's first run
    dense = lab.attempt(Program(twin))
    if dense.error:
        raise NotRun("its dense form is refused")
    # A sparse result keeps the axes of size 1 that its storage needs.
    wanted = [
        array.reshape(shape) if array.ndim < 2 and array.size == math.prod(shape) else array
        for array, shape in zip(dense.results, seen.shapes)
    ]
    lab.hold(trial.expecting(same_results("differs from its dense form", wanted)))
