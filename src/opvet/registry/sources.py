"""The files of a source tree: their text, their `#if` structure, their macros and their includes."""

import os
import posixpath
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from opvet.registry import conditions
from opvet.registry.lexer import Directive, directives, mask, one_line
from opvet.registry.macros import Macro, parse_macro
from opvet.source.files import HEADER_SUFFIXES, SOURCE_SUFFIXES, UnreadableSource, read_source, walk

OPENS_GROUP = ("if", "ifdef", "ifndef")
NEXT_BRANCH = ("elif", "else", "elifdef", "elifndef")

_SUFFIXES = (*SOURCE_SUFFIXES, ".mm", ".def")
_SKIPPED_FOLDERS = {"third_party", "node_modules"}
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n]+)[">]')
_TEST_PATH = re.compile(r"(^|/)(tests?|unittests|demo_ci)/|(^|/)test_[^/]*$|_test(er)?\.[\w.]+$")
_NAME = re.compile(r"\s*(\w*)")


class Branch(NamedTuple):
    """One arm of an `#if` group."""

    group: tuple[str, int]  # the file, and the offset of the `#if`
    arm: int
    test: str  # with the earlier arms' tests negated


Branches = tuple[Branch, ...]


class Definition(NamedTuple):
    """A `#define`, or with no macro an `#undef`."""

    start: int
    branches: Branches
    macro: Macro | None


def excludes(these: Branches, those: Branches) -> bool:
    return any(this.group == that.group and this.arm != that.arm for this in these for that in those)


def is_test_path(name: str) -> bool:
    return bool(_TEST_PATH.search(name))


class SourceFile:
    def __init__(self, name: str, content: bytes) -> None:
        self.name = name  # from the tree's root, with forward slashes
        self.text = content.decode("latin-1")
        self._definitions: dict[str, list[Definition]] = {}

    @property
    def is_header(self) -> bool:
        return self.name.endswith((*HEADER_SUFFIXES, ".def"))

    @cached_property
    def is_test(self) -> bool:
        return is_test_path(self.name)

    @cached_property
    def code(self) -> str:
        return mask(self.text)

    @cached_property
    def directives(self) -> list[Directive]:
        return list(directives(self.code))

    @cached_property
    def bare(self) -> str:
        """`code` with the directives blanked too."""
        pieces, position = [], 0
        for start, end, _, _ in self.directives:
            pieces += [self.code[position:start], " " * (end - start)]
            position = end
        return "".join([*pieces, self.code[position:]])

    @cached_property
    def includes(self) -> list[tuple[str, int]]:
        """Each included name, and its offset."""
        found = (_INCLUDE.match(self.text, line.start) for line in self.directives if line.kind == "include")
        return [(match[1], match.start()) for match in found if match]

    def is_conditional(self, offset: int) -> bool:
        return any(branch.test for branch in self.branches_at(offset))

    def line(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def directive_after(self, offset: int) -> int:
        """The index of the first directive that ends after `offset`."""
        return bisect_right(self.directives, offset, key=lambda directive: directive.end)

    def branches_at(self, offset: int) -> Branches:
        return self._branches[self.directive_after(offset)]

    def branches_after(self, index: int) -> Branches:
        return self._branches[index + 1]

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
                    parse_macro(self.text[rest:end]) if kind == "define" else None,
                )
                for start, end, kind, rest in self.macro_lines.get(name, ())
            ]
        return self._definitions[name]

    def _name_after(self, directive: Directive) -> str:
        match = _NAME.match(self.code, directive.rest, directive.end)
        return match[1] if match else ""

    @cached_property
    def _branches(self) -> list[Branches]:
        """The open branches before each directive, and after the last."""
        states: list[Branches] = [()]
        earlier: dict[tuple[str, int], list[str]] = {}
        for index, directive in enumerate(self.directives):
            state = states[-1]
            if directive.kind in OPENS_GROUP or (directive.kind in NEXT_BRANCH and state):
                opens = directive.kind in OPENS_GROUP
                group = (self.name, directive.start) if opens else state[-1].group
                tests = earlier.setdefault(group, [])
                own = self._test(index)
                test = conditions.conjoin([*map(conditions.negate, filter(None, tests)), own])
                state = (*(state if opens else state[:-1]), Branch(group, len(tests), test))
                tests.append(own)
            elif directive.kind == "endif":
                state = state[:-1]
            states.append(state)
        return states

    def _test(self, index: int) -> str:
        directive = self.directives[index]
        if not directive.kind.endswith("def"):
            return conditions.normalise(one_line(self.code[directive.rest : directive.end]))
        name = self._name_after(directive)
        if directive.kind.endswith("ifdef"):
            return f"defined({name})"
        is_guard = self.is_header and self.macro_lines.get(name, [])[:1] == self.directives[index + 1 :][:1]
        return "" if is_guard else f"!defined({name})"


class SourceTree:
    """The C++ and CUDA files under some paths, named from `root`."""

    def __init__(self, root: Path, paths: Iterable[Path]) -> None:
        self.root = root
        self.files: dict[str, SourceFile] = {}
        self.unreadable: dict[str, str] = {}  # a file's name, and why
        starts = set(paths)
        # A file that is named is read whatever its suffix.
        outermost = [start for start in starts if starts.isdisjoint(start.parents) or start.is_file()]
        for path in sorted({found for start in outermost for found in files_under(start, _SUFFIXES)}):
            name = path.removeprefix(os.fspath(root)).lstrip(os.sep).replace(os.sep, "/")
            try:
                self.files[name] = SourceFile(name, read_source(path))
            except UnreadableSource as error:
                self.unreadable[name] = error.reason
        self._included: dict[tuple[SourceFile, bool], list[SourceFile]] = {}

    def path(self, name: str) -> str:
        return os.fspath(self.root / name)

    def shown(self, name: str) -> str:
        """A file's path as reports give it."""
        return os.path.relpath(self.path(name))

    def included(self, file: SourceFile, *, unconditional: bool = False) -> list[SourceFile]:
        """The files that `file` may include; with `unconditional`, those that it surely does."""
        if (file, unconditional) not in self._included:
            choices = [(self._resolve(file, spelled), offset) for spelled, offset in file.includes]
            self._included[file, unconditional] = [
                header
                for headers, offset in choices
                if not unconditional or (len(headers) == 1 and not file.is_conditional(offset))
                for header in headers
            ]
        return self._included[file, unconditional]

    def closure(self, file: SourceFile, *, unconditional: bool = False) -> list[SourceFile]:
        """Everything that `file` includes, nearest first."""
        found, level = {file: None}, [file]
        while level:
            included = (self.included(current, unconditional=unconditional) for current in level)
            level = [header for header in dict.fromkeys(chain.from_iterable(included)) if header not in found]
            found.update(dict.fromkeys(level))
        return list(found)[1:]

    def with_contents(self, contents: Mapping[str, bytes]) -> "SourceTree":
        """The tree as it would be with these files' contents."""
        changed = SourceTree(self.root, ())
        changed.files = self.files | {name: SourceFile(name, content) for name, content in contents.items()}
        changed.unreadable = self.unreadable
        return changed

    def _resolve(self, file: SourceFile, spelled: str) -> list[SourceFile]:
        folder = file.name
        if spelled.startswith("paddle/") and spelled in self.files:
            return [self.files[spelled]]
        while folder:
            folder = posixpath.dirname(folder)
            if found := self.files.get(posixpath.normpath(posixpath.join(folder, spelled))):
                return [found]
        # The include path is not known, so take whatever one could select.
        return [
            found
            for found in self._by_basename.get(posixpath.basename(spelled), ())
            if f"/{found.name}".endswith(f"/{spelled}") or spelled.endswith(f"/{found.name}")
        ]

    @cached_property
    def _by_basename(self) -> dict[str, list[SourceFile]]:
        files = defaultdict(list)
        for name, file in self.files.items():
            files[posixpath.basename(name)].append(file)
        return dict(files)


def files_under(start: Path, suffixes: tuple[str, ...]) -> list[str]:
    """The files under `start`, less hidden ones, other projects' and those in build folders."""

    @cache
    def is_skipped(path: str) -> bool:
        if len(path) <= len(os.fspath(start)):
            return False
        parent, _, name = path.rpartition(os.sep)
        is_output = any(Path(path, marker).exists() for marker in ("CMakeCache.txt", "pyvenv.cfg"))
        return is_skipped(parent) or name.startswith(".") or name in _SKIPPED_FOLDERS or is_output

    if not start.is_dir():
        return [os.fspath(start)]
    found = (path.rpartition(os.sep) for path in walk(start, suffixes, gitignore=False))
    return ["".join(parts) for parts in found if not (parts[2].startswith(".") or is_skipped(parts[0]))]


def paddle_root(path: Path) -> Path | None:
    """The root of the Paddle tree that `path` is, or is in the `paddle` folder of."""
    for folder in (path, *path.parents):
        inside = path == folder or path.is_relative_to(folder / "paddle")
        if inside and any((folder / "paddle" / part).is_dir() for part in ("phi", "fluid")):
            return folder
    return None
