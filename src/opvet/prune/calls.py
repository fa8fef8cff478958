"""What compiled code needs from other source files.

A registration instantiates its function template, and other sources link against that instance. So a
call needs the callee's registration, unless the caller can see the template's definition. Names are
matched without types, so this errs towards needing too much.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from opvet.prune.names import EntityIndex
from opvet.registry.contexts import ANY_CONTEXT, Contexts, contexts_of, mentioned_contexts
from opvet.registry.entities import Entity, EntityReader, Namespace, entity_of
from opvet.registry.name_uses import NameUse, function_name
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind
from opvet.source.tree import SourceTree


class Need(NamedTuple):
    """`target` must stay, because `caller` uses `name`, which `target` provides."""

    target: Registration | SourceFile
    name: str
    caller: Entity
    is_certain: bool = True


class CallGraph:
    def __init__(self, registry: TreeRegistry, tree: SourceTree, files: list[SourceFile]) -> None:
        """`tree` has the registry's files and any others. Of those, `files` are compiled."""
        self._tree = tree
        self._registered_in = {file: registry.by_file.get(file.name, []) for file in files}
        reader = EntityReader(self._tree, files)
        # A source with no registration stays whole, so what its macro calls define does not matter.
        self.entities = {
            file: reader.entities(
                file,
                list(dict.fromkeys(each.site for each in registered)),
                expands=bool(registered) or file.is_header,
            )
            for file, registered in self._registered_in.items()
        }
        self._index = EntityIndex(self._tree, self.entities, reader)
        self._instances: dict[str, list[Registration]] = defaultdict(list)
        for registration in (each for registered in self._registered_in.values() for each in registered):
            self._instances[function_name(registration).name].append(registration)
        self._exports = self._find_exports()
        self._view = cache(lambda file: _View(self._tree, file, self._index.view(file)))
        self._local_names = cache(self._names_defined_in)
        self._namespace = cache(self._namespace_of)
        self._index.mark_leads(
            [(name, self._namespace(each)) for name, found in self._instances.items() for each in found]
            + [(name, each.namespace) for name, found in self._exports.items() for each in found]
        )
        self._followed: set[tuple[SourceFile, Entity, str]] = set()

    def needs_of_registration(self, registration: Registration) -> Iterator[Need]:
        entity = entity_of(registration)
        own = function_name(registration).name
        for need in self._follow(entity.file, entity, contexts_of(registration)):
            # It instantiates its own function, even if the definition is outside the tree.
            if not (need.caller is entity and need.name == own and isinstance(need.target, Registration)):
                yield need

    def needs_of_file(self, file: SourceFile) -> Iterator[Need]:
        """What the file's code needs even if it registers nothing."""
        registered = {context for each in self._registered_in[file] for context in contexts_of(each)}
        contexts = frozenset({"GPU"}) if file.name.endswith(".cu") else ANY_CONTEXT
        for entity in self.entities[file]:
            if entity.is_code and self._is_compiled(entity):
                yield from self._follow(file, entity, contexts | (registered & {"OneDNN"}))

    def _is_compiled(self, entity: Entity) -> bool:
        """Whether an entity counts as used just by being in a file that is built."""
        if entity.file.is_header:
            return entity in self._index.leads and (
                entity.kind is EntityKind.EFFECT or entity.is_always_emitted
            )
        if not self._registered_in[entity.file]:
            return self._index.matters(entity)
        if entity.kind in (EntityKind.MACRO, EntityKind.ALIAS):
            return False
        if not entity.is_template or not entity.name:
            return True
        # A header's code can call a template that it declares and this source defines.
        is_hook = any(
            other.file.is_header and _declares(other, entity) for other in self._index.named(entity.name)
        )
        return is_hook and entity.name not in self._instances

    def _find_exports(self) -> dict[str, list[Entity]]:
        """What the registering sources define, or may by an include, and some other file declares."""
        exports = defaultdict(list)
        for file, entities in self.entities.items():
            for entity in entities if self._sources_with(file) else ():
                if file.is_header and not entity.is_always_emitted:
                    continue
                declared = (_declares(other, entity) for other in self._index.named(entity.name))
                if _is_linked(entity) and any(declared):
                    exports[entity.name].append(entity)
        return dict(exports)

    def _follow(self, source: SourceFile, root: Entity, contexts: Contexts) -> Iterator[Need]:
        view = self._view(source)
        local_names = self._local_names(source)
        pending = [(root, contexts)]
        for entity, inherited in pending:
            named = inherited | mentioned_contexts(entity.words)
            fresh = frozenset(context for context in named if (source, entity, context) not in self._followed)
            self._followed.update((source, entity, context) for context in fresh)
            for use in self._index.uses(entity, local_names) if fresh else ():
                seen = [e for e in self._index.named(use.name) if e.file in view.files]
                seen = [e for e in seen if use.fits(e.namespace)]
                onward = (e for e in seen if e in self._index.leads or (e.is_code and not e.file.is_header))
                pending += [(e, fresh) for e in onward if use.finds(entity, e.namespace)]
                yield from self._instances_needed(entity, use, fresh, seen, view)
                yield from self._exports_needed(entity, use, fresh, seen, view)

    def _names_defined_in(self, source: SourceFile) -> frozenset[str]:
        """Those that are worth following: in a source with no registration, all code counts as used."""
        files = [
            file for file in self._view(source).files if not file.is_header and self._registered_in.get(file)
        ]
        return frozenset(entity.name for file in files for entity in self.entities[file] if entity.is_code)

    def _instances_needed(
        self, caller: Entity, use: NameUse, contexts: Contexts, seen: list[Entity], view: "_View"
    ) -> Iterator[Need]:
        for registration in self._instances.get(use.name, ()):
            if contexts & contexts_of(registration):
                namespace = self._namespace(registration)
                if _can_mean(caller, use, namespace, seen) and not view.can_instantiate(seen, namespace):
                    yield Need(registration, use.name, caller)

    def _exports_needed(
        self, caller: Entity, use: NameUse, contexts: Contexts, seen: list[Entity], view: "_View"
    ) -> Iterator[Need]:
        for export in self._exports.get(use.name, ()):
            is_declared = any(_declares(entity, export) for entity in seen)
            if export.file in view.files or not is_declared or not use.finds(caller, export.namespace):
                continue
            registered = [each for each in self._registered_in[export.file] if contexts & contexts_of(each)]
            if export.kind in (EntityKind.SYMBOL, EntityKind.EFFECT):
                if contexts & (mentioned_contexts(export.words) or contexts):
                    yield from (Need(each, use.name, caller) for each in self._sources_with(export.file))
            elif self._is_implicit(export) and not view.can_instantiate(seen, export.namespace):
                yield from (Need(each, use.name, caller, is_certain=False) for each in registered)

    def _sources_with(self, file: SourceFile) -> list[SourceFile]:
        """The registering sources that compile what a file always emits."""
        if not file.is_header:
            return [file] if self._registered_in[file] else []
        # A definition that may be linked only once is included by a source itself, and not by a header.
        return [
            each for each in self._index.includers(file) if self._registered_in[each] and not each.is_header
        ]

    def _is_implicit(self, export: Entity) -> bool:
        """Whether only its file's own use of a template can be what instantiates it."""
        others = self._exports[export.name]
        explicit = any(other.file is export.file and other.kind is EntityKind.SYMBOL for other in others)
        registered = any(each.site.file is export.file for each in self._instances.get(export.name, ()))
        return export.is_template and not explicit and not registered

    def _namespace_of(self, registration: Registration) -> Namespace | None:
        """The namespace of a registration's function, or None if it cannot be told."""
        use = function_name(registration)
        files = self._view(registration.site.file).files
        spaces = {
            entity.namespace
            for entity in self._index.named(use.name)
            if entity.file in files
            and entity.kind not in (EntityKind.ALIAS, EntityKind.MACRO)
            and use.fits(entity.namespace)
        }
        if use.qualifier in spaces:
            return use.qualifier
        return spaces.pop() if len(spaces) == 1 else None


class _View:
    """The files that one source is compiled with."""

    def __init__(self, tree: SourceTree, source: SourceFile, files: set[SourceFile]) -> None:
        self._tree, self._source = tree, source
        self.files = files

    @cached_property
    def _always(self) -> set[SourceFile]:
        return {self._source, *self._tree.reached(self._source, surely=True)}

    def can_instantiate(self, seen: Iterable[Entity], namespace: Namespace | None) -> bool:
        """Whether the source has the template's definition in every build."""
        return any(
            (
                entity.kind is EntityKind.TEMPLATE
                or (entity.kind is EntityKind.CLASS and entity.file is self._source)
            )
            and entity.is_template
            and namespace in (entity.namespace, None)
            and (
                entity.file is self._source
                or (entity.file in self._always and not entity.file.is_conditional(entity.start))
            )
            for entity in seen
        )


def _can_mean(caller: Entity, use: NameUse, namespace: Namespace | None, seen: list[Entity]) -> bool:
    """Whether a use can be of the function in that namespace, and not only of a namesake."""
    # A function may be overloaded by one in a header from outside the tree. A class may not.
    is_hidden = not use.qualifier and any(
        entity.kind is EntityKind.CLASS and entity.namespace == caller.namespace != namespace
        for entity in seen
    )
    return use.finds(caller, namespace) and not is_hidden


def _is_linked(entity: Entity) -> bool:
    return entity.kind in (EntityKind.SYMBOL, EntityKind.TEMPLATE, EntityKind.EFFECT) and not entity.is_local


def _declares(entity: Entity, export: Entity) -> bool:
    """Whether `entity` lets another file use `export` without seeing it: a prototype, or its class."""
    if entity.file is export.file or entity.namespace is None or export.namespace is None:
        return False
    namespace = entity.namespace[: len(export.namespace)] if export.is_qualified else entity.namespace
    is_class = entity.kind is EntityKind.CLASS and entity.file.is_header
    return namespace == export.namespace and (entity.kind is EntityKind.DECLARATION or is_class)
