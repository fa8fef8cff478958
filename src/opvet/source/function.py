"""A file's functions, parsed on first use, and the scope in which their calls lead to one another."""

import re
from bisect import insort
from functools import cached_property
from typing import Any, NamedTuple

from opvet.source import parsable
from opvet.source.branches import Branches
from opvet.source.declarations import Declaration
from opvet.source.heads import is_lambda
from opvet.source.index import DeclarationIndex, VisibleNames
from opvet.source.lexer import TOO_DEEP, TOO_LONG, bracket_end
from opvet.source.lower import Lowering, Signature
from opvet.source.macro_lambdas import MacroLambdas
from opvet.source.macros import Macro
from opvet.source.origins import MappedText, Origin
from opvet.source.signature import parse
from opvet.source.syntax import EMPTY, Node, TypeRef, split_template
from opvet.source.tree import SourceTree

_LONGEST = 500_000
VARIADIC = 999  # the most arguments that a function with `...` takes
_INNER_BRACKETS = re.compile(r"\([^()]*\)|\{[^{}]*\}")


class Site(NamedTuple):
    """A line of the file at an absolute path, and its part in a finding."""

    path: str
    line: int
    label: str = ""


class Fragment:
    """One declaration's text after expansion, and the way back from its nodes to the files."""

    def __init__(self, declaration: Declaration, scope: "FileScope") -> None:
        self.declaration = declaration
        self.scope = scope
        self.file = scope.file
        self.path = declaration.path
        self.name = declaration.name
        self.alias_meanings: dict[str, Any] = {}  # kept for `integers.integer_type`

    @cached_property
    def text(self) -> str:
        """As written, less comments and the insides of strings. Searching it is cheaper than parsing."""
        return self.declaration.text

    @cached_property
    def expanded(self) -> MappedText:
        return parsable.expanded(self.text, Origin(self.path, self.declaration.start), self.scope)

    @cached_property
    def key(self) -> str:
        """Names the declaration among those of its tree, in any process."""
        return f"{self.scope.index.tree.relative(self.path)}:{self.declaration.start}"

    @cached_property
    def has_directives(self) -> bool:
        after = self.file.directive_after
        return after(self.declaration.start) != after(self.declaration.end)

    @property
    def lines(self) -> tuple[int, int]:
        """Its first and last."""
        return self.file.line_of(self.declaration.start), self.file.line_of(self.declaration.end - 1)

    def source(self, node: Node) -> str:
        """The node's code on one line, after expansion. Strings are blank."""
        return " ".join(self.expanded.text[node.start : node.end].split())

    def site(self, node: Node | int, label: str = "") -> Site:
        """Where a node stands in this function. For code from a macro, that is the macro's call."""
        origin = self.expanded.origin(max(node if isinstance(node, int) else node.start, 0))
        return Site(self.path, self.file.line_of(origin.offset if origin.use < 0 else origin.use), label)

    def branches(self, node: Node) -> Branches:
        """The `#if` arms that a node stands in."""
        origin = self.expanded.origin(node.start)
        return self.file.branches_at(origin.offset if origin.use < 0 else origin.use)

    def span(self, start: int, end: int) -> tuple[int, int] | None:
        """The bytes of this file that a range of the expanded text stands for; None if a macro wrote them."""
        if not 0 <= start < end:
            return None
        first, last = self.expanded.origin(start), self.expanded.origin(end - 1)
        if first.use < 0 and last.use < 0 and first.offset <= last.offset:
            return first.offset, last.offset + 1
        return None


class Function(Fragment):
    """A definition or a prototype."""

    def __init__(self, declaration: Declaration, scope: "FileScope") -> None:
        super().__init__(declaration, scope)
        self.qualified_name = "::".join(filter(None, [declaration.owner, self.name]))
        self.has_body = declaration.body > 0
        head = self.head = declaration.code[declaration.start : declaration.body or declaration.end]
        self.is_kernel = "__global__" in head
        self.on_device = self.is_kernel or "__device__" in head or "DEVICE" in head
        self._errors: list[tuple[int, int]] = []
        self._failure = "not understood as a function"

    @property
    def returns(self) -> TypeRef | None:
        return self._signature.returns

    @property
    def parameters(self) -> tuple[Node, ...]:
        """A `decl` for each; its child, if any, is the default value."""
        return self._signature.parameters

    @property
    def body(self) -> Node:
        return self._signature.body

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node of the body, in source order."""
        return list(self.body.walk())

    @cached_property
    def arity(self) -> tuple[int, int]:
        """The fewest and the most arguments that it takes, found without parsing."""
        head = self.head
        opening = head.find("(", 0 if is_lambda(head) else head.find(self.name) + len(self.name))
        end = bracket_end(head, opening) if opening >= 0 else None
        listed = split_template(head[opening + 1 : end - 1])[0] if end else ""
        parts = [] if listed in ("", "void") else _INNER_BRACKETS.sub("", listed).split(",")
        if "..." in listed:
            return len(parts) - 1, VARIADIC
        return sum("=" not in part for part in parts), len(parts)

    def takes(self, count: int) -> bool:
        return self.arity[0] <= count <= self.arity[1]

    def callees(self, call: Node) -> list["Function"]:
        """What a `call` or `launch` may reach, among this file and its includes. Definitions come first."""
        return list(self.scope.callees(self, call))

    def unread(self) -> list[tuple[int, int, str]]:
        """The first line, last line and reason of each part that could not be parsed."""
        if self._signature.body is EMPTY:
            return [(*self.lines, self._failure)]
        last = len(self.expanded.text) - 1
        lines = [
            sorted(self.site(min(at, last)).line for at in (start, end - 1)) for start, end in self._errors
        ]
        return [(first, final, "syntax that is not understood") for first, final in lines]

    @cached_property
    def _signature(self) -> Signature:
        text = self.expanded.text
        if len(text) > _LONGEST:
            self._failure = f"{TOO_LONG} ({len(text):,} characters; the limit is {_LONGEST:,})"
            return Signature(None, (), EMPTY)
        try:
            signature, self._errors = parse(text, self._body_position)
        except RecursionError:
            self._failure = TOO_DEEP
            return Signature(None, (), EMPTY)
        return signature

    @property
    def _body_position(self) -> int | None:
        """Of the body's `{` in the expanded text."""
        if not self.has_body:
            return None
        return self.expanded.position(self.declaration.body) or 0


class MacroBody(Function):
    """A macro's statements, read as a device function whose parameters are not known."""

    def __init__(self, macro: Macro, scope: "FileScope") -> None:
        start, end = macro.start - 1, macro.start + len(macro.body)
        super().__init__(Declaration("function", macro.name, macro.path, "", start, end, body=start), scope)
        self.on_device = True
        # A loop macro ends where its user's statement begins.
        self.text = "{" + macro.body + ";}"


class VariableFragment(Fragment):
    """A field, a variable outside any function, or an alias."""

    @cached_property
    def node(self) -> Node | None:
        """Its `decl` or `alias`."""
        try:
            found = Lowering(self.expanded.text + ";").declarations()
        except RecursionError:
            return None
        return next((node for node in found if node.text == self.name and node.type), None)


class Scopes:
    """The scope of each file of a tree. They share one index."""

    def __init__(self, tree: SourceTree) -> None:
        self.index = DeclarationIndex(tree)
        self.macro_lambdas = MacroLambdas(self.scope)
        self._scopes: dict[str, FileScope] = {}

    def scope(self, path: str) -> "FileScope":
        """Raises UnreadableSource."""
        if path not in self._scopes:
            self._scopes[path] = FileScope(self, path)
        return self._scopes[path]

    def forget(self, path: str) -> None:
        """Free a file that no other includes."""
        self.index.remove(path)
        self._scopes.pop(path).release()


class FileScope(VisibleNames):
    """One file, and everything that it includes."""

    def __init__(self, scopes: Scopes, path: str) -> None:
        super().__init__(scopes.index, path)
        self._scopes = scopes
        self._functions: dict[Declaration, Function] = {}
        self._callees: dict[object, list[Function]] = {}
        self._variables: dict[Declaration, VariableFragment] = {}

    @cached_property
    def functions(self) -> list[Function]:
        """The functions that this file defines, in source order."""
        found = [self.function(declaration) for declaration in self.file.declarations if declaration.body]
        for declaration, block in self._scopes.macro_lambdas.written_in(self):
            function = self.function(declaration)
            function.text, function.expanded = block.text, block
            insort(found, function, key=lambda each: each.declaration.start)
        return found

    @cached_property
    def kernel_macros(self) -> list[Function]:
        """This header's macros that are statements about block indices, each as a function with no caller."""
        found: list[Function] = []
        for macro in self.file.macros if self.file.is_header else ():
            if ";" in macro.body and "lockIdx" in macro.body and "__global__" not in macro.body:
                found.append(MacroBody(macro, self))
        return found

    def release(self) -> None:
        """Drop the syntax trees at once. Left to the cycle collector, they would all be traversed first."""
        for function in self._functions.values():
            vars(function).clear()
        self.file.declarations.clear()
        vars(self).clear()

    def function(self, declaration: Declaration) -> Function:
        home = self._home(declaration)
        if not (found := home._functions.get(declaration)):
            found = home._functions[declaration] = Function(declaration, home)
        return found

    def variable(self, declaration: Declaration) -> VariableFragment:
        home = self._home(declaration)
        if declaration not in home._variables:
            home._variables[declaration] = VariableFragment(declaration, home)
        return home._variables[declaration]

    def _home(self, declaration: Declaration) -> "FileScope":
        return self if declaration.path == self.file.path else self._scopes.scope(declaration.path)

    def callees(self, caller: Function, call: Node, record: str = "") -> list[Function]:
        """The overloads that fit a call's number of arguments. `record` is the object's type, if known."""
        if not self.lookup(call.text):
            return []
        callee, owner = call.children[0], caller.declaration.owner
        question = (callee.kind, callee.text, len(call.call_arguments), record, owner)
        if (found := self._callees.get(question)) is None:
            found = self._callees[question] = self._find_callees(owner, call, record)
        return found

    def _find_callees(self, owner: str, call: Node, record: str) -> list[Function]:
        callee = call.children[0]
        qualifier = callee.text.rpartition("::")[0].rpartition("::")[2]
        found = self.lookup(call.text)
        if qualifier in ("std", "thrust"):
            return []
        if callee.kind == "member":
            found = self.members(record, call.text) if record else [d for d in found if d.owner]
        elif qualifier:
            found = [d for d in found if qualifier == (d.owner or d.namespace.rpartition("::")[2])] or [
                d for d in found if not d.owner
            ]
        else:
            found = (self.members(owner, call.text) if owner else []) or [d for d in found if not d.owner]
        return self.overloads(found, len(call.call_arguments))

    def overloads(self, declarations: list[Declaration], count: int) -> list[Function]:
        """Those that are functions and take `count` arguments, definitions first."""
        functions = [self.function(d) for d in declarations[:64] if d.kind == "function"]
        fitting = [f for f in functions if f.takes(count)]
        # Default values are written on the prototype alone.
        lengths = {f.arity[1] for f in fitting}
        return sorted(
            (f for f in functions if f.arity[1] in lengths and (f in fitting or f.has_body)),
            key=lambda f: not f.has_body,
        )
