"""Which entities a name can mean, and which of them can lead to another source file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial

from opvet.registry.entities import Entity, EntityReader, Namespace
from opvet.registry.name_uses import NameUse, namespace_aliases, uses_of
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind
from opvet.source.macros import UnreadableError, expand
from opvet.source.tree import SourceTree

_FEW_INCLUDERS = 40
_PASTED = re.compile(r"\w+(?:[\s\\]*##[\s\\]*\w+)+")


class EntityIndex:
    """Following every use through every header would take minutes, so the few that matter are found first."""

    def __init__(
        self, tree: SourceTree, entities: dict[SourceFile, list[Entity]], reader: EntityReader
    ) -> None:
        self.leads: set[Entity] = set()  # the headers' entities from which a chain of uses reaches a target
        self._reader = reader
        self._named: dict[str, list[Entity]] = defaultdict(list)
        self._code: list[Entity] = []  # of headers
        for found in entities.values():
            self._add(found)
        aliases = {name for file in entities for name in namespace_aliases(file)}
        self._includers: dict[SourceFile, list[SourceFile]] = defaultdict(list)
        for file in entities:
            for header in tree.included(file):
                self._includers[header].append(file)
        self._reached: dict[str, list[Entity]] = defaultdict(list)  # the leads and the targets' declarations
        self._reached_names: set[str] = set()
        self._pasting: set[str] = set()
        self.view = cache(lambda file: {file, *tree.reached(file)})
        self._sight = cache(self._sight_of)
        self._pasting_in = cache(lambda file: self._pasting | _own_pasting(file))
        self._uses_of = cache(partial(uses_of, aliases=aliases))

    def _add(self, entities: Iterable[Entity]) -> None:
        for entity in entities:
            if entity.name:
                self._named[entity.name].append(entity)
            if entity.is_code and entity.file.is_header:
                self._code.append(entity)

    def named(self, name: str) -> list[Entity]:
        return self._named.get(name, [])

    def includers(self, file: SourceFile) -> list[SourceFile]:
        return self._includers.get(file, [])

    def uses(self, entity: Entity, local_names: frozenset[str]) -> list[NameUse]:
        """The entity's uses of leads, of targets, and of `local_names`."""
        if not entity.file.is_header:
            self._paste(entity, self._pasting_in(entity.file))
        names = (entity.words & self._reached_names) | (entity.words & local_names)
        return [use for name in sorted(names) for use in self._uses_of(entity.text, name)]

    def mark_leads(self, targets: Iterable[tuple[str, Namespace | None]]) -> None:
        for name, namespace in dict.fromkeys(targets):
            self._reached[name] += [each for each in self.named(name) if namespace in (each.namespace, None)]
        self._spread(set(self._reached))
        while fresh := self._pasting_macros() - self._pasting:
            self._pasting |= fresh
            for entity in self._code:
                self._paste(entity, fresh)
            self._spread(set(self._reached))
        self._reached_names = set(self._reached)

    def matters(self, entity: Entity) -> bool:
        """Whether an entity of a source can use a lead or a target."""
        return not all(map(entity.words.isdisjoint, (self._reached_names, self._pasting_in(entity.file))))

    def _spread(self, fresh: set[str]) -> None:
        while fresh:
            users = [
                each for each in self._code if each not in self.leads and not each.words.isdisjoint(fresh)
            ]
            found = [each for each in users if self._reaches(each, each.words & fresh)]
            for entity in found:
                self.leads.add(entity)
                self._reached[entity.name].append(entity)
            fresh = {entity.name for entity in found}

    def _reaches(self, entity: Entity, names: Iterable[str]) -> bool:
        return any(
            use.finds(entity, other.namespace)
            for name in names
            for other in self._reached[name]
            if other.file in self._sight(entity.file)
            for use in self._uses_of(entity.text, name)
        )

    def _sight_of(self, header: SourceFile) -> set[SourceFile]:
        """The files whose names a header can use. One with few includers may lean on what they include."""
        found = [header]
        for file in found:
            found += [includer for includer in self.includers(file) if includer not in found]
            if len(found) > _FEW_INCLUDERS:
                return self.view(header)
        return {seen for file in found for seen in self.view(file)}

    def _pasting_macros(self) -> set[str]:
        """The macros that can paste a lead's name together, as `prefix##Kernel` does, and their users."""
        names = "\n".join(self._reached)
        macros = [entity for entity in self._code if entity.kind is EntityKind.MACRO]
        fresh = {macro.name for macro in macros if "##" in macro.text and _can_paste(macro.text, names)}
        found: set[str] = set()
        while fresh:
            found |= fresh
            fresh = {macro.name for macro in macros if not macro.words.isdisjoint(fresh)} - found
        return found

    def _paste(self, entity: Entity, macros: set[str]) -> None:
        """Add to an entity's text the names that only expansion shows."""
        if entity.kind is EntityKind.MACRO or entity.words & macros <= entity.pasted:
            return
        entity.pasted = chosen = entity.pasted | macros
        find = self._reader.macro
        with suppress(UnreadableError):
            entity.text += " " + expand(
                entity.text, lambda name: find(entity.file, name) if name in chosen else None
            )
            del entity.words


def _own_pasting(file: SourceFile) -> set[str]:
    return set(file.macro_lines) if "##" in file.code else set()


def _can_paste(definition: str, names: str) -> bool:
    parameters = re.findall(r"\w+", definition.partition(")")[0])[1:]
    for pasted in _PASTED.findall(definition):
        parts = re.findall(r"\w+", pasted)
        literal = [part for part in parts if part not in parameters]
        pattern = "".join(r"\w+" if part in parameters else part for part in parts)
        if (
            literal
            and all(part in names for part in literal)
            and re.search(f"^{pattern}$", names, re.MULTILINE)
        ):
            return True
    return False
