"""Evaluate expressions, noting the work that fails at zero and what becomes of each output."""

import sys
from collections.abc import Callable
from functools import cache

from opvet.audit.empty import values, vocabulary
from opvet.audit.empty.declared import converted
from opvet.audit.empty.state import CallStep, Fault, State, Summary, ZeroHazard
from opvet.audit.empty.values import (
    CONSIDERED,
    INTEGER,
    LOCAL,
    NOTHING,
    OPAQUE,
    Buffer,
    Dims,
    Extents,
    Size,
    Tensor,
    Value,
    any_of,
    as_test,
    blurred,
)
from opvet.audit.idioms import rounded_up
from opvet.source.function import Function
from opvet.source.syntax import Node

_MOST_HAZARDS = 24


@cache
def _method_for(kind: str) -> str:
    """Interned, since only then is its lookup cached."""
    return sys.intern(f"_{kind}")


class Evaluator:
    """Runs through one function's expressions. Subclasses add calls and statements."""

    def __init__(self, function: Function, summarize: Callable[[Function], Summary]) -> None:
        self.function = function
        self.summarize = summarize
        self.summary = Summary()
        self.state = State()
        self.indexed: set[str] = set()  # what is counted or indexed by a variable, and so is no scalar

    def evaluate(self, node: Node) -> Value:
        kind = node.kind
        if kind == "name":
            return self.state.variables.get(node.text)
        if method := getattr(self, _method_for(kind), None):
            result: Value = method(node)
            return result
        for child in node.children:
            self.evaluate(child)
        return None

    def _under(self, facts: Extents, node: Node) -> Value:
        before = self.state.facts
        self.state.facts |= facts
        value = self.evaluate(node)
        if isinstance(value, Size) and facts:
            value = value._replace(zero_with=values.uncovered(value.zero_with, facts))
        self.state.facts = before
        return value

    def hazard(self, fault: Fault, extents: Extents, node: Node) -> None:
        facts = self.state.facts
        if extents and OPAQUE not in facts and (extents := values.uncovered(extents, facts)):
            self.note(ZeroHazard(fault, extents, facts, (CallStep(self.function, node),)))

    def note(self, hazard: ZeroHazard) -> None:
        known = self.summary.hazards
        if len(known) < _MOST_HAZARDS and all(other[:3] != hazard[:3] for other in known):
            known.append(hazard)

    def write(self, value: Value, node: Node, *, first_only: bool = False) -> None:
        name = value.name if isinstance(value, Tensor) else value.tensor if isinstance(value, Buffer) else ""
        if name in self.summary.outputs:
            self.state.written |= {name}
            self.summary.writes[name] = node
            if not first_only:
                self.summary.filled_in_bulk.add(name)

    def _number(self, node: Node) -> Value:
        digits = node.text.rstrip("uUlL")
        return Size(constant=int(digits)) if digits.removeprefix("-").isdecimal() else None

    def _sizeof(self, _: Node) -> Value:
        return INTEGER

    def _cast(self, node: Node) -> Value:
        return converted(self.evaluate(node.children[0]), node.type) if node.children else None

    def _list(self, node: Node) -> Value:
        items = [self.evaluate(child) for child in node.children]
        for item in items:
            self.write(item, node)
        if items and isinstance(items[0], Tensor):
            return items[0]
        if items and all(isinstance(item, Size) and item.constant for item in items):
            return Dims("")
        extents = [extent for extent in any_of(items).zero_with if extent.axis != values.SCALAR]
        return Dims(min(extents).owner, exact=False) if extents else None

    def _member(self, node: Node) -> Value:
        owner = self.evaluate(node.children[0])
        if isinstance(owner, Size):  # a dim3 or a launch configuration
            return blurred(owner) if "thread" in node.text or "block_size" in node.text else owner
        return None

    def _index(self, node: Node) -> Value:
        base, subscript = (self.evaluate(child) for child in node.children[:2])
        if isinstance(base, Dims):
            return vocabulary.axis_size(base, subscript)
        if isinstance(base, Buffer):
            if not isinstance(subscript, Size) or subscript.constant is None:
                self.indexed.update(extent.owner for extent in base.empty_with)
                self._last_element(node)
            elif subscript.constant == 0:
                self.hazard(Fault.ELEMENT, base.empty_with, node)
            return None
        return base if isinstance(base, Tensor) else None

    def _last_element(self, node: Node) -> None:
        subscript = node.children[1]
        if subscript.text == "-" and subscript.kind == "binary" and subscript.children[1].text == "1":
            self.hazard(Fault.ELEMENT, any_of([self.evaluate(subscript.children[0])]).zero_with, node)

    def _unary(self, node: Node) -> Value:
        operand = node.children[0]
        if node.text == "&" and operand.kind == "index":
            base = self.evaluate(operand.children[0])
            return base._replace(empty_with=NOTHING) if isinstance(base, Buffer) else base
        value = self.evaluate(operand)
        if node.text == "!":
            return _is_null(value) if isinstance(value, Buffer) else as_test(value).negated()
        if isinstance(value, Buffer):
            if node.text == "*":
                self.hazard(Fault.ELEMENT, value.empty_with, node)
                return None
            self.indexed.update(extent.owner for extent in value.empty_with)
        if not isinstance(value, Size):
            return value
        if node.text in ("++", "--"):
            self.store(operand, blurred(value))
        if node.text == "-" and value.constant is not None:
            return Size(constant=-value.constant)
        return None if node.text in "&*" else blurred(value)

    def _ternary(self, node: Node) -> Value:
        test = as_test(self.evaluate(node.children[0]))
        one, other = self._under(test.if_true, node.children[1]), self._under(test.if_false, node.children[2])
        return values.merge(one, NOTHING, other, NOTHING)

    def _binary(self, node: Node) -> Value:
        operator, (left_node, right_node) = node.text, node.children
        left = self.evaluate(left_node)
        if operator in ("&&", "||"):
            first = as_test(left)
            if operator == "&&":
                return values.both(first, as_test(self._under(first.if_true, right_node)))
            second = as_test(self._under(first.if_false, right_node))
            return values.both(first.negated(), second.negated()).negated()
        if operator == "/" and len(covered := rounded_up(node, exactly=True)) == 1:
            left = self.evaluate(covered[0])
        right = self.evaluate(right_node)
        if operator == "==" and right_node.text == "nullptr" and isinstance(left, Buffer):
            return _is_null(left)
        if operator in values.COMPARISONS:
            return self.compare(operator, left, right)
        return self._arithmetic(operator, left, right, node)

    def compare(self, relation: str, left: Value, right: Value) -> values.Test:
        return values.compare(relation, left, right)

    def _arithmetic(self, operator: str, left: Value, right: Value, node: Node) -> Value:
        if isinstance(left, Buffer):
            self.indexed.update(extent.owner for extent in left.empty_with)
            return Buffer(left.tensor, NOTHING)
        # Floating-point division by zero is no fault, and an operand of unknown type may be a float.
        if isinstance(right, Size) and (operator == "%" or (operator == "/" and isinstance(left, Size))):
            self.hazard(Fault.DIVISOR, right.zero_with, node)
        if not isinstance(left, Size) or not (isinstance(right, Size) or operator in ("/", ">>")):
            return None
        if operator == "*":
            return any_of([left, right])
        if operator in ("/", ">>", "<<"):
            return Size(left.zero_with, blurred(left, right).from_shape)
        if operator == "-" and left.rank and isinstance(right, Size) and right.constant and not left.constant:
            return Size(constant=-right.constant, rank=True)
        return blurred(left, right)

    def _assign(self, node: Node) -> Value:
        target, source = node.children
        value = self.evaluate(source)
        old = self.evaluate(target)
        if node.text != "=":
            value = self._arithmetic(node.text[:-1], old, value, node)
        if target.kind in ("index", "unary"):
            holder = target.children[0]
            base = self.evaluate(holder) if holder.kind == "call" else self._assigned(target)
            self.write(base, node, first_only=isinstance(base, Buffer) and self._is_first(base, target))
            if isinstance(base, Dims):
                self.state.variables[_root_name(target)] = Dims(f"{LOCAL}{_root_name(target)}")
        elif target.kind == "member" and isinstance(value, Size):
            if "thread" not in self.function.source(target):  # one part of a grid or a launch configuration
                self.state.variables[_root_name(target)] = any_of([self._assigned(target), value])
        elif isinstance(old, Size):
            self.store(target, value if isinstance(value, Size) else INTEGER)
        elif not isinstance(value, Size):
            self.store(target, value)
        return value

    def _is_first(self, buffer: Buffer, target: Node) -> bool:
        """Whether `target` is `p[0]` or `*p`, for a pointer that has not moved."""
        holder, *subscript = target.children
        unmoved = holder.kind in ("name", "call") and bool(buffer.empty_with)
        return unmoved and OPAQUE not in self.state.facts and all(each.text == "0" for each in subscript)

    def _assigned(self, target: Node) -> Value:
        return self.state.variables.get(_root_name(target))

    def store(self, target: Node, value: Value) -> None:
        if target.kind == "name":
            self.state.variables[target.text] = value

    def _launch(self, node: Node) -> Value:
        dimensions = [self.evaluate(child) for child in node.children[1].children[:2]]
        self.hazard(Fault.LAUNCH, any_of(dimensions).zero_with, node)
        for argument in node.call_arguments:
            self.write(self.evaluate(argument), node)
        return None


def _is_null(buffer: Buffer) -> Value:
    """An empty tensor's data is null, so this test is a guard."""
    return values.Test(if_false=frozenset({CONSIDERED})) if buffer.tensor else None


def _root_name(node: Node) -> str:
    while node.kind != "name" and node.children:
        node = node.children[0]
    return node.text
