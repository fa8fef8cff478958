"""C++ text at the level of comments, directives and brackets.

Files are decoded as Latin-1, so an offset is a byte offset and any encoding survives an edit.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

Span = tuple[int, int]

BOM = "\xef\xbb\xbf"
LITERAL = (
    r'"(?<=R")(?P<fence>[^\s()\\]{0,16})\((?s:.*?)\)(?P=fence)"'
    r'|"(?:[^"\\\n]|\\\r?\n|\\.)*"'
    r"|'(?<![0-9a-fA-F]')(?:[^'\\\n]|\\.){1,10}'"
)
# A GBK character can end in the byte of a backslash, which does not continue the comment.
_LINE_COMMENT = r"//(?:[^\n]*(?<![\x80-\xff])\\\r?\n)*[^\r\n]*"
_COMMENT_OR_LITERAL = re.compile(rf"{_LINE_COMMENT}|/\*(?s:.*?)(?:\*/|\Z)|{LITERAL}")
_LONE_RETURN = re.compile(r"\r(?!\n)")
_DIRECTIVE = re.compile(r"#[ \t]*(\w*)((?:[^\n]*\\[ \t\r]*\n)*[^\n]*)")
_SPLICE = re.compile(r"\\[ \t\r]*\n")
_PUNCTUATION = re.compile(rf"{LITERAL}|[(),]")
IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Directive(NamedTuple):
    start: int
    end: int
    kind: str  # "if", "define" and so on
    rest: int  # where the text after that word starts


def _blank(match: re.Match[str]) -> str:
    found = match[0]
    return " " * len(found) if found[0] == "/" else f"{found[0]}{' ' * (len(found) - 2)}{found[0]}"


def mask(text: str) -> str:
    """`text` at the same length, with comments and the insides of literals blanked."""
    if text.startswith(BOM):
        text = " " * len(BOM) + text[len(BOM) :]
    if "\r" in text:
        text = _LONE_RETURN.sub("\n", text)
    return _COMMENT_OR_LITERAL.sub(_blank, text)


def one_line(text: str) -> str:
    """`text` without comments and line breaks. Literals stay as they are."""
    pieces, position = [], 0
    for match in _COMMENT_OR_LITERAL.finditer(text):
        pieces += [_squeeze(text[position : match.start()]), " " if match[0][0] == "/" else match[0]]
        position = match.end()
    return "".join([*pieces, _squeeze(text[position:])]).strip()


def _squeeze(code: str) -> str:
    return re.sub(r"\s+", " ", _SPLICE.sub("", code), flags=re.ASCII)


def directives(code: str) -> Iterator[Directive]:
    """The preprocessor lines of masked text."""
    position = 0
    while match := _DIRECTIVE.search(code, position):
        line_start = code.rfind("\n", 0, match.start()) + 1
        if code[line_start : match.start()].strip():
            position = match.start() + 1
        else:
            position = match.end()
            yield Directive(match.start(), match.end(), match[1], match.start(2))


def arguments(text: str, opening: int) -> tuple[list[Span], int] | None:
    """The arguments of the call whose `(` is at `opening`, and the offset past its `)`."""
    spans, start, depth = [], opening + 1, 0
    for match in _PUNCTUATION.finditer(text, opening):
        mark = match[0]
        depth += (mark == "(") - (mark == ")")
        if depth == 0 or (mark == "," and depth == 1):
            spans.append(_trimmed(text, start, match.start()))
            start = match.end()
            if depth == 0:
                return spans, start
    return None


def _trimmed(text: str, start: int, end: int) -> Span:
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return start, start + len(piece.strip())
