"""Find the files that use what some headers declare."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from opvet.source.files import UnreadableSource, is_header
from opvet.source.lexer import WORD
from opvet.source.tree import SourceTree


def users_of(
    headers: Collection[str], candidates: Iterable[str], tree: SourceTree, only: Collection[str] = ()
) -> list[str]:
    """The candidates that include a header, and name something in it or something that leads to it.

    Given `only`, just those names in the headers count.
    """
    includers = includers_of(headers, candidates, tree)
    words = {path: frozenset(WORD.findall(tree.content(path).decode("latin-1"))) for path in includers}
    own = [definition for path in headers for definition in _definitions(path, tree)]
    names = set(only) or {name for name, _ in own}
    users: set[str] = set()
    leads = [(name, frozenset(WORD.findall(code))) for name, code in own if name not in names]
    fresh = names
    while fresh:
        for path in [path for path in includers - users if not fresh.isdisjoint(words[path])]:
            users.add(path)
            if is_header(path):
                leads += [(name, frozenset(WORD.findall(code))) for name, code in _definitions(path, tree)]
        fresh = {name for name, used in leads if name not in names and not used.isdisjoint(names)}
        names = names | fresh
    return sorted(path for path in users - set(headers) if not tree.closure(path).isdisjoint(headers))


def includers_of(headers: Collection[str], candidates: Iterable[str], tree: SourceTree) -> set[str]:
    """Going by file names alone gives a few too many, and spares resolving every include in the tree."""
    by_included: dict[str, list[str]] = defaultdict(list)
    for path in candidates:
        with suppress(UnreadableSource):
            for include in tree.file(path).includes:
                by_included[include.name.rpartition("/")[2]].append(path)
    found: set[str] = set()
    pending = list(headers)
    while pending:
        direct = by_included.pop(pending.pop().rpartition("/")[2], [])
        found.update(direct)
        pending += direct
    return found


def _definitions(path: str, tree: SourceTree) -> Iterator[tuple[str, str]]:
    """The name by which each outermost declaration or macro is reached, and its code."""
    file = tree.file(path)
    for declaration in file.declarations:
        if declaration.parent is None:
            yield declaration.owner or declaration.name, declaration.text
    for macro in file.macros:
        yield macro.name, macro.body
