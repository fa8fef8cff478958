"""The changed sources that may have defined a symbol. Only compiling one can tell."""

from collections import defaultdict
from functools import cache

from opvet.prune.pruned import PrunedTree
from opvet.registry.entities import Entity, EntityReader
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind

Name = tuple[str, ...]


class Definers:
    def __init__(self, tree: PrunedTree) -> None:
        self._tree, self._sources = tree, tree.before.sources
        self._reader = EntityReader(self._sources, self._sources.files.values())
        self._changed = [self._sources.files[name] for name in tree.changes if tree.is_for_cpu(name)]
        self._by_name: dict[Name, dict[str, None]] = defaultdict(dict)
        shared_by = cache(self._shared_by)
        for file in self._changed:
            # A source also compiles its headers' code, for callers that see only a declaration.
            included = [name for header in self._sources.reached(file) for name in shared_by(header)]
            for name in (*map(_full_name, self._linked_in(file)), *included):
                self._by_name[name][file.name] = None

    def of(self, name: Name) -> list[str]:
        """Those that define it or, for a member, any member of its class."""
        return list({**self._by_name.get(name, {}), **self._by_name.get(name[:-1], {})})

    def mentioning(self, name: Name) -> list[str]:
        return [file.name for file in self._changed if name[-1] in file.bare]

    def entities_named(self, name: Name) -> list[Entity]:
        """The tree's declarations and definitions of it, once it is pruned."""
        files = [file for file in self._tree.after.sources.files.values() if name[-1] in file.bare]
        return [
            each for file in files for each in self._reader.entities(file, []) if _full_name(each) == name
        ]

    def _shared_by(self, header: SourceFile) -> list[Name]:
        if self._tree.is_framework(header.name):
            return []
        return [
            _full_name(each)
            for each in self._linked_in(header)
            if each.kind is EntityKind.TEMPLATE or each.is_always_emitted
        ]

    def _linked_in(self, file: SourceFile) -> list[Entity]:
        sites = list(dict.fromkeys(each.site for each in self._tree.before.by_file.get(file.name, ())))
        return [
            each
            for each in self._reader.entities(file, sites)
            if each.is_code and each.name and each.namespace is not None and not each.is_local
        ]


def _full_name(entity: Entity) -> Name:
    return (*(entity.namespace or ()), entity.name)
