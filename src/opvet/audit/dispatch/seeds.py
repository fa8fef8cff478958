"""Where a dispatch starts to widen: its kernels' offsets, and the findings that lead into them."""

from collections.abc import Iterable, Iterator

from opvet.audit.dispatch.offsets import OffsetSources, offsets_of
from opvet.audit.dispatch.plan import Dispatch
from opvet.audit.int32.analysis import Overflow
from opvet.audit.int32.hazards import ARGUMENT, LOOP, PRODUCT, Hazard, Usage
from opvet.audit.int32.remedy import start_at
from opvet.audit.widening.body import Body
from opvet.source.function import Function
from opvet.source.syntax import Node


def seeded(plan: Dispatch, overflows: Iterable[Overflow]) -> OffsetSources:
    sources = OffsetSources(plan)
    for kernel in plan.kernels:
        for offset in offsets_of(plan, kernel):
            sources.add(offset.body, offset.value)
        for body, launch in plan.callers(kernel):
            for grid in launch.children[1].children[:1] if launch.kind == "launch" else ():
                for count in _counts_divided(body, grid, set()):
                    sources.add(body, count)
    for overflow in overflows:
        for hazard in overflow.hazards:
            _start(plan, sources, hazard, is_cause=False)
        _add_kindred_products(plan, sources, overflow)
        for hazard in overflow.causes:
            _start(plan, sources, hazard, is_cause=True)
    return sources


def _counts_divided(body: Body, grid: Node, seen: set[Node]) -> Iterator[Node]:
    """What a launcher shares out among blocks. If that wraps, the 64-bit kernel gets too few of them."""
    for node in grid.walk():
        declared = body.declarations.get(node)
        if (node.kind, node.text) == ("binary", "/"):
            yield node.children[0]
        elif declared and declared not in seen:
            seen.add(declared)
            for store in body.stores(declared):
                yield from _counts_divided(body, store.value, seen) if store.value else ()


def _start(plan: Dispatch, sources: OffsetSources, hazard: Hazard, *, is_cause: bool) -> None:
    """Device code is widened by its offsets. What the analysis adds is where a launcher loses bits."""
    function, slot = hazard.function, next(iter(hazard.slots.values()), None)
    if function.on_device:
        if function in plan.device and hazard.rule == LOOP and slot:
            start_at(plan, hazard)
        return
    launchers = {call.body.function for kernel in plan.kernels for call in plan.callers(kernel)}
    if function not in launchers and launchers.isdisjoint(functions_of([hazard])):
        return
    if hazard.rule == ARGUMENT and slot and isinstance(slot.where, Function) and slot.where.on_device:
        if slot.where in plan.kernels:
            sources.add_cut_argument(
                plan.sight.body(slot.where), slot.node, plan.sight.body(function), hazard.node
            )
        return
    start_at(plan, hazard)
    if is_cause and slot and not hazard.is_grave:
        plan.dimensions.add(slot.node)


def _add_kindred_products(plan: Dispatch, sources: OffsetSources, overflow: Overflow) -> None:
    """A finding is mended whole. Where its first product is an offset, the others are widened too."""
    others = overflow.others if overflow.lead.node in sources.seen else []
    for hazard in others:
        is_kept = any(slot.role == "variable" for slot in hazard.slots.values())
        is_plain = is_kept and hazard.usages.isdisjoint({Usage.PASSED, Usage.SCALED})
        if (
            hazard.rule == PRODUCT
            and hazard.function in plan.device
            and hazard.node not in sources.seen
            and is_plain
        ):
            start_at(plan, hazard)
            plan.other_products.update(hazard.products)


def functions_of(hazards: Iterable[Hazard]) -> list[Function]:
    places = (
        where
        for each in hazards
        for where in (each.function, *(slot.where for slot in each.slots.values()), *each.products.values())
    )
    return [where for where in dict.fromkeys(places) if isinstance(where, Function)]
