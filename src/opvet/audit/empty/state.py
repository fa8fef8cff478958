"""What is known at one point of a function, and what is learnt of the function as a whole."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from opvet.audit.empty.values import NOTHING, Dims, Extents, Value, merge
from opvet.source.function import Function
from opvet.source.syntax import Node


class Fault(Enum):
    """What goes wrong at zero, the worst first."""

    DIVISOR = "divides by zero"
    ELEMENT = "touches an element that is not there"
    LAUNCH = "launches an empty grid"
    VENDOR = "passes a zero length to XDNN"
    COPY = "copies from a tensor that has no data"


class CallStep(NamedTuple):
    function: Function
    node: Node


class ZeroHazard(NamedTuple):
    """Work that fails if one of `extents` is zero."""

    fault: Fault
    extents: Extents
    facts: Extents  # what is known not to be zero there
    path: tuple[CallStep, ...]  # the calls that lead to it, then the work itself


class Guard(NamedTuple):
    """An `if` whose branch is taken when one of `tested` is zero."""

    node: Node
    tested: Extents
    facts: Extents  # as they were before it
    allocated: frozenset[str]


class EarlyReturn(NamedTuple):
    guard: Guard
    allocated: frozenset[str]
    written: frozenset[str]
    fixed_size: frozenset[str]


class CallRecord(NamedTuple):
    guarded: bool  # some tensor was tested for emptiness first
    followed: bool  # the callee's body was read


@dataclass
class Summary:
    """What a function's callers, and the rules, need to know of it."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    hazards: list[ZeroHazard] = field(default_factory=list)
    early_returns: list[EarlyReturn] = field(default_factory=list)
    result: Value = None
    enforced: Extents = NOTHING  # not zero if it returns at all
    allocations: dict[str, Node] = field(default_factory=dict)  # the last, for each tensor
    writes: dict[str, Node] = field(default_factory=dict)
    filled_in_bulk: set[str] = field(default_factory=set)  # written otherwise than by `out[0] = ...`
    same_size: set[frozenset[str]] = field(default_factory=set)  # pairs of tensors, by a check
    matrix_products: set[frozenset[str]] = field(default_factory=set)  # the factors and result of each
    written_in_part: set[str] = field(default_factory=set)  # cleared first, or copied into at an offset
    calls: dict[str, CallRecord] = field(default_factory=dict)  # all that it reaches, by qualified name

    def has_one_element(self, output: str) -> bool:
        return output in self.writes and output not in self.filled_in_bulk

    def reaches(self, name: str, call: CallRecord) -> None:
        other = self.calls.get(name, call)
        self.calls[name] = CallRecord(call.guarded and other.guarded, call.followed and other.followed)


@dataclass(slots=True)
class State:
    variables: dict[str, Value] = field(default_factory=dict)
    facts: Extents = NOTHING
    shapes: dict[str, Dims] = field(default_factory=dict)  # of tensors that were resized
    # Each of these holds if it does on any path, so that doubt keeps the rules silent.
    allocated: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    fixed_size: frozenset[str] = frozenset()
    guard: Guard | None = None  # the one whose branch this is

    def assuming(self, facts: Extents) -> "State":
        return State(
            dict(self.variables),
            self.facts | facts,
            dict(self.shapes),
            self.allocated,
            self.written,
            self.fixed_size,
            self.guard,
        )

    def shape(self, tensor: str) -> Dims:
        return self.shapes.get(tensor) or Dims(tensor)

    def joined(self, other: "State") -> "State":
        """Where two paths meet. Both are used up."""
        for name, theirs in other.variables.items():
            ours = self.variables.setdefault(name, theirs)
            if ours is not theirs:
                self.variables[name] = merge(ours, self.facts, theirs, other.facts)
        self.shapes |= other.shapes
        self.facts &= other.facts
        self.allocated |= other.allocated
        self.written |= other.written
        self.fixed_size |= other.fixed_size
        return self
