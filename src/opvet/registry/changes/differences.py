"""Which parts differ between two versions of a file. Comments, layout and order do not count."""

import re
from collections.abc import Hashable

from opvet.registry.changes.layers import OPERATOR_FOLDERS
from opvet.registry.changes.parts import Part
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind
from opvet.source.lexer import tokens

_USING = re.compile(r"\b(?:using\s+namespace\b|namespace\s+\w+\s*=)[^;]*")
_SETTING_DIRECTIVES = ("include", "pragma")


def differing_parts(old: list[Part], new: list[Part]) -> list[Part]:
    """The parts of either version that the other lacks."""
    before = [(part, _fingerprint(part)) for part in old]
    after = [(part, _fingerprint(part)) for part in new]
    common = {mark for _, mark in before} & {mark for _, mark in after}
    found = [part for part, mark in before + after if mark not in common]
    # In the core, all that a file declares would lead to every kernel.
    if not new or not new[0].file.name.startswith(OPERATOR_FOLDERS):
        return found
    old_setting, new_setting = _setting(old), _setting(new)
    # An include that comes with new code is there for that code.
    if old_setting - new_setting or (new_setting - old_setting and not found):
        return [*found, *new]
    return found


def _fingerprint(part: Part) -> Hashable:
    file = part.file
    if each := part.registration:
        return each.name, each.backends, each.layout, each.types, each.condition, *tokens(part.text)
    written = [token for start, end in part.spans for token in tokens(file.written[start:end])]
    # Two specialisations of a class can have the same method.
    is_method = part.owner and part.entity.kind is EntityKind.CLASS
    head = tokens(part.entity.text.partition("{")[0]) if is_method else []
    return part.name, part.entity.namespace, _tests(file, part.spans[0][0]), *head, *written


def _setting(parts: list[Part]) -> set[Hashable]:
    """What lies outside the parts of a file, and can change the meaning of any of them."""
    if not parts:
        return set()
    file = parts[0].file
    spans = [(line.start, line.end) for line in file.directives if line.kind in _SETTING_DIRECTIVES]
    spans += [match.span() for match in _USING.finditer(file.bare)]
    return {(_tests(file, start), *tokens(file.written[start:end])) for start, end in spans}


def _tests(file: SourceFile, offset: int) -> tuple[str, ...]:
    """The `#if` tests that a place is under."""
    return tuple("".join(branch.test.split()) for branch in file.branches_at(offset) if branch.test)
