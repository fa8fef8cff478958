"""What the text before a `{` or `;` declares, at namespace or class level."""

import re
from typing import NamedTuple

from opvet.source.lexer import WORD, bracket_end, call_end
from opvet.source.syntax import split_template

# Their parentheses are not a function's parameters.
_ATTRIBUTE_NAME = (
    r"__attribute__|__declspec|__(?:launch_bounds|align|cluster_dims|maxnreg)__|alignas|decltype|_Pragma"
    r"|explicit|\w*LAUNCH_BOUNDS\w*|\w*_ALIGN"
)
_NESTED = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
ATTRIBUTE = re.compile(rf"\[\[.*?\]\]|\b(?:{_ATTRIBUTE_NAME})\s*{_NESTED}", re.DOTALL)
_IS_ATTRIBUTE = re.compile(_ATTRIBUTE_NAME)
_ANGLE = re.compile(r"<<|<=|>=|->|[<>(){}]")
TEMPLATE_HEAD = re.compile(r"template\s*<")
_REQUIRES = re.compile(r"requires\b")
_SPACE = re.compile(r"\s*")
_RECORD = re.compile(r"(?:(?:typedef|static|const|constexpr|inline)\s+)*(struct|class|union)\b")
_LEADING_MACRO = re.compile(rf"^\s*(\w+)\s*{_NESTED}")
_NOT_IN_A_NAME = re.compile(r"[(*&]")
LONE_COLON = re.compile(r"(?<!:):(?!:)")
_MARK = re.compile(r"[(<={\[]")
_NAME_BEFORE = re.compile(r"(?:\b(\w++)\s*::\s*)?(~?\b\w++)\s*$")
_OPERATOR = re.compile(r"(?:\b(\w++)\s*(?:<[^()]*>)?::\s*)?(\boperator\b\s*(?:\(\s*\))?[^(]*+)(?=\()")
_CONSTRAINT = re.compile(r"\s*(?:(requires)\b|::|[\w:]*)\s*")
_JOINS = re.compile(r"\s*(?:&&|\|\||and\b|or\b)|::")
_LONGEST = 2000


class Declarator(NamedTuple):
    """A function's name as it is declared."""

    owner: str  # the `A` of `A::f`
    name: str
    parameters: int  # the offset of their `(`


def angle_end(code: str, position: int, end: int) -> int | None:
    """The offset past the `>` that closes a `<` just before `position`."""
    depth, nested = 1, 0
    for token in _ANGLE.finditer(code, position, end):
        mark = token[0]
        if mark in "(){}":
            nested += 1 if mark in "({" else -1
        elif not nested:
            depth += (mark == "<") - (mark == ">")
            if depth == 0:
                return token.end()
    return None


def without_angles(head: str) -> str:
    """`head` with a space in place of each list of template parameters or arguments."""
    pieces, position = [], 0
    opening = head.find("<")
    while opening >= 0:
        if head.startswith(("<<", "<="), opening) or head.endswith(("operator", "<"), 0, opening):
            opening = head.find("<", opening + 1)
            continue
        pieces.append(head[position:opening])
        position = angle_end(head, opening + 1, len(head)) or len(head)
        opening = head.find("<", position)
    return " ".join([*pieces, head[position:]])


def after_templates(code: str, start: int, end: int) -> tuple[int, tuple[str, ...]]:
    """Where a declaration starts after its `template <...>` and `requires` heads, and their parameters."""
    parameters: tuple[str, ...] = ()
    while template := TEMPLATE_HEAD.match(code, start, end):
        close = angle_end(code, template.end(), end) or _last_angle(code, template.end(), end)
        parameters += split_template(code[start:close])[1]
        start = _skip_space(code, close, end)
        if clause := _REQUIRES.match(code, start, end):
            start = _skip_space(code, _constraint_end(code, clause.end(), end), end)
    return start, parameters


def _last_angle(code: str, start: int, end: int) -> int:
    """A list with a comparison in it, as in `bool Small = N < 4`, ends at the last `>` before a `(`."""
    bracket = code.find("(", start, end)
    return code.rfind(">", start, end if bracket < 0 else bracket) + 1 or end


def _skip_space(code: str, start: int, end: int) -> int:
    return space.end() if (space := _SPACE.match(code, start, end)) else end


def _constraint_end(code: str, position: int, end: int) -> int:
    """Where the constraint that follows the word `requires` at `position` ends."""
    while term := _CONSTRAINT.match(code, position, end):
        position = term.end()
        if term[1]:  # `requires (T a) { ... }`
            position = _skip_space(code, min(call_end(code, position), end), end)
        is_bracketed = code.startswith("{" if term[1] else "(", position, end)
        if is_bracketed and (term[1] or not term[0].strip()):
            position = bracket_end(code, position, end) or end
        elif code.startswith("<", position, end):
            position = angle_end(code, position + 1, end) or end
        if not (joined := _JOINS.match(code, position, end)):
            break
        position = joined.end()
    return position


def is_record(code: str, start: int, end: int) -> bool:
    """Whether the text starts with `struct`, `class` or `union`."""
    return bool(_RECORD.match(code, start, end))


def record_name(code: str, start: int, end: int) -> tuple[str, tuple[str, ...]] | None:
    """The name and bases of the record that a `{` after this head opens. A nameless one has its keyword."""
    if not (keyword := _RECORD.match(code, start, end)):
        return None
    plain = without_angles(ATTRIBUTE.sub(" ", code[keyword.end() : min(end, start + _LONGEST)]))
    # A macro can stand before the name, for it, or among the bases. Other parentheses are a function's.
    before, *bases = LONE_COLON.split(_LEADING_MACRO.sub(r"\1 ", plain), maxsplit=1)
    if _NOT_IN_A_NAME.search(before) or "=" in plain:
        return None
    words = [word for word in WORD.findall(before) if word != "final"]
    return (words or [keyword[1]])[-1], tuple(re.findall(r"(\w+)\s*(?:,|$)", "".join(bases)))


def is_lambda(text: str) -> bool:
    """Whether a function's text starts with captures, and not with an attribute."""
    return text.startswith("[") and not text.startswith("[[")


def declarator(code: str, start: int, end: int) -> Declarator | None:
    """The function that a head declares: the first name with parentheses, outside any other brackets."""
    before, position = "", start  # `before` is the text so far, less its template arguments
    while mark := _MARK.search(code, position, end):
        at = mark.start()
        before = (before + code[position:at])[-200:]
        if "operator" in before and (found := _OPERATOR.search(code, start, end)):
            return Declarator(found[1] or "", "".join(found[2].split()), found.end())
        if mark[0] in "={":
            return None
        if mark[0] == "(":
            named = _NAME_BEFORE.search(before, max(before.rstrip().rfind(" "), 0))
            if not named:
                return None
            if not _IS_ATTRIBUTE.fullmatch(named[2]):
                return Declarator(named[1] or "", named[2], at)
            before = before[: named.start()]
        position = (angle_end(code, at + 1, end) if mark[0] == "<" else bracket_end(code, at, end)) or end
    return None
