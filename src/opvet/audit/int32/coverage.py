"""How much of a tensor a size covers. Only what covers a whole one gets past 32 bits in practice."""

from collections.abc import Mapping

from opvet.audit.int32.bounds import TYPICAL, WHOLE_TENSOR, Atom, AxisKind, Scale
from opvet.audit.int32.frame import Walk
from opvet.audit.int32.hazards import Hazard, Usage
from opvet.audit.int32.vocabulary import Vocabulary

_IMAGE_AXES = (AxisKind.SIDE, AxisKind.PLANE)
_SIZING_USES = frozenset({Usage.OFFSET, Usage.COUNT, Usage.WIDENED})


def why_only_a_part(hazard: Hazard, walk: Walk) -> str:
    """In words, or nothing where it may well cover a whole tensor."""
    if hazard.value.usual < WHOLE_TENSOR:
        return _seldom_so_large(hazard)
    if any(atom.is_element_count or atom.is_fixed for atom in hazard.value.atoms):
        return ""
    return (
        _named_as_a_part(hazard, walk.words)
        or _one_sample(hazard)
        or _rows_by_rank(hazard, walk.ranks)
        or _rows_by_name(hazard)
        or _sizes_nothing(hazard)
    )


def _seldom_so_large(hazard: Hazard) -> str:
    if len(hazard.value.atoms) > 1:
        return "its factors make a number of rows, or a part of one sample, which is seldom so large"
    [atom] = hazard.value.atoms
    if atom.usual >= WHOLE_TENSOR:
        return "it is only a fraction of an element count"
    if atom.is_element_count:
        return "the names suggest one entry for each row, or one layer's weights"
    return "one dimension, row count or stride would have to reach the limit by itself"


def _named_as_a_part(hazard: Hazard, words: Vocabulary) -> str:
    if hazard.is_scaled_up:
        return "it is multiplied by another size in 64 bits, so it is a number of rows"
    slot = next(iter(hazard.slots.values()), None)
    if not slot or hazard.value.varies:
        return ""
    if words.calls(slot.name, "stride"):
        return f"`{slot.name}` is named like a stride"
    is_rows = words.axis_kind(slot.name) in (AxisKind.ROW, AxisKind.BATCH) and len(slot.name) > 1
    if is_rows and not words.calls(slot.name, "feature"):
        return f"`{slot.name}` is named like a number of rows"
    return ""


def _one_sample(hazard: Hazard) -> str:
    is_inside = all(map(_is_inside_a_sample, hazard.value.atoms))
    return "it leaves out the outermost axis, so one sample would have to be so large" if is_inside else ""


def _is_inside_a_sample(atom: Atom) -> bool:
    if atom.axis is None:
        return atom.axis_kind in _IMAGE_AXES and atom.kind is not Scale.GRID
    return atom.axis > 0 and atom.axis_kind is not AxisKind.BATCH


def _rows_by_rank(hazard: Hazard, ranks: Mapping[str, int]) -> str:
    """Two dimensions make a tensor's size only if no axis lies further in."""
    atoms = hazard.value.atoms
    if hazard.targets or len(atoms) != 2 or hazard.value.factor >= TYPICAL:
        return ""
    inner = [atom for atom in atoms if atom.axis]
    if inner and all(ranks[atom.tensor] > (atom.axis or 0) + 1 for atom in inner):
        return f"it leaves out an inner axis of `{inner[0].tensor}`, so it is a number of rows"
    return ""


def _rows_by_name(hazard: Hazard) -> str:
    """Such as batch * heads * seq_len. A second long axis would make it a matrix of scores."""
    kinds = [_beside_a_sequence(atom) for atom in hazard.value.atoms]
    others = [kind for kind in kinds if kind is not AxisKind.SEQUENCE]
    if len(others) != len(kinds) - 1 or hazard.value.factor > TYPICAL:
        return ""
    is_rows = all(kind in (AxisKind.BATCH, AxisKind.INNER) for kind in others)
    return "its factors are named like samples, heads and tokens, with no row's length" if is_rows else ""


def _beside_a_sequence(atom: Atom) -> AxisKind | None:
    """There `h` is the number of heads, and no height."""
    return AxisKind.INNER if atom.key.rpartition(".")[2].lower() == "h" else atom.axis_kind


def _sizes_nothing(hazard: Hazard) -> str:
    atoms = hazard.value.atoms
    if len(atoms) == 1 and atoms[0].kind is Scale.COUNT:
        # A lone number that is cut to an unsigned one is as often a seed or a mask.
        is_size = bool(atoms[0].tensor) or hazard.type.signed
    else:
        tensors = {atom.tensor for atom in atoms}
        is_size = all(tensors) and (len(tensors) == 1 or len(atoms) > 2) and not hazard.function.on_device
    if is_size or hazard.usages & _SIZING_USES:
        return ""
    return "it is not seen to be an offset or a count of elements"
