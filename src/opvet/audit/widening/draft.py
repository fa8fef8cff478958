"""The edits of one fix in the making. One may lie inside another."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from opvet.audit.api import Edit
from opvet.registry.edit import newline_of
from opvet.source.file import SourceFile
from opvet.source.function import Fragment, Function
from opvet.source.lexer import BOM, WORD, Span, call_end
from opvet.source.syntax import Node

# Is handed a way to read any part of the old text, with the edits inside that part made.
Rewrite = Callable[[Callable[[int, int], str]], str]


class Unsafe(Exception):
    """No fix can be made safely. The message finishes the sentence "by hand, because ..."."""

    function: Function | None = None  # where the obstacle is


@contextmanager
def blamed_on(function: Function) -> Iterator[None]:
    try:
        yield
    except Unsafe as obstacle:
        obstacle.function = obstacle.function or function
        raise


class _Piece(NamedTuple):
    start: int
    end: int
    rewrite: Rewrite


class Draft:
    def __init__(self) -> None:
        self._pieces: dict[SourceFile, dict[object, _Piece]] = defaultdict(dict)
        self._headers: dict[SourceFile, set[str]] = defaultdict(set)

    def rewrite(self, file: SourceFile, span: Span, rewrite: Rewrite, key: object = None) -> None:
        """A macro can repeat its argument, so edits with one span and `key` are made once."""
        self._pieces[file][span, key] = _Piece(*span, rewrite)

    def replace_bytes(self, file: SourceFile, span: Span, text: str) -> None:
        self.rewrite(file, span, lambda _: text, text)

    def replace(self, where: Fragment, start: int, end: int, text: str) -> None:
        """`start` and `end` are those of nodes."""
        self.replace_bytes(where.file, bytes_of(where, start, end), text)

    def cast(self, where: Fragment, node: Node, type: str) -> None:
        start, end = span = bytes_of(where, node.start, node.end)
        opening = f"({type})(" if where.path.endswith(".c") else f"static_cast<{type}>("
        self.rewrite(where.file, span, lambda read: f"{opening}{read(start, end)})", opening)

    def text_inside(self, file: SourceFile, span: Span) -> str:
        """Some of a file's text, with the edits inside it made, but none of the whole."""
        start, end = span
        pieces = [each for each in self._pieces[file].values() if start <= each.start < each.end <= end]
        inner = sorted((each for each in pieces if each[:2] != span), key=_outermost_first)
        return _written(file, _Piece(start, end, lambda read: read(start, end)), inner)

    def include(self, file: SourceFile, header: str) -> None:
        self._headers[file].add(header)

    def edits(self) -> tuple[Edit, ...]:
        found = []
        for file, pieces in self._pieces.items():
            # Of two with one span, the earlier wraps the later: uses are mended before what they use.
            ordered = sorted(pieces.values(), key=_outermost_first)
            for piece, inner in _nested(ordered):
                text = _written(file, piece, inner)
                found.append(Edit(file.path, piece.start, piece.end, text.encode("latin-1")))
        for file, headers in self._headers.items():
            found += filter(None, (_include(file, header) for header in headers))
        return tuple(sorted(found))


def _outermost_first(piece: _Piece) -> tuple[int, bool, int]:
    return piece.start, piece.start < piece.end, -piece.end


def _nested(ordered: list[_Piece]) -> list[tuple[_Piece, list[_Piece]]]:
    """Each outermost piece, with those inside it."""
    groups: list[tuple[_Piece, list[_Piece]]] = []
    for piece in ordered:
        if not groups or piece.start >= groups[-1][0].end:
            groups.append((piece, []))
        elif piece.end <= groups[-1][0].end:
            groups[-1][1].append(piece)
        else:
            raise Unsafe("its edits would overlap")
    return groups


def _written(file: SourceFile, piece: _Piece, inner: list[_Piece]) -> str:
    unused = set(inner)

    def read(start: int, end: int) -> str:
        inside = [each for each in inner if start <= each.start and each.end <= end]
        unused.difference_update(inside)
        parts = []
        for each, deeper in _nested(inside):
            parts += [file.written[start : each.start], _written(file, each, deeper)]
            start = each.end
        return "".join([*parts, file.written[start:end]])

    text = piece.rewrite(read)
    if unused:
        raise Unsafe("its edits would overlap")
    return text


def bytes_of(where: Fragment, start: int, end: int) -> Span:
    """Where a range of a function's expanded text is written. Raises Unsafe if it cannot be edited."""
    span = where.span(start, end)
    if span and where.expanded.text[start:end].count("(") == where.expanded.text[start:end].count(")"):
        written = where.file.text[slice(*span)]
        if written.count("(") == written.count(")") and not _is_quoted(where, span[0]):
            return span
    # All of an object-like macro, such as BLOCK_ID_X, can be edited where it is used.
    use = where.expanded.origin(start).use
    word = WORD.match(where.file.text, use) if use >= 0 else None
    macro = where.scope.macro(word[0]) if word else None
    is_plain = macro and macro.parameters is None
    if word and macro and is_plain and macro.body.strip("() ") == where.expanded.text[start:end]:
        return word.span()
    raise Unsafe(
        f"the macro `{macro.name}` writes part of it" if macro else "a macro writes or quotes part of it"
    )


def _is_quoted(where: Fragment, offset: int) -> bool:
    """Whether it is in the arguments of a macro that makes a string of one, and so would print the edit."""
    if where.expanded.text.count('"') <= where.text.count('"'):
        return False
    at = offset - where.declaration.start
    for word in WORD.finditer(where.text, 0, at):
        macro = where.scope.macro(word[0])
        if macro and re.search(r"(?<!#)#(?!#)", macro.body) and at < call_end(where.text, word.end()):
            return not re.search("ENFORCE|CHECK|ASSERT|DISPATCH|VISIT", macro.name)
    return False


def line_break_at(file: SourceFile, offset: int) -> str:
    """A new line that is indented like the one with this offset."""
    line = file.written[file.written.rfind("\n", 0, offset) + 1 : offset]
    return newline_of(file) + line[: len(line) - len(line.lstrip(" \t"))]


@lru_cache(maxsize=16)
def _include(file: SourceFile, header: str) -> Edit | None:
    """Adds a standard header in its place among the others."""
    always = [each for each in file.includes if not file.is_conditional(each.start)]
    if any(each.name == header for each in always):
        return None
    first_code = min((each.start for each in file.declarations), default=len(file.content))
    leading = [each for each in always if each.start < first_code]
    standard = [each for each in leading if not each.quoted and "." not in each.name]
    stem = file.path.rpartition("/")[2].partition(".")[0]
    earlier = [each for each in standard if each.name < header]
    if not standard:
        earlier = [each for each in leading[:1] if each.name.rpartition("/")[2].partition(".")[0] == stem]
    if earlier:
        at = file.written.find("\n", earlier[-1].start) + 1
    elif leading:
        at = file.written.rfind("\n", 0, (standard or leading)[0].start) + 1
    else:
        at = _after_prologue(file, first_code)
    at = at or (len(BOM) if file.written.startswith(BOM) else 0)
    return Edit(file.path, at, at, f"#include <{header}>{newline_of(file)}".encode())


def _after_prologue(file: SourceFile, first_code: int) -> int:
    """The start of the first line after a file's licence and its `#pragma once`."""
    once = [each for each in file.directives[:1] if each.kind == "pragma" and each.start < first_code]
    if once:
        return file.written.find("\n", once[0].end - 1) + 1
    blank = file.written.rfind(newline_of(file) * 2, 0, len(file.code) - len(file.code.lstrip()))
    in_comment = any(start < blank < end for start, end in file.comments)
    return 0 if blank < 0 or in_comment else blank + 2 * len(newline_of(file))
