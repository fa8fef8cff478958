"""The functions, variables, aliases and records that a file's statements declare.

Each is parsed on its own, and only when it is needed. So an unreadable one spoils no other, and a header
costs little more than reading it.
"""

import re
from dataclasses import dataclass, field

from opvet.source.heads import after_templates, declarator, is_record, record_name
from opvet.source.lexer import UnreadSpan
from opvet.source.outline import Construct, Statement, statements

_DECLARED = re.compile(r"\b([A-Za-z_]\w*+)\s*+(?=[=,\[{]|$)")
_NOT_DECLARATIONS = re.compile(r"(?:template|extern\s+template|friend|static_assert|using\s+namespace)\b")
_ALIAS = re.compile(r"using\s+(\w+)\s*=|typedef\b.*\b(\w+)\s*$", re.DOTALL)
_NOT_CODE = re.compile(r"[@$`\\#]")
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

    @property
    def text(self) -> str:
        return self.code[self.start : self.end]


class Outline:
    """The declarations of one file's code, and the gaps between them."""

    def __init__(self, path: str, code: str) -> None:
        self.declarations: list[Declaration] = []
        self.gaps: list[UnreadSpan] = []
        self._path, self._code = path, code
        self._scopes: list[tuple[str, Declaration | None]] = [("", None)]  # namespace and record
        for statement in statements(code):
            self._take(statement)

    def _take(self, statement: Statement) -> None:
        construct = statement.construct
        if construct is Construct.PLAIN:
            self._plain(statement)
        elif construct is Construct.BRACED:
            self._braced(statement)
        elif construct is Construct.MACRO:
            self._macro(statement)
        elif construct is Construct.NAMESPACE:
            namespace = f"{self._scopes[-1][0]}::{statement.name or ''}".strip(":")
            self._scopes.append((namespace[-200:], None))
        elif construct is Construct.RECORD:
            self._record(statement)
        elif construct is Construct.CLOSE:
            self._close(statement)
        elif statement.body:
            self.gaps.append(UnreadSpan(statement.body, statement.end, "a brace is never closed"))
            if statement.name:
                self._macro(statement)
            else:
                self._braced(statement)
        elif statement.end == len(self._code):
            end = len(self._code.rstrip())
            self.gaps.append(UnreadSpan(statement.start, end, "the file ends inside a declaration"))

    def _record(self, statement: Statement) -> None:
        start, template = after_templates(self._code, statement.start, statement.body)
        name, bases = record_name(self._code, start, statement.body) or ("", ())
        record = self._add("record", name, start, statement.body, template)
        record.bases = bases
        self._scopes.append((self._scopes[-1][0], record))

    def _close(self, statement: Statement) -> None:
        if len(self._scopes) == 1:
            self.gaps.append(UnreadSpan(statement.start, statement.end, "a brace closes nothing"))
        elif record := self._scopes.pop()[1]:
            record.end = statement.end

    def _macro(self, statement: Statement) -> None:
        _, start, end, body, _, name = statement
        if not body and self._code.count("(", start, end) > self._code.count(")", start, end):
            self.gaps.append(UnreadSpan(start, end, "a parenthesis is never closed"))
        if body and name and "REGISTER" not in name:
            self._add("function", name, body, end).body = body

    def _braced(self, statement: Statement) -> None:
        start, template = after_templates(self._code, statement.start, statement.body)
        if function := self._function(start, statement.body, statement.end, template):
            function.body = statement.body
        else:
            self._plain(statement)

    def _plain(self, statement: Statement) -> None:
        code, end = self._code, statement.end
        if _is_garbled(code[statement.start : end]):
            self.gaps.append(UnreadSpan(statement.start, end, "not understood as a declaration"))
            return
        start, template = after_templates(code, statement.start, end)
        head = code[start : min(end, start + _LONGEST_HEAD)]
        if not head or _NOT_DECLARATIONS.match(head):
            return
        if head.startswith(("using", "typedef")):
            if alias := _ALIAS.match(head):
                self._add("alias", alias[1] or alias[2], start, end, template)
        elif not ("(" in head and self._function(start, end, end, template)) and not is_record(
            code, start, end
        ):
            for variable in _DECLARED.findall(head.partition("=")[0] if "(" in head else head):
                self._add("variable", variable, start, end, template)

    def _function(self, start: int, head_end: int, end: int, template: tuple[str, ...]) -> Declaration | None:
        if not (found := declarator(self._code, start, head_end)):
            return None
        function = self._add("function", found.name, start, end, template)
        function.owner = found.owner or function.owner
        return function

    def _add(self, kind: str, name: str, start: int, end: int, template: tuple[str, ...] = ()) -> Declaration:
        namespace, record = self._scopes[-1]
        owner = record.name if record else ""
        added = Declaration(
            kind, name, self._path, self._code, start, end, namespace, owner, record, template
        )
        self.declarations.append(added)
        return added


def _is_garbled(statement: str) -> bool:
    unpaired = statement.count("(") != statement.count(")") or statement.count("[") != statement.count("]")
    return unpaired or statement.find(")") < statement.find("(") or bool(_NOT_CODE.search(statement))
