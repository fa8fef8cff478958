"""Code that is not a plain function's body: lambdas, local classes, and functions inside macros."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from opvet.source.heads import after_templates, angle_end, declarator, record_name
from opvet.source.lexer import Span, blanked, bracket_end, call_end, occurrences
from opvet.source.outline import Construct, Statement, statements

_CODE = re.compile(r";|\)\s*\{")
_CAPTURES = re.compile(r"\[(?<!\[\[)(?!\[)")
_SUBSCRIPTED = re.compile(r"[\w\])]\s*$")
_TEMPLATE_LIST = re.compile(r"\s*(?:\w+\s+)*<")
_BEFORE_PARAMETERS = re.compile(r"\s*(?:\w+\s*)?(?:\w+\s*)?")
_SPECIFIERS = re.compile(r"(?:[\w\s:&*]|->|<[^;{}]*?>|\([^;{}]*?\))*?\{")
_STOP = re.compile(r"[{};=]")
_STATEMENT_WORD = re.compile(r"\b(?:if|else|for|while|do|switch|case|catch|return)\b")
_OPENS_A_FUNCTION = re.compile(r"REGISTER|TEST")


class Lambda(NamedTuple):
    start: int  # of its `[`
    body: int
    end: int


def has_code(code: str, span: Span) -> bool:
    """Whether a block holds statements, and not only values."""
    return bool(_CODE.search(code, *span))


def lambdas(code: str, start: int, end: int) -> Iterator[Lambda]:
    """The outermost lambdas in a range."""
    position = start
    while captures := _CAPTURES.search(code, position, end):
        at = captures.start()
        position = at + 1
        if _SUBSCRIPTED.search(code, max(start, at - 20), at):
            continue
        if (after := bracket_end(code, at, end)) is None:
            return
        if template := _TEMPLATE_LIST.match(code, after, end):
            after = angle_end(code, template.end(), end) or end
        if specifiers := _BEFORE_PARAMETERS.match(code, after, end):
            after = call_end(code, specifiers.end())
        opening = _SPECIFIERS.match(code, after, min(end, after + 300))
        if opening and (close := bracket_end(code, opening.end() - 1, end)):
            yield Lambda(at, opening.end() - 1, close)
            position = close


def without_lambdas(code: str, start: int, end: int) -> str:
    """The text of a range, with its lambdas blanked."""
    return blanked(
        code[start:end], [(each.start - start, each.end - start) for each in lambdas(code, start, end)]
    )


def local_records(code: str, body: int, end: int) -> Iterator[tuple[int, Span]]:
    """The outermost classes in a function's body that have code: where each starts, and its braces."""
    text = code[body:end]
    if "struct" not in text and "class" not in text and "union" not in text:
        return
    position = 0
    for at in sorted(body + at for word in ("struct", "class", "union") for at in occurrences(text, word)):
        stop = _STOP.search(code, at, min(end, at + 400))
        if at < position or not stop or stop[0] != "{" or not record_name(code, at, stop.start()):
            continue
        is_parameter = code.count(")", at, stop.start()) > code.count("(", at, stop.start())
        if is_parameter or not (close := bracket_end(code, stop.start(), end)):
            continue
        position = close
        if code.find("{", stop.end(), close) >= 0:
            yield at, (stop.start(), close)


def defines_functions(code: str) -> bool:
    """Whether some text, such as a macro's body, is declarations of which one has a function's body."""
    return "{" in code and any(_is_definition(code, statement) for statement in statements(code))


def _is_definition(code: str, statement: Statement) -> bool:
    if not statement.body or statement.construct in (Construct.NAMESPACE, Construct.RECORD):
        return False
    if statement.name:
        # Any other macro with a block after it may be a loop, and is read where it is used.
        return bool(_OPENS_A_FUNCTION.search(statement.name)) and has_code(
            code, (statement.body, statement.end)
        )
    start, _ = after_templates(code, statement.start, statement.body)
    found = declarator(code, start, statement.body)
    return found is not None and not _STATEMENT_WORD.search(code, start, found.parameters)
