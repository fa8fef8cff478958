"""A large value that passes through floating point, and comes back as an integer."""

from opvet.audit.widening.body import Body
from opvet.audit.widening.plan import SMALLEST_BLOCK, Widening
from opvet.audit.widening.types import constant_value, is_extreme
from opvet.source.syntax import Node

_ROUNDINGS = frozenset({"ceil", "ceilf", "floor", "floorf", "round", "roundf"})


def follow_floating(plan: Widening, body: Body, node: Node, seen: set[Node]) -> None:
    """Widen the integer that `node` ends in, as in `int source = static_cast<int>(ratio * i)`."""
    while node not in seen and (parent := body.parents.get(node)):
        seen.add(node)
        is_stored = parent.kind == "decl" or (parent.kind == "assign" and node is parent.children[1])
        declared = (
            (parent if parent.kind == "decl" else body.variable(parent.children[0])) if is_stored else None
        )
        type = plan.types.of(body, parent)
        if declared and type.is_narrow and type.integer and type.integer.bits == 32:
            plan.widen(body, declared)
        elif declared and not type.integer and not type.is_pointer:
            for place in body.places(declared):
                follow_floating(plan, body, place, seen)
        elif parent.kind == "cast" and type.integer and type.integer.bits == 32:
            plan.widen_conversion(body, parent)
        if is_stored or type.integer or not _keeps_its_size(body, node, parent):
            return
        node = parent


def _keeps_its_size(body: Body, node: Node, parent: Node) -> bool:
    if parent.kind == "binary" and parent.text == "/":
        return node is parent.children[0] and (constant_value(body, parent.children[1]) or 1) < SMALLEST_BLOCK
    if parent.kind == "call":
        return parent.text in _ROUNDINGS or is_extreme(parent)
    is_branch = parent.kind == "ternary" and node is not parent.children[0]
    return is_branch or parent.kind == "cast" or (parent.kind == "binary" and parent.text in ("+", "-", "*"))


def becomes_floating(plan: Widening, body: Body, node: Node) -> bool:
    """Whether the expression around an integer has a floating type, or a template's."""
    parent = body.parents[node]
    type = plan.types.of(body, parent)
    return (type.floating or type.generic) and not type.is_pointer and parent.kind != "index"
