"""Putting a value into something with a declared type, which is where sizes are narrowed."""

from opvet.audit.int32.bounds import TYPICAL, Atom, Scale, Step
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import ARGUMENT, NARROWING, Hazard, Slot, Usage, severity_of
from opvet.audit.int32.values import Items, Number, Thing, Value, vague
from opvet.findings import Severity
from opvet.source.syntax import Node

_LONGEST_TRAIL = 6


def store(frame: Frame, value: Value, slot: Slot, node: Node) -> Number:
    """The value as `slot` holds it. It keeps its true size, so that what it flows into is found too."""
    if isinstance(value, Items) and len(value.values) == 1:
        value = value.values[0]
    if not isinstance(value, Number):
        return unknown_number(frame, slot, value)
    if not value.atoms:
        return value.typed(slot.type)
    if not value.hazards and _is_small(frame, slot) and _may_be_small(value, slot):
        return Number(slot.type, TYPICAL, varies=value.varies)
    stored = value.typed(slot.type)
    if slot.type.bits == 64 and value.type.bits == 32:
        frame.use(value, Usage.WIDENED, node)
    elif value.hazards and slot.role == "variable" and frame.words.role(slot.name) == "count":
        frame.use(value, Usage.COUNT, node)
    if slot.type.bits == 32 and frame.exceeds(value, slot.type):
        stored.hazards = _narrow(frame, value, slot, node)
    elif slot.role in ("variable", "parameter") and value.trail and len(value.trail) < _LONGEST_TRAIL:
        verb = "passed as" if slot.role == "parameter" else "kept in"
        stored.trail += (Step(frame.function, node, f"{verb} `{slot.name}`"),)
    elif 0 < slot.type.bits < 32:
        return Number(slot.type, slot.type.largest)
    return stored


def unknown_number(frame: Frame, slot: Slot, source: Value) -> Number:
    if _is_small(frame, slot):
        return Number(slot.type, TYPICAL)
    role = frame.words.role(slot.name) if slot.role == "variable" else ""
    if role and (slot.type.bits == 32 or "numel" in slot.name):
        # Such as an attribute. All that is known is what the variable's name says.
        kind = Scale.COUNT if "numel" in slot.name else Scale.DIMENSION
        return Number(slot.type, 1.0, (Atom(kind, slot.name, slot.type.largest),))
    return vague(slot.type, source.name if isinstance(source, Thing) and source.name else slot.name)


def _is_small(frame: Frame, slot: Slot) -> bool:
    """`int kernel_h = filter.dims()[2]` says what that dimension is."""
    return slot.role != "cast" and frame.words.role(slot.name) == "small"


def _may_be_small(value: Number, slot: Slot) -> bool:
    """A name does not make an element count small, nor a product, unless that is a filter's window."""
    few = len(value.atoms) == 1 or "kernel" in slot.name
    return few and all(atom.kind is not Scale.COUNT for atom in value.atoms)


def _narrow(frame: Frame, value: Number, slot: Slot, node: Node) -> tuple[Hazard, ...]:
    severity = severity_of(value)
    wrapped = any(h.is_grave or h.is_thread_index or severity is not Severity.ERROR for h in value.hazards)
    if (
        not wrapped
        and severity
        and (value.type.bits == 64 or (not value.type.bits and any(atom.tensor for atom in value.atoms)))
    ):
        rule = ARGUMENT if slot.role in ("parameter", "field") else NARROWING
        hazard = Hazard(rule, frame.function, node, value, slot.type, severity, _subject(frame, slot, node))
        hazard.message = (
            f"{describe(value)} {_VERBS[slot.role].format(name=slot.name, owner=slot.where.name)}"
        )
        hazard.proven, hazard.causes = not value.is_thread_index, list(value.hazards)
        hazards: tuple[Hazard, ...] = (frame.raise_hazard(hazard),)
    else:
        hazards = value.hazards
    for hazard in hazards:
        hazard.reach(slot)
        if slot.role in _LABELS and slot.node is not hazard.node:
            hazard.note(slot.where, slot.node, _LABELS[slot.role].format(name=slot.name))
        if (
            slot.role in ("variable", "field", "element")
            and node is not hazard.node
            and node is not slot.node
        ):
            hazard.note(frame.function, node, f"stored in `{slot.name}`")
    return hazards


_VERBS = {
    "variable": "is stored in 32-bit `{name}`",
    "element": "is stored in a 32-bit element of `{name}`",
    "field": "is stored in the 32-bit field `{name}`",
    "parameter": "is passed to the 32-bit parameter `{name}` of `{owner}`",
    "return": "is returned in 32 bits",
    "cast": "is cast to 32 bits",
    "extreme": "is cut to 32 bits before `{name}` compares it",
}
_LABELS = {
    "variable": "`{name}` has 32 bits",
    "element": "the elements of `{name}` have 32 bits",
    "field": "the field `{name}` has 32 bits",
    "parameter": "the parameter `{name}` has 32 bits",
    "return": "`{name}` returns 32 bits",
}


def _subject(frame: Frame, slot: Slot, node: Node) -> str:
    if slot.role == "cast":
        return frame.function.source(node.children[-1])
    return f"{slot.where.name}({slot.name})" if slot.role == "parameter" else slot.name


def describe(value: Number) -> str:
    """A size in words."""
    sized = [atom for atom in value.atoms if atom.kind >= Scale.GRID]
    if value.is_thread_index:
        return "a thread's index in the grid"
    if value.varies:
        return "an index into a tensor"
    if len(sized) != 1:
        return "a product of sizes" if sized else "a 64-bit size"
    atom = sized[0]
    if not atom.tensor:
        return f"the size `{atom.key}`"
    if atom.kind is Scale.DIMENSION and atom.key != atom.tensor:
        return f"a dimension of `{atom.tensor}`"
    whole = atom.key == atom.tensor and not atom.over and value.factor == 1
    return f"the element count of `{atom.tensor}`" if whole else f"a count that grows with `{atom.tensor}`"
