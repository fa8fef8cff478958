"""Choose the sources through which a changed header is compiled."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from opvet.source.declarations import Declaration
from opvet.source.file import SourceFile
from opvet.source.patch import changed_lines
from opvet.source.tree import SourceTree
from opvet.source.users import includers_of, users_of


class ChangedHeader:
    """`candidates` are the files that may include it, and `can_compile` picks those that have a command."""

    def __init__(
        self,
        path: str,
        after: bytes,
        tree: SourceTree,
        candidates: Sequence[str],
        can_compile: Callable[[str], bool],
    ) -> None:
        self._tree = tree
        self._changed = SourceFile(path, after)
        self._lines = {
            line for lines in changed_lines(tree.content(path), after) for line in lines or [lines.start]
        }
        includers = sorted(includers_of([path], candidates, tree) - {path})
        self._sources = [source for source in includers if can_compile(source)]
        # A compiler checks little of a template or a macro until it is used.
        self.users = {
            name: set(users_of([path], includers, tree, only=[name])).intersection(self._sources)
            for name in self._generic_names(tree.file(path))
        }

    def ranked(self, limit: int) -> list[str]:
        """Best first: each source uses the most changed names that no earlier one of its language does."""
        path = self._changed.path
        named = re.compile("|".join(rf"\b{re.escape(name)}\b" for name in self.users) or "(?!)")
        left = {
            source: {(name, Path(source).suffix) for name, users in self.users.items() if source in users}
            for source in self._sources
        }
        # A source that spells a name out is surer to use it than one that reaches it through other headers.
        order = {
            source: (
                -len(set(named.findall(self._tree.file(source).written))),
                -len(uses),
                Path(source).stem != Path(path).stem,
                len(self._tree.content(source)),
            )
            for source, uses in left.items()
        }
        chosen: list[str] = []
        covered: set[tuple[str, str]] = set()
        while left and len(chosen) < limit:
            best = min(left, key=lambda source: (-len(left[source] - covered), order[source]))
            uses = left.pop(best)
            if path in self._tree.closure(best):
                chosen.append(best)
                covered |= uses
        return chosen

    def _generic_names(self, before: SourceFile) -> set[str]:
        """The changed templates and macros. Only the fix's own code can use one that the fix adds."""
        file = self._changed
        names = {
            _reached_by(declaration)
            for declaration in file.declarations
            if self._touches(declaration.start, declaration.end) and _is_generic(declaration)
        }
        names.update(m.name for m in file.macros if self._touches(m.start, m.start + len(m.body)))
        return names & {*map(_reached_by, before.declarations), *(macro.name for macro in before.macros)}

    def _touches(self, start: int, end: int) -> bool:
        first, last = self._changed.line_of(start), self._changed.line_of(end)
        return any(first <= line <= last for line in self._lines)


def _is_generic(declaration: Declaration) -> bool:
    return any(declaration.template) or bool(declaration.parent and _is_generic(declaration.parent))


def _reached_by(declaration: Declaration) -> str:
    return _reached_by(declaration.parent) if declaration.parent else declaration.owner or declaration.name
