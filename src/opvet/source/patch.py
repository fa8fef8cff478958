"""Byte-exact edits, and the patch that `git apply` takes."""

import difflib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f"\\\x7f]')


class Edit(NamedTuple):
    """Replace bytes `start` to `end` of the file at an absolute path."""

    path: str
    start: int
    end: int
    replacement: bytes


def apply_edits(content: bytes, edits: Iterable[Edit]) -> bytes:
    """Apply one file's edits. Equal edits count once; overlapping ones raise ValueError."""
    pieces, position = [], 0
    for edit in sorted(set(edits)):
        if not position <= edit.start <= edit.end <= len(content):
            raise ValueError(f"{edit.path}: the edit at byte {edit.start} overlaps another, or the end")
        pieces += [content[position : edit.start], edit.replacement]
        position = edit.end
    return b"".join([*pieces, content[position:]])


def changed_lines(before: bytes, after: bytes) -> list[range]:
    """The new lines of `after`, counted from 1. A deletion is an empty range at the line after it."""
    matcher = difflib.SequenceMatcher(None, _LINE.findall(before), _LINE.findall(after))
    return [range(start + 1, end + 1) for kind, _, _, start, end in matcher.get_opcodes() if kind != "equal"]


def written_lines(content: bytes, edits: Iterable[Edit]) -> dict[Edit, range]:
    """The lines that each of one file's edits stands on once all are made."""
    found, position, first = {}, 0, 1
    for edit in sorted(set(edits)):
        first += content.count(b"\n", position, edit.start)
        last = first + edit.replacement.count(b"\n")
        found[edit], position, first = range(first, last + 1), edit.end, last
    return found


def moved_lines(content: bytes, edits: Iterable[Edit], line: int) -> range:
    """The lines that one line of a file has become, once its edits are made."""
    start = sum(map(len, _LINE.findall(content)[: line - 1]))
    end = content.find(b"\n", start) % (len(content) + 1)
    first = last = line
    for edit in set(edits):
        added, removed = edit.replacement.count(b"\n"), content.count(b"\n", edit.start, edit.end)
        if edit.end <= start:
            first, last = first + added - removed, last + added - removed
        elif edit.start <= end:
            first -= content.count(b"\n", edit.start, start)
            last += added - content.count(b"\n", edit.start, min(edit.end, end))
    return range(first, last + 1)


def moved_edit(edit: Edit, made: Iterable[Edit]) -> Edit | None:
    """An edit of a file's old bytes as one of its new bytes. None if one that was made touches it."""
    shift = 0
    for other in set(made):
        if other.start <= edit.end and edit.start <= other.end:
            return None
        if other.end < edit.start:
            shift += len(other.replacement) - (other.end - other.start)
    return edit._replace(start=edit.start + shift, end=edit.end + shift)


def inverse_edits(content: bytes, edits: Iterable[Edit]) -> list[Edit]:
    """The edits that undo one file's edits."""
    found, shift = [], 0
    for path, start, end, replacement in sorted(set(edits)):
        found.append(Edit(path, start + shift, start + shift + len(replacement), content[start:end]))
        shift += len(replacement) - (end - start)
    return found


def unified_diff(path: str, before: bytes, after: bytes) -> bytes:
    """A patch for one file, named by its relative path; empty if nothing changed."""
    old, new = _LINE.findall(before), _LINE.findall(after)
    lines = list(difflib.diff_bytes(difflib.unified_diff, old, new))[2:]
    if not lines:
        return b""
    body = (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
    return b"--- %s\n+++ %s\n%s" % (_label(f"a/{path}"), _label(f"b/{path}"), b"".join(body))


def _label(path: str) -> bytes:
    name = os.fsencode(path)
    if _NEEDS_ESCAPE.search(name):
        return b'"%s"' % _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name + b"\t" if b" " in name else name
