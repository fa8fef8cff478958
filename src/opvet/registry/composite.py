"""PIR's composite gradient rules: those that are written, and those that the generator is told of."""

import re
from pathlib import Path
from typing import NamedTuple

from opvet.registry.ops import Op
from opvet.registry.pylists import Names, read_lists
from opvet.source.lexer import mask

_FOLDER = "paddle/fluid/primitive"
# Newest first.
_RULE_FILES = ("decomp_rule/decomp_vjp/details.h", "rule/vjp/details.h")
_LISTING_FILES = ("codegen/decomp_vjp_gen.py", "codegen/gen.py")
COMPOSITE_FILES = tuple(f"{_FOLDER}/{name}" for name in (*_RULE_FILES, *_LISTING_FILES))
BACKWARD_RULE_FILES = tuple(f"{_FOLDER}/{name}" for name in _RULE_FILES)
FORWARD_RULE_FILES = (f"{_FOLDER}/decomp_rule/decomp_rule/composite.h", f"{_FOLDER}/composite/composite.h")
_RULE = re.compile(r"\bvoid\s+(\w+_grad)\s*\(")


class CompositeRules(NamedTuple):
    rule_file: Path
    written: Names
    listing_file: Path
    listed: Names


def read_composite_rules(root: Path) -> CompositeRules | None:
    """None for a tree that has no such rules, or lacks one of their two files."""
    rule_file, listing_file = (
        next(filter(Path.is_file, (root / _FOLDER / name for name in names)), None)
        for names in (_RULE_FILES, _LISTING_FILES)
    )
    if rule_file is None or listing_file is None:
        return None
    lists = read_lists(listing_file)
    if not {"VJP_COMPS", "PRIM_VJP", "CUSTOM_VJP"} & lists.keys():
        return None
    listed = lists.get("VJP_COMPS") or lists.get("PRIM_VJP", {}) | lists.get("CUSTOM_VJP", {})
    text = rule_file.read_bytes().decode("latin-1")
    written = {match[1]: text.count("\n", 0, match.start(1)) + 1 for match in _RULE.finditer(mask(text))}
    return CompositeRules(rule_file, written, listing_file, listed)


def can_decompose(op: Op) -> bool:
    """Whether PIR has this as a dense backward op. Fused ops exist so as not to be taken apart."""
    old_ir_only = op.path.parent.name == "legacy" or op.path.parts[-3:] == (
        "api",
        "yaml",
        "static_backward.yaml",
    )
    return op.is_backward and not (op.is_sparse or old_ir_only or op.path.name.startswith("fused"))
