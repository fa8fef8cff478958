"""Carry what is known of a callee over to its caller."""

from collections.abc import Iterator

from opvet.audit.empty.state import CallStep, State, Summary, ZeroHazard
from opvet.audit.empty.values import (
    ANY_AXIS,
    CONSIDERED,
    NOTHING,
    OPAQUE,
    SCALAR,
    Buffer,
    Dims,
    Extent,
    Extents,
    Size,
    Tensor,
    Test,
    Value,
    blurred,
    uncovered,
)
from opvet.source.function import Function


class Binding:
    """A callee's summary in its caller's terms."""

    def __init__(self, callee: Function, summary: Summary, arguments: list[Value], state: State) -> None:
        self._summary = summary
        self._state = state
        self._values = {p.text: value for p, value in zip(callee.parameters, arguments, strict=False)}

    def extents(self, extents: Extents) -> Extents:
        return NOTHING.union(*map(self._extent, extents))

    def _extent(self, extent: Extent) -> Extents:
        value = self._values.get(extent.owner)
        if isinstance(value, Tensor):
            value = self._state.shape(value.name)
        if isinstance(value, Dims) and extent.axis != SCALAR:
            return frozenset({Extent(value.owner, extent.axis if value.exact else ANY_AXIS)})
        if isinstance(value, Size) and extent.axis == SCALAR:
            return value.zero_with
        return value.empty_with if isinstance(value, Buffer) else NOTHING

    def facts(self, facts: Extents) -> Extents:
        """A callee's test of an integer is a test of a shape if the caller passes one."""
        passed = [self._values.get(fact.owner) for fact in facts if fact.axis == SCALAR]
        shaped = any(isinstance(value, Size) and value.from_shape for value in passed)
        marks = {CONSIDERED, OPAQUE}
        return self.extents(facts) | (marks if shaped else marks & facts)

    def arguments(self, parameters: frozenset[str]) -> list[Value]:
        return [self._values.get(name) for name in parameters]

    def allocated(self) -> list[Value]:
        return [self._values.get(name) for name in self._summary.outputs if name in self._summary.allocations]

    def result(self) -> Value:
        result = self._summary.result
        if isinstance(result, Test):
            return Test(self.facts(result.if_true), self.facts(result.if_false))
        if not isinstance(result, Size):
            return None
        from_shape = result.from_shape or blurred(*self._values.values()).from_shape
        return Size(self.extents(result.zero_with), from_shape)

    def hazards(self, call: CallStep) -> Iterator[ZeroHazard]:
        for hazard in self._summary.hazards:
            if extents := self.extents(hazard.extents):
                facts = self._state.facts | self.facts(hazard.facts)
                if (extents := uncovered(extents, facts)) and OPAQUE not in facts:
                    yield ZeroHazard(hazard.fault, extents, facts, (call, *hazard.path))


def worth_following(arguments: list[Value]) -> bool:
    return any(
        isinstance(value, Tensor | Dims) or (isinstance(value, Size) and value.zero_with)
        for value in arguments
    )


def is_ambiguous(overloads: list[Function]) -> bool:
    """Of overloads that take other types, the one that is meant may be the safe one."""
    rivals = [function for function in overloads if function.path == overloads[0].path]
    return len(rivals) > 1 and len({tuple(p.type and p.type.name for p in f.parameters) for f in rivals}) > 1
