"""A file's `#if` groups: which branches are open at each place, and which can be read side by side."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from opvet.source import conditions
from opvet.source.lexer import Directive, Span, UnreadSpan

OPENS_GROUP = ("if", "ifdef", "ifndef")
NEXT_BRANCH = ("elif", "else", "elifdef", "elifndef")

_OTHER_PLATFORM = re.compile(r"(?:defined\()?\w*(?:HIP|ROCM|WIN32|MSC_VER|XPU|MUSA)")
_MAX_DEPTH = 64


class Branch(NamedTuple):
    """One arm of an `#if` group."""

    group: tuple[str, int]  # the file, and the offset of the `#if`
    arm: int
    test: str  # with the earlier arms' tests negated


Branches = tuple[Branch, ...]


class DroppedArm(NamedTuple):
    """An arm that cannot be parsed beside its rival, another arm of its group."""

    start: int
    code: str
    rival: Span


@dataclass(eq=False)
class Group:
    """An `#if` with its `#elif`, `#else` and `#endif` lines."""

    outer: Branches
    lines: list[Directive] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    negated: list[str] = field(default_factory=list)  # each arm's own test

    @property
    def is_closed(self) -> bool:
        return self.lines[-1].kind == "endif"

    @property
    def arms(self) -> list[Span]:
        """The text between its lines."""
        return [(line.end, after.start) for line, after in zip(self.lines, self.lines[1:], strict=False)]


class Conditionals:
    """The `#if` structure of one file. `test_of` gives the test of the directive with that number."""

    def __init__(self, path: str, directives: Sequence[Directive], test_of: Callable[[int], str]) -> None:
        self.states: list[Branches] = [()]  # the open branches before each directive, and after the last
        self.groups: dict[tuple[str, int], Group] = {}
        self.closed: list[Group] = []  # inner ones first
        self._stray: list[Directive] = []
        state: Branches = ()
        for index, directive in enumerate(directives):
            if directive.kind in OPENS_GROUP:
                self.groups[path, directive.start] = Group(state)
                state = self._next_arm((path, directive.start), directive, test_of(index))
            elif directive.kind in NEXT_BRANCH and state:
                state = self._next_arm(state[-1].group, directive, test_of(index))
            elif directive.kind == "endif" and state:
                group = self.groups[state[-1].group]
                group.lines.append(directive)
                self.closed.append(group)
                state = group.outer
            elif directive.kind in (*NEXT_BRANCH, "endif"):
                self._stray.append(directive)
            self.states.append(state)

    @property
    def unpaired(self) -> list[UnreadSpan]:
        unclosed = [group.lines[0] for group in self.groups.values() if not group.is_closed]
        return [
            *(UnreadSpan(line.start, line.end, "an #if is never closed") for line in unclosed),
            *(UnreadSpan(line.start, line.end, f"an #{line.kind} has no #if") for line in self._stray),
        ]

    def _next_arm(self, key: tuple[str, int], line: Directive, test: str) -> Branches:
        group = self.groups[key]
        branch = Branch(key, len(group.lines), conditions.conjoin([*group.negated, test]))
        group.lines.append(line)
        group.branches.append(branch)
        if test:
            group.negated.append(conditions.negate(test))
        return (*group.outer, branch)

    def one_reading(self, bare: str) -> tuple[str, list[DroppedArm]]:
        """The code as it can be parsed, and the arms that had to be left out of it.

        Every arm of a group stays if each is made of whole statements. Otherwise the first one for CUDA does.
        """
        groups = [
            group for group in self.closed if len(group.branches) > 1 or _is_dead(group.branches[0].test)
        ]
        code = bytearray(bare, "latin-1") if groups else bytearray()
        dropped: list[DroppedArm] = []
        for group in groups:
            if len(group.outer) > _MAX_DEPTH or is_switched_off(group.outer):
                continue
            live: dict[Span, Branch] = {}
            for branch, (start, end) in zip(group.branches, group.arms, strict=True):
                if _is_dead(branch.test):
                    code[start:end] = b" " * (end - start)
                elif code[start:end].strip():
                    live[start, end] = branch
            if len(live) < 2 or all(_is_whole(code[start:end].decode("latin-1")) for start, end in live):
                continue
            rival = next((span for span, branch in live.items() if not is_foreign(branch.test)), min(live))
            for start, end in sorted(live.keys() - {rival}):
                dropped.append(DroppedArm(start, code[start:end].decode("latin-1"), rival))
                code[start:end] = b" " * (end - start)
        return code.decode("latin-1") if groups else bare, dropped

    def every_arm(self, bare: str) -> str:
        """The code of all arms at once, less the brackets of a later arm that repeat the first's."""
        for group in self.closed:
            for start, end in group.arms[1:]:
                for pair in ("{}", "()"):
                    if bare.count(pair[0], start, end) != bare.count(pair[1], start, end):
                        bare = (
                            bare[:start] + bare[start:end].translate(str.maketrans(pair, "  ")) + bare[end:]
                        )
        return bare


def excludes(these: Branches, those: Branches) -> bool:
    return any(this.group == that.group and this.arm != that.arm for this in these for that in those)


def covers(places: Collection[Branches], here: Branches) -> bool:
    """Whether every build that has the code `here` has that of one of the `places`."""
    if any(here[: len(place)] == place for place in places):
        return True
    return len(places) > 1 and _implies(_test(here), tuple(map(_test, places)))


def _test(branches: Branches) -> str:
    return conditions.conjoin(branch.test for branch in branches)


@cache
def _implies(premise: str, conclusions: tuple[str, ...]) -> bool:
    return conditions.implies([premise], conclusions)


def is_switched_off(branches: Branches) -> bool:
    return any(_is_dead(branch.test) for branch in branches[-_MAX_DEPTH:])


@cache
def _is_dead(test: str) -> bool:
    """Whether no build passes the test, as with `#if 0`."""
    return conditions.evaluate(test) is False


@cache
def is_foreign(test: str) -> bool:
    """Whether only a build for another platform than CUDA on Linux passes the test."""
    return conditions.evaluate(test, lambda term: False if _OTHER_PLATFORM.match(term) else None) is False


def _is_whole(text: str) -> bool:
    """Whether some text is made of complete statements."""
    code = text.strip()
    balanced = code.count("{") == code.count("}") and code.count("(") == code.count(")")
    return balanced and code.endswith((";", "}")) and not code.startswith(("else", "}"))
