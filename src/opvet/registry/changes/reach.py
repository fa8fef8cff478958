"""Follow changed code to the code that uses it. Names are matched without types."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from opvet.registry.changes.layers import DISPATCHER, OPERATOR_FOLDERS
from opvet.registry.changes.parts import Part, PartReader
from opvet.registry.entities import Namespace
from opvet.registry.folders import is_test_path
from opvet.registry.name_uses import function_name, uses_of
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind
from opvet.source.lexer import occurrences

# A class with fewer named methods is taken for a functor, whose methods generic code may call unseen.
_TOOLBOX_METHODS = 8
# An argument of a class from this namespace opens it to any caller.
_HELPERS = ("phi", "funcs")


class _Handle(NamedTuple):
    """How other code gets at a part. Overloads, and the methods of a functor, share one."""

    name: str
    method: str  # of the class `name`, or "" if any use of the name counts
    namespace: Namespace | None
    file: str
    kind: EntityKind
    is_local: bool


class Reach:
    """The parts whose behaviour can change with `changed`, which may be from an older version of the tree."""

    def __init__(self, reader: PartReader, changed: Iterable[Part]) -> None:
        self._reader, self._tree = reader, reader.tree
        self._includers: dict[str, list[SourceFile]] = defaultdict(list)
        self._naming: dict[str, list[SourceFile]] = defaultdict(list)  # the files that have each word
        for file in (file for name, file in self._tree.files.items() if not is_test_path(name)):
            for header in self._tree.included(file):
                self._includers[header.name].append(file)
            for word in reader.words(file):
                self._naming[word].append(file)
        self._above = cache(self._files_above)
        self._declaring = cache(self._parts_declaring)
        self._methods = cache(self._methods_of)
        self._users = cache(lambda handle: list(self._users_of(handle)))
        self._sources: dict[Part, set[Part]] = defaultdict(set)  # the reached parts that each one uses
        self.contexts = {part: reader.contexts(part) for part in changed}  # of each part that is reached
        self._spread()

    def leading_to(self, ends: Iterable[Part]) -> set[Part]:
        """These parts, and those through which they were reached."""
        found = set(ends)
        pending = list(found)
        while pending:
            fresh = self._sources[pending.pop()] - found
            found |= fresh
            pending += fresh
        return found

    def _spread(self) -> None:
        pending = list(self.contexts)
        for part in pending:
            contexts = self.contexts[part]
            for user in () if part.registration else self._users(self._handle(part)):
                own = self._reader.contexts(user)
                # Code for one device can call code for another, if it names that one's context.
                if shared := own if (contexts - own) & user.mentioned_contexts else contexts & own:
                    self._sources[user].add(part)
                    if not shared <= (known := self.contexts.get(user, frozenset())):
                        self.contexts[user] = known | shared
                        pending.append(user)

    def _handle(self, part: Part) -> _Handle:
        entity = part.entity
        handle = _Handle(part.name, "", entity.namespace, part.file.name, entity.kind, entity.is_local)
        if not part.owner:
            return handle
        methods = self._methods(part.owner, entity.namespace)
        if methods is None and entity.kind is not EntityKind.CLASS:
            return handle._replace(namespace=None)  # the `A` of `A::name` is a namespace, or lies in another
        is_toolbox = len(methods or ()) >= _TOOLBOX_METHODS
        return handle._replace(name=part.owner, method=part.name if is_toolbox else "")

    def _users_of(self, handle: _Handle) -> Iterator[Part]:
        if not handle.name:
            # An operator, or what was not understood, stands for all of its file.
            yield from self._reader.parts(file) if (file := self._tree.files.get(handle.file)) else ()
            return
        for user in self._candidates(handle, handle.method or handle.name):
            if _calls_method(user, handle.method) if handle.method else self._uses_name(user, handle):
                yield user
        if handle.method:
            # Paddle itself calls the methods of a class that is registered as a kernel.
            yield from (user for user in self._candidates(handle, handle.name) if user.registration)

    def _uses_name(self, user: Part, handle: _Handle) -> bool:
        if handle.kind is EntityKind.MACRO:
            return True
        uses = uses_of(user.text, handle.name, self._reader.aliases(user.file))
        is_found = any(
            use.finds(user.entity, handle.namespace) or (not use.qualifier and handle.namespace == _HELPERS)
            for use in uses
        )
        return is_found and not self._has_its_own(user, handle)

    def _has_its_own(self, user: Part, handle: _Handle) -> bool:
        """Whether a registration instantiates another definition of the function."""
        if not user.registration or function_name(user.registration).name != handle.name:
            return False
        if handle.kind is not EntityKind.TEMPLATE or user.file in self._above(handle.file):
            return False
        return any(
            other.entity.kind is EntityKind.TEMPLATE and user.file in self._above(other.file.name)
            for other in self._declaring(handle.name, handle.namespace)
        )

    def _candidates(self, handle: _Handle, word: str) -> Iterator[Part]:
        """The parts that have `word`, in the files that can see the handle."""
        sights = [self._above(name) for name in self._homes(handle)]
        seeing = sights[0].union(*sights[1:]) if sights[1:] else sights[0]
        is_operator_code = handle.file.startswith(OPERATOR_FOLDERS)
        for file in self._naming[word]:
            # The core calls a few kernels, to reshard a tensor say. That way lies every other kernel.
            if (is_operator_code and not file.name.startswith(OPERATOR_FOLDERS)) or file.name == DISPATCHER:
                continue
            if file in seeing or self._leans_on(file, seeing, handle):
                yield from (part for part in self._reader.parts(file) if word in part.words and part.is_user)

    def _homes(self, handle: _Handle) -> set[str]:
        """The handle's file, and those that declare or define the same thing for the linker."""
        homes = {handle.file}
        if not handle.is_local and handle.kind not in (EntityKind.MACRO, EntityKind.ALIAS):
            for other in self._declaring(handle.name, handle.namespace):
                is_shared_class = other.entity.kind is EntityKind.CLASS and other.file.is_header
                if is_shared_class or EntityKind.DECLARATION in (other.entity.kind, handle.kind):
                    homes.add(other.file.name)
        return homes

    def _leans_on(self, header: SourceFile, seeing: set[SourceFile], handle: _Handle) -> bool:
        """Whether a header has the name from an includer that can see it, and from nowhere else."""
        return not seeing.isdisjoint(self._includers[header.name]) and not any(
            header in self._above(other.file.name) for other in self._declaring(handle.name, None)
        )

    def _parts_declaring(self, name: str, namespace: Namespace | None) -> list[Part]:
        """Definitions too. With no namespace, those of any."""
        if namespace is not None:
            return [part for part in self._declaring(name, None) if part.entity.namespace == namespace]
        parts = (part for file in self._naming[name] for part in self._reader.parts(file))
        return [part for part in parts if part.name == name and not part.owner]

    def _methods_of(self, name: str, namespace: Namespace | None) -> set[str] | None:
        """The names of a class's methods. None if there is no such class."""
        files = {
            part.file for part in self._declaring(name, namespace) if part.entity.kind is EntityKind.CLASS
        }
        found = {part.name for file in files for part in self._reader.parts(file) if part.owner == name}
        return found if files else None

    def _files_above(self, name: str) -> set[SourceFile]:
        """A file, and those that include it, directly or not."""
        found = {self._tree.files[name]} if name in self._tree.files else set()
        pending = [name]
        while pending:
            fresh = set(self._includers[pending.pop()]) - found
            found |= fresh
            pending += [file.name for file in fresh]
        return found


def _calls_method(user: Part, method: str) -> bool:
    """Outside a class or a macro, a method is not called by its bare name."""
    is_definition = user.owner and user.name == method
    code = user.text.partition("{")[2] if is_definition else user.text
    is_inside = user.owner or user.entity.kind in (EntityKind.CLASS, EntityKind.MACRO)
    return any(
        is_inside or code[max(start - 80, 0) : start].rstrip().endswith((".", "->", "::", "template"))
        for start in occurrences(code, method)
    )
