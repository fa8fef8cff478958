"""A saved model gives other values in the predictor than eager mode gives, or kills the predictor.

Each call is saved with its later inputs as weights, and run with oneDNN and the passes on and off. So are
short chains that the fusion passes match, such as a convolution and an activation, in both layouts. A call
that is wrong as a static program already is for `static` to report. It needs Paddle 3.0 or later, and the
CPU.

Remedy: make the oneDNN kernel honour the attribute, or make the pass leave alone what it cannot express.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model.call import Call
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import falls_short, same_results
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Deployment, Program, Static
from opvet.probe.model.settings import Settings
from opvet.target.messages import IDENTITY_MODEL, NO_WEIGHTS_FILE, UNUSED_FEED

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_FED_DTYPES = {"float32", "float64", "int64", "int32", "bool"}  # what the predictor takes and gives
_COMPUTES_NOTHING = "the predictor refuses a model that computes nothing"
_DEFAULT = Deployment()
_SWEPT: tuple[Deployment, ...] = (Deployment(passes=False),)
_OTHERS = (*_SWEPT, Deployment(onednn=False), Deployment(onednn=False, passes=False))


@dataclass(frozen=True)
class InPredictor(Check):
    name = "inference"
    rank = 150
    yields_lead = True
    builds_graphs = True

    deployment: Deployment = _DEFAULT
    if_onednn_has_it: bool = False  # or it runs the very kernel that a static program does

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if operator.in_place or (operator.is_wrapper and not settings.thorough):
            return
        variants = [v for v in operator.variants if v.kind != "dtype" and v.computes]
        for variant in variants:
            program = operator.program_of(variant).forward
            is_first = variant is variants[0]
            yield Case(
                cls(if_onednn_has_it=not (settings.thorough or (is_first and variant.is_compound))), program
            )
            if is_first:
                others = _OTHERS if settings.thorough else _SWEPT
                others += (Deployment(weights=False),) if len(variant.call.tensors) > 1 else ()
                yield from (Case(cls(other, not settings.thorough), program) for other in others)
        for chain in operator.chains:
            if settings.thorough or chain.api == operator.api:
                program = Program(replace(chain, seed=settings.seed))
                yield Case(cls(), program)
                if settings.thorough or not _ends_in_activation(chain):  # only oneDNN's passes fuse those
                    yield Case(cls(Deployment(onednn=False)), program)

    def examine(self, program: Program, lab: Lab) -> None:
        if lab.settings.device != "cpu" or not lab.has_static_programs():
            raise NotRun("the predictor is probed on the CPU, from Paddle 3.0 on")
        require_repeatable(program)
        eager = lab.attempt(program)
        if eager.error and program.call.inner_calls:
            return  # that tail does not fit that head
        eager = lab.reference(program)
        if self.if_onednn_has_it and lab.onednn_kernels().isdisjoint(eager.kernels):
            return
        dtypes = {spec.dtype for spec in program.call.tensors} | {output.dtype for output in eager.outputs}
        if not dtypes <= _FED_DTYPES:
            raise NotRun("the predictor cannot take or give its dtype")
        expect = same_results("gives a wrong result", eager.results)
        built = replace(program, static=Static(), outputs=eager.outputs)
        native = lab.attempt(built)
        if falls_short(native, expect):
            raise NotRun("it does not work as a static program")
        if set(native.ops) <= {"data"}:
            raise NotRun(_COMPUTES_NOTHING)
        trial = _trial(replace(built, static=Static(deployment=self.deployment))).expecting(expect)
        if _fails(trial, lab):
            if program.call.inner_calls and _head_fails_alone(program.call, self.deployment, lab):
                raise NotRun("the first operator of the chain fails alone")
            trial = _with_least_switched_on(trial, lab)
        if program.call.inner_calls:
            trial = replace(trial, cause=_cause_in_chain(program.call))
        _require_saved_and_loaded(trial, lab)
        lab.insist(trial)  # the predictor chooses its kernels, so a limit of one is no excuse

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.deployment is not None


def _trial(program: Program) -> Trial:
    assert program.deployment is not None
    when = "in the predictor" + (" with oneDNN" if program.deployment.onednn else "")
    return Trial(program, when=when, expected="what eager mode gives", condition="predictor")


def _require_saved_and_loaded(trial: Trial, lab: Lab) -> None:
    """These refusals are about a model that hardly anyone would save."""
    program, error = trial.program, lab.observe(trial).error
    message = error.message if error else ""
    if UNUSED_FEED in message:
        raise NotRun("a model cannot be saved with an input that it does not read")
    if IDENTITY_MODEL in message:
        raise NotRun(_COMPUTES_NOTHING)
    if NO_WEIGHTS_FILE in message and not any(map(program.is_weight, range(len(program.call.tensors)))):
        raise NotRun("this predictor cannot load a model without weights")


def _ends_in_activation(chain: Call) -> bool:
    return len(chain.storages) == 1 and ".nn." in chain.api


def _cause_in_chain(call: Call) -> str:
    """One pass fuses every activation into a kernel, and one switch of layout serves a whole model."""
    options = [call.kwargs, *(link.kwargs for link in call.inner_calls)]
    if any(kwargs.get("data_format") == "NHWC" for kwargs in options):
        return "channels last"
    tail = "an activation" if _ends_in_activation(call) else call.api
    return f"{tail} after {call.inner_calls[-1].api}"


def _fails(trial: Trial, lab: Lab) -> bool:
    return falls_short(lab.observe(trial), trial.expect)


def _head_fails_alone(chain: Call, deployment: Deployment, lab: Lab) -> bool:
    link = chain.inner_calls[-1]
    head = Program(Call(link.api, link.args, link.kwargs, chain.seed))
    eager = lab.reference(head)
    seen = lab.attempt(replace(head, static=Static(deployment=deployment), outputs=eager.outputs))
    return falls_short(seen, same_results("", eager.results))


def _with_least_switched_on(trial: Trial, lab: Lab) -> Trial:
    """So that a finding blames oneDNN only where it takes oneDNN."""
    deployment = trial.program.deployment
    if not (deployment and deployment.onednn):
        return trial
    plainer = _trial(replace(trial.program, static=Static(deployment=replace(deployment, onednn=False))))
    plainer = plainer.expecting(trial.expect)
    return plainer if _fails(plainer, lab) else trial
