"""The kernels at fault in a failure, by their names in the live registry."""

import re
from dataclasses import replace

from opvet.probe.engine.catalog import Build
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.expectations import LacksOp
from opvet.probe.model.failure import Failure
from opvet.probe.model.inspection import STAGE_MARK, Inspect
from opvet.probe.model.operator import without_plumbing
from opvet.probe.model.program import Program
from opvet.target.messages import kernels_in_log, missing_kernel


def blamed(worker: Worker, build: Build, failure: Failure) -> Failure:
    return replace(failure, guilty=_guilty_kernels(worker, build, failure))


def _guilty_kernels(worker: Worker, build: Build, failure: Failure) -> tuple[str, ...]:
    """One kernel where a step broke off. For a wrong value, those that worked on it."""
    live = set(build.described.kernels)
    rules = [expectation.op for expectation in failure.trial.expect if isinstance(expectation, LacksOp)]
    if named := [name for name in (*rules, missing_kernel(failure.happened)) if name in live]:
        return (named[0],)
    program = replace(_eager_form(failure), magnitudes=())
    logged = {
        stage: [name for name in names if name in live] for stage, names in _launches(worker, program).items()
    }
    forward = logged.get("forward", [])
    if not without_plumbing(forward):  # a shortcut for empty tensors may skip the kernel that it stands for
        forward = [name for name in failure.launched if name in live] or forward
    suspects = without_plumbing(forward)
    if _is_about_backward(failure):
        # A grad node can break off before it chooses its kernel, or pass the gradient on with none.
        grad_kernels = [f"{name}_grad" for name in forward if f"{name}_grad" in live]
        backward = without_plumbing(logged.get("backward") or grad_kernels)
        suspects = [name for name in backward if "_grad" in name] or backward or suspects
    if not failure.api.startswith("paddle."):  # a user's C++ op is not in the registry
        return tuple(dict.fromkeys(suspects))
    broke_off = failure.kind != "wrong" and failure.trial.program.static is None
    if broke_off and failure.op in live and without_plumbing([failure.op]):
        return (failure.op,)
    suspects = suspects or logged.get("backward" if failure.in_backward else "forward") or forward
    return tuple(suspects[-1:] if broke_off else dict.fromkeys(suspects))


def _is_about_backward(failure: Failure) -> bool:
    static = failure.trial.program.static
    if static and failure.stage == "run":  # one step runs both halves
        return static.decomposed == "backward" or bool(
            re.search("_grad|Grad", failure.happened + failure.frame)
        )
    return failure.in_backward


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


def _launches(worker: Worker, program: Program) -> dict[str, list[str]]:
    """By stage, in order."""
    worker.refresh()
    try:
        worker.ask(Inspect(program))
        log = worker.read_log()
    except Death as death:
        log = death.log
    worker.refresh()  # it would go on logging
    return {part.split()[0]: kernels_in_log(part) for part in log.split(STAGE_MARK)[1:]}
