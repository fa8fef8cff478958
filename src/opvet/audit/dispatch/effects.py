"""Whether an expression can be evaluated once more, for a test, with no change to the program."""

import re

from opvet.audit.widening.body import Body
from opvet.audit.widening.plan import Widening
from opvet.audit.widening.types import MATH, is_extreme
from opvet.source.syntax import Node

# Helpers for a grid's size, whose headers are often not at hand.
_BLOCK_COUNT = re.compile(r"(?i)\w*(?:ceil_?div|div_?(?:up|ceil)|(?:get|num)_?(?:num_?)?blocks|round_?up)")
_DEEPEST = 4


def is_pure(plan: Widening, body: Body, code: Node, depth: int = 0) -> bool:
    """Below the top, in a function that it calls, that function's own variables may be set."""
    for node in code.walk():
        if node.kind == "assign" or (node.kind == "unary" and node.text in ("++", "--")):
            declared = body.declarations.get(node.children[0])
            written = declared.type if declared else None
            if (
                not depth
                or not written
                or written.reference
                or re.search(r"\bstatic\b", body.function.text[len(body.function.head) :])
            ):
                return False
        elif node.kind in ("lambda", "launch") or (
            node.kind == "call" and not _is_pure_call(plan, body, node, depth)
        ):
            return False
    return True


def _is_pure_call(plan: Widening, body: Body, call: Node, depth: int) -> bool:
    name = call.children[0].text
    if call.text in plan.sight.words.accessors or call.text in ("dim3", "at", "abs", "back", "front"):
        return True
    if is_extreme(call) or MATH.fullmatch(name) or name.endswith("limits::max"):
        return True
    callees = [each for each in plan.types.callees(body, call) if each.has_body]
    if not callees:
        return bool(_BLOCK_COUNT.fullmatch(call.text))
    return depth < _DEEPEST and all(
        is_pure(plan, plan.sight.body(each), each.body, depth + 1) for each in callees
    )
