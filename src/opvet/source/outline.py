"""Cut code into its statements at namespace and class level, by brackets alone.

Nothing lies between two statements but white space, semicolons and access labels.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from opvet.source.heads import after_templates, record_name
from opvet.source.lexer import Span, bracket_end, call_end

STOP = re.compile(r"[{};]")
_LEAD = re.compile(r"[\s;]*+(?:(?:public|private|protected)\s*:(?!:)[\s;]*+)*+")
_MACRO_CALL = re.compile(
    r"""[A-Z_][A-Z0-9_]{2,}+(?=\s*\()|[A-Z]{2,}_\w++(?=\s*\()|\w*NAMESPACE\w*+(?!\s*::)
      |[A-Z_][A-Z0-9_]++(?=(?:\s++[A-Z_][A-Z0-9_]++){0,8}\s++
        (?:template|(?:inline\s+)?namespace|struct|class|union|public|private|protected|extern\s*")(?!\w))""",
    re.VERBOSE,
)
_CAPITALISED_CALL = re.compile(r"\s*[A-Z]\w*+(?=\s*\()")
_DECLARATION_WORD = re.compile(r"\s*(?:template|namespace|struct|class|union|static|inline|void)\b")
_MAX_ROW = 32
_MAX_BLOCKS_IN_HEAD = 8  # so that a long row of blocks is not searched again at each
_SCOPE_WORD = re.compile(r"namespace|extern|struct|class|union")
_NAMESPACE = re.compile(r'(?:inline\s+)?namespace\b\s*([\w:]*)[^={]*$|extern\s*"\s*"\s*$')
_OPENS = re.compile(r"\s*\{")
# After a block, these start another statement. Anything else, such as a comma, continues this one.
_STARTS_ANOTHER = re.compile(r"\s*+(?:[\w;}~]|\[\[|::|\Z)")
_CATCH = re.compile(r"\s*catch\s*\(")
_ENUM = re.compile(r"(?:typedef\s+)?enum\b[^(]*$")
_REQUIREMENTS = re.compile(r"(?:\brequires|[=&|(!])\s*requires\s*(?:\([^{};]*\)\s*)?$|\brequires\s*$")


class Construct(Enum):
    NAMESPACE = auto()  # up to its `{`; `extern "C" {` too
    RECORD = auto()  # up to its `{`
    CLOSE = auto()  # the `}` of either
    MACRO = auto()  # a macro's call that stands in place of a declaration
    PLAIN = auto()  # ends in `;`, which is not part of it
    BRACED = auto()  # ends in a block: a function's body, or an initial value
    CUT_OFF = auto()  # ends with the text, or at a `}`


class Statement(NamedTuple):
    construct: Construct
    start: int
    end: int
    body: int = 0  # the offset of the `{` that it opens or ends with
    blocks: tuple[Span, ...] = ()  # its other braces, such as those of `: size_{0}`
    name: str | None = None  # of a namespace, record or macro. None for `extern "C"`


def macro_call_end(code: str, position: int) -> int | None:
    """Where the macro call that starts a statement ends. With no definitions at hand, its name tells."""
    if name := _MACRO_CALL.match(code, position):
        return call_end(code, name.end())
    # Any other call may be a constructor, unless a declaration follows it or a row of such calls.
    ends: list[int] = []
    while len(ends) < _MAX_ROW and (name := _CAPITALISED_CALL.match(code, ends[-1] if ends else position)):
        ends.append(call_end(code, name.end()))
    return ends[0] if ends and _DECLARATION_WORD.match(code, ends[-1]) else None


def statements(
    code: str,
    position: int = 0,
    *,
    macro_end: Callable[[str, int], int | None] = macro_call_end,
    members: bool = True,
) -> Iterator[Statement]:
    """The statements of masked code with no directives. Without `members`, a record is BRACED."""
    records: list[str | None] = []  # for each open scope, the name if it is a record
    while (position := _after_lead(code, position)) < len(code):
        end = macro_end(code, position)
        name = code[position:end].partition("(")[0].strip() if end else ""
        if end and name not in records[-1:]:  # a constructor may be in capitals too
            statement = _macro(code, position, end, name)
        else:
            statement = _statement(code, position, members)
        if statement.construct is Construct.CLOSE:
            del records[-1:]
        elif statement.construct in (Construct.NAMESPACE, Construct.RECORD):
            records.append(statement.name if statement.construct is Construct.RECORD else None)
        yield statement
        position = statement.end


def is_requirements(code: str, start: int, block: int) -> bool:
    """Whether the block at `block` is that of a `requires` expression, which is never run."""
    start = max(start, block - 400)
    return code.find("requires", start, block) >= 0 and bool(_REQUIREMENTS.search(code, start, block))


def _after_lead(code: str, position: int) -> int:
    return lead.end() if (lead := _LEAD.match(code, position)) else position


def _macro(code: str, start: int, end: int, name: str) -> Statement:
    if not (opening := _OPENS.match(code, end)):
        return Statement(Construct.MACRO, start, end, name=name)
    body = opening.end() - 1
    if "NAMESPACE" in name:
        return Statement(Construct.NAMESPACE, start, body + 1, body, name="")
    if (close := bracket_end(code, body)) is None:
        return Statement(Construct.CUT_OFF, start, len(code), body, name=name)
    return Statement(Construct.MACRO, start, close, body, name=name)


def _statement(code: str, start: int, members: bool) -> Statement:
    blocks: tuple[Span, ...] = ()
    position, parentheses, body = start, 0, 0
    while stop := STOP.search(code, position):
        at = stop.start()
        if stop[0] == ";":
            return Statement(Construct.PLAIN, start, at, 0, blocks)
        if stop[0] == "}":
            return (
                Statement(Construct.CUT_OFF, start, at, 0, blocks)
                if at > start
                else Statement(Construct.CLOSE, at, at + 1)
            )
        parentheses += code.count("(", position, at) - code.count(")", position, at)
        may_end = parentheses <= 0 and not is_requirements(code, start, at)
        if may_end and len(blocks) < _MAX_BLOCKS_IN_HEAD and (opened := _scope(code, start, at, members)):
            return opened._replace(blocks=blocks)
        if (close := bracket_end(code, at)) is None:
            return Statement(Construct.CUT_OFF, start, len(code), at, blocks)
        position = close
        if may_end and _CATCH.match(code, close):
            body = body or at  # the handlers of `f() try {...}` belong to its body
        elif may_end and _STARTS_ANOTHER.match(code, close) and not _ENUM.match(code, start, at):
            return Statement(Construct.BRACED, start, close, body or at, blocks)
        else:
            blocks += ((at, close),)
    return Statement(Construct.CUT_OFF, start, len(code), 0, blocks)


def _scope(code: str, start: int, opening: int, members: bool) -> Statement | None:
    """The namespace or record that the brace at `opening` opens, if it does."""
    if not _SCOPE_WORD.search(code, start, opening):
        return None
    if namespace := _NAMESPACE.match(code, start, opening):
        return Statement(Construct.NAMESPACE, start, opening + 1, opening, name=namespace[1])
    if members and (record := record_name(code, after_templates(code, start, opening)[0], opening)):
        return Statement(Construct.RECORD, start, opening + 1, opening, name=record[0])
    return None
