"""One source file: its text, directives, macros and declarations, each worked out on first use."""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from opvet.source import conditions
from opvet.source.branches import Branches, Conditionals, is_switched_off
from opvet.source.declarations import Declaration
from opvet.source.files import is_header
from opvet.source.inventory import Inventory, take_inventory
from opvet.source.lexer import Directive, Lexed, Span, UnreadSpan, blanked, directives, flattened, lex
from opvet.source.macros import Macro, parse_macro

_GAP = rb"(?:[ \t]|\\\r?\n|/\*(?s:.{0,400}?)\*/)*+"
_INCLUDE = re.compile(rb'#%binclude%b(?:"([^"\n]+)"|<([^>\n]+)>)' % (_GAP, _GAP))
_NAME = re.compile(r"\s*(\w*)")


class Include(NamedTuple):
    name: str  # its bytes, decoded as the names of files are
    quoted: bool
    start: int


class Definition(NamedTuple):
    """A `#define`, or with no macro an `#undef`."""

    start: int
    branches: Branches
    macro: Macro | None  # as written: on one line, and with the insides of its literals


class SourceFile:
    """`written`, `code`, `bare` and `text` each hide more of the file, and all keep its byte offsets."""

    def __init__(self, path: str, content: bytes, name: str = "") -> None:
        self.path = path
        self.name = name or path  # from the tree's root
        self.content = content
        self.is_header = is_header(path) or path.endswith(".def")
        self._definitions: dict[str, list[Definition]] = {}

    @cached_property
    def written(self) -> str:
        return self.content.decode("latin-1")

    @cached_property
    def code(self) -> str:
        """Without comments and the insides of literals."""
        return self._lexed.code

    @cached_property
    def bare(self) -> str:
        """Without directives too."""
        return blanked(self.code, [directive[:2] for directive in self.directives])

    @property
    def text(self) -> str:
        """What is parsed: the `#if` arms that can be read, and the macros that define functions."""
        return self._inventory.text

    @property
    def comments(self) -> list[Span]:
        return self._lexed.comments

    @property
    def declarations(self) -> list[Declaration]:
        return self._inventory.declarations

    @cached_property
    def unread(self) -> list[UnreadSpan]:
        """What no declaration covers, and may be code."""
        return [*self.unclosed, *self.conditionals.unpaired, *self._inventory.unread]

    @property
    def unclosed(self) -> list[UnreadSpan]:
        """Comments and literals that never end. A lone quote in `#error` or under `#if 0` hides nothing."""
        return [
            span
            for span in self._lexed.unclosed
            if span.end == len(self.content)
            or (self.bare[span.start] == '"' and not is_switched_off(self.branches_at(span.start)))
        ]

    @cached_property
    def includes(self) -> list[Include]:
        """Under every `#if` branch."""
        return [
            Include(os.fsdecode(match[1] or match[2]), bool(match[1]), match.start())
            for match in _INCLUDE.finditer(self.content)
            if self._starts_directive(match.start())
        ]

    def _starts_directive(self, offset: int) -> bool:
        """A run that the cache covers reads only includes, so the file is lexed only where there is doubt."""
        content = self.content
        starts_line = offset == 0 or content.endswith(b"\n", 0, offset)
        is_continued = content[max(offset - 20, 0) : offset].rstrip().endswith(b"\\")
        comment = content.rfind(b"/*", 0, offset)
        in_comment = comment >= 0 and content.find(b"*/", comment + 2, offset) < 0
        if starts_line and not is_continued and not in_comment and content.find(b'R"', 0, offset) < 0:
            return True
        index = self.directive_after(offset)
        return index < len(self.directives) and self.directives[index].start == offset

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def code_at(self, line: int) -> str:
        """A line without its comments."""
        start, end = [*self._line_starts[line - 1 : line + 1], len(self.text), len(self.text)][:2]
        return self.text[start:end]

    @cached_property
    def directives(self) -> list[Directive]:
        return list(directives(self.code))

    def directive_after(self, offset: int) -> int:
        """The index of the first directive that ends after `offset`."""
        return bisect_right(self.directives, offset, key=attrgetter("end"))

    @cached_property
    def conditionals(self) -> Conditionals:
        return Conditionals(self.path, self.directives, self._test)

    def branches_at(self, offset: int) -> Branches:
        return self.conditionals.states[self.directive_after(offset)]

    def is_conditional(self, offset: int) -> bool:
        return any(branch.test for branch in self.branches_at(offset))

    @cached_property
    def macros(self) -> list[Macro]:
        """Those that some build can define, with masked bodies that stand where they do in the file."""
        found = (
            parse_macro(self.code[line.rest : line.end], self.path, line.rest)
            for line, branches in zip(self.directives, self.conditionals.states, strict=False)
            if line.kind == "define" and not is_switched_off(branches)
        )
        return list(filter(None, found))

    @cached_property
    def macro_lines(self) -> dict[str, list[Directive]]:
        """Each macro name's `#define` and `#undef` lines."""
        lines = defaultdict(list)
        for directive in self.directives:
            if directive.kind in ("define", "undef"):
                lines[self._name_after(directive)].append(directive)
        return dict(lines)

    def definitions(self, name: str) -> list[Definition]:
        if name not in self._definitions:
            self._definitions[name] = [
                Definition(
                    start,
                    self.branches_at(start),
                    parse_macro(flattened(self.written[rest:end])) if kind == "define" else None,
                )
                for start, end, kind, rest in self.macro_lines.get(name, ())
            ]
        return self._definitions[name]

    @cached_property
    def _lexed(self) -> Lexed:
        return lex(self.content.decode("latin-1"))

    @cached_property
    def _inventory(self) -> Inventory:
        return take_inventory(self.path, self.bare, self.conditionals, self.macros)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate([len(line) + 1 for line in self.content.split(b"\n")[:-1]])]

    def _name_after(self, directive: Directive) -> str:
        match = _NAME.match(self.code, directive.rest, directive.end)
        return match[1] if match else ""

    def _test(self, index: int) -> str:
        """A directive's own test. An include guard has none."""
        directive = self.directives[index]
        if directive.kind == "else":
            return ""
        if not directive.kind.endswith("def"):
            return conditions.normalise(flattened(self.code[directive.rest : directive.end]))
        name = self._name_after(directive)
        if directive.kind.endswith("ifdef"):
            return f"defined({name})"
        following = self.directives[index + 1 : index + 2]
        is_guard = self.is_header and self.macro_lines.get(name, [])[:1] == following
        return "" if is_guard else f"!defined({name})"
