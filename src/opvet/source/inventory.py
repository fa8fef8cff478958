"""All that one file declares, under every `#if` branch and inside its macros, and what is left unread."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from opvet.source.blocks import defines_functions
from opvet.source.branches import Conditionals, DroppedArm
from opvet.source.declarations import Declaration, Outline
from opvet.source.lexer import UnreadSpan, blanked, replaced, trimmed
from opvet.source.macros import Macro

_PASTE = re.compile(r"\s*##\s*")
_MAX_READINGS = 16


class Inventory(NamedTuple):
    text: str  # the code that was read
    declarations: list[Declaration]  # in source order
    unread: list[UnreadSpan]


def take_inventory(path: str, bare: str, conditionals: Conditionals, macros: Iterable[Macro]) -> Inventory:
    text, dropped = conditionals.one_reading(bare)
    defining = [macro for macro in macros if defines_functions(_as_code(macro))]
    unread = [
        UnreadSpan(macro.start, macro.start + len(macro.body), "a macro that holds part of a function")
        for macro in defining
        if not _is_balanced(macro.body)
    ]
    # The functions of a macro are read once, where it is defined.
    bodies = [(macro.start, _as_code(macro) + ";") for macro in defining if _is_balanced(macro.body)]
    text = replaced(text, bodies)
    outline = Outline(path, text)
    declarations = outline.declarations
    unread += outline.unread
    functions = [(each.body, each.end) for each in declarations if each.body] if dropped else []
    read: list[tuple[int, str]] = []
    readings = 0
    for arm in dropped:
        rest = arm.code
        is_in_function = any(body < arm.start < end for body, end in functions)
        if "{" in rest and not is_in_function and (readings := readings + 1) <= _MAX_READINGS:
            other = _read_instead(path, text, arm)
            declarations += other.declarations
            unread += other.unread
            read.append((arm.start, other.text))
            rest = _without(rest, other.text)
        start, end = trimmed(rest, 0, len(rest))
        if rest.strip("; \t\r\n"):
            unread.append(
                UnreadSpan(arm.start + start, arm.start + end, "an #if branch that splits a statement")
            )
    if read:
        declarations.sort(key=lambda declaration: declaration.start)
    return Inventory(replaced(text, read), declarations, unread)


def _read_instead(path: str, text: str, arm: DroppedArm) -> Inventory:
    """The whole statements of an arm, found by reading the file with that arm in its rival's place."""
    first, last = arm.start, arm.start + len(arm.code)
    outline = Outline(path, replaced(blanked(text, [arm.rival]), [(first, arm.code)]))
    whole = [
        (start - first, end - first) for start, end in outline.statements if first <= start and end <= last
    ]
    return Inventory(
        replaced(" " * len(arm.code), [(start, arm.code[start:end]) for start, end in whole]),
        [each for each in outline.declarations if first <= each.start and _own_end(each) <= last],
        [span for span in outline.unread if first <= span.start < last],
    )


def _own_end(declaration: Declaration) -> int:
    """A record can go on past the arm that opens it."""
    return declaration.start if declaration.kind == "record" else declaration.end


def _without(code: str, read: str) -> str:
    return "".join(own if other == " " else " " for own, other in zip(code, read, strict=True))


def _is_balanced(code: str) -> bool:
    return code.count("{") == code.count("}") and code.count("(") == code.count(")")


def _as_code(macro: Macro) -> str:
    """`name##Kernel` becomes one word, and `#name` a name."""
    if "#" not in macro.body:
        return macro.body
    return _PASTE.sub(lambda paste: _joint(macro.body, paste), macro.body).replace("#", " ")


def _joint(body: str, paste: re.Match[str]) -> str:
    sides = body[paste.start() - 1 : paste.start()] + body[paste.end() : paste.end() + 1]
    joins_words = sides.replace("_", "a").isalnum()
    return ("_" if joins_words else " ") * len(paste[0])
