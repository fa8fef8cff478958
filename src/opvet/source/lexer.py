"""C++ text at the level of comments, literals, directives and brackets.

Files are decoded as Latin-1, so an offset is a byte offset and any encoding survives an edit.
"""

import re
import string
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Span = tuple[int, int]

# Code that is past one of the reader's limits is left unread for these reasons.
TOO_DEEP = "nested too deeply"
TOO_LONG = "too long"

BOM = "\xef\xbb\xbf"
WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# A quote after a hexadecimal digit is a digit separator, unless the digit ends a word: `u8`, `case`.
_NO_SEPARATOR = r"(?:(?<![0-9a-fA-F]')|(?<=[g-oq-wyzG-OQ-WYZ_].'))"
LITERAL = (
    r'"(?<=R")(?P<fence>[^\s()\\"]{0,16})\((?s:.*?)(?:\)(?P=fence)"|\Z(?P<open_raw>))'
    r'|"(?:[^"\\\n]++|\\\r?(?s:.))*+(?:"|(?P<open_string>))'
    rf"|'{_NO_SEPARATOR}(?:[^'\\\n]|\\.){{1,10}}'"
)
# A GBK or Shift JIS character can end in the byte of a backslash, which does not continue the comment.
_LINE_COMMENT = r"//[^\n]*(?:(?:(?<=[^\x80-\xff]\\)|(?<=[^\x80-\xff]\\\r))\n[^\n]*)*"
_COMMENT_OR_LITERAL = re.compile(rf"{_LINE_COMMENT}|/\*(?s:.*?)(?:\*/|\Z(?P<open_comment>))|{LITERAL}")
_UNCLOSED = {"open_comment": "a comment", "open_raw": "a raw string", "open_string": "a string"}
_LONE_RETURN = re.compile(r"\r(?!\n)")
_DIRECTIVE = re.compile(r"#[ \t]*(\w*)((?:[^\n\\]++|\\[ \t\r]*\n?)*+)")
_SPLICE = re.compile(r"\\[ \t\r]*\n")
OPENING = re.compile(r"\s*\(")
_PUNCTUATION = re.compile(rf"[(),]|{LITERAL}")
# `>>` is two tokens, since `A<B<T> >` and `A<B<T>>` are one type.
_TOKEN = re.compile(rf"{LITERAL}|\w+|\+\+|--|&&|\S", re.ASCII)
_PAIRS = {"(": re.compile(r"[()]"), "{": re.compile(r"[{}]"), "[": re.compile(r"[\[\]]")}
_IN_WORD = frozenset(string.ascii_letters + string.digits + "_")
_WORDS_APART = bytes(code if chr(code) in _IN_WORD else ord(" ") for code in range(256))


class UnreadSpan(NamedTuple):
    """A range of a file that is not analysed, and why."""

    start: int
    end: int
    reason: str


class Lexed(NamedTuple):
    code: str  # the text at the same length, with comments and the insides of literals blanked
    comments: list[Span]
    unclosed: list[UnreadSpan]


class Directive(NamedTuple):
    start: int
    end: int
    kind: str  # "if", "define" and so on
    rest: int  # where the text after that word starts


def lex(text: str) -> Lexed:
    """Every literal becomes a string of spaces, so no bracket or word is left in one."""
    comments: list[Span] = []
    unclosed: list[UnreadSpan] = []

    def blank(match: re.Match[str]) -> str:
        start, end = span = match.span()
        if match.lastgroup in _UNCLOSED:
            unclosed.append(UnreadSpan(start, end, f"{_UNCLOSED[match.lastgroup]} is never closed"))
        if text[start] == "/":
            comments.append(span)
            return " " * (end - start)
        return '"' + " " * (end - start - 2) + '"' if end - start > 1 else '"'

    if text.startswith(BOM):
        text = " " * len(BOM) + text[len(BOM) :]
    if "\r" in text:
        text = _LONE_RETURN.sub("\n", text)
    return Lexed(_COMMENT_OR_LITERAL.sub(blank, text), comments, unclosed)


def mask(text: str) -> str:
    """`text` at the same length, with comments and the insides of literals blanked."""
    return lex(text).code


def flattened(text: str) -> str:
    """`text` without comments and line breaks. Literals stay as they are."""
    pieces, position = [], 0
    for match in _COMMENT_OR_LITERAL.finditer(text):
        pieces += [_squeeze(text[position : match.start()]), " " if match[0][0] == "/" else match[0]]
        position = match.end()
    return "".join([*pieces, _squeeze(text[position:])]).strip()


def tokens(text: str) -> list[str]:
    """The words, literals and operators of `text`. Comments and layout have no effect on them."""
    return [match[0] for match in _TOKEN.finditer(_SPLICE.sub("", flattened(text)).replace("\r", ""))]


def _squeeze(code: str) -> str:
    return re.sub(r"\s+", " ", _SPLICE.sub("", code), flags=re.ASCII)


def blanked(text: str, spans: Iterable[Span]) -> str:
    """`text` with spaces in place of the spans, which may overlap."""
    pieces, position = [], 0
    for start, end in sorted(spans):
        start = max(start, position)
        if start < end:
            pieces += [text[position:start], " " * (end - start)]
            position = end
    return "".join([*pieces, text[position:]]) if pieces else text


def replaced(text: str, pieces: Iterable[tuple[int, str]]) -> str:
    """`text` at the same length, with each piece written over it at its offset."""
    result, position = [], 0
    for start, piece in sorted(pieces):
        piece = piece[max(position - start, 0) :]
        start = max(start, position)
        result += [text[position:start], piece]
        position = start + len(piece)
    return "".join([*result, text[position:]])[: len(text)] if result else text


def directives(code: str) -> Iterator[Directive]:
    """The preprocessor lines of masked text."""
    position = 0
    while match := _DIRECTIVE.search(code, position):
        start, position = match.span()
        if not code[code.rfind("\n", 0, start) + 1 : start].strip():
            yield Directive(start, position, match[1], match.start(2))


def words_in(text: str) -> set[str]:
    """Its names and numbers. This is several times quicker than a search for `WORD`."""
    return set(text.encode("latin-1").translate(_WORDS_APART).decode("latin-1").split())


def occurrences(text: str, word: str) -> Iterator[int]:
    """Where a word stands whole."""
    start = text.find(word) if word else -1
    while start >= 0:
        end = start + len(word)
        if text[start - 1 : start] not in _IN_WORD and text[end : end + 1] not in _IN_WORD:
            yield start
        start = text.find(word, end)


def bracket_end(code: str, opening: int, end: int | None = None) -> int | None:
    """The offset past the partner of the `(`, `[` or `{` at `opening`, in masked text."""
    bracket, depth = code[opening], 0
    for match in _PAIRS[bracket].finditer(code, opening, len(code) if end is None else end):
        depth += 1 if match[0] == bracket else -1
        if depth == 0:
            return match.end()
    return None


def call_end(code: str, position: int) -> int:
    """The offset past the parentheses that follow `position`, if any do. Unclosed ones take all the rest."""
    opening = OPENING.match(code, position)
    return (bracket_end(code, opening.end() - 1) or len(code)) if opening else position


def arguments(text: str, position: int) -> tuple[list[Span], int] | None:
    """The arguments in the parentheses that follow `position`, and the offset past them."""
    if not (opening := OPENING.match(text, position)):
        return None
    spans, start, depth = [], opening.end(), 1
    for match in _PUNCTUATION.finditer(text, start):
        mark = match[0]
        depth += (mark == "(") - (mark == ")")
        if depth == 0 or (mark == "," and depth == 1):
            spans.append(trimmed(text, start, match.start()))
            start = match.end()
            if depth == 0:
                return spans, start
    return None


def trimmed(text: str, start: int, end: int) -> Span:
    """The span less the white space at its ends."""
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return start, start + len(piece.strip())
