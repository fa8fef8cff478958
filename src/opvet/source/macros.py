"""Expand macros in one declaration, remembering where each piece of text came from."""

import re
import string
from bisect import bisect_right
from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

from opvet.source.mask import Macro

WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_BRACKET = re.compile(r"[(),{}]")
_OPENING = re.compile(r"\s*\(")
_BODY_TOKEN = re.compile(r"\s*##\s*|#\s*\w+|\b[A-Za-z_]\w*", re.ASCII)
_LAMBDA = re.compile(r"\[\s*[&=]\s*\]")
# Rules know these by name, and what they expand to is only noise.
_KEPT_AS_CALLS = re.compile(
    r"ENFORCE|CHECK|ASSERT|THROW|ABORT|LIKELY|(?:^|_|V|D)LOG(?:$|_)|^assert$|^(?i:min|max)$|^PADDLE_GET|^GET_DATA_SAFELY"
)
_IN_WORD = frozenset(string.ascii_letters + string.digits + "_")
_MAX_DEPTH = 12


class Origin(NamedTuple):
    """Where a character was written. Inside a macro's body, `use` is the offset of the outermost call."""

    path: str
    offset: int
    use: int = -1


class MappedText:
    """Text that was put together from pieces of files."""

    __slots__ = ("origins", "starts", "text")

    def __init__(self, pieces: Iterable[tuple[str, Origin]]) -> None:
        self.starts: list[int] = []
        self.origins: list[Origin] = []
        texts, length = [], 0
        for text, origin in pieces:
            self.starts.append(length)
            self.origins.append(origin)
            texts.append(text)
            length += len(text)
        self.text = "".join(texts)

    def origin(self, position: int) -> Origin:
        index = bisect_right(self.starts, position) - 1
        path, offset, use = self.origins[index]
        return Origin(path, offset + position - self.starts[index], use)

    def pieces(self, start: int, end: int) -> list[tuple[str, Origin]]:
        result = []
        index = bisect_right(self.starts, start)
        while start < end:
            stop = min(end, self.starts[index]) if index < len(self.starts) else end
            if stop > start:
                result.append((self.text[start:stop], self.origin(start)))
            start, index = stop, index + 1
        return result


class Expander:
    """Expands what `find` knows, up to a budget, so that no macro can blow up."""

    def __init__(self, find: Callable[[str], Macro | None], budget: int) -> None:
        self._find = find
        self._budget = budget

    def expand(self, source: MappedText, words: Set[str], active: frozenset[str] = frozenset()) -> MappedText:
        """`words` holds those in the text that may be macros."""
        text = source.text
        macros = [m for word in words - active if (m := self._find(word)) and not _KEPT_AS_CALLS.search(word)]
        uses = sorted((start, m) for m in macros for start in occurrences(text, m.name))
        pieces: list[tuple[str, Origin]] = []
        position = 0
        for start, macro in uses if len(active) < _MAX_DEPTH else ():
            if start < position or self._budget < 0:
                continue
            end = start + len(macro.name)
            arguments: list[tuple[int, int]] = []
            if macro.parameters is not None:
                arguments, end = call_arguments(text, end)
                self._budget -= (end - start) // 8 if arguments else 256
                # A dispatch macro would repeat its lambda once for each dtype.
                if not arguments or _LAMBDA.search(text, start, end):
                    continue
            body = _substitute(macro, source, start, arguments, self._budget)
            self._budget -= len(body.text) + 1
            if self._budget >= 0:
                body = self.expand(body, set(WORD.findall(body.text)), active | {macro.name})
                pieces += source.pieces(position, start) + body.pieces(0, len(body.text))
                position = end
        return MappedText(pieces + source.pieces(position, len(text))) if position else source


def occurrences(text: str, word: str) -> Iterable[int]:
    """Where a word stands whole."""
    start = text.find(word)
    while start >= 0:
        end = start + len(word)
        if text[start - 1 : start] not in _IN_WORD and text[end : end + 1] not in _IN_WORD:
            yield start
        start = text.find(word, end)


def call_arguments(text: str, position: int) -> tuple[list[tuple[int, int]], int]:
    """The spans of the arguments in the parentheses at `position`, and their end. No spans: no call."""
    opening = _OPENING.match(text, position)
    if not opening:
        return [], position
    spans, start, depth = [], opening.end(), 1
    for match in _BRACKET.finditer(text, start):
        bracket = match[0]
        depth += (bracket in "({") - (bracket in ")}")
        if depth == 0 or (depth == 1 and bracket == ","):
            spans.append((start, match.start()))
            start = match.end()
            if depth == 0:
                return spans, start
    return [], len(text)


def _substitute(
    macro: Macro, source: MappedText, start: int, arguments: list[tuple[int, int]], budget: int
) -> MappedText:
    call = source.origin(start)
    use = call.offset if call.use < 0 else call.use

    def own(begin: int, text: str) -> tuple[str, Origin]:
        return text, Origin(macro.path, macro.start + begin, use) if macro.path else call._replace(use=use)

    bound = dict(zip(macro.parameters or (), arguments, strict=False))
    if macro.parameters and macro.parameters[-1].endswith("..."):
        rest = arguments[len(macro.parameters) - 1 :] or [(0, 0)]
        bound[macro.parameters[-1][:-3] or "__VA_ARGS__"] = (rest[0][0], rest[-1][1])
    pieces, position = [own(0, " ")], 0
    for token in _BODY_TOKEN.finditer(macro.body):
        if token[0] not in bound and "#" not in token[0]:
            continue
        pieces.append(own(position, macro.body[position : token.start()]))
        position = token.end()
        if token[0] in bound and budget >= 0:
            begin, end = bound[token[0]]
            argument = source.text[begin:end]
            budget -= len(argument)
            pieces += source.pieces(end - len(argument.lstrip()), begin + len(argument.rstrip()))
        elif "##" not in token[0]:
            pieces.append(own(token.start(), '""'))
    return MappedText([*pieces, own(position, macro.body[position:] + " ")])
