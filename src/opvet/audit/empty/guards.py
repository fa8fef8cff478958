"""What an early return for an empty tensor fails to do."""

from collections.abc import Iterator
from typing import NamedTuple

from opvet.audit.empty.names import is_kernel, is_parameter
from opvet.audit.empty.state import EarlyReturn, Fault, Guard, ZeroHazard
from opvet.audit.empty.tensors import Confidence, KernelTensors
from opvet.audit.empty.values import ANY_AXIS, CONSIDERED, LOCAL, SCALAR, WHOLE, Extent, Extents
from opvet.source.syntax import Node

# The likeliest first. Later axes are heights, heads and the like, which shape inference tends to check.
_AXES_THAT_CAN_BE_ZERO = (WHOLE, "0", ANY_AXIS, "-1", "-2", "1")


class UnguardedWork(NamedTuple):
    hazard: ZeroHazard
    extent: Extent  # the size whose being zero most likely sets off the hazard
    confidence: Confidence


class UnprotectedWork(NamedTuple):
    guard: Guard
    tested: str
    empty: str
    hazard: ZeroHazard
    confidence: Confidence


class SkippedOutput(NamedTuple):
    guard: Guard
    tested: str
    output: str
    skipped_work: Node
    is_allocated: bool
    has_elements: bool
    returns_too_early: bool  # the guard takes the result to be empty with its input
    confidence: Confidence


def _owners(extents: Extents) -> list[str]:
    return sorted({extent.owner for extent in extents if extent.axis != SCALAR and extent != CONSIDERED})


def unguarded_work(tensors: KernelTensors) -> Iterator[UnguardedWork]:
    """Work that no test of any tensor's size comes before."""
    own, home = [*tensors.summary.inputs, *tensors.summary.outputs], tensors.function.path
    for hazard in tensors.summary.hazards:
        # A kernel in another file answers for itself.
        elsewhere = any(is_kernel(step.function) and step.function.path != home for step in hazard.path)
        if elsewhere or CONSIDERED in hazard.facts or hazard.fault is Fault.COPY:
            continue
        extents = [e for e in hazard.extents if e.owner in own and e.axis in _AXES_THAT_CAN_BE_ZERO]
        if any(extent.owner.startswith(LOCAL) for extent in hazard.extents):
            # The tensor that is made here decides the size; the others give only their inner axes.
            extents = [extent for extent in extents if extent.axis in (WHOLE, "0")]
        if hazard.fault is Fault.VENDOR:  # only a zero length is known to be refused
            extents = [extent for extent in extents if extent.axis == WHOLE]
        if hazard.fault is Fault.ELEMENT:  # the result may have been reduced to one element on that path
            extents = [extent for extent in extents if not tensors.is_result_gradient(extent.owner)]
        extents.sort(key=lambda e: (_AXES_THAT_CAN_BE_ZERO.index(e.axis), own.index(e.owner)))
        likeliest = max(extents, key=tensors.can_be_zero, default=None)
        if likeliest and (confidence := tensors.can_be_zero(likeliest)):
            yield UnguardedWork(hazard, likeliest, confidence)


def unprotected_work(tensors: KernelTensors) -> Iterator[UnprotectedWork]:
    """For each tensor that can be empty though every guard was passed, the first work that fails."""
    summary, seen = tensors.summary, set()
    for hazard in summary.hazards:
        guards = [early.guard for early in summary.early_returns if early.guard.tested <= hazard.facts]
        tested = _owners(hazard.facts)
        full = [name for name in tested if not is_parameter(name)] or tested
        if not (guards and full):
            continue
        for extent in sorted(e for e in hazard.extents if e.axis in (WHOLE, "0")):
            empty = extent.owner
            confidence = min(tensors.can_be_empty_alone(empty, name) for name in full)
            if confidence and empty not in seen and tensors.can_be_zero(extent):
                seen.add(empty)
                yield UnprotectedWork(guards[-1], _owners(guards[-1].tested)[0], empty, hazard, confidence)


def skipped_outputs(tensors: KernelTensors) -> Iterator[SkippedOutput]:
    """Outputs that an early return leaves unfinished, and that the rest of the function would finish."""
    seen = set()
    for early in tensors.summary.early_returns:
        for output in tensors.summary.outputs:
            if output in early.written or (early.guard.node, output) in seen:
                continue
            if skipped := _skipped(tensors, early, output):
                seen.add((early.guard.node, output))
                yield skipped


def _skipped(tensors: KernelTensors, early: EarlyReturn, output: str) -> SkippedOutput | None:
    guard, summary = early.guard, tensors.summary
    allocation, write = (
        node if node and node.start >= guard.node.end else None
        for node in (summary.allocations.get(output), summary.writes.get(output))
    )
    if not (allocation or write):
        return None
    own = (*summary.inputs, *summary.outputs)
    tested = _owners(frozenset(e for e in guard.tested if e.owner in own and tensors.can_be_zero(e)))
    if not tested:
        return None
    likeliest = max(tested, key=lambda name: _has_elements_without(tensors, early, output, name))
    has_elements = _has_elements_without(tensors, early, output, likeliest)
    is_allocated = output in early.allocated
    if allocation and not is_allocated:
        work, confidence = allocation, Confidence.STRONG
    else:
        work, confidence = write or guard.node, has_elements if write else Confidence.NONE
    if not (confidence := min(confidence, tensors.must_be_filled(output))):
        return None
    allocates_in_guard = is_allocated and output not in guard.allocated
    is_fixed = output in early.fixed_size or (not is_allocated and tensors.has_fixed_size(output))
    knows_better = tensors.is_backward or allocates_in_guard or is_fixed
    too_early = bool(has_elements) and not knows_better
    return SkippedOutput(
        guard, likeliest, output, work, is_allocated, bool(has_elements), too_early, confidence
    )


def _has_elements_without(tensors: KernelTensors, early: EarlyReturn, output: str, empty: str) -> Confidence:
    """Whether `output` can have elements when the function returns because `empty` has none."""
    summary = tensors.summary
    # A helper's caller may have dealt with the case where the output has elements.
    if Extent(empty) not in early.guard.tested or not is_kernel(tensors.function):
        return Confidence.NONE
    is_scalar = summary.has_one_element(output) and not tensors.is_backward
    if output in early.fixed_size or (is_scalar and empty in summary.inputs):
        return Confidence.STRONG
    return tensors.can_be_empty_alone(empty, output)
