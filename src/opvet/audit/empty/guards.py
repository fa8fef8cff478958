"""What an early return for an empty tensor fails to do."""

from collections.abc import Iterator
from typing import NamedTuple

from opvet.audit.empty.state import EarlyReturn, Fault, Guard, Summary, ZeroHazard
from opvet.audit.empty.tensors import KernelTensors, is_intermediate, is_kernel, is_parameter
from opvet.audit.empty.values import ANY_AXIS, CONSIDERED, LOCAL, SCALAR, WHOLE, Extent, Extents
from opvet.source.function import Function
from opvet.source.syntax import Node

# The likeliest first. Later axes are heights, heads and the like, which shape inference tends to check.
_AXES_THAT_CAN_BE_ZERO = (WHOLE, "0", ANY_AXIS, "-1", "-2", "1")


class UnprotectedWork(NamedTuple):
    guard: Guard
    tested: str
    empty: str
    hazard: ZeroHazard


class SkippedOutput(NamedTuple):
    guard: Guard
    tested: str
    output: str
    skipped_work: Node
    is_allocated: bool
    has_elements: bool
    returns_too_early: bool  # the guard takes the result to be empty with its input


def _tensors(extents: Extents) -> list[str]:
    return sorted({extent.owner for extent in extents if extent.axis != SCALAR and extent != CONSIDERED})


def unguarded_work(function: Function, summary: Summary) -> Iterator[tuple[ZeroHazard, Extent]]:
    """Work that no test of any tensor's size comes before, each with the likeliest way to fail it."""
    operator = KernelTensors(function, summary)
    if not summary.hazards or operator.never_gets_empty:
        return
    tensors = [name for name in (*summary.inputs, *summary.outputs) if not is_parameter(name)]
    for hazard in summary.hazards:
        # A kernel in another file answers for itself.
        elsewhere = any(
            is_kernel(step.function) and step.function.path != function.path for step in hazard.path
        )
        if elsewhere or CONSIDERED in hazard.facts or hazard.fault is Fault.COPY:
            continue
        extents = [e for e in hazard.extents if e.owner in tensors and e.axis in _AXES_THAT_CAN_BE_ZERO]
        if any(extent.owner.startswith(LOCAL) for extent in hazard.extents):
            # The tensor that is made here decides the size; the others give only their inner axes.
            extents = [extent for extent in extents if extent.axis in (WHOLE, "0")]
        if hazard.fault is Fault.VENDOR:  # only a zero length is known to be refused
            extents = [extent for extent in extents if extent.axis == WHOLE]
        if hazard.fault is Fault.ELEMENT:  # the result may have been reduced to one element on that path
            extents = [extent for extent in extents if not operator.is_result_gradient(extent.owner)]
        if extents:
            yield (
                hazard,
                min(extents, key=lambda e: (_AXES_THAT_CAN_BE_ZERO.index(e.axis), tensors.index(e.owner))),
            )


def unprotected_work(function: Function, summary: Summary) -> Iterator[UnprotectedWork]:
    """For each tensor that can be empty though every guard was passed, the first work that fails."""
    operator, seen = KernelTensors(function, summary), set()
    for hazard in summary.hazards:
        guards = [early.guard for early in summary.early_returns if early.guard.tested <= hazard.facts]
        for empty in _tensors(frozenset(e for e in hazard.extents if e.axis in (WHOLE, "0"))):
            full = [name for name in _tensors(hazard.facts) if not is_parameter(name)]
            if (
                guards
                and full
                and empty not in seen
                and all(operator.can_be_empty_alone(empty, f) for f in full)
            ):
                seen.add(empty)
                yield UnprotectedWork(guards[-1], _tensors(guards[-1].tested)[0], empty, hazard)


def skipped_outputs(function: Function, summary: Summary) -> Iterator[SkippedOutput]:
    """Outputs that an early return leaves unfinished, and that the rest of the function would finish."""
    operator, seen = KernelTensors(function, summary), set()
    for early in summary.early_returns:
        for output in summary.outputs:
            if (
                output in early.written
                or (early.guard.node, output) in seen
                or _needs_nothing(output, summary)
            ):
                continue
            if skipped := _skipped(function, summary, operator, early, output):
                seen.add((early.guard.node, output))
                yield skipped


def _needs_nothing(output: str, summary: Summary) -> bool:
    """`param_out` is `param`, updated in place."""
    return output.removesuffix("_out") in summary.inputs or is_intermediate(output)


def _skipped(
    function: Function, summary: Summary, operator: KernelTensors, early: EarlyReturn, output: str
) -> SkippedOutput | None:
    guard = early.guard
    allocation, write = (
        node if node and node.start >= guard.node.end else None
        for node in (summary.allocations.get(output), summary.writes.get(output))
    )
    is_scalar = summary.has_one_element(output) and not operator.is_backward
    tested = [name for name in _tensors(guard.tested) if name in (*summary.inputs, *summary.outputs)]
    # A helper's caller may have dealt with the case where the output has elements.
    alone = [
        name
        for name in tested
        if Extent(name) in guard.tested
        and is_kernel(function)
        and (
            output in early.fixed_size
            or (is_scalar and name in summary.inputs)
            or operator.can_be_empty_alone(name, output)
        )
    ]
    is_allocated = output in early.allocated
    work = (None if is_allocated else allocation) or (write if alone else None)
    if not (tested and work):
        return None
    allocates_in_guard = is_allocated and output not in guard.allocated
    too_early = bool(alone) and not (operator.is_backward or allocates_in_guard or output in early.fixed_size)
    return SkippedOutput(guard, (alone or tested)[0], output, work, is_allocated, bool(alone), too_early)
