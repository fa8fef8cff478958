"""Putting a value into something with a declared type, which is where sizes are narrowed."""

from opvet.audit.int32.bounds import (
    ROW_LENGTH,
    ROWS,
    TABLE,
    TYPICAL,
    USUAL,
    WHOLE_TENSOR,
    Atom,
    AxisKind,
    Scale,
    Step,
)
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import ARGUMENT, NARROWING, Hazard, Slot, Usage, can_be_large
from opvet.audit.int32.values import Items, Number, Thing, Value, vague
from opvet.source.syntax import Node

_LONGEST_TRAIL = 6
# Kept under such a name, an element count is that of a tensor with one entry for each.
_ONE_ENTRY_EACH = (AxisKind.BATCH, AxisKind.SEQUENCE, AxisKind.ROW)


def store(frame: Frame, value: Value, slot: Slot, node: Node) -> Number:
    """The value as `slot` holds it. It keeps its true size, so that what it flows into is found too."""
    if isinstance(value, Items) and len(value.values) == 1:
        value = value.values[0]
    if not isinstance(value, Number):
        return unknown_number(frame, slot, value)
    if not value.atoms:
        return value.typed(slot.type)
    if not value.hazards and _is_small(frame, slot) and _may_be_small(value, slot):
        return _as_small(frame, value, slot, node)
    if len(value.atoms) == 1 and slot.role in ("variable", "parameter", "field"):
        value = _as_named(frame, value, slot)
    stored = value.typed(slot.type)
    if slot.type.bits == 64 and value.type.bits == 32:
        frame.use(value, Usage.WIDENED, node)
    elif value.hazards and slot.role == "variable" and frame.words.role(slot.name) == "count":
        frame.use(value, Usage.COUNT, node)
    elif value.hazards and (slot.role == "field" or (slot.role == "return" and len(frame.walk.stack) == 1)):
        frame.use(value, Usage.PASSED, node)
    if slot.type.bits == 32 and frame.exceeds(value, slot.type):
        stored.hazards = _narrow(frame, value, slot, node)
        if all(atom.small_name for atom in value.atoms):
            return Number(slot.type, TYPICAL, varies=value.varies)
        if not value.hazards and slot.role != "cast" and frame.words.role(slot.name) == "count":
            for hazard in stored.hazards:
                hazard.usages.add(Usage.COUNT)
    elif slot.role in ("variable", "parameter") and value.trail and len(value.trail) < _LONGEST_TRAIL:
        verb = "passed as" if slot.role == "parameter" else "kept in"
        stored.trail += (Step(frame.function, node, f"{verb} `{slot.name}`"),)
    elif slot.role == "parameter" and slot.type.bits == 32 and not value.trail and not value.hazards:
        stored.trail = (Step(slot.where, slot.node, f"`{slot.name}` has 32 bits"),)
    elif slot.role == "variable" and slot.type.bits == 32 and not value.trail and not value.hazards:
        stored.trail = (Step(frame.function, node, f"`{slot.name}` has 32 bits"),)
    elif 0 < slot.type.bits < 32:
        return Number(slot.type, slot.type.largest)
    return stored


def unknown_number(frame: Frame, slot: Slot, source: Value) -> Number:
    if _is_small(frame, slot):
        return Number(slot.type, TYPICAL)
    role = frame.words.role(slot.name) if slot.role == "variable" else ""
    if role == "count" and slot.type.bits == 64:
        # Such as an attribute. All that is known is what the variable's name says.
        usual = WHOLE_TENSOR if "numel" in slot.name else TABLE
        return Number(slot.type, 1.0, (Atom(Scale.COUNT, slot.name, slot.type.largest, usual),))
    if "numel" in slot.name and role:
        return Number(slot.type, 1.0, (Atom(Scale.COUNT, slot.name, slot.type.largest, WHOLE_TENSOR),))
    key = source.name if isinstance(source, Thing) and source.name and not role else slot.name
    value = _as_named(frame, vague(slot.type, key), slot)
    if role and slot.type.bits == 32:
        value.trail = (Step(slot.where, slot.node, f"`{slot.name}` has 32 bits"),)
    return value


def _as_named(frame: Frame, value: Number, slot: Slot) -> Number:
    """`int batch = x.size(0)` says how large that dimension gets. The first name that says so counts."""
    atom, words = value.atoms[0], frame.words
    if atom.kind is Scale.VAGUE and slot.type.bits == 32 and value.factor == 1 and words.role(slot.name):
        usual = max(atom.usual, ROW_LENGTH)
        atom = atom._replace(kind=Scale.DIMENSION, limit=slot.type.largest, usual=usual)
    axis_kind = None if atom.axis_kind or atom.is_fixed else words.axis_kind(slot.name)
    if axis_kind and _name_tells(atom, axis_kind, slot.name):
        atom = atom._replace(usual=USUAL[axis_kind] / max(value.factor, 1.0), axis_kind=axis_kind)
    return value if atom is value.atoms[0] else value.over((atom,))


def _name_tells(atom: Atom, axis_kind: AxisKind, name: str) -> bool:
    if atom.kind is Scale.COUNT and atom.is_stride:
        return axis_kind in (AxisKind.INNER, AxisKind.SAMPLE)
    if atom.kind is Scale.COUNT and atom.usual != ROWS:
        return axis_kind in _ONE_ENTRY_EACH and name != "m" and USUAL[axis_kind] < atom.usual
    if atom.kind is Scale.COUNT:
        return False  # a flattened tensor's rows are often called its batch
    # A matrix's rows are often called its height.
    return axis_kind not in (AxisKind.SIDE, AxisKind.CHANNEL) or not atom.key.endswith("[0]")


def _as_small(frame: Frame, value: Number, slot: Slot, node: Node) -> Number:
    """The name is believed. A tensor's size still gets a note at the one place where it is cut."""
    size = value.atoms[0]
    if size.tensor and slot.type.bits == 64:
        size = size._replace(usual=TYPICAL, axis_kind=AxisKind.INNER, small_name=slot.name)
        return value.typed(slot.type).over((size,))
    if size.tensor and slot.type.bits == 32 and frame.exceeds(value, slot.type):
        for hazard in _narrow(frame, value, slot, node):
            hazard.presumed_safe = f"`{slot.name}` is named like a small number"
    return Number(slot.type, TYPICAL, varies=value.varies)


def _is_small(frame: Frame, slot: Slot) -> bool:
    """`int kernel_h = filter.dims()[2]` says what that dimension is."""
    return slot.role != "cast" and frame.words.role(slot.name) == "small"


def _may_be_small(value: Number, slot: Slot) -> bool:
    """A name makes no element count or block index small, nor a product other than a filter's window."""
    few = len(value.atoms) == 1 or "kernel" in slot.name
    return few and all(atom.kind not in (Scale.COUNT, Scale.GRID) for atom in value.atoms)


def _narrow(frame: Frame, value: Number, slot: Slot, node: Node) -> tuple[Hazard, ...]:
    wrapped = any(hazard.is_thread_index or hazard.covers(value) for hazard in value.hazards)
    was_wide = value.type.bits == 64 or (not value.type.bits and any(atom.tensor for atom in value.atoms))
    if was_wide and not wrapped and can_be_large(value):
        rule = ARGUMENT if slot.role in ("parameter", "field") else NARROWING
        hazard = Hazard(rule, frame.function, node, value, slot.type, _subject(frame, slot, node))
        hazard.message = (
            f"{describe(value)} {_VERBS[slot.role].format(name=slot.name, owner=slot.where.name)}"
        )
        hazard.proven = not value.is_thread_index
        hazard.follows_from(value.hazards)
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
    if atom.is_stride and value.factor == 1:
        return f"a stride of `{atom.tensor}`"
    if atom.key.endswith(".item()"):
        return f"a 64-bit number read from `{atom.tensor}`"
    whole = atom.is_element_count and value.factor == 1
    return f"the element count of `{atom.tensor}`" if whole else f"a count that grows with `{atom.tensor}`"
