"""Where a macro call and its body begin and end, when `#if` lines run through them."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from opvet.source.branches import NEXT_BRANCH, OPENS_GROUP, Branch, Group
from opvet.source.conditions import negate
from opvet.source.file import SourceFile
from opvet.source.lexer import Span, flattened
from opvet.source.macros import UnreadableError

T = TypeVar("T")
Choose = Callable[[object, int], int]  # given what is being decided and how many ways it can go

_MARK = re.compile(r"[(){};]|\w+|\S")
_MAX_VARIANTS = 64


class CallExtent(NamedTuple):
    head: str  # the name and its arguments on one line, under the chosen branches
    tests: tuple[str, ...]  # those branches' conditions
    head_end: int
    end: int
    spans: tuple[Span, ...]  # all of its text, less the parts of enclosing groups that it steps over
    tangled: bool  # it shares text with a directive that must stay


class _Undecided(Exception):
    pass


def variants(read: Callable[[Choose], T]) -> list[T]:
    """Run `read` once for each way that its choices can go."""
    pending: list[dict[object, int]] = [{}]
    results = []
    while pending:
        decided = pending.pop(0)

        def choose(subject: object, ways: int, decided: dict[object, int] = decided) -> int:
            if ways > 1 and subject not in decided:
                pending.extend({**decided, subject: way} for way in range(ways))
                raise _Undecided
            return decided.get(subject, 0)

        try:
            results.append(read(choose))
        except _Undecided:
            if len(pending) + len(results) > _MAX_VARIANTS:
                raise UnreadableError(f"its #if branches combine in more than {_MAX_VARIANTS} ways") from None
    return results


def read_call(file: SourceFile, start: int, choose: Choose) -> CallExtent:
    """The call at `start`, with the `{...}`, or the `.Method(...)` chain, and the `;` that follow it."""
    walk = _Walk(file, start, choose)
    marks = walk.marks()
    end = next(marks).end()
    mark = next(marks, None)
    if mark and mark[0] == "(":
        end = _past(marks, "(", ")")
        head, tests = walk.leave_head(end)
        mark = next(marks, None)
    else:
        head, tests = file.code[start:end], ()
        walk.leave_head(end)
    head_end = end
    if mark and mark[0] == "{":
        end = _past(marks, "{", "}")
        mark = next(marks, None)
    while mark and mark[0] == ".":
        next(marks, None)
        next(marks, None)
        end = _past(marks, "(", ")")
        mark = next(marks, None)
    if mark and mark[0] == ";" and not file.code[end : mark.start()].strip():
        end = mark.end()
    spans = tuple((first, min(last, end)) for first, last in walk.spans(end) if first < end)
    return CallExtent(head, tests, head_end, end, spans, _is_tangled(file, spans))


def _past(marks: Iterator[re.Match[str]], opening: str, closing: str) -> int:
    """`lexer.bracket_end` reads one stretch of text. These marks skip the `#if` arms that are not taken."""
    depth = 1
    for mark in marks:
        depth += (mark[0] == opening) - (mark[0] == closing)
        if depth == 0:
            return mark.end()
    raise UnreadableError(f"its {opening} is never closed")


def _is_tangled(file: SourceFile, spans: tuple[Span, ...]) -> bool:
    for start, end in spans:
        inside = file.directives[file.directive_after(start) : file.directive_after(end)]
        if file.branches_at(start) != file.branches_at(end - 1):
            return True
        if any(directive.kind in ("define", "undef", "include") for directive in inside):
            return True
    return False


class _Walk:
    """Reads on from an offset as the compiler would, taking one arm of each group."""

    def __init__(self, file: SourceFile, start: int, choose: Choose) -> None:
        self._file, self._choose = file, choose
        self._enclosing = {branch.group for branch in file.branches_at(start)}
        self._read: list[Span] = []
        self._tests: list[str] = []
        self._cuts = [start]  # the starts and ends of the spans so far
        self._in_head = True

    def marks(self) -> Iterator[re.Match[str]]:
        file, position = self._file, self._cuts[0]
        while True:
            index = file.directive_after(position)
            last = index == len(file.directives)
            stop = len(file.code) if last else file.directives[index].start
            self._read.append((position, stop))
            yield from _MARK.finditer(file.code, position, stop)
            if last:
                return
            position = self._step_over(index)

    def leave_head(self, end: int) -> tuple[str, tuple[str, ...]]:
        self._in_head = False
        pieces = [flattened(self._file.written[start : min(stop, end)]) for start, stop in self._read]
        return " ".join(pieces), tuple(self._tests)

    def spans(self, end: int) -> list[Span]:
        return list(zip(self._cuts[::2], [*self._cuts[1::2], end], strict=True))

    def _step_over(self, index: int) -> int:
        file = self._file
        directive = file.directives[index]
        if directive.kind in OPENS_GROUP:
            return self._enter(index)
        if directive.kind not in (*NEXT_BRANCH, "endif") or not (inside := file.branches_at(directive.start)):
            return directive.end
        position = self._group(inside[-1]).lines[-1].end
        if inside[-1].group in self._enclosing:
            self._cuts += [directive.start, position]
        return position

    def _enter(self, index: int) -> int:
        branch = self._file.conditionals.states[index + 1][-1]
        group = self._group(branch)
        if not self._in_head:
            return group.lines[0].end
        tests = [each.test for each in group.branches]
        has_else = group.lines[-2].kind == "else"
        way = self._choose(branch.group, len(tests) if has_else else len(tests) + 1)
        self._tests += [tests[way]] if way < len(tests) else map(negate, tests)
        return group.lines[way].end

    def _group(self, branch: Branch) -> Group:
        group = self._file.conditionals.groups[branch.group]
        if not group.is_closed:
            raise UnreadableError("its #if has no #endif")
        return group
