"""The offsets that a kernel adds to its pointers, and all that they are computed from."""

from collections.abc import Iterator
from typing import NamedTuple

from opvet.audit.dispatch.guards import bounds_of
from opvet.audit.dispatch.plan import Dispatch, Interface
from opvet.audit.idioms import MINIMA
from opvet.audit.widening.arguments import shared_variable
from opvet.audit.widening.body import Body
from opvet.audit.widening.sources import is_thread_index
from opvet.audit.widening.types import constant_value, is_extreme, operands
from opvet.source.function import Function
from opvet.source.syntax import Node


class Offset(NamedTuple):
    body: Body
    value: Node
    pointers: list[Node | None]  # the kernel's parameters that it may lead into; None for any other memory


def offsets_of(plan: Dispatch, kernel: Function) -> Iterator[Offset]:
    """Those into arrays on the stack or in shared memory are left out."""
    for function in plan.reach[kernel]:
        body = plan.sight.body(function)
        for node in function.nodes:
            pair = _base_and_offset(plan, body, node)
            if pair and constant_value(body, pair[1]) is None:
                pointers = list(dict.fromkeys(_roots(plan, kernel, body, pair[0], set())))
                if pointers:
                    yield Offset(body, pair[1], pointers)


def _base_and_offset(plan: Dispatch, body: Body, node: Node) -> tuple[Node, Node] | None:
    if node.kind == "index":
        return node.children[0], node.children[1]
    if node.kind not in ("binary", "assign") or node.text not in ("+", "-", "+=", "-="):
        return None
    left, right = node.children
    for base, offset in ((left, right), (right, left)):
        type = plan.types.of(body, base)
        # A field of a class that is not known may be a pointer.
        may_point = type.is_pointer or (
            base is left and base.kind == "member" and not type.written and not type.integer
        )
        if may_point and not plan.types.of(body, offset).is_pointer:
            return base, offset
    return None


def _roots(
    plan: Dispatch, kernel: Function, body: Body, pointer: Node, seen: set[Node]
) -> Iterator[Node | None]:
    declared = body.declarations.get(pointer)
    if declared and declared not in seen:
        seen.add(declared)
        yield from _roots_of_variable(plan, kernel, body, declared, seen)
    elif declared or pointer.text in ("nullptr", "NULL") or pointer.kind == "number":
        return
    elif pointer.kind == "ternary":
        for branch in pointer.children[1:]:
            yield from _roots(plan, kernel, body, branch, seen)
    elif pointer.kind == "binary" and (pair := _base_and_offset(plan, body, pointer)):
        yield from _roots(plan, kernel, body, pair[0], seen)
    elif pointer.text == "&" and pointer.children[0].kind == "index":
        yield from _roots(plan, kernel, body, pointer.children[0].children[0], seen)
    elif pointer.kind in ("cast", "index") or pointer.text == "&":
        # Its elements are not those of the tensor, so the tensor's size is no bound.
        yield from (None for _ in _roots(plan, kernel, body, pointer.children[0], seen))
    else:
        yield None


def _roots_of_variable(
    plan: Dispatch, kernel: Function, body: Body, declared: Node, seen: set[Node]
) -> Iterator[Node | None]:
    if body.function is kernel and body.is_parameter(declared):
        yield declared
    elif body.is_parameter(declared):
        for caller, argument in arguments_for(plan, body, declared):
            if caller.function in plan.reach[kernel]:
                yield from _roots(plan, kernel, caller, argument, seen)
    if declared.type and (
        declared.type.array or not (declared.type.pointers or declared.type.name == "auto")
    ):
        return
    for store in body.own_stores(declared):
        if store.operator == "=" and store.value:
            yield from _roots(plan, kernel, body, store.value, seen)


def arguments_for(plan: Dispatch, body: Body, parameter: Node) -> Iterator[tuple[Body, Node]]:
    at = body.function.parameters.index(parameter)
    for caller, call in plan.callers(body.function):
        if at < len(call.call_arguments):
            yield caller, call.call_arguments[at]


def stores_through(plan: Dispatch, body: Body, declared: Node) -> Iterator[tuple[Body, Node]]:
    """The helpers' parameters by which a variable is set."""
    for use in body.uses[declared]:
        argument = body.parents[use] if body.parents[use].text == "&" else use
        call = body.parents[argument]
        callees = plan.types.callees(body, call) if call.kind == "call" else []
        if callees and callees[0] in plan.device and argument in call.call_arguments:
            inner = plan.sight.body(callees[0])
            for parameter in callees[0].parameters[call.call_arguments.index(argument) :][:1]:
                is_shared = parameter.type and (parameter.type.pointers or parameter.type.reference)
                if is_shared and shared_variable(body, call, inner, parameter) is declared:
                    yield inner, parameter


class OffsetSources:
    """Walks back from the offsets, into the launchers, and widens wherever one could lose its upper bits.

    A product that is then divided, or held below a 32-bit bound, is no part of a tensor's size. Of such a
    `lesser` value only the thread's index is widened.
    """

    def __init__(self, plan: Dispatch) -> None:
        self._plan = plan
        self.seen: set[Node] = set()  # not counting what is lesser
        self._seen_as_lesser: set[Node] = set()
        self._held: list[tuple[Body, Node, Node]] = []  # a value, and the bound that it is held below

    def add(self, body: Body, node: Node, *, lesser: bool = False) -> None:
        plan, parts = self._plan, node.children
        is_product = node.kind == "binary" and node.text in ("*", "<<")
        if (lesser and is_product and not is_thread_index(plan, body, node)) or not self._is_new(
            node, lesser
        ):
            return
        if is_product:
            plan.add_product(body, node)
        if declared := body.variable(node):
            bounds = [bound for bound, _ in bounds_of(body, node)]
            self._add_variable(body, declared, lesser or self._is_held(body, node, bounds))
            parts, lesser = tuple(bounds), False
        elif node.kind == "binary" and node.text in ("/", "%", ">>"):
            self.add(body, parts[0], lesser=True)
            parts, lesser = parts[1:], False
        elif is_extreme(node):
            parts = operands(node)
            caps = [each for each in parts if not each.children] if node.text in MINIMA else []
            for held in (each for each in parts if each.children and self._is_held(body, each, caps)):
                self.add(body, held, lesser=True)
                parts = tuple(each for each in parts if each is not held)
        elif node.kind == "call":
            self._add_result(body, node, lesser)
            return
        elif node.kind == "cast" and plan.types.of(body, node).is_narrow and self._is_cut(body, parts[0]):
            plan.widen_conversion(body, node)
        elif node.kind not in ("binary", "cast", "assign", "ternary") and node.text not in ("++", "--", "-"):
            return
        for part in parts[1:] if node.kind == "ternary" else parts:
            self.add(body, part, lesser=lesser)

    def _is_new(self, node: Node, lesser: bool) -> bool:
        is_new = node not in self.seen and not (lesser and node in self._seen_as_lesser)
        (self._seen_as_lesser if lesser else self.seen).add(node)
        return is_new

    def _is_held(self, body: Body, value: Node, bounds: list[Node]) -> bool:
        narrow = [each for each in bounds if self._plan.types.of(body, each).is_narrow]
        if cap := next((each for each in narrow if not self._plan.is_large(body, each)), None):
            self._held.append((body, value, cap))
        return cap is not None

    def add_released(self) -> bool:
        """Walk again what is held below a bound that has since been widened. Says whether there was any."""
        released = [each for each in self._held if self._plan.is_large(each[0], each[2])]
        self._held = [each for each in self._held if each not in released]
        for body, value, _ in released:
            self.seen.discard(value)
            self.add(body, value)
        return bool(released)

    def _add_result(self, body: Body, call: Node, lesser: bool) -> None:
        for callee in self._plan.types.callees(body, call)[:1]:
            if callee in self._plan.device:
                for node in callee.nodes:
                    if node.kind == "return" and node.children:
                        self.add(self._plan.sight.body(callee), node.children[0], lesser=lesser)

    def _add_variable(self, body: Body, declared: Node, lesser: bool) -> None:
        plan = self._plan
        if not self._is_new(declared, lesser):
            return
        is_narrow = plan.held(body, declared).is_narrow
        for store in body.stores(declared):
            if not store.value:
                continue
            if is_narrow and self._is_cut(body, store.value):
                plan.widen(body, declared)
                if _is_dimension(plan, body, store.value):
                    plan.dimensions.add(declared)
            elif is_narrow and store.operator in ("+=", "*=") and self._adds_up(body, store.node):
                plan.widen(body, declared)
            self.add(body, store.value, lesser=lesser)
        if body.function not in plan.device:
            return
        for inner, parameter in stores_through(plan, body, declared):
            self._add_variable(inner, parameter, lesser)
        for caller, argument in arguments_for(plan, body, declared) if body.is_parameter(declared) else ():
            if is_narrow and self._is_cut(caller, argument):
                self.add_cut_argument(body, declared, caller, argument)
            self.add(caller, argument, lesser=lesser)

    def add_cut_argument(self, body: Body, parameter: Node, caller: Body, argument: Node) -> None:
        plan = self._plan
        if plan.widens_dimensions or not _is_dimension(plan, caller, argument):
            plan.widen(body, parameter)
        else:
            plan.narrow_arguments[argument] = Interface(caller, argument, f"`{body.function.name}`")

    def _is_cut(self, body: Body, value: Node) -> bool:
        """Whether a value has 64 bits, and is not seen to be small."""
        types = self._plan.types
        if (
            not types.of(body, value).is_wide
            or value.kind == "sizeof"
            or constant_value(body, value) is not None
        ):
            return False
        if value.text in ("%", "&") or (is_extreme(value) and value.text.lower() == "min"):
            parts = operands(value) if value.kind == "call" else value.children
            return all(self._is_cut(body, part) for part in parts)
        # A list's length is a rank or a number of tensors.
        return not (value.kind == "call" and value.text == "size" and not value.call_arguments)

    def _adds_up(self, body: Body, step: Node) -> bool:
        """Whether `offset += stride` is repeated with nothing that holds it below a bound."""
        in_loop = any(each.kind in ("for", "foreach") for each in body.ancestors(step))
        is_constant = constant_value(body, step.children[1]) is not None
        return in_loop and not is_constant and not any(bounds_of(body, step.children[0]))


def _is_dimension(plan: Dispatch, body: Body, value: Node) -> bool:
    """Whether a launcher reads it from a shape, and it is no count of elements."""
    if body.function.on_device:
        return False
    if source := body.only_value(value):
        return _is_dimension(plan, body, source)
    if value.kind in ("cast", "ternary"):
        return all(_is_dimension(plan, body, part) for part in value.children[-2:])
    meaning = plan.sight.words.accessors.get(value.text) if value.kind == "call" else None
    return value.kind == "index" or meaning in ("dimensions", "shapes")
