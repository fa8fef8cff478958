"""The templates that a kernel hands its dtype to, and that are compiled for some dtypes only.

A kernel that gains another dtype still compiles, and then the library fails to link.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from opvet.registry.coverage import targets
from opvet.registry.folders import is_test_path
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry
from opvet.source import conditions
from opvet.source.declarations import Declaration
from opvet.source.file import SourceFile
from opvet.source.function import FileScope, Scopes
from opvet.source.lexer import occurrences, words_in
from opvet.source.syntax import split_template

_TEMPLATE_USE = re.compile(r"(?<![\w:])(?=([\w:]+\s*<(?:[^<>;{}]|<[^<>;{}]*>){1,300}>))")
_INSTANTIATION = re.compile(r"\btemplate\s+(?:struct|class|void)\b")
_PARAMETER = re.compile(r"(?:typename|class)\s+(\w+)")


class _TemplateUse(NamedTuple):
    name: str  # as written
    namespace: str  # in which it is written
    position: int  # of the dtype among its arguments


class Instances:
    def __init__(self, registry: TreeRegistry) -> None:
        self._registry = registry
        self._scopes = Scopes(registry.sources)
        self._undefined: dict[Registration, list[Declaration]] = {}

    def called_kernels(self, registration: Registration) -> list[str]:
        """The kernels whose functions it calls, and which only their own registrations instantiate."""
        undefined = self._undefined_templates(registration)
        return sorted({name for each in undefined for name in self._kernels_of(each)} - {registration.name})

    def lacking(self, registration: Registration, dtype: str) -> str:
        """A helper that is specialised or instantiated for other dtypes only, in some build, or ""."""
        scope = self._scope(registration)
        helpers = [
            each.name for each in self._undefined_templates(registration) if not self._kernels_of(each)
        ]
        for name in helpers:
            special = [each for each in scope.lookup(name) if each.kind == "function" and each.body]
            places = [(scope.index.tree.file(each.path), each.start, each.end) for each in special]
            places += [
                (file, 0, len(file.code)) for file in self._instantiating if name in words_in(file.code)
            ]
            tests = list(_tests_around(dtype, places))
            if list(_tests_around("float", places)) and not any(
                _admits(test, registration) for test in tests
            ):
                return name
        return ""

    def bodies(self, registration: Registration) -> list[str]:
        """The text of the registered function, for each definition that its file can see."""
        found = _templates(self._scope(registration), registration.function, "")
        return [each.text for each in found if each.body]

    def _kernels_of(self, function: Declaration) -> set[str]:
        return {
            each.name
            for each in self._registry.registrations
            if each.function.endswith(function.name) and _can_mean(each.function, function)
        }

    def _scope(self, registration: Registration) -> FileScope:
        return self._scopes.scope(registration.site.file.path)

    @cached_property
    def _instantiating(self) -> list[SourceFile]:
        """The sources that instantiate templates by hand for a GPU."""
        return [
            file
            for name, file in self._registry.sources.files.items()
            if not (file.is_header or is_test_path(name))
            and (name.endswith(".cu") or "GPUContext" in file.written)
            and _INSTANTIATION.search(file.written)
        ]

    def _undefined_templates(self, registration: Registration) -> list[Declaration]:
        """Those that the dtype reaches as a template argument, and whose code the file cannot see."""
        if registration not in self._undefined:
            scope, undefined = self._scope(registration), []
            pending = [_TemplateUse(registration.function, "", 0)]
            for name, namespace, position in pending:
                found = _templates(scope, name, namespace)
                if not any(_is_defined(each, scope) for each in found):
                    undefined += found
                uses = (use for each in found for use in _passed_on(each, position))
                pending += [use for use in dict.fromkeys(uses) if use not in pending]
            self._undefined[registration] = undefined
        return self._undefined[registration]


def _tests_around(word: str, places: list[tuple[SourceFile, int, int]]) -> Iterator[str]:
    """The `#if` condition at each occurrence of a word in these parts of files."""
    for file, start, end in places:
        for offset in occurrences(file.code[start:end], word):
            yield conditions.conjoin(branch.test for branch in file.branches_at(start + offset))


def _admits(test: str, registration: Registration) -> bool:
    """Whether code under an `#if` seems to be compiled wherever the registration is."""
    if conditions.tests_version(test) and not conditions.tests_version(registration.condition):
        return False
    return all(conditions.in_build(test, target.build) is not False for target in targets(registration))


def _can_mean(name: str, declaration: Declaration) -> bool:
    return f"::{declaration.namespace}::{declaration.name}".endswith(f"::{name.removeprefix('::')}")


def _templates(scope: FileScope, name: str, namespace: str) -> list[Declaration]:
    """What a name means inside a namespace. The nearest namespace hides the others."""
    found = [each for each in scope.lookup(name.rpartition("::")[2]) if each.template and not each.owner]
    outer = namespace.split("::") if namespace else []
    for depth in range(len(outer), -1, -1):
        if meant := [each for each in found if _can_mean("::".join([*outer[:depth], name]), each)]:
            return meant
    return []


def _is_defined(declaration: Declaration, scope: FileScope) -> bool:
    if declaration.kind != "record":
        return declaration.kind != "function" or bool(declaration.body)
    siblings = scope.index.tree.file(declaration.path).declarations
    methods = {each.name for each in siblings if each.parent is declaration and each.kind == "function"}
    return all(any(each.body for each in scope.members(declaration.name, name)) for name in methods)


def _passed_on(declaration: Declaration, position: int) -> Iterator[_TemplateUse]:
    """Each template to which it passes its own template parameter at `position`."""
    parameters = declaration.template[position : position + 1]
    if parameters and (parameter := _PARAMETER.match(parameters[0].strip())):
        for use in _TEMPLATE_USE.findall(declaration.text):
            name, arguments = split_template(use)
            if parameter[1] in arguments and not name.startswith("std::"):
                yield _TemplateUse(name, declaration.namespace, arguments.index(parameter[1]))
