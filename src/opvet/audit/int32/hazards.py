"""A place where 32 bits may have to hold more, and all that is learnt about it afterwards."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from opvet.audit.int32.bounds import WHOLE_TENSOR, Bound, Scale, Step
from opvet.source.function import Fragment, Function
from opvet.source.integers import IntType
from opvet.source.syntax import Node, TypeRef

NARROWING, PRODUCT, LOOP, ARGUMENT = "int32-narrowing", "int32-product", "int32-loop", "int32-argument"
LAUNCH = "int32-launch"
MULTIPLIED_FURTHER = "multiplied further in 32 bits"
DEDUCED = "deduced"  # as an `IntType.parameter`: the type follows the argument, so it needs no edit
_MOST_CAUSES = 32


class Slot(NamedTuple):
    """Something with a declared type that a value is put into."""

    role: str  # variable, parameter, field, return, cast, element, extreme (`min<int>`) or accumulation
    name: str
    type: IntType
    where: Fragment
    node: Node
    written: TypeRef | None  # None where no edit could widen it


class Usage(Enum):
    OFFSET = "used as an offset"
    WIDENED = "widened only after it has wrapped"
    COUNT = "used as a count"
    PASSED = "passed on"
    SCALED = "divided only after it has wrapped"


class Memory(NamedTuple):
    """The memory that an offset is added to."""

    name: str
    element: str  # its type, as written


@dataclass(eq=False)
class Hazard:
    rule: str
    function: Function
    node: Node
    value: Bound
    type: IntType
    subject: str  # the variable or expression, as it is named in the message and the id
    message: str = ""
    proven: bool = False  # False: a finding only if its value comes to be used as an offset or count
    used: bool = False  # a thread index that addresses memory
    excused: bool = False
    near_limit: bool = False  # it wraps just under 2^31, though its bound fits
    steps: dict[Node, Step] = field(default_factory=dict)  # where the value goes next
    causes: list["Hazard"] = field(default_factory=list)  # lesser hazards that it is made from
    slots: dict[Node, Slot] = field(default_factory=dict)  # to widen
    products: dict[Node, Function] = field(default_factory=dict)  # to compute in 64 bits
    obstacle: str = ""  # why widening them would not be enough
    targets: dict[Memory, None] = field(default_factory=dict)
    usages: set[Usage] = field(default_factory=set)
    only_a_part: str = ""  # the use which shows that it is less than a whole tensor, in words
    presumed_safe: str = ""  # the name that says that it cannot happen, in words
    only_low_bits: bool = False  # the wrapped value is as good as the true one

    @property
    def is_thread_index(self) -> bool:
        """Harmless until it is seen to run past 32 bits, which depends on the bound that it is held to."""
        return self.value.is_thread_index and not self.proven

    @property
    def is_grave(self) -> bool:
        """Whether tensors that people run reach it, so that what follows from it is no second defect."""
        return self.value.usual >= WHOLE_TENSOR and not self.is_thread_index and not self.presumed_safe

    @property
    def limit(self) -> int:
        """The most that is right. An unsigned product that is kept in an `int` goes wrong at the `int`'s."""
        return min([self.type.largest, *(slot.type.largest for slot in self.slots.values())])

    def covers(self, value: Bound) -> bool:
        """Whether a value that is made from this one would only repeat it as a finding."""
        is_graver = value.usual >= WHOLE_TENSOR or len(value.atoms) > len(self.value.atoms)
        return self.is_grave or not is_graver

    def follows_from(self, hazards: Iterable["Hazard"]) -> None:
        inherited = [cause for hazard in hazards for cause in (hazard, *hazard.causes) if cause is not self]
        self.causes = list(dict.fromkeys(self.causes + inherited))[:_MOST_CAUSES]

    def reach(self, slot: Slot) -> None:
        self.slots.setdefault(slot.node, slot)

    def note(self, where: Fragment, node: Node, label: str) -> None:
        if node not in self.steps:
            self.steps[node] = Step(where, node, label)

    def take_over(self, other: "Hazard") -> None:
        """`other` is no defect by itself, but must be widened along with this one."""
        other.excused = True
        self.slots |= other.slots
        self.products |= other.products
        self.note(other.function, other.node, "a 32-bit thread index")

    def use(self, use: Usage, where: Fragment, node: Node, varies: bool) -> None:
        self.usages.add(use)
        if not self.proven and self._is_convincing(use, varies):
            self.proven, self.used = not self.value.is_thread_index, True
            self.note(where, node, use.value)
        elif self.proven and self.rule == PRODUCT and use is Usage.OFFSET and not self.targets:
            self.note(where, node, use.value)

    def _is_convincing(self, use: Usage, varies: bool) -> bool:
        """The less is known of a product's factors, the more its use must show."""
        kinds = [atom.kind for atom in self.value.atoms]
        sized = sum(kind >= Scale.GRID for kind in kinds)
        if self.value.is_thread_index:
            return varies and use in (Usage.OFFSET, Usage.WIDENED)
        if sized >= 2:
            return use is not Usage.SCALED or Scale.GRID in kinds
        if use is Usage.OFFSET:
            return varies or sized == 1 or self.function.on_device
        if use is Usage.WIDENED:
            return len(kinds) > 2 or (len(kinds) == 2 and (sized == 1 or Scale.VAGUE not in kinds))
        return use is Usage.COUNT and sized == 1 and len(kinds) > 1 and Scale.VAGUE not in kinds

    @property
    def is_finding(self) -> bool:
        return (self.proven or self.used) and not self.excused


def can_be_large(value: Bound) -> bool:
    """Whether some tensor that fits in a machine takes it past 32 bits."""
    return value.factor >= 1 / 16 and any(atom.kind >= Scale.GRID for atom in value.atoms)
