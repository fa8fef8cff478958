"""One function's variables: what each name means, and where each is read and set."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from opvet.source.function import Function
from opvet.source.lexer import Span, bracket_end, call_end, occurrences
from opvet.source.syntax import Node

_OPENS_A_SCOPE = frozenset({"for", "foreach", "lambda", "if", "switch"})
# Paddle formats these messages by the values' own types.
_MESSAGE = re.compile(r"errors::\w+(?=\()")


class Store(NamedTuple):
    """A place where a variable is set."""

    node: Node
    operator: str  # `=`, `+=`, `++` and so on; `&` where its address is taken
    value: Node | None = None


class Body:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.parents: dict[Node, Node] = {}
        self.declarations: dict[Node, Node] = {}  # of each name that is a local variable or a parameter
        self.uses: dict[Node, list[Node]] = defaultdict(list)
        self.scope_ends: dict[Node, int] = {}
        self.redeclared: set[Node] = set()  # twice in one scope, as under `#if` and `#else`
        self.aliases: dict[str, Node] = {}
        self._known_stores: dict[tuple[Node, bool], list[Store]] = {}
        self._mentions: dict[Node, int | None] = {}
        self._named: set[int] = set()  # where a name stands that the tree accounts for
        self._scopes: list[dict[str, Node]] = [{}]
        for parameter in function.parameters:
            self._declare(parameter, function.body.end)
        self._visit(function.body, function.body.end)

    def _visit(self, node: Node, scope_end: int) -> None:
        opens_a_scope = node.kind in _OPENS_A_SCOPE or (node.kind, node.text) == ("block", "{")
        if opens_a_scope:
            self._scopes.append({})
            scope_end = node.end
        if node.kind == "name":
            self._resolve(node)
        elif node.kind == "member":
            self._named.add(node.start if node.children[0].text == "this" else -1)
        elif node.kind == "alias":
            self.aliases[node.text] = node
        for child in node.children:
            self.parents[child] = node
            self._visit(child, scope_end)
        if node.kind == "decl":
            self._declare(node, scope_end)
        if opens_a_scope:
            self._scopes.pop()

    def _declare(self, declared: Node, scope_end: int) -> None:
        self.scope_ends[declared] = scope_end
        for name in declared.arguments or (declared.text,):
            if earlier := self._scopes[-1].get(name):
                self.redeclared |= {earlier, declared}
            self._scopes[-1][name] = declared
            self._named.add(self.function.expanded.text.find(name, declared.start))

    def _resolve(self, name: Node) -> None:
        self._named.add(name.start)
        for scope in reversed(self._scopes):
            if declared := scope.get(name.text):
                self.declarations[name] = declared
                self.uses[declared].append(name)
                return

    def ancestors(self, node: Node) -> Iterator[Node]:
        """Innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def is_parameter(self, declared: Node) -> bool:
        return declared in self.function.parameters

    def places(self, declared: Node) -> list[Node]:
        """The expressions that stand for a variable's value. For `int* out`, each `*out`."""
        uses = self.uses.get(declared, [])
        if not (declared.type and declared.type.pointers):
            return uses
        return [parent for use in uses if is_dereference(parent := self.parents[use])]

    def variable(self, node: Node) -> Node | None:
        """The declaration that has this expression among its `places`."""
        is_through = node.kind == "unary" and node.text == "*"
        declared = self.declarations.get(node.children[0] if is_through else node)
        if declared is None:
            return None
        return declared if bool(declared.type and declared.type.pointers) == is_through else None

    def stores(self, declared: Node) -> list[Store]:
        """Those of the value that `places` stand for."""
        return self._stores(declared, through=bool(declared.type and declared.type.pointers))

    def own_stores(self, declared: Node) -> list[Store]:
        """The same, but for a pointer those of the pointer itself."""
        return self._stores(declared, through=False)

    def _stores(self, declared: Node, *, through: bool) -> list[Store]:
        if (declared, through) in self._known_stores:
            return self._known_stores[declared, through]
        found = self._known_stores[declared, through] = []
        if declared.children and not through:
            found.append(Store(declared, "=", first_value(declared)))
        places = self.places(declared) if through else self.uses.get(declared, [])
        for place in places:
            parent = self.parents[place]
            if parent.kind == "assign" and parent.children[0] is place:
                found.append(Store(parent, parent.text, parent.children[1]))
            elif parent.kind == "unary" and parent.text in ("++", "--", "&"):
                found.append(Store(parent, parent.text))
        return found

    def only_value(self, name: Node) -> Node | None:
        """What a local variable is declared with, if nothing else sets it."""
        declared = self.declarations.get(name)
        if not declared or self.is_parameter(declared) or declared.arguments or declared in self.redeclared:
            return None
        stores = self.own_stores(declared)
        return stores[0].value if len(stores) == 1 and stores[0].node is declared else None

    def unseen_mention(self, declared: Node) -> int | None:
        """Where a variable is named outside the syntax tree, as in `sizeof`, `decltype` or `asm`."""
        if declared not in self._mentions:
            self._mentions[declared] = self._find_unseen_mention(declared)
        return self._mentions[declared]

    def _find_unseen_mention(self, declared: Node) -> int | None:
        text = self.function.expanded.text
        for at in occurrences(text, declared.text):
            if (
                declared.start < at < self.scope_ends[declared]
                and at not in self._named
                and not text[max(at - 40, 0) : at].rstrip().endswith((".", "->", "::"))
                and not any(start < at < end for start, end in self._typeless_spans)
            ):
                return at
        return None

    @cached_property
    def _typeless_spans(self) -> list[Span]:
        """Error messages and lambdas' captures, where a variable's type makes no difference."""
        text = self.function.expanded.text
        messages = [(found.end(), call_end(text, found.end())) for found in _MESSAGE.finditer(text)]
        lambdas = [node.start for node in self.function.nodes if node.kind == "lambda"]
        return messages + [(start, bracket_end(text, start) or start) for start in lambdas]

    def statement(self, node: Node) -> Node:
        """The statement of a braced block that holds a node."""
        for parent in self.ancestors(node):
            if parent.kind == "block" and parent.text:
                break
            node = parent
        return node

    @cached_property
    def is_whole(self) -> bool:
        first, last = self.function.declaration.start, self.function.declaration.end
        unread = self.function.file.unread
        return not self.function.unread() and not any(first < start < last for start, _, _ in unread)

    @cached_property
    def is_in_macro(self) -> bool:
        start = self.function.declaration.start
        return any(m.start - 1 <= start < m.start + len(m.body) for m in self.function.file.macros)


def is_dereference(node: Node) -> bool:
    return node.kind == "unary" and node.text == "*"


def first_value(declared: Node) -> Node:
    """`v` of `int n = v`, `int n(v)` or `int n{v}`."""
    value = declared.children[0]
    return (
        value.children[0] if value.kind == "list" and len(value.children) == 1 and not value.type else value
    )


def encloses(outer: Node, inner: Node) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end
