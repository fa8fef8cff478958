"""Cut a file into its declarations, by brackets alone.

Each is parsed on its own, and only when it is needed. So an unreadable one spoils no other, and a header
costs little more than reading it.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

from opvet.source.macros import call_arguments
from opvet.source.mask import Macro, is_whole, mask
from opvet.source.syntax import split_template

_STOP = re.compile(r"[{};]")
_BRACE = re.compile(r"[{}]")
_ANGLE = re.compile(r"<=|>=|->|[<>()]")
_LEAD = re.compile(r"\s*+(?:(?:public|private|protected)\s*:\s*+)*+")
_MACRO_CALL = re.compile(r"[A-Z_][A-Z0-9_]{2,}(?=\s*\()|[A-Z]{2,}_\w+(?=\s*\()|\w*NAMESPACE\w*")
_TEMPLATE = re.compile(r"template\s*<")
_NAMESPACE = re.compile(r'(?:inline\s+)?namespace\b\s*([\w:]*)|extern\s*"\s*"\s*$')
_RECORD = re.compile(r"(?:typedef\s+)?(?:struct|class|union)\b")
_RECORD_NAME = re.compile(r"(\w*)\s*(?:final\s*)?(?::(?!:)(.*))?$", re.DOTALL)
_ATTRIBUTE = re.compile(
    r"\b(?:__attribute__|__launch_bounds__|alignas|__align__|__declspec|decltype|\w*LAUNCH_BOUNDS\w*|\w*_ALIGN)"
    r"\s*\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
)
_FUNCTION_NAME = re.compile(r"(?:\b(\w++)::)?(operator\b\s*(?:\(\))?[^(]*+|~?\b\w++)\s*+\(")
_DECLARED = re.compile(r"\b([A-Za-z_]\w*+)\s*+(?=[=,\[{]|$)")
_NOT_DECLARATIONS = re.compile(r"(?:template|extern\s+template|friend|static_assert|using\s+namespace)\b")
_CONTINUES = re.compile(r"\s*[,{]")
_DEFINITION = re.compile(
    r"(?:template|__global__|__device__|inline|void|static\s+(?:inline|void|__global__))\b"
)
_PASTE = re.compile(r"\s*##\s*")
_NOT_CODE = re.compile(r"[@$`\\]")
_OPENS = re.compile(r"\s*\{")


@dataclass(eq=False, slots=True)
class Declaration:
    """A function, variable, alias or record. Offsets leave out its `template <...>` heads."""

    kind: str
    name: str
    file: "SourceFile"
    start: int
    end: int
    namespace: str
    owner: str = ""  # the record that it is a member of
    parent: "Declaration | None" = None  # that record, where it encloses this declaration
    template: tuple[str, ...] = ()  # template parameters, as written
    body: int = 0  # the offset of a function's `{`, or 0 for a prototype
    bases: tuple[str, ...] = ()


class SourceFile:
    """One file's bytes, macros and declarations."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self.content = content
        self.text, self.comments, self.macros, dropped = mask(content, path)
        self.unread = [(start, end, "an #if branch that splits a statement") for start, end in dropped]
        self.declarations: list[Declaration] = []
        self.text = _with_defining_macros(self.text, self.macros)
        _Cutter(self).cut()

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(b"\n", self.content))]

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def code_at(self, line: int) -> str:
        """A line without its comments."""
        start, end = [*self._line_starts[line - 1 : line + 1], len(self.text), len(self.text)][:2]
        return self.text[start:end]


def _with_defining_macros(text: str, macros: list[Macro]) -> str:
    """Put back the macros that define whole functions, so that those are read once, where they stand."""
    pieces, position = [], 0
    for macro in macros:
        body = macro.body
        if (
            _DEFINITION.match(body)
            and "REGISTER" not in macro.name + body
            and "__VA_ARGS__" not in body
            and is_whole(body)
            and "{" in body
        ):
            pieces += [
                text[position : macro.start],
                _PASTE.sub(lambda paste: "_" * len(paste[0]), body).replace("#", " "),
            ]
            position = macro.start + len(body)
    return "".join(pieces) + text[position:]


@dataclass
class _Cutter:
    file: SourceFile
    scopes: list[tuple[str, Declaration | None]] = field(default_factory=lambda: [("", None)])

    def cut(self) -> None:
        text = self.file.text
        start = position = self._skip_lead(0)
        unclosed = 0
        while stop := _STOP.search(text, position):
            at = stop.start()
            unclosed += text.count("(", position, at) - text.count(")", position, at)
            position = at + 1
            if stop[0] == "}":
                self._close(start, at)
            elif stop[0] == ";":
                self._statement(start, at)
            elif unclosed > 0 or not self._open(start, at):
                position = self._block_end(at)
                if unclosed > 0 or not self._definition(start, at, position):
                    continue
            start = position = self._skip_lead(position)
            unclosed = 0
        if text[start:].strip():
            self.file.unread.append((start, len(text.rstrip()), "the file ends inside a declaration"))

    def _skip_lead(self, position: int) -> int:
        """Pass over access labels, and over macro calls that stand in place of declarations."""
        text, record = self.file.text, self.scopes[-1][1]
        while True:
            position = lead.end() if (lead := _LEAD.match(text, position)) else position
            macro = _MACRO_CALL.match(text, position)
            if not macro or (record and macro[0] == record.name):
                return position
            arguments, end = call_arguments(text, macro.end())
            if not arguments and end > macro.end():
                self.file.unread.append((position, end, "a parenthesis is never closed"))
            if opening := _OPENS.match(text, end):
                body, end = opening.end() - 1, self._block_end(opening.end() - 1)
                if "REGISTER" not in macro[0]:
                    self._add("function", macro[0], body, end).body = body
            position = end

    def _block_end(self, opening: int) -> int:
        depth = 0
        for brace in _BRACE.finditer(self.file.text, opening):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                return brace.end()
        self.file.unread.append((opening, len(self.file.text), "a brace is never closed"))
        return len(self.file.text)

    def _close(self, start: int, at: int) -> None:
        if len(self.scopes) == 1:
            self.file.unread.append((min(start, at), at + 1, "a brace closes nothing"))
        elif record := self.scopes.pop()[1]:
            record.end = at + 1

    def _head(self, start: int, end: int) -> tuple[int, tuple[str, ...], str]:
        """Where the declaration proper starts, its template parameters, and its text."""
        text = self.file.text
        parameters: tuple[str, ...] = ()
        while template := _TEMPLATE.match(text, start, end):
            close = _angle_end(text, template.end(), end)
            parameters += split_template(text[start:close])[1]
            start = end - len(text[close:end].lstrip())
        return start, parameters, text[start : min(end, start + 2000)]

    def _open(self, start: int, at: int) -> bool:
        start, template, head = self._head(start, at)
        outer = self.scopes[-1][0]
        if namespace := _NAMESPACE.match(head):
            self.scopes.append((f"{outer}::{namespace[1] or ''}".strip(":")[-200:], None))
            return True
        if not _RECORD.match(head) or "(" in (plain := split_template(_ATTRIBUTE.sub(" ", head))[0]):
            return False
        if "=" in plain or not (named := _RECORD_NAME.search(plain)):
            return False
        record = self._add("record", named[1], start, at, template)
        record.bases = tuple(re.findall(r"(\w+)\s*(?:,|$)", named[2] or ""))
        self.scopes.append((outer, record))
        return True

    def _definition(self, start: int, body: int, end: int) -> bool:
        """Take a function with its body. False: the braces are an initial value, and more follows."""
        if _CONTINUES.match(self.file.text, end):
            return False
        start, template, head = self._head(start, body)
        if function := self._function(head, start, end, template):
            function.body = body
        return function is not None

    def _statement(self, start: int, end: int) -> None:
        whole = self.file.text[start:end]
        if _is_garbled(whole):
            self.file.unread.append((start, end, "not understood as a declaration"))
            return
        start, template, head = self._head(start, end)
        if not head or _NOT_DECLARATIONS.match(head):
            return
        if head.startswith(("using", "typedef")):
            if name := re.search(r"^using\s+(\w+)\s*=", head) or re.search(
                r"^typedef\b.*\b(\w+)\s*$", head, re.S
            ):
                self._add("alias", name[1], start, end, template)
        elif not self._function(head, start, end, template) and not _RECORD.match(head):
            for variable in _DECLARED.findall(head.partition("=")[0] if "(" in head else head):
                self._add("variable", variable, start, end, template)

    def _function(self, head: str, start: int, end: int, template: tuple[str, ...]) -> Declaration | None:
        if "(" not in head:
            return None
        plain = _ATTRIBUTE.sub(" ", head)
        plain = plain[: plain.find("(") + 1] if "operator" not in plain else plain
        if "<" in plain:
            before, operator, after = plain.partition("operator")
            plain = split_template(before)[0] + " " * before[-1:].isspace() + operator + after
        name = _FUNCTION_NAME.search(plain)
        if not name or "=" in plain[: name.start()]:
            return None
        function = self._add("function", name[2].replace(" ", ""), start, end, template)
        function.owner = name[1] or function.owner
        return function

    def _add(self, kind: str, name: str, start: int, end: int, template: tuple[str, ...] = ()) -> Declaration:
        namespace, record = self.scopes[-1]
        owner = record.name if record else ""
        self.file.declarations.append(
            Declaration(kind, name, self.file, start, end, namespace, owner, record, template)
        )
        return self.file.declarations[-1]


def _is_garbled(statement: str) -> bool:
    unpaired = statement.count("(") != statement.count(")") or statement.count("[") != statement.count("]")
    return unpaired or statement.find(")") < statement.find("(") or bool(_NOT_CODE.search(statement))


def _angle_end(text: str, position: int, end: int) -> int:
    depth, nested = 1, 0
    for token in _ANGLE.finditer(text, position, end):
        nested += (token[0] == "(") - (token[0] == ")")
        if not nested:
            depth += (token[0] == "<") - (token[0] == ">")
            if depth == 0:
                return token.end()
    return end
