"""Follow changed code to the code that uses it. Names are matched without types."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from opvet.registry.changes.layers import OPERATOR_FOLDERS
from opvet.registry.changes.parts import Part, PartReader
from opvet.registry.entities import Namespace
from opvet.registry.folders import is_test_path
from opvet.registry.name_uses import function_name, uses_of
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind
from opvet.source.lexer import occurrences

# A class with fewer named methods is taken for a functor, whose methods generic code may call unseen.
_TOOLBOX_METHODS = 8


class Reach:
    """The parts whose behaviour can change with `changed`, which may be from an older version of the tree."""

    def __init__(self, reader: PartReader, changed: Iterable[Part]) -> None:
        self._reader, self._tree = reader, reader.tree
        self._files = [file for name, file in self._tree.files.items() if not is_test_path(name)]
        self._includers: dict[str, list[SourceFile]] = defaultdict(list)
        for file in self._files:
            for header in self._tree.included(file):
                self._includers[header.name].append(file)
        self._naming: dict[str, list[SourceFile]] = defaultdict(list)  # the files that have each word
        for file in self._files:
            for word in reader.words(file):
                self._naming[word].append(file)
        self._above = cache(self._files_above)
        self._declaring = cache(self._parts_declaring)
        self._methods = cache(self._methods_of)
        self._users = cache(self._users_of)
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
            for user in self._users(part):
                own = self._reader.contexts(user)
                # Code for one device can call code for another, if it names that one's context.
                shared = own if (contexts - own) & user.mentioned_contexts else contexts & own
                if shared:
                    self._sources[user].add(part)
                    if not shared <= (known := self.contexts.get(user, frozenset())):
                        self.contexts[user] = known | shared
                        pending.append(user)

    def _users_of(self, part: Part) -> list[Part]:
        if part.registration:
            return []
        if not part.name:
            file = self._tree.files.get(part.file.name)
            return self._reader.parts(file) if file else []
        namespace = part.entity.namespace
        if not part.owner:
            return list(self._users_of_name(part, part.name, namespace))
        methods = self._methods(part.owner, namespace)
        if methods is None:
            inner = namespace if namespace is None or namespace[-1:] == (part.owner,) else None
            return list(self._users_of_name(part, part.name, inner))
        if len(methods) < _TOOLBOX_METHODS:
            return list(self._users_of_name(part, part.owner, namespace))
        return list(self._users_of_method(part))

    def _users_of_name(self, part: Part, name: str, namespace: Namespace | None) -> Iterator[Part]:
        for file in self._files_seeing(part, name, name, namespace):
            aliases = self._reader.aliases(file)
            for user in self._reader.parts(file):
                if name not in user.words or not user.is_user:
                    continue
                if part.entity.kind is EntityKind.MACRO or (
                    any(use.finds(user.entity, namespace) for use in uses_of(user.text, name, aliases))
                    and not self._has_its_own(user, part)
                ):
                    yield user

    def _users_of_method(self, part: Part) -> Iterator[Part]:
        for file in self._files_seeing(part, part.name, part.owner, part.entity.namespace):
            for user in self._reader.parts(file):
                if (
                    user.is_user
                    and not user.registration
                    and part.name in user.words
                    and _calls_method(user, part)
                ):
                    yield user
        for file in self._naming[part.owner]:
            for user in self._reader.parts(file):
                if user.registration and function_name(user.registration).name == part.owner:
                    yield user

    def _has_its_own(self, user: Part, part: Part) -> bool:
        """Whether a registration instantiates another definition of the function, and not `part`."""
        if not user.registration or function_name(user.registration).name != part.name:
            return False
        if user.file in self._above(part.file.name) or not part.entity.is_template:
            return False
        return any(
            other.entity.kind is EntityKind.TEMPLATE and user.file in self._above(other.file.name)
            for other in self._declaring(part.name, part.entity.namespace)
        )

    def _files_seeing(
        self, part: Part, word: str, name: str, namespace: Namespace | None
    ) -> Iterator[SourceFile]:
        """The files that have `word`, and can use `part` by `name`."""
        homes = {part.file.name}
        if not part.entity.is_local and part.entity.kind is not EntityKind.MACRO:
            homes |= {
                other.file.name
                for other in self._declaring(name, namespace)
                if other.entity.kind is EntityKind.DECLARATION
                or (other.entity.kind is EntityKind.CLASS and other.file.is_header)
            }
        seeing = set().union(*map(self._above, homes))
        is_operator_code = part.file.name.startswith(OPERATOR_FOLDERS)
        for file in self._naming[word]:
            # The core calls a few kernels, to reshard a tensor say. That way lies every other kernel.
            if is_operator_code and not file.name.startswith(OPERATOR_FOLDERS):
                continue
            # A header can lean on what its includer has included or defined.
            if file in seeing or (
                not seeing.isdisjoint(self._includers[file.name]) and not self._sees_another(file, name)
            ):
                yield file

    def _sees_another(self, file: SourceFile, name: str) -> bool:
        return any(file in self._above(other.file.name) for other in self._declaring(name, None))

    def _parts_declaring(self, name: str, namespace: Namespace | None) -> list[Part]:
        """Definitions too. The namespace of `A::name` can lie inside the one where it is written."""
        return [
            part
            for file in self._naming[name]
            for part in self._reader.parts(file)
            if part.name == name and not part.owner and namespace in (None, part.entity.namespace)
        ]

    def _methods_of(self, name: str, namespace: Namespace | None) -> set[str] | None:
        """The names of a class's methods. None if there is no such class."""
        classes = [part for part in self._declaring(name, namespace) if part.entity.kind is EntityKind.CLASS]
        files = {part.file for part in classes}
        found = {part.name for file in files for part in self._reader.parts(file) if part.owner == name}
        return found if classes else None

    def _files_above(self, name: str) -> set[SourceFile]:
        """A file, and those that include it, directly or not."""
        found = {self._tree.files[name]} if name in self._tree.files else set()
        pending = [name]
        while pending:
            fresh = set(self._includers[pending.pop()]) - found
            found |= fresh
            pending += [file.name for file in fresh]
        return found


def _calls_method(user: Part, method: Part) -> bool:
    """Outside a class, a method is not called by its bare name."""
    body = user.text if user.entity.kind is EntityKind.MACRO else user.text.partition("{")[2]
    is_member = user.owner or user.entity.kind in (EntityKind.CLASS, EntityKind.MACRO)
    return any(
        is_member or body[max(start - 80, 0) : start].rstrip().endswith((".", "->", "::", "template"))
        for start in occurrences(body, method.name)
    )
