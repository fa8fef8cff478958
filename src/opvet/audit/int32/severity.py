"""Whether an overflow is worth a maintainer's fix.

An error needs a data tensor of a size that people run. Whatever can wrap only beyond that is a warning, and
what a name declares harmless is a note.
"""

import re
from typing import NamedTuple

from opvet.audit.int32.bounds import TYPICAL, WHOLE_TENSOR, AxisKind, Scale
from opvet.audit.int32.breaking_size import bytes_of
from opvet.audit.int32.coverage import why_only_a_part
from opvet.audit.int32.frame import Walk
from opvet.audit.int32.hazards import LAUNCH, PRODUCT, Hazard, Memory
from opvet.audit.int32.vocabulary import Vocabulary
from opvet.findings import Severity
from opvet.source.lexer import occurrences

_POSITIONS = frozenset(
    {"int", "int32_t", "int64_t", "long", "long long", "size_t", "index_t", "offset_t"}
    | {"unsigned", "unsigned int", "uint32_t", "uint64_t"}
)
_READ_AS = re.compile(r"(?:\.|->)(?:template )?\w*(?:data|accessor)\w*<(?:const )?(\w+)")
_TEST_FRAMEWORK = re.compile(r"gtest/gtest\.h|catch2/|doctest|benchmark/benchmark\.h|nvbench/")
_BLOCK_SIZE = re.compile(r"blockDim|hipBlockDim")


class Grade(NamedTuple):
    severity: Severity
    reason: str = ""  # why it is no error


def grade(hazard: Hazard, walk: Walk) -> Grade:
    words = walk.words
    if reason := hazard.presumed_safe or _named_as_tiny(hazard, words):
        return Grade(Severity.NOTE, reason)
    reason = (
        _harmless(hazard)
        or _no_data(hazard, words)
        or _unusual(hazard, walk)
        or _unproven(hazard)
        or _checked_by_its_types(hazard, words)
        or _in_a_test(hazard, words)
    )
    return Grade(Severity.WARNING, reason) if reason else Grade(Severity.ERROR)


def _named_as_tiny(hazard: Hazard, words: Vocabulary) -> str:
    atoms = hazard.value.atoms
    if all(atom.small_name for atom in atoms):
        return f"`{atoms[0].small_name}` is named like a small number"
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
    if counted := next((atom.tensor for atom in hazard.value.atoms if atom.is_data_count), ""):
        is_table = len(hazard.value.atoms) == 1 and _holds_integers(hazard, counted)
        return f"`{counted}` holds integers, as tables of positions do" if is_table else ""
    reasons = [_why_no_data(target, words) for target in hazard.targets]
    return reasons[0] if reasons and all(reasons) else ""


def _why_no_data(target: Memory, words: Vocabulary) -> str:
    if words.calls(target.name, "table") or words.calls(target.name, "shared-memory"):
        return f"`{target.name}` is named like a table, which is far smaller than its data"
    if words.calls(target.name, "weight"):
        return f"`{target.name}` is named like one layer's weights"
    if target.element in _POSITIONS:
        return f"`{target.name}` holds integers, as tables of positions do"
    if (width := bytes_of(target.element)) >= 8 and target.element != "double":
        return f"each `{target.element}` packs {width} bytes, so it takes a tensor of {2 * width} GiB"
    return ""


def _holds_integers(hazard: Hazard, tensor: str) -> bool:
    """Whether the code that takes its size also reads it as integers."""
    texts = [step.where.text for step in hazard.value.trail[:1]]
    reads = [_READ_AS.match(text, at + len(tensor)) for text in texts for at in occurrences(text, tensor)]
    types = [read[1] for read in reads if read]
    return bool(types) and _POSITIONS.issuperset(types)


def _checked_by_its_types(hazard: Hazard, words: Vocabulary) -> str:
    types = [each.type for each in hazard.function.parameters if each.type]
    checked = [type.last_name for type in types if type.last_name in words.checked_types]
    if checked and not any(type.pointers for type in types):
        return f"a `{checked[0]}` is made only for a tensor that fits 32 bits"
    return ""


def _unusual(hazard: Hazard, walk: Walk) -> str:
    if hazard.rule == LAUNCH:
        return "" if _is_a_long_axis(hazard) else "that axis is seldom so long"
    return why_only_a_part(hazard, walk)


def _is_a_long_axis(hazard: Hazard) -> bool:
    """Whether a grid's axis runs over a tensor's elements or its rows."""
    atoms = hazard.value.atoms
    is_told = (
        all(not a.over and (a.axis_kind is AxisKind.ROW or a.is_element_count) for a in atoms)
        or len(atoms) > 2
    )
    return is_told and hazard.value.usual >= min(4 * hazard.limit, WHOLE_TENSOR)


def _unproven(hazard: Hazard) -> str:
    """Where no tensor is seen, the code must at least look like a kernel's."""
    atoms = hazard.value.atoms
    if any(atom.tensor or atom.is_fixed for atom in atoms):
        return ""
    if hazard.rule == PRODUCT and hazard.is_thread_index:
        # A block's number times a constant may be a head's or a tile's place in a small table.
        is_sure = hazard.targets and (
            _BLOCK_SIZE.search(hazard.subject) or atoms[0].axis_kind is AxisKind.ROW
        )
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
    headers = (include.name for include in hazard.function.file.includes)
    is_test = words.is_test_file(hazard.function.path) or any(map(_TEST_FRAMEWORK.match, headers))
    return "a test or a benchmark chooses its own sizes" if is_test else ""
