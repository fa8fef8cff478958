"""What a kernel computes beyond its offsets and its counts, and must fit the index type as well."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from opvet.audit.dispatch.ceilings import Ceilings
from opvet.audit.dispatch.guards import bounds_of
from opvet.audit.dispatch.plan import Dispatch
from opvet.audit.dispatch.polynomial import Polynomial
from opvet.audit.widening.body import Body, Store
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.sources import is_thread_index
from opvet.audit.widening.types import is_extreme, operands
from opvet.source.syntax import Node


@dataclass
class Margins:
    counts: list[Polynomial] = field(default_factory=list)
    steps: list[Polynomial] = field(default_factory=list)  # by which a counter may pass its count
    factor: int = 1  # the most terms of a sum that has no bound. Each is taken to be within the counts


class MarginFinder:
    def __init__(self, plan: Dispatch, ceilings: Ceilings) -> None:
        self._plan, self._ceilings = plan, ceilings
        self.found = Margins()

    def add(self, body: Body) -> None:
        plan = self._plan
        for declared, (owner, change) in plan.variables.items():
            if owner is body and change.retyped:
                self._add_steps(body, declared)
        for node in body.function.nodes:
            if self._starts_at_a_block(body, node) and not _is_step(body, node):
                self.found.counts += filter(None, [self._ceilings.of(body, _whole_sum(body, node))])
            for value in _tested_or_divided(node):
                if plan.is_large(body, value) and plan.is_retyped(body, value):
                    self._add_peak(body, value, set())

    def _starts_at_a_block(self, body: Body, node: Node) -> bool:
        """Whether it is `blockIdx.x * blockDim.x` or its like, which runs to the end of the grid."""
        if node.kind != "binary" or node.text not in ("*", "<<") or not self._plan.is_large(body, node):
            return False
        return any(
            self._plan.types.launch_variable(body, each) == ("blockIdx", "x") for each in node.children
        )

    def _add_steps(self, body: Body, declared: Node) -> None:
        """A loop's counter passes its bound by all that one round adds to it."""
        room = Polynomial.number(0)
        for store in body.stores(declared):
            if not (step := _step_of(body, declared, store)):
                continue
            if bound := self._ceilings.of(body, step):
                room += bound.rounded_up
            elif is_thread_index(self._plan, body, step):
                raise Unsafe(f"no bound is known for the step `{body.function.source(step)}`")
            else:
                self.found.factor = max(self.found.factor, 2)
            for limit, _ in bounds_of(body, store.node.children[0]):
                self.found.counts += filter(None, [self._ceilings.of(body, limit)])
        if room.terms:
            self.found.steps.append(room)

    def _add_peak(self, body: Body, value: Node, seen: set[Node]) -> None:
        """What is then tested, clamped or divided can be larger than any offset that is made of it."""
        if bound := self._ceilings.of(body, value):
            self.found.counts.append(bound)
        elif (declared := body.variable(value)) and declared not in seen:
            seen.add(declared)
            for store in body.stores(declared):
                is_set = store.operator == "=" and not _step_of(body, declared, store)
                if is_set and store.value and self._plan.is_large(body, store.value):
                    self._add_peak(body, store.value, seen)
        elif value.kind == "binary" and value.text == "*":
            raise Unsafe(f"no bound is known for `{body.function.source(value)}`")
        elif value.kind == "binary" and value.text in ("+", "-"):
            terms = list(_added(value))
            self.found.factor = max(self.found.factor, len(terms))
            for term in terms:
                self._add_peak(body, term, seen)


def _tested_or_divided(node: Node) -> tuple[Node, ...]:
    if is_extreme(node):
        return operands(node)
    if node.kind == "binary" and node.text in ("<", "<=", ">", ">="):
        return node.children
    is_lessened = node.text in ("/", "%", ">>", "/=", "%=", "-=") and node.kind in ("binary", "assign")
    return node.children[:1] if is_lessened else ()


def _added(node: Node) -> Iterator[Node]:
    if node.kind != "binary" or node.text not in ("+", "-"):
        yield node
        return
    for part in node.children if node.text == "+" else node.children[:1]:
        yield from _added(part)


def _whole_sum(body: Body, node: Node) -> Node:
    for parent in body.ancestors(node):
        if parent.kind != "binary" or parent.text != "+":
            break
        node = parent
    return node


def _is_step(body: Body, node: Node) -> bool:
    return body.parents[_whole_sum(body, node)].text == "+="


def _step_of(body: Body, declared: Node, store: Store) -> Node | None:
    """`step`, of `i += step` or `i = i + step`."""
    value = store.value
    if store.operator == "+=":
        return value
    if store.operator != "=" or not value or (value.kind, value.text) != ("binary", "+"):
        return None
    others = [each for each in value.children if body.variable(each) is not declared]
    return others[0] if len(others) == 1 else None
