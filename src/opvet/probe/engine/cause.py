"""Which failures one fix would mend. A cause is a finding's id."""

import re
from dataclasses import replace

from opvet.findings.model import finding_id
from opvet.probe.model.call import family
from opvet.probe.model.failure import Failure, fault_of
from opvet.probe.model.operator import without_plumbing
from opvet.probe.model.program import RESIZED
from opvet.target.messages import missing_kernel, operator_source

LOSS_REDUCTIONS = {"mean", "mean_all"}
# What memory from out of bounds looks like, where no guard page stops the read.
_UNGUARDED_SYMPTOMS = (
    ("error", "returns uninitialised memory"),
    ("error", "leaves a gradient uninitialised"),
    ("error", "gives a wrong result"),
    ("error", "gives a wrong gradient"),
    ("warning", "accepts an index out of range"),
)


def cause_of(failure: Failure) -> str:
    # A death keeps its id whether or not it recurs alone, which can be a matter of luck.
    severity = "error" if failure.is_death else failure.severity
    condition = filter(None, [failure.trial.condition])
    return finding_id(failure.case.check.home, severity, *_identity(failure), *condition)


def _identity(failure: Failure) -> tuple[str, ...]:
    owner = sole_kernel(failure) or _own_name(failure)
    if failure.is_death:
        # One kernel can die in several ways, and none may hide another.
        marks = {"backward": failure.in_backward, RESIZED: failure.trial.when == RESIZED}
        return failure.kind, _owner_of_death(failure), *(mark for mark, applies in marks.items() if applies)
    if kernel := missing_kernel(failure.happened):
        return "no kernel", kernel
    if failure.trial.cause:
        return "shared", failure.trial.cause
    if failure.kind == "raises" and (source := operator_source(failure.happened)):
        # The wording stands in for the line, which moves with every edit above it.
        return failure.fault, source, error_words(failure.happened)
    return failure.fault, owner


def error_words(summary: str) -> str:
    """How an error starts, without the names and numbers that differ from call to call."""
    return " ".join(re.findall(r"\b[a-z]+\b", summary)[:5])


def _owner_of_death(failure: Failure) -> str:
    # The frame comes second, since a damaged heap kills in any frame.
    return sole_kernel(failure) or failure.op.removesuffix("_grad") or failure.frame or _own_name(failure)


def _own_name(failure: Failure) -> str:
    """A distribution's method and a sparse operator share their short names with other APIs."""
    call = failure.case.program.call
    return call.api if call.inner_calls else family(call.api)


def released_ids(failure: Failure) -> set[str]:
    """The ids that opvet 0.1.0 may have given this failure, which its baselines hold."""
    check, own = failure.case.check.home, family(failure.api)
    if failure.trial.condition:
        return set()  # it asked no such question
    if failure.kind == "raises":
        # It went by the API and not the kernel, and never said "in backward" of a static program.
        if failure.trial.program.static:
            failure = replace(failure, fault=fault_of("raises", "forward"))
        ids = {cause_of(replace(failure, launched=()))}
        if failure.stage == "run":  # a program that reads a size out of range raises or dies, as luck has it
            ids.add(finding_id(check, "error", "signal", sole_kernel(failure) or own))
        return ids
    if failure.kind == "wrong":
        return {cause_of(failure)}
    if failure.trial.when == RESIZED:
        return set()  # it reported no such call
    # It often saw no frame, since only the damaged heap killed the process.
    owners = {_owner_of_death(failure), sole_kernel(failure) or own}
    ids = {finding_id(check, "error", failure.kind, owner) for owner in owners}
    if failure.overrun:
        ids |= {finding_id(check, *symptom, owner) for symptom in _UNGUARDED_SYMPTOMS for owner in owners}
    return ids


def sole_kernel(failure: Failure) -> str:
    """The one forward kernel that does the call's work, if there is one."""
    call = failure.case.program.call
    if call.is_custom:
        return ""  # a user's op is not among the kernels, and is the first suspect
    working = set(without_plumbing(failure.launched))
    reductions = {"sum"} if call.kwargs.get("reduction") == "sum" else LOSS_REDUCTIONS
    working = working - reductions or working
    return working.pop() if len(working) == 1 else ""


def likeness(failure: Failure) -> tuple[object, ...]:
    """The same for failures of one API that look alike, even where a death has left no frame."""
    if failure.is_death:
        condition = failure.trial.condition or failure.trial.when == RESIZED
        return failure.case.check.home, failure.fault, failure.happened, failure.launched, condition
    return (cause_of(failure),)
