"""What an expression may hold."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from opvet.audit.int32.bounds import INT32_MAX, MODEST, UNBOUNDED, Atom, Bound, Fact, Scale, Step, keys_of
from opvet.audit.int32.hazards import Hazard
from opvet.source.function import Fragment
from opvet.source.integers import INT32, IntType
from opvet.source.syntax import Node


@dataclass(slots=True, eq=False)
class Number(Bound):
    hazards: tuple[Hazard, ...] = ()  # where it may already have wrapped

    def typed(self, type: IntType) -> "Number":
        return Number(type, self.factor, self.atoms, self.exact, self.varies, self.trail, self.hazards)

    def over(self, atoms: tuple[Atom, ...]) -> "Number":
        return Number(self.type, self.factor, atoms, None, self.varies, self.trail, self.hazards)

    def carrying(self, hazards: tuple[Hazard, ...]) -> "Number":
        return Number(self.type, self.factor, self.atoms, None, self.varies, self.trail, hazards)


@dataclass(slots=True, eq=False)
class Shape:
    """A list of dimensions or strides."""

    tensor: str
    kind: Scale
    element: IntType
    trail: tuple[Step, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    factor: float = 1.0
    limit: float = UNBOUNDED
    declared: tuple[Fragment, Node] | None = None
    nested: bool = False  # a list of such lists
    usual: float = 0.0  # how large an entry is in practice, where its place in the list does not tell
    from_inside: bool = False  # the innermost axis comes first, as in ggml


class Variables(Protocol):
    def grow(self, name: str, value: Number) -> None:
        """Let a variable hold this value, unless it may hold a larger one already."""


@dataclass(slots=True, eq=False)
class Thing:
    """Anything else: a tensor, a struct, a pointer, a float, or what is not known."""

    name: str = ""  # equal names are the same object
    record: str = ""
    element: IntType | None = None  # of a pointer or container
    pointer: int = 0  # how many stars
    local: bool = False  # an array on the stack or in shared memory, too small for an offset to wrap in
    holds: str = ""  # the record that a container's elements are
    closure: Node | None = None  # the lambda that it is, or the name of the function
    declared: tuple[Fragment, Node] | None = None
    target: tuple[Variables, str] | None = None  # the variable that it points to
    contents: Number | None = None  # the largest that a container has been given, or a lambda gives


class Outlook(NamedTuple):
    """What is known on one side of a condition."""

    facts: tuple[Fact, ...] = ()
    bounds: tuple[tuple[str, Number], ...] = ()  # a variable, and a tighter value for it

    def __or__(self, other: "Outlook") -> "Outlook":
        return Outlook(self.facts + other.facts, self.bounds + other.bounds)


@dataclass(slots=True, eq=False)
class Truth:
    holds: Outlook
    fails: Outlook


@dataclass(slots=True, eq=False)
class Items:
    """A braced list, a tuple or a `dim3`."""

    values: tuple["Value", ...]
    places: tuple[Step | None, ...] = ()  # where each axis of a `dim3` was set

    def item(self, position: int) -> "Value":
        return self.values[position] if 0 <= position < len(self.values) else UNKNOWN


Value = Number | Shape | Thing | Truth | Items

UNKNOWN = Thing()
FLOAT = Thing(record="float")
NOTHING_KNOWN = Outlook()


def constant(value: int, type: IntType = INT32) -> Number:
    return Number(type, float(min(abs(value), 2**64)), (), value)


def fixed_size(value: Number, spelled: str) -> Number:
    """A constant, taken as a size that goes up to it. One near a type's limit is more likely a sentinel."""
    size = value.exact or 0
    if not 1 < size < 2**44 or size in (INT32_MAX, 2**32 - 1):
        return value
    kind = Scale.COUNT if size > 2**30 else Scale.DIMENSION
    limit = INT32_MAX if INT32_MAX - 1024 < size < INT32_MAX else size
    return Number(value.type, 1.0, (Atom(kind, spelled, limit, limit),))


def vague(type: IntType, key: str = "?", usual: float = 2.0**10) -> Number:
    return Number(type, 1.0, (Atom(Scale.VAGUE, key, MODEST, usual),))


def larger(left: Value, right: Value) -> Value:
    """What a variable holds after two branches."""
    if isinstance(left, Number) and isinstance(right, Number):
        big = left if left.weight >= right.weight else right
        return big.carrying(joined(left.hazards, right.hazards))
    if isinstance(left, Truth) or isinstance(right, Truth):
        return UNKNOWN
    if isinstance(left, Items) and isinstance(right, Items) and len(left.values) == len(right.values):
        # A grid's axis that only one path sets is as a rule being capped there.
        places = tuple(a if a is b else None for a, b in zip(left.places, right.places, strict=False))
        return Items(tuple(map(larger, left.values, right.values)), places)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Thing) and one.name and isinstance(other, Number) and other.exact in (0, 1, -1):
            return one  # `valid ? ids[i] : 0`
    return right if isinstance(left, Thing) and not isinstance(right, Thing) else left


def note_part(value: Number, evidence: str) -> None:
    """A use shows that this value is less than a whole tensor, and so is the product that made it."""
    for hazard in value.hazards:
        if keys_of(hazard.value.atoms) == keys_of(value.atoms):
            hazard.only_a_part = evidence


def joined(left: tuple[Hazard, ...], right: tuple[Hazard, ...]) -> tuple[Hazard, ...]:
    return tuple(dict.fromkeys(left + right))[:12] if left and right else left or right
