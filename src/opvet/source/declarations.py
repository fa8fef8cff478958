"""The functions, variables, aliases and records that a file's statements declare.

Each is parsed on its own, and only when it is needed. So an unreadable one spoils no other, and a header
costs little more than reading it.

Every block of every statement is accounted for here. It opens a namespace or record, is part of a function,
or holds no code. Any other is listed as unread.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.source.blocks import defines_functions, has_code, lambdas, local_records, without_lambdas
from opvet.source.heads import Declarator, after_templates, declarator, is_record, record_name
from opvet.source.lexer import TOO_DEEP, Span, UnreadSpan, blanked, bracket_end, trimmed
from opvet.source.loose_code import loose_code
from opvet.source.outline import Construct, Statement, is_requirements, statements

_DECLARED = re.compile(r"\b([A-Za-z_]\w*+)\s*+(?=[=,\[{]|$)")
_NOT_DECLARATIONS = re.compile(r"(?:template|extern\s+template|friend|static_assert|using|typedef)\b")
_ALIAS = re.compile(r"using\s+(\w+)\s*=|typedef\b.*\b(\w+)\s*$", re.DOTALL)
_NOT_CODE = re.compile(r"[@$`\\#]")
_ASSIGNED = re.compile(r"\b(\w+)\s*=\s*\+?$")
_INITIALIZERS = re.compile(r"\)[\w\s]*:(?!:)")
_UNNAMED = "(unnamed)"  # not a valid name, so no call matches it
_MAX_NESTING = 16
_LONGEST_HEAD = 2000


@dataclass(eq=False, slots=True)
class Declaration:
    """A function, variable, alias or record. Offsets leave out its `template <...>` heads."""

    kind: str
    name: str
    path: str
    code: str = field(repr=False)  # of the whole file
    start: int
    end: int
    namespace: str = ""
    owner: str = ""  # the record that it is a member of
    parent: "Declaration | None" = None  # that record, where it encloses this declaration
    template: tuple[str, ...] = ()  # template parameters, as written
    body: int = 0  # the offset of a function's `{`, or 0 for a prototype
    bases: tuple[str, ...] = ()
    local: tuple[Span, ...] = ()  # the insides of a function's local classes, which are declarations too

    @property
    def text(self) -> str:
        return blanked(
            self.code[self.start : self.end], [(a - self.start, b - self.start) for a, b in self.local]
        )


class _OpenScope(NamedTuple):
    namespace: str
    record: Declaration | None
    head: Span


class Outline:
    """The declarations of one file's code, and what they leave unread."""

    def __init__(self, path: str, code: str) -> None:
        self.declarations: list[Declaration] = []
        self.unread: list[UnreadSpan] = []
        self.statements: list[Span] = []
        self._path, self._code = path, code
        self._scopes = [_OpenScope("", None, (0, 0))]
        self._nesting = 0  # of local classes
        outermost: list[Statement] = []
        for statement in statements(code):
            self.statements.append((statement.start, statement.end))
            if len(self._scopes) == 1:
                outermost.append(statement)
            self._take(statement)
        if len(self._scopes) > 1:
            self._never_closed()
        for span in loose_code(path, code, outermost):
            self._list(span, "statements outside any function")

    def _take(self, statement: Statement) -> None:
        construct = statement.construct
        if construct is Construct.PLAIN:
            self._plain(statement)
        elif construct is Construct.BRACED:
            self._braced(statement)
        elif construct is Construct.MACRO:
            self._macro(statement)
        elif construct is Construct.NAMESPACE:
            namespace = f"{self._scopes[-1].namespace}::{statement.name or ''}".strip(":")
            self._scopes.append(_OpenScope(namespace[-200:], None, (statement.start, statement.end)))
        elif construct is Construct.RECORD:
            self._record(statement)
        elif construct is Construct.CLOSE:
            self._close(statement)
        else:
            self._cut_off(statement)

    def _record(self, statement: Statement) -> None:
        self._other_blocks(statement.start, statement.body, statement.blocks)
        start, template = after_templates(self._code, statement.start, statement.body)
        name, bases = record_name(self._code, start, statement.body) or ("", ())
        record = self._add("record", name, start, statement.body, template)
        record.bases = bases
        self._scopes.append(_OpenScope(record.namespace, record, (start, statement.end)))

    def _close(self, statement: Statement) -> None:
        if len(self._scopes) == 1:
            self._list((statement.start, statement.end), "a brace closes nothing")
        elif record := self._scopes.pop().record:
            record.end = statement.end

    def _never_closed(self) -> None:
        """A function that lacks a `}` takes its namespace's, and swallows the functions after it."""
        self._list(self._scopes[1].head, "a brace is never closed")
        for each in self.declarations:
            if each.body and defines_functions(each.text[each.body - each.start + 1 :]):
                self._list((each.start, each.end), "a brace is never closed")

    def _cut_off(self, statement: Statement) -> None:
        _, start, end, body, blocks, name = statement
        if body:
            self._list((body, end), "a brace is never closed")
            if name:
                self._macro(statement)
            else:
                self._braced(statement)
        elif end == len(self._code):
            self._list((start, end), "the file ends inside a declaration")
        else:
            self._other_blocks(start, end, blocks)

    def _macro(self, statement: Statement) -> None:
        """Code can be among a macro's arguments, as well as in the block after them."""
        code, (_, start, end, body, _, name) = self._code, statement
        if not body and code.count("(", start, end) > code.count(")", start, end):
            self._list((start, end), "a parenthesis is never closed")
            return
        self._add_lambdas(start, body or end)
        rest = without_lambdas(code, start, body or end)
        position = 0
        while (opening := rest.find("{", position)) >= 0:
            position = bracket_end(rest, opening) or len(rest)
            if has_code(rest, (opening, position)):
                self._bare_body(name or "", start + opening, start + position)
                rest = blanked(rest, [(opening, position)])
        if ";" in rest:
            self._list((start, body or end), "statements as a macro's argument")
        if body and code[body + 1 : end - 1].strip():
            self._bare_body(name or "", body, end)

    def _bare_body(self, name: str, body: int, end: int) -> None:
        """A function whose head a macro writes."""
        function = self._add("function", name, body, end)
        self._give_body(function, body)
        if defines_functions(function.text[1:-1]):
            self._list((body, end), "functions inside a macro's braces")

    def _braced(self, statement: Statement) -> None:
        code, (_, first, end, body, blocks, _) = self._code, statement
        start, template = after_templates(code, first, body)
        if found := declarator(code, start, body):
            self._give_body(self._function(found, start, end, template), body)
            if blocks:
                # A lambda among a constructor's initializers is parsed with its body.
                colon = _INITIALIZERS.search(without_lambdas(code, first, body), found.parameters - first)
                self._add_lambdas(first, first + colon.end() if colon else body)
                self._list_code(first, body, blocks)
        elif code.startswith("(", start) and not any(lambdas(code, start, end)):
            self._other_blocks(first, body, blocks)
            self._bare_body(_UNNAMED, body, end)  # as after `DEFINE(name)` in `DEFINE(name)(int n) {...}`
        else:
            self._plain(statement._replace(blocks=(*blocks, (body, end))))

    def _plain(self, statement: Statement) -> None:
        code, end = self._code, statement.end
        if _is_garbled(code[statement.start : end]):
            self._list((statement.start, end), "not understood as a declaration")
            return
        start, template = after_templates(code, statement.start, end)
        head = code[start : min(end, start + _LONGEST_HEAD)]
        if head.startswith(("using", "typedef")) and (alias := _ALIAS.match(head)):
            self._add("alias", alias[1] or alias[2], start, end, template)
        elif head and not _NOT_DECLARATIONS.match(head):
            if "(" in head and (found := declarator(code, start, end)):
                self._function(found, start, end, template)
            elif not is_record(code, start, end):
                for variable in _DECLARED.findall(head.partition("=")[0] if "(" in head else head):
                    self._add("variable", variable, start, end, template)
        self._other_blocks(statement.start, end, statement.blocks)

    def _other_blocks(self, start: int, end: int, blocks: tuple[Span, ...]) -> None:
        """Blocks that are no function's body may hold lambdas. Any other code in them is listed."""
        if blocks:
            self._add_lambdas(start, end)
            self._list_code(start, end, blocks)

    def _list_code(self, start: int, end: int, blocks: tuple[Span, ...]) -> None:
        rest = without_lambdas(self._code, start, end)
        for first, last in blocks:
            is_code = has_code(rest, (first - start, last - start))
            if is_code and not is_requirements(self._code, start, first):
                self._list((first, last), "not understood as a function")

    def _add_lambdas(self, start: int, end: int) -> None:
        for each in lambdas(self._code, start, end):
            variable = _ASSIGNED.search(self._code, max(start, each.start - 100), each.start)
            name = variable[1] if variable else _UNNAMED
            self._give_body(self._add("function", name, each.start, each.end), each.body)

    def _function(self, found: Declarator, start: int, end: int, template: tuple[str, ...]) -> Declaration:
        function = self._add("function", found.name, start, end, template)
        function.owner = found.owner or function.owner
        return function

    def _give_body(self, function: Declaration, body: int) -> None:
        function.body = body
        for start, (opening, close) in local_records(self._code, body, function.end):
            function.local += ((opening + 1, close - 1),)
            if self._nesting == _MAX_NESTING:
                self._list((start, close), TOO_DEEP)
                continue
            self._nesting += 1
            outer = self._scopes.copy()
            for statement in statements(self._code[:close], start):
                self._take(statement)
            self._scopes = outer
            self._nesting -= 1

    def _list(self, span: Span, reason: str) -> None:
        self.unread.append(UnreadSpan(*trimmed(self._code, *span), reason))

    def _add(self, kind: str, name: str, start: int, end: int, template: tuple[str, ...] = ()) -> Declaration:
        namespace, record, _ = self._scopes[-1]
        owner = record.name if record else ""
        added = Declaration(
            kind, name, self._path, self._code, start, end, namespace, owner, record, template
        )
        self.declarations.append(added)
        return added


def _is_garbled(statement: str) -> bool:
    unpaired = statement.count("(") != statement.count(")") or statement.count("[") != statement.count("]")
    return unpaired or statement.find(")") < statement.find("(") or bool(_NOT_CODE.search(statement))
