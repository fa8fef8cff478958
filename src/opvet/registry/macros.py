"""Expansion of C preprocessor macros, on text that has no comments."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from opvet.registry.lexer import LITERAL, arguments, one_line

_DEFINITION = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_WORD = re.compile(rf"{LITERAL}|\w+")
_TOKEN = re.compile(rf"{LITERAL}|\w+|\s*##\s*|#\s*\w+|\s+|.")
_OPENING = re.compile(r"\s*\(")
_MAX_DEPTH = 60
_MAX_CHARACTERS = 2_000_000


class UnreadableError(Exception):
    """Source that cannot be followed. The message says why."""


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: tuple[str, ...] | None  # None when it takes no brackets
    variadic: bool
    body: str


def parse_macro(definition: str) -> Macro | None:
    """The macro that the text after `#define` defines."""
    if not (match := _DEFINITION.match(one_line(definition))):
        return None
    name, listed, body = match.groups()
    if listed is None:
        return Macro(name, None, False, body.strip())
    parameters = [word.strip() for word in listed.split(",") if word.strip()]
    if variadic := bool(parameters) and parameters[-1].endswith("..."):
        parameters[-1] = parameters[-1].removesuffix("...").strip() or "__VA_ARGS__"
    return Macro(name, tuple(parameters), variadic, body.strip())


def expand(text: str, find: Callable[[str], Macro | None]) -> str:
    """`text` with every macro that `find` knows expanded."""
    return _Expander(find).expand(text, frozenset(), 0)


class _Expander:
    def __init__(self, find: Callable[[str], Macro | None]) -> None:
        self._find = find
        self._written = 0

    def expand(self, text: str, active: frozenset[str], depth: int) -> str:
        if depth > _MAX_DEPTH:
            raise UnreadableError(f"macros nest more than {_MAX_DEPTH} deep")
        pieces, copied, position = [], 0, 0
        while word := _WORD.search(text, position):
            position = word.end()
            macro = None if word[0] in active else self._find(word[0])
            if macro is None or (call := self._call(macro, text, position, active, depth)) is None:
                continue
            result, position = call
            # The result can end in the name of a macro whose brackets follow the call.
            while (last := re.search(r"\b\w+$", result[-200:])) and _OPENING.match(text, position):
                macro = self._find(last[0])
                if macro is None or macro.parameters is None:
                    break
                if (call := self._call(macro, text, position, active, depth)) is None:
                    break
                result, position = result.removesuffix(last[0]) + call[0], call[1]
            pieces += [text[copied : word.start()], result]
            copied = position
        return "".join([*pieces, text[copied:]])

    def _call(
        self, macro: Macro, text: str, position: int, active: frozenset[str], depth: int
    ) -> tuple[str, int] | None:
        given: dict[str, str] = {}
        if macro.parameters is not None:
            opening = _OPENING.match(text, position)
            if not opening or not (call := arguments(text, opening.end() - 1)):
                return None
            spans, position = call
            given = _bind(macro, [text[start:end] for start, end in spans])
        replaced = _substitute(macro.body, given, lambda value: self.expand(value, active, depth + 1))
        self._written += len(replaced) + 20
        if self._written > _MAX_CHARACTERS:
            raise UnreadableError(f"macros expand to more than {_MAX_CHARACTERS:,} characters")
        return self.expand(replaced, active | {macro.name}, depth + 1), position


def _bind(macro: Macro, values: list[str]) -> dict[str, str]:
    parameters = macro.parameters or ()
    if macro.variadic:
        fixed = len(parameters) - 1
        values = [*values[:fixed], ", ".join(values[fixed:])]
    if len(values) != len(parameters) and (parameters or values != [""]):
        raise UnreadableError(f"{macro.name} takes {len(parameters)} arguments, not {len(values)}")
    return dict(zip(parameters, values, strict=False))


def _substitute(body: str, given: dict[str, str], expanded: Callable[[str], str]) -> str:
    tokens = ["", *(match[0] for match in _TOKEN.finditer(body)), ""]
    pieces: list[str] = []
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token.strip() == "##":
            if before == "," and given.get(after) == "":
                pieces.pop()  # GNU's `, ##__VA_ARGS__`
        elif token in given:
            pasted = "##" in (before.strip(), after.strip())
            pieces.append(given[token] if pasted else expanded(given[token]))
        elif token[0] == "#" and (name := token[1:].strip()) in given:
            pieces.append('"' + given[name].replace("\\", "\\\\").replace('"', '\\"') + '"')
        else:
            pieces.append(token)
    return "".join(pieces)
