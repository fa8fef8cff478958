"""How much of a tensor a size covers. Only what covers a whole one gets past 32 bits in practice."""

from collections.abc import Mapping

from opvet.audit.int32.bounds import TYPICAL, WHOLE_TENSOR, Atom, AxisKind, Scale
from opvet.audit.int32.frame import Walk
from opvet.audit.int32.hazards import Hazard, Usage
from opvet.audit.int32.vocabulary import Vocabulary

_IMAGE_AXES = (AxisKind.SIDE, AxisKind.CHANNEL, AxisKind.PLANE)
_SIZING_USES = frozenset({Usage.OFFSET, Usage.COUNT, Usage.WIDENED})


def why_only_a_part(hazard: Hazard, walk: Walk) -> str:
    """In words, or nothing where it may well cover a whole tensor."""
    if hazard.value.usual < WHOLE_TENSOR:
        return _seldom_so_large(hazard)
    if any(atom.is_data_count or atom.is_fixed for atom in hazard.value.atoms):
        return ""
    return (
        hazard.only_a_part
        or _named_as_a_part(hazard, walk.words)
        or _one_sample(hazard)
        or _rows_by_rank(hazard, walk.ranks)
        or _rows_by_name(hazard)
        or _pixels(hazard, walk.words)
        or _sizes_nothing(hazard, walk.words)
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
    name = "" if hazard.value.varies else _kept_in(hazard)
    if words.calls(name, "stride"):
        return f"`{name}` is named like a stride"
    is_rows = len(name) > 1 and words.axis_kind(name) in (AxisKind.ROW, AxisKind.BATCH)
    return f"`{name}` is named like a number of rows" if is_rows and not words.calls(name, "feature") else ""


def _kept_in(hazard: Hazard) -> str:
    return next((slot.name for slot in hazard.slots.values()), "")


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


def _pixels(hazard: Hazard, words: Vocabulary) -> str:
    if words.role(_kept_in(hazard)) == "count":
        return ""
    others = [atom for atom in hazard.value.atoms if atom.axis_kind is not AxisKind.SIDE]
    if len(hazard.value.atoms) != 3 or len(others) != 1 or hazard.value.factor > 1:
        return ""
    is_batch = others[0].axis == 0 or others[0].axis_kind is AxisKind.BATCH
    return "it leaves out the channels, so it is a number of pixels" if is_batch else ""


def _sizes_nothing(hazard: Hazard, words: Vocabulary) -> str:
    is_size = _is_plainly_a_size(hazard, words) or bool(hazard.usages & _SIZING_USES)
    if hazard.function.on_device and hazard.value.varies and not hazard.value.is_thread_index:
        is_size = bool(hazard.targets) or Usage.WIDENED in hazard.usages
    return "" if is_size else "it is not seen to be an offset or a count of elements"


def _is_plainly_a_size(hazard: Hazard, words: Vocabulary) -> bool:
    atoms = hazard.value.atoms
    if len(atoms) == 1 and atoms[0].kind is Scale.COUNT:
        return bool(atoms[0].tensor) or not words.calls(atoms[0].key, "plain-count")
    tensors = {atom.tensor for atom in atoms}
    is_a_shape = len(atoms) > 2 or (len(tensors) == 1 and bool(hazard.slots))
    return all(tensors) and is_a_shape and not hazard.function.on_device
