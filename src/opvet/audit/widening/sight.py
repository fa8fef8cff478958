"""The code that a fix can see, and what follows a function whose signature changes."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from opvet.audit.int32.vocabulary import Vocabulary
from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.types import Types
from opvet.source.function import FileScope, Function
from opvet.source.lexer import Span, bracket_end, occurrences
from opvet.source.syntax import Node

_FIXED_ELSEWHERE = re.compile(r"\b(?:virtual|override|final|extern|friend|\w+_(?:API|EXPORT)|EXPORT\w*)\b")
_LINKAGE_BLOCK = re.compile(r'extern\s*"[^"]*"\s*\{')
_UNNAMED_NAMESPACE = re.compile(r"namespace\s*\{")


class CallSite(NamedTuple):
    body: Body
    node: Node


class Mentions(NamedTuple):
    """Every place where a function is named, other than its definition."""

    prototypes: list[Function]
    calls: list[CallSite]
    paths: frozenset[str]  # the files that were looked through


class Sight:
    """`scopes_naming` gives the files to look through for a function."""

    def __init__(self, words: Vocabulary, scopes_naming: Callable[[Function], Iterable[FileScope]]) -> None:
        self.words = words
        self.types = Types(words)
        self.negative: dict[Node, bool] = {}  # kept for `signs`
        self.thread_indices: dict[Node, bool] = {}  # kept for `sources.is_thread_index`
        self._scopes_naming = scopes_naming
        self._bodies: dict[Function, Body] = {}
        self._mentions: dict[Function, Mentions | str] = {}

    def body(self, function: Function) -> Body:
        if function not in self._bodies:
            self._bodies[function] = Body(function)
        return self._bodies[function]

    def calls(self, function: Function) -> list[CallSite]:
        """Those in sight; none if its mentions cannot all be told."""
        try:
            return self.mentions(function).calls
        except Unsafe:
            return []

    def mentions(self, function: Function) -> Mentions:
        """Raises Unsafe unless the function's signature is free to change."""
        if function not in self._mentions:
            try:
                _refuse_fixed_signature(function)
                self._mentions[function] = self._find_mentions(function)
            except Unsafe as obstacle:
                self._mentions[function] = str(obstacle)
        found = self._mentions[function]
        if isinstance(found, str):
            raise Unsafe(found)
        return found

    def _find_mentions(self, function: Function) -> Mentions:
        scopes = list(dict.fromkeys([function.scope, *self._scopes_naming(function)]))
        prototypes = list(dict.fromkeys(each for scope in scopes for each in _prototypes(function, scope)))
        scopes = list(dict.fromkeys([*scopes, *(each.scope for each in prototypes)]))
        calls = [call for scope in scopes for call in self._calls_in(scope, function)]
        return Mentions(prototypes, calls, frozenset(scope.file.path for scope in scopes))

    def _calls_in(self, scope: FileScope, function: Function) -> list[CallSite]:
        name, code = function.name, scope.file.code
        left = set(occurrences(code, name))
        if not function.declaration.owner:
            left = {at for at in left if not code.endswith((".", "->"), 0, at)}
        if pasting := next((each for each in scope.file.macros if _may_paste(each.body, name)), None):
            raise Unsafe(f"the macro `{pasting.name}` may put the name `{name}` together")
        found = []
        for declaration in scope.file.declarations if left else ():
            if declaration.kind != "function":
                continue
            if declaration.name == name:
                left.discard(next((at for at in sorted(left) if at >= declaration.start), -1))
            if declaration.body and any(declaration.body < at < declaration.end for at in left):
                caller = scope.function(declaration)
                for node in caller.nodes:
                    if node.kind in ("call", "launch") and node.text == name:
                        callee = node.children[0]
                        at = caller.expanded.text.rfind(name, callee.start, callee.end)
                        left.discard(caller.expanded.origin(at).offset)
                        if _may_reach(node, function):
                            found.append(CallSite(self.body(caller), node))
        if left:
            place = f"{file_name(scope.file.path)}:{scope.file.line_of(min(left))}"
            raise Unsafe(f"`{name}` is registered, instantiated, pointed to or named by a macro, at {place}")
        return found


def _may_paste(macro_body: str, name: str) -> bool:
    starts, ends = re.findall(r"(\w{3,})\s*##", macro_body), re.findall(r"##\s*(\w{3,})", macro_body)
    return name.startswith(tuple(starts)) or name.endswith(tuple(ends))


def _may_reach(call: Node, function: Function) -> bool:
    is_method = call.children[0].kind == "member"
    count = len(call.call_arguments)
    is_standard = call.children[0].text.startswith("std::")
    return (
        count <= function.arity[1] and not is_standard and (bool(function.declaration.owner) or not is_method)
    )


def _refuse_fixed_signature(function: Function) -> None:
    name, declaration = function.name, function.declaration
    if not function.has_body:
        raise Unsafe(f"`{name}` is defined in another file")
    if not name.isidentifier() or name in ("main", declaration.owner) or not function.head.partition(name)[0]:
        raise Unsafe(f"the callers of `{function.qualified_name}` cannot all be told by its name")
    if _FIXED_ELSEWHERE.search(function.head) or _is_within(function, _LINKAGE_BLOCK):
        raise Unsafe(f"the signature of `{name}` is fixed elsewhere")
    records = [each for each in function.scope.lookup(declaration.owner) if each.kind == "record"]
    if declaration.owner and (len(records) != 1 or records[0].bases):
        raise Unsafe(f"the signature of `{name}` may have to match that of another class")


def _prototypes(function: Function, scope: FileScope) -> list[Function]:
    """Raises Unsafe if another function could be taken for it."""
    found = []
    for declaration in scope.lookup(function.name):
        other = scope.function(declaration) if declaration.kind == "function" else None
        if not other or other is function or bool(declaration.owner) != bool(function.declaration.owner):
            continue
        if other.arity[0] > function.arity[1] or (other.arity[1] < function.arity[0] and other.has_body):
            continue
        is_twin = declaration.owner == function.declaration.owner and _types(other) == _types(function)
        is_twin = is_twin and declaration.namespace == function.declaration.namespace
        if other.has_body or not is_twin or "<" in other.head.partition(other.name)[2].partition("(")[0]:
            place = f"{file_name(other.path)}:{other.lines[0]}"
            raise Unsafe(
                f"`{function.name}` shares its name with another function or a specialization, at {place}"
            )
        if _FIXED_ELSEWHERE.search(other.head) or _is_within(other, _LINKAGE_BLOCK):
            raise Unsafe(f"the signature of `{function.name}` is fixed elsewhere")
        found.append(other)
    return found


def _types(function: Function) -> list[object]:
    return [each.type and each.type[:4] for each in function.parameters]


def _is_within(function: Function, opening: re.Pattern[str]) -> bool:
    return any(
        start < function.declaration.start < end for start, end in _blocks(function.file.bare, opening)
    )


@lru_cache(maxsize=32)
def _blocks(code: str, opening: re.Pattern[str]) -> list[Span]:
    starts = (found.end() - 1 for found in opening.finditer(code))
    return [(start, bracket_end(code, start) or len(code)) for start in starts]


def is_internal(function: Function) -> bool:
    """Whether no other file can declare it and link to it."""
    is_static = not function.declaration.owner and re.search(r"\bstatic\b", function.head)
    return bool(is_static) or _is_within(function, _UNNAMED_NAMESPACE)


def file_name(path: str) -> str:
    return path.rpartition("/")[2]
