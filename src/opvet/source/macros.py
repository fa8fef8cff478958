"""Macros, and their expansion in text that has no comments."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from opvet.source.lexer import LITERAL, OPENING, Span, arguments, flattened
from opvet.source.origins import MappedText, Origin, Piece

_HEAD = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?\s*")
_CONTINUATION = re.compile(r"\\(?=[ \t\r]*\n)")
_WORD = re.compile(rf"\w+|{LITERAL}")
_TOKEN = re.compile(rf"\w+|\s*##\s*|#\s*\w+|{LITERAL}")
_LAST_WORD = re.compile(r"\b(\w+)\s*$")
_MAX_DEPTH = 60


class UnreadableError(Exception):
    """Source that cannot be followed. The message says why."""


class Macro(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None  # None when it takes no brackets
    variadic: bool
    body: str
    path: str = ""  # empty if no file holds the body as it is here
    start: int = 0  # of the body


def parse_macro(definition: str, path: str = "", offset: int = 0) -> Macro | None:
    """The macro that the text after `#define` defines. That text is at `offset` in its file."""
    definition = _CONTINUATION.sub(" ", definition)
    if not (head := _HEAD.match(definition)):
        return None
    body, start = definition[head.end() :].rstrip(), offset + head.end()
    if head[2] is None:
        return Macro(head[1], None, False, body, path, start)
    parameters = [word.strip() for word in head[2].split(",") if word.strip()]
    if variadic := bool(parameters) and parameters[-1].endswith("..."):
        parameters[-1] = parameters[-1].removesuffix("...").strip() or "__VA_ARGS__"
    return Macro(head[1], tuple(parameters), variadic, body, path, start)


def expand(text: str, find: Callable[[str], Macro | None]) -> str:
    """`text` with every macro that `find` knows expanded. Raises UnreadableError."""
    return Expander(find).expand(MappedText([(text, Origin("", 0))])).text


@dataclass
class Expander:
    """Expands as the preprocessor does, and remembers where each piece of the result came from."""

    find: Callable[[str], Macro | None]
    limit: int = 2_000_000  # characters, so that no macro can blow up
    lenient: bool = False  # a call that cannot be expanded stays as it is, and raises nothing
    padding: str = ""  # goes on both sides of each expansion
    unless: re.Pattern[str] | None = None  # a call whose arguments have this stays as it is
    _spent: int = 0

    def expand(self, source: MappedText, active: frozenset[str] = frozenset(), depth: int = 0) -> MappedText:
        """`source` itself, if there is nothing to expand."""
        text, find = source.text, self.find
        pieces: list[Piece] = []
        copied = 0
        for word in _WORD.finditer(text):
            if word.start() < copied or word[0] in active or not (macro := find(word[0])):
                continue
            if call := self._call(macro, source, word.span(), active, depth):
                result, end = self._with_calls_after(*call, source, word.start(), active, depth)
                pieces += source.pieces(copied, word.start()) + result.pieces()
                copied = end
        # The empty piece gives an origin even to a text that expands to nothing.
        return MappedText([("", source.origins[0]), *pieces, *source.pieces(copied)]) if copied else source

    def _with_calls_after(
        self, result: MappedText, end: int, source: MappedText, start: int, active: frozenset[str], depth: int
    ) -> tuple[MappedText, int]:
        """An expansion can end in the name of a macro whose brackets follow the call."""
        while OPENING.match(source.text, end):
            last = _LAST_WORD.search(result.text, max(len(result.text) - 200, 0))
            macro = self.find(last[1]) if last else None
            if not last or not macro or macro.parameters is None:
                break
            if not (call := self._call(macro, source, (start, end), active, depth)):
                break
            result, end = MappedText(result.pieces(0, last.start()) + call[0].pieces()), call[1]
        return result, end

    def _call(
        self, macro: Macro, source: MappedText, name: Span, active: frozenset[str], depth: int
    ) -> tuple[MappedText, int] | None:
        """What the macro whose name stands at `name` expands to, and where its call ends."""
        start, end = name
        try:
            self._spend(20)
            if depth >= _MAX_DEPTH:
                raise UnreadableError(f"macros nest more than {_MAX_DEPTH} deep")
            given: dict[str, Span] = {}
            if macro.parameters is not None:
                if not OPENING.match(source.text, end):
                    return None
                call = arguments(source.text, end)
                self._spend(((call[1] if call else len(source.text)) - end) // 8)
                if not call or (self.unless and self.unless.search(source.text, end, call[1])):
                    return None
                given, end = _bind(macro, call[0]), call[1]
            replaced = self._substitute(macro, source, start, given, active, depth)
            return self.expand(replaced, active | {macro.name}, depth + 1), end
        except UnreadableError:
            if not self.lenient:
                raise
            return None

    def _substitute(
        self,
        macro: Macro,
        source: MappedText,
        start: int,
        given: dict[str, Span],
        active: frozenset[str],
        depth: int,
    ) -> MappedText:
        call = source.origin(start)
        use = call.offset if call.use < 0 else call.use

        def own(text: str, offset: int) -> Piece:
            return text, Origin(macro.path, macro.start + offset, use) if macro.path else call._replace(
                use=use
            )

        pieces = [own(self.padding, 0)]
        expanded: dict[str, list[Piece]] = {}
        for role, text, offset in _parts(macro.body, macro.parameters or ()):
            if role == "text":
                added = [own(text, offset)]
            elif role == "comma":
                added = [own(",", offset)] if given[text][0] < given[text][1] else []
            elif role == "quoted":
                value = flattened(source.text[slice(*given[text])]).replace("\\", "\\\\").replace('"', '\\"')
                added = [own(f'"{value}"', offset)]
            elif role == "pasted":
                added = source.pieces(*given[text])
            else:
                if text not in expanded:
                    argument = MappedText(source.pieces(*given[text]))
                    expanded[text] = self.expand(argument, active, depth + 1).pieces()
                added = expanded[text]
            self._spend(sum(len(piece) for piece, _ in added))
            pieces += added
        return MappedText([*pieces, own(self.padding, len(macro.body))])

    def _spend(self, characters: int) -> None:
        self._spent += characters
        if self._spent > self.limit:
            raise UnreadableError(f"macros expand to more than {self.limit:,} characters")


def _bind(macro: Macro, values: list[Span]) -> dict[str, Span]:
    parameters = macro.parameters or ()
    if macro.variadic:
        fixed = len(parameters) - 1
        rest = values[fixed:] or [(0, 0)]
        values = [*values[:fixed], (rest[0][0], rest[-1][1])]
    is_empty = len(values) == 1 and values[0][0] == values[0][1]
    if len(values) != len(parameters) and (parameters or not is_empty):
        raise UnreadableError(f"{macro.name} takes {len(parameters)} arguments, not {len(values)}")
    return dict(zip(parameters, values, strict=False))


class _Part(NamedTuple):
    # "text"; a parameter that is "expanded", "pasted" or "quoted"; or the "comma" of `, ##__VA_ARGS__`.
    role: str
    text: str  # for all but "text", the parameter's name
    offset: int


@lru_cache(maxsize=1 << 14)
def _parts(body: str, parameters: tuple[str, ...]) -> list[_Part]:
    """A macro's body, cut at its parameters and at `##`."""
    parts: list[_Part] = []
    position, after_paste = 0, -1
    for token in _TOKEN.finditer(body):
        (start, end), word = token.span(), token[0]
        quoted = word[1:].strip() if word[0] == "#" else ""
        is_paste = word.strip() == "##"
        if not (is_paste or word in parameters or quoted in parameters):
            continue
        if position < start:
            parts.append(_Part("text", body[position:start], position))
        if is_paste:
            if parts and parts[-1].role == "expanded":
                parts[-1] = parts[-1]._replace(role="pasted")
            after_paste = end
        elif quoted:
            parts.append(_Part("quoted", quoted, start))
        elif start == after_paste:
            if parts and parts[-1].role == "text" and parts[-1].text.endswith(","):
                _, text, offset = parts.pop()
                parts += [_Part("text", text[:-1], offset), _Part("comma", word, offset + len(text) - 1)]
            parts.append(_Part("pasted", word, start))
        else:
            parts.append(_Part("expanded", word, start))
        position = end
    return [*parts, _Part("text", body[position:], position)]
