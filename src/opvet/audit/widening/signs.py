"""What the code shows of a value that 32 and 64 bits would treat differently."""

import re

from opvet.audit import idioms
from opvet.audit.widening.body import Body
from opvet.audit.widening.sight import Sight
from opvet.audit.widening.types import ARITHMETIC, SHIFTS, constant_value, is_extreme, operands
from opvet.source.syntax import Node

_MIXED = re.compile(r"(?i)seed|hash|crc|checksum|rand|prime|salt|magic")
_LARGEST_FACTOR = 2**16


class Signs:
    def __init__(self, sight: Sight) -> None:
        self._sight = sight
        self._types = sight.types
        self._negative = sight.negative

    def may_be_negative(self, body: Body, node: Node) -> bool:
        """Whether it comes from a subtraction, a negative number or memory.

        For unsigned arithmetic that means that it may have wrapped around zero.
        """
        if node not in self._negative:
            self._negative[node] = self._is_negative(body, node, set())
        return self._negative[node]

    def _is_negative(self, body: Body, node: Node, seen: set[Node]) -> bool:
        kind, parts = node.kind, node.children
        if declared := body.variable(node):
            return self._variable(body, declared, seen)
        if kind == "number":
            return node.text.startswith("-") or (constant_value(body, node) or 0) >= 2**31
        if kind == "name":
            return (constant_value(body, node) or 0) < 0 or node.text in ("UINT_MAX", "UINT32_MAX", "INT_MIN")
        if kind == "index" or (kind, node.text) == ("unary", "*"):
            return self._is_loaded_signed(body, node)
        if kind == "unary" and node.text in ("-", "~", "--"):
            return True
        if kind == "binary" and node.text == "-":
            return not is_rounding(body, node) or self._is_negative(body, parts[0], seen)
        if kind == "binary" and node.text not in ARITHMETIC | SHIFTS:
            return node.text == "," and self._is_negative(body, parts[1], seen)
        if kind == "call":
            return self._result(body, node, seen)
        values = parts[1:] if kind == "ternary" else () if kind == "member" else parts
        return any(self._is_negative(body, part, seen) for part in values)

    def _is_loaded_signed(self, body: Body, node: Node) -> bool:
        """An entry of a shape is a size. Any other signed entry may be anything."""
        spelled = body.function.source(node.children[0])
        return not self._types.of(body, node).is_unsigned and not re.search(
            r"(?i)dim|shape|size|stride", spelled
        )

    def _variable(self, body: Body, declared: Node, seen: set[Node]) -> bool:
        if declared in seen:
            return False
        seen.add(declared)
        for store in body.stores(declared):
            if store.operator in ("-=", "--", "&") or (
                store.value and self._is_negative(body, store.value, seen)
            ):
                return True
        if not body.is_parameter(declared):
            return False
        at = body.function.parameters.index(declared)
        given = [(caller, call.call_arguments[at:][:1]) for caller, call in self._sight.calls(body.function)]
        return any(self._is_negative(caller, value, seen) for caller, values in given for value in values)

    def _result(self, body: Body, call: Node, seen: set[Node]) -> bool:
        if is_extreme(call):
            signs = [self._is_negative(body, part, set(seen)) for part in operands(call)]
            return all(signs) if call.text in idioms.MAXIMA else any(signs)
        if call.text in self._types.words.accessors or call.text == "abs" or call in seen:
            return False
        seen.add(call)
        for callee in self._types.callees(body, call):
            inner = self._sight.body(callee)
            results = [node.children[0] for node in callee.nodes if node.kind == "return" and node.children]
            if any(self._is_negative(inner, result, seen) for result in results):
                return True
        return any(self._is_negative(body, argument, seen) for argument in call.call_arguments)


def is_rounding(body: Body, subtraction: Node) -> bool:
    """Whether it is the `- 1` of `(n + d - 1) / d`."""
    node = subtraction
    for parent in body.ancestors(subtraction):
        if parent.kind != "binary" or parent.text not in ("+", "-"):
            is_quotient = parent.kind == "binary" and parent.text == "/" and parent.children[0] is node
            return is_quotient and bool(idioms.rounded_up(parent, exactly=True))
        node = parent
    return False


def mixes_bits(body: Body, operand: Node, *, is_factor: bool) -> bool:
    """Whether an operand looks like part of a hash or a random generator, which is meant to wrap."""
    for node in operand.walk():
        if node.kind in ("name", "member", "call") and _MIXED.search(node.text):
            return True
        size = abs(constant_value(body, node) or 0) if node.kind in ("name", "number") else 0
        is_round = size & (size - 1) == 0 and size < 2**24
        if size > (_LARGEST_FACTOR if is_factor else 2**24) and not is_round:
            return True
    return False
