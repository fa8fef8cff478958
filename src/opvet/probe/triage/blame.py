"""What is at fault in a failure: its kernels, by their names in the live registry, or its Python."""

import re
from dataclasses import replace
from typing import NamedTuple

from opvet.probe.engine.catalog import Build
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.case import Trial
from opvet.probe.model.codec import loads
from opvet.probe.model.expectations import LacksOp
from opvet.probe.model.failure import Failure, Place
from opvet.probe.model.inspection import INSPECTION_MARK, STAGE_MARK, Inspect, Inspection
from opvet.probe.model.operator import without_plumbing
from opvet.probe.model.program import Program, Static
from opvet.probe.triage.suspects import has_skipped_kernel, is_about_backward, is_python_at_fault
from opvet.target.messages import kernels_in_log, missing_kernel, stack_in


class _Sight(NamedTuple):
    launches: dict[str, list[str]]  # by stage, in order
    inspection: Inspection


def blamed(worker: Worker, build: Build, failure: Failure) -> Failure:
    program, eager_form = failure.trial.program, replace(_eager_form(failure), magnitudes=())
    # Symbols take long to find, and a damaged heap can hang the search.
    has_stack = failure.kind == "raises" or (failure.kind == "signal" and not failure.is_abort)
    traced = has_stack and not missing_kernel(failure.happened)
    is_own_form = not (program.static or program.to_static or program.shapes)
    side = failure.overrun or "end"
    eager = _inspect(worker, Inspect(Trial(eager_form), traced and is_own_form, side))
    own = eager.inspection
    if program.to_static or (program.static and traced):
        own = _inspect(worker, Inspect(Trial(program), traced, side)).inspection
    guilty = _guilty_kernels(build, failure, eager.launches)
    failure = replace(
        failure,
        guilty=_with_faulty_rules(worker, failure, guilty),
        stack=own.stack,
        method=eager.inspection.method,
        misinferred=_is_misinferred(worker, failure, eager.inspection),
    )
    place = _python_place(failure, own, eager.launches.get("forward", []))
    return replace(failure, places=tuple(dict.fromkeys([*failure.places, *filter(None, [place])])))


def _guilty_kernels(build: Build, failure: Failure, launches: dict[str, list[str]]) -> tuple[str, ...]:
    """One kernel where a step broke off. For a wrong value, those that worked on it."""
    live = set(build.described.kernels)
    rules = [expectation.op for expectation in failure.trial.expect if isinstance(expectation, LacksOp)]
    if failure.case.program.call.is_sparse:  # the log has the dense kernels that made its operands
        names = [f"{name}_grad" if is_about_backward(failure) else name for name in failure.launched]
        return tuple(name for name in names if name in live)
    if named := [name for name in (*rules, missing_kernel(failure.happened)) if name in live]:
        return (named[0],)
    logged = {stage: [name for name in names if name in live] for stage, names in launches.items()}
    forward = logged.get("forward", [])
    if not without_plumbing(forward):  # a shortcut for empty tensors may skip the kernel that it stands for
        forward = [name for name in failure.launched if name in live] or forward
    suspects = without_plumbing(forward)
    if is_about_backward(failure):
        # A grad node can break off before it chooses its kernel, or pass the gradient on with none.
        grad_kernels = [f"{name}_grad" for name in forward if f"{name}_grad" in live]
        backward = without_plumbing(logged.get("backward") or grad_kernels)
        suspects = [name for name in backward if "_grad" in name] or backward or suspects
    if failure.is_custom:  # a user's C++ op is not in the registry
        return tuple(dict.fromkeys(suspects))
    broke_off = failure.kind != "wrong" and failure.trial.program.static is None
    if broke_off and failure.op in live and without_plumbing([failure.op]):
        return (failure.op,)
    suspects = suspects or logged.get("backward" if failure.in_backward else "forward") or forward
    return tuple(suspects[-1:] if broke_off else dict.fromkeys(suspects))


def _with_faulty_rules(worker: Worker, failure: Failure, suspects: tuple[str, ...]) -> tuple[str, ...]:
    """Of the ops in a decomposed program, those that fail it when the others stay whole."""
    if not failure.is_decomposed or len(suspects) < 2:
        return suspects

    def passes(undecomposed: list[str]) -> bool:
        return _inspect(worker, Inspect(failure.trial, undecomposed=tuple(undecomposed))).inspection.passed

    faulty = [name for name in suspects if not passes([other for other in suspects if other != name])]
    # Unless these explain the whole failure, another op has a part in it.
    return tuple(faulty) if faulty and len(faulty) < len(suspects) and passes(faulty) else suspects


def _is_misinferred(worker: Worker, failure: Failure, eager: Inspection) -> bool:
    """Whether a static program declares the same wrong shape, before any kernel has run."""
    program = failure.trial.program
    if not (failure.has_wrong_shape and program.is_plain and failure.stage == "results") or program.views:
        return False
    declared = _inspect(worker, Inspect(Trial(replace(program.direct, static=Static(runs=False)))))
    return bool(eager.shapes) and declared.inspection.shapes == eager.shapes


def _python_place(failure: Failure, seen: Inspection, launched: list[str]) -> Place | None:
    # Later stages raise in Paddle's machinery, whichever op is at fault.
    if seen.raised_at and (failure.is_custom or (failure.stage == "forward" and not failure.is_decomposed)):
        return seen.raised_at
    if failure.trial.program.to_static and seen.diverter:
        return seen.diverter
    if failure.is_custom:
        return seen.definition
    at_fault = is_python_at_fault(failure, launched, reads_layout=seen.reads_layout)
    return (seen.delegate or seen.definition) if at_fault or has_skipped_kernel(failure, launched) else None


def _eager_form(failure: Failure) -> Program:
    """Only eager calls log their kernels, and small inputs launch the same ones as huge inputs."""
    program = failure.trial.program
    if program.static or program.to_static or program.shapes:
        return (
            failure.case.program
            if failure.case.program.is_plain
            else replace(program, static=None, shapes=(), amp=None)
        )
    return replace(program, rounds=1)


def _inspect(worker: Worker, request: Inspect) -> _Sight:
    worker.refresh()
    try:
        worker.ask(request)
        log = worker.read_log()
    except Death as death:
        log = death.log
    worker.refresh()  # it would go on logging
    written = re.findall(rf"^{INSPECTION_MARK}(.+)\n", log, re.MULTILINE)
    inspection = loads(written[-1]) if written else Inspection()
    launches = {part.split()[0]: kernels_in_log(part) for part in log.split(STAGE_MARK)[1:]}
    return _Sight(launches, replace(inspection, stack=inspection.stack or stack_in(log)))
