"""How code names a function or class, and the namespaces in which that can find it."""

import re
from collections.abc import Set
from typing import NamedTuple

from opvet.registry.entities import Entity, Namespace
from opvet.registry.reader import Registration
from opvet.source.file import SourceFile
from opvet.source.lexer import occurrences

_RESULT_TYPE = re.compile(r"void|bool|int|\w*Tensor")
_TOKEN = re.compile(r"\w+|::|->|\S")
_NAMESPACE_ALIAS = re.compile(r"namespace\s+(\w+)\s*=")
_BEFORE_A_CALL = frozenset({"return", "else", "do", "new", "using", "typename"})  # as in `return ::phi::F()`
_FUNCTION = re.compile(r"[&\s:]*((?:\w+\s*::\s*)*)(\w*)")


class NameUse(NamedTuple):
    qualifier: Namespace | None  # None: written with a namespace's alias
    name: str

    def fits(self, namespace: Namespace | None) -> bool:
        """Whether the qualifier allows a name in that namespace."""
        return namespace is None or not self.qualifier or namespace[-len(self.qualifier) :] == self.qualifier

    def finds(self, caller: Entity, namespace: Namespace | None) -> bool:
        """Whether name lookup from `caller` can arrive in that namespace."""
        if self.qualifier != () or namespace is None or caller.namespace is None:
            return self.fits(namespace)
        # A phi tensor or context among the arguments opens phi to any caller.
        is_enclosing = caller.namespace[: len(namespace)] == namespace
        return is_enclosing or namespace == ("phi",) or "using namespace" in caller.file.written


def function_name(registration: Registration) -> NameUse:
    match = _FUNCTION.match(registration.function)
    return NameUse(tuple(re.findall(r"\w+", match[1])), match[2]) if match else NameUse((), "")


def namespace_aliases(file: SourceFile) -> list[str]:
    return _NAMESPACE_ALIAS.findall(file.code)


def uses_of(text: str, name: str, aliases: Set[str]) -> list[NameUse]:
    """The ways in which `text` uses a name, other than as an object's member. `aliases` are namespaces'."""
    uses: dict[NameUse, None] = {}
    for start in occurrences(text, name):
        before = _TOKEN.findall(text, max(start - 200, 0), start)
        is_declared = text.startswith("(", start + len(name)) and _is_result_type(before)
        if not is_declared and (qualifier := _qualifier(before)) is not None:
            uses[NameUse(qualifier if aliases.isdisjoint(qualifier) else None, name)] = None
    return list(uses)


def _is_result_type(before: list[str]) -> bool:
    return bool(before and _RESULT_TYPE.fullmatch(before[-1]))


def _qualifier(before: list[str]) -> Namespace | None:
    """The `a::b::` that the tokens before a name end in. None if the name is a member, as in `x.name`."""
    tokens = before[:-1] if before[-1:] == ["template"] else before.copy()
    qualifier: list[str] = []
    while tokens[-1:] == ["::"]:
        tokens.pop()
        if tokens and tokens[-1].isidentifier() and tokens[-1] not in _BEFORE_A_CALL:
            qualifier.insert(0, tokens.pop())
    return None if tokens[-1:] in (["."], ["->"]) else tuple(qualifier)
