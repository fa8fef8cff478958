"""Turn an overflow into the widening that mends it, or say why that cannot be done safely."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opvet.audit.api import Edit, Exposure, Function
from opvet.audit.int32.hazards import PRODUCT, Hazard, Slot
from opvet.audit.widening.arguments import is_result_parameter
from opvet.audit.widening.closure import settle
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.plan import Widening
from opvet.audit.widening.sight import Mentions, Sight, is_internal
from opvet.source.function import VariableFragment
from opvet.source.syntax import Node


class Remedy(NamedTuple):
    edits: tuple[Edit, ...] = ()
    exposures: tuple[Exposure, ...] = ()
    on_device: bool = False


def widen(hazards: Iterable[Hazard], sight: Sight) -> Remedy:
    """Raises Unsafe."""
    plan = Widening(sight)
    try:
        for hazard in hazards:
            start_at(plan, hazard)
            _add_variables(plan, hazard)
        settle(plan)
    except RecursionError:
        raise Unsafe("its code is nested too deeply") from None
    if not (edits := plan.draft.edits()):
        raise Unsafe("its type is set elsewhere")
    return Remedy(edits, tuple(_exposures(plan)), any(body.function.on_device for body in plan.bodies()))


def start_at(plan: Widening, hazard: Hazard) -> None:
    """Widen the place where 32 bits first run out. What follows from it is found from its uses."""
    if hazard.obstacle:
        raise Unsafe(hazard.obstacle)
    if hazard.products and hazard.type.parameter:
        raise Unsafe("its type is a template argument")
    if hazard.near_limit and hazard.products:
        plan.sums |= {node: plan.sight.body(function) for node, function in hazard.products.items()}
    elif hazard.rule == PRODUCT and hazard.node.kind == "binary":
        for node, function in hazard.products.items():
            if function is hazard.function:
                plan.add_product(plan.sight.body(function), node)
    elif hazard.slots:
        _widen_slot(plan, next(iter(hazard.slots.values())))
    else:
        raise Unsafe("its type is set elsewhere")


def _add_variables(plan: Widening, hazard: Hazard) -> None:
    """The analysis may have seen it reach a variable or a product by a way that no single use shows."""
    for node, function in hazard.products.items():
        plan.add_product(plan.sight.body(function), node)
    for slot in hazard.slots.values():
        if slot.role == "variable" and isinstance(slot.where, Function) and not slot.type.parameter:
            body = plan.sight.body(slot.where)
            if slot.node in body.scope_ends and plan.types.of(body, slot.node).is_narrow:
                plan.widen(body, slot.node)


def _widen_slot(plan: Widening, slot: Slot) -> None:
    function, node = slot.where, slot.node
    if slot.role == "field" and isinstance(function, VariableFragment) and slot.written:
        plan.widen_field(function)
        return
    if slot.role == "element" and isinstance(function, Function):
        body = plan.sight.body(function)
        if (declared := body.variable(node)) and is_result_parameter(plan, body, declared):
            plan.widen(body, declared)
            return
    if slot.role == "element" or not isinstance(function, Function):
        raise Unsafe(f"`{slot.name}` is an array, a pointer or a container")
    if slot.type.parameter:
        raise Unsafe(
            f"the type of `{slot.name or (slot.written and slot.written.name)}` is a template argument"
        )
    body = plan.sight.body(function)
    if slot.role in ("parameter", "return") and slot.written is None:
        raise Unsafe("a lambda's signature would have to change")
    if slot.role == "return":
        plan.widen_result(function, slot.type.signed)
    elif slot.role in ("variable", "parameter") and node in body.scope_ends:
        plan.widen(body, node)
    elif node in body.parents and (node.kind != "call" or slot.role != "cast"):
        plan.widen_conversion(body, node)
    else:
        raise Unsafe("its type is set elsewhere")


def _exposures(plan: Widening) -> Iterator[Exposure]:
    for variable, _ in plan.fields.values():
        yield Exposure(variable.declaration.owner, (variable.path,), (variable.path,), True, True)
    for function, mentions in plan.signatures.items():
        is_shared = any(_is_shared(plan, each) for each in function.parameters)
        yield exposure_of(function, mentions, callers_change=is_shared or function in plan.results)


def exposure_of(function: Function, mentions: Mentions, *, callers_change: bool) -> Exposure:
    homes = tuple(sorted({each.path for each in (function, *mentions.prototypes)}))
    return Exposure(
        function.name,
        homes,
        tuple(sorted(mentions.paths)),
        is_internal(function),
        callers_change,
        len(function.parameters),
    )


def _is_shared(plan: Widening, parameter: Node) -> bool:
    written = parameter.type
    return parameter in plan.variables and written is not None and bool(written.pointers or written.reference)
