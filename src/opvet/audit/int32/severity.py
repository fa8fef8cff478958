"""Whether an overflow is worth a maintainer's fix.

An error needs a data tensor of a size that people run. Whatever can wrap only beyond that is a warning, and
what a name declares harmless is a note.
"""

from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from opvet.audit.int32.bounds import TYPICAL, WHOLE_TENSOR, AxisKind, Scale
from opvet.audit.int32.breaking_size import bytes_of
from opvet.audit.int32.frame import Walk
from opvet.audit.int32.hazards import LAUNCH, PRODUCT, Hazard, Memory
from opvet.audit.int32.vocabulary import Vocabulary
from opvet.findings import Severity

_POSITIONS = frozenset({"int", "int32_t", "int64_t", "long", "long long", "size_t", "uint64_t"})


class Grade(NamedTuple):
    severity: Severity
    reason: str = ""  # why it is no error


def grade(hazard: Hazard, walk: Walk) -> Grade:
    words = walk.words
    if reason := hazard.presumed_safe or _named_as_tiny(hazard, words):
        return Grade(Severity.NOTE, reason)
    reason = _harmless(hazard) or _no_data(hazard, words) or _unusual(hazard) or _unproven(hazard)
    reason = reason or _counts_rows(hazard, walk.ranks) or _in_a_test(hazard, words)
    return Grade(Severity.WARNING, reason) if reason else Grade(Severity.ERROR)


def _named_as_tiny(hazard: Hazard, words: Vocabulary) -> str:
    atoms = hazard.value.atoms
    if len(atoms) == 1 and atoms[0].tensor and atoms[0].usual <= TYPICAL:
        return f"`{atoms[0].tensor}` is named like a tensor of a few numbers"
    if hazard.targets and all(words.calls(target.name, "shared-memory") for target in hazard.targets):
        return f"`{next(iter(hazard.targets)).name}` is named like shared memory"
    return ""


def _harmless(hazard: Hazard) -> str:
    if hazard.only_low_bits:
        return "only the low bits are used, and wrapping leaves those as they are"
    if hazard.near_limit and not any(atom.tensor for atom in hazard.value.atoms):
        return "it wraps only for the few counts that are just under the limit"
    return ""


def _no_data(hazard: Hazard, words: Vocabulary) -> str:
    """An offset is as large as what it points into. One use on a data tensor is enough for an error."""
    if any(atom.key == atom.tensor and not atom.over for atom in hazard.value.atoms):
        return ""
    reasons = [_why_no_data(target, words) for target in hazard.targets]
    return reasons[0] if reasons and all(reasons) else ""


def _why_no_data(target: Memory, words: Vocabulary) -> str:
    if words.calls(target.name, "table") or words.calls(target.name, "shared-memory"):
        return f"`{target.name}` is named like a table, which is far smaller than its data"
    if words.calls(target.name, "weight"):
        return f"`{target.name}` is named like one layer's weights"
    if target.element in _POSITIONS:
        return f"`{target.name}` holds integers, as tables of positions do"
    if bytes_of(target.element) >= 16:
        return f"each `{target.element}` has 16 bytes, so it takes a tensor of 32 GiB"
    return ""


def _unusual(hazard: Hazard) -> str:
    value = hazard.value
    if hazard.rule == LAUNCH:
        return "" if _is_a_long_axis(hazard) else "that axis is seldom so long"
    if value.usual >= WHOLE_TENSOR:
        return ""
    if len(value.atoms) > 1:
        return "its factors make a number of rows, or a part of one sample, which is seldom so large"
    [atom] = value.atoms
    if atom.usual >= WHOLE_TENSOR:
        return "it is only a fraction of an element count"
    if atom.key == atom.tensor and not atom.over:
        return "the names suggest one entry for each row, or one layer's weights"
    return "one dimension, row count or stride would have to reach the limit by itself"


def _is_a_long_axis(hazard: Hazard) -> bool:
    """Whether a grid's axis runs over a tensor's elements or its rows."""
    atoms = hazard.value.atoms
    is_told = (
        all(not a.over and (a.axis_kind is AxisKind.ROW or a.key == a.tensor) for a in atoms)
        or len(atoms) > 2
    )
    return is_told and hazard.value.usual >= min(4 * hazard.limit, WHOLE_TENSOR)


def _counts_rows(hazard: Hazard, ranks: Mapping[str, int]) -> str:
    """Two dimensions make a tensor's size only if no axis lies further in."""
    atoms = hazard.value.atoms
    if hazard.targets or len(atoms) != 2 or hazard.value.factor >= TYPICAL:
        return ""
    inner = [atom for atom in atoms if atom.axis]
    if inner and all(ranks[atom.tensor] > (atom.axis or 0) + 1 for atom in inner):
        return f"it leaves out an inner axis of `{inner[0].tensor}`, so it is a number of rows"
    return ""


def _unproven(hazard: Hazard) -> str:
    """Where no tensor is seen, the code must at least look like a kernel's."""
    atoms = hazard.value.atoms
    if any(atom.tensor or atom.is_fixed for atom in atoms):
        return ""
    if hazard.rule == PRODUCT and hazard.is_thread_index:
        # A block's number times a constant may be a head's or a tile's place in a small table.
        is_sure = hazard.targets and ("lockDim" in hazard.subject or atoms[0].axis_kind is AxisKind.ROW)
    elif hazard.rule == PRODUCT:
        sized = sum(atom.kind >= Scale.GRID or atom.axis_kind is not None for atom in atoms)
        is_index = hazard.value.varies or any("stride" in atom.key for atom in atoms)
        is_sure = (sized >= 2 or (sized == 1 and is_index)) and _is_kernel_code(hazard)
    else:
        # On the host, an object's own `size` is as often that of a short list.
        is_sure = _is_kernel_code(hazard) or "." not in atoms[0].key or "numel" in atoms[0].key
    return "" if is_sure else "little more than names suggests a size"


def _is_kernel_code(hazard: Hazard) -> bool:
    function = hazard.function
    return function.on_device or any(node.kind == "launch" for node in function.nodes)


def _in_a_test(hazard: Hazard, words: Vocabulary) -> str:
    is_test = "test-file" in words.meanings(PurePath(hazard.function.path).stem)
    return "a test or a benchmark chooses its own sizes" if is_test else ""
