"""What the compiler and the linker make of a namespace-level statement, judged by its head."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from opvet.source.heads import ATTRIBUTE, LONE_COLON, TEMPLATE_HEAD, without_angles
from opvet.source.lexer import arguments

_SPECIALISATION = re.compile(r"template\s*<\s*>(?!\s*template)")
_KEYWORDS = re.compile(r"(?:\s*template\b)*\s*")
_RECORD = re.compile(r"(?:typedef\s+)?(?:struct|class|union|enum)\b")
_AFTER_NAME = re.compile(rf"{LONE_COLON.pattern}|[=\[]|\bfinal\b")
_NAME = re.compile(r"::|\w+")
_OPERATOR = re.compile(r"\boperator\b")
_PARAMETER = re.compile(
    r"[\w:]+[\s*&]+[\w*&(].*|[\w:]+[\s*&]*[*&]|void|bool|int|float|double|\.\.\.|", re.DOTALL
)
_CONSTANT = re.compile(r"\b(?:constexpr|__device__|__constant__|__shared__)\b")


class EntityKind(Enum):
    DECLARATION = auto()  # says that a name is defined somewhere
    MACRO = auto()
    ALIAS = auto()
    CLASS = auto()  # with the members that it defines
    TEMPLATE = auto()  # a function or member template's definition: compiled only when used
    SYMBOL = auto()  # compiled whether used or not, and of use only to its callers
    EFFECT = auto()  # may act when the library loads, or was not understood


def classify(head: str, *, has_body: bool) -> Iterator[tuple[EntityKind, str, bool]]:
    """The statement's kind, its name, and whether it is a template.

    `A::f` is given under both names, as A may be a class or a namespace.
    """
    is_template = bool(TEMPLATE_HEAD.match(head)) and not _SPECIALISATION.match(head)
    instantiates = head.startswith("template") and not TEMPLATE_HEAD.match(head)
    plain = _KEYWORDS.sub("", without_angles(ATTRIBUTE.sub(" ", head)), count=1)
    if re.match(r"static_assert|using\s+namespace\b|namespace\b", plain):
        return
    before, bracket, _ = plain.partition("(")
    if operator := _OPERATOR.search(before):
        before = before[: operator.end()]
    if re.match(r"using\b|typedef\b", plain) and not has_body:
        kind = EntityKind.ALIAS
    elif re.match(r"extern\s+template\b", plain):
        kind = EntityKind.DECLARATION
    elif _RECORD.match(plain) and not bracket:
        kind = EntityKind.SYMBOL if instantiates else EntityKind.CLASS if has_body else EntityKind.DECLARATION
    elif bracket and "=" not in before:
        if has_body or instantiates:
            kind = EntityKind.TEMPLATE if is_template else EntityKind.SYMBOL
        else:
            kind = (
                EntityKind.DECLARATION
                if is_template or operator or _is_prototype(plain)
                else EntityKind.EFFECT
            )
    else:
        kind = (
            EntityKind.SYMBOL
            if instantiates
            else _object_kind(plain, has_body=has_body, is_template=is_template)
        )
    for name in _names(before)[-1 if kind is EntityKind.ALIAS else -2 :] or [""]:
        yield kind, name, is_template


def _names(declarator: str) -> list[str]:
    """The last name of a declarator, after its qualifier if it has one."""
    words = _NAME.findall(_AFTER_NAME.split(declarator, maxsplit=1)[0])
    names = words[-3::2] if words[-2:-1] == ["::"] and len(words) > 2 else words[-1:]
    return [name for name in dict.fromkeys(names) if name != "operator"]


def _is_prototype(plain: str) -> bool:
    """`Registrar registrar("name", &Function);` looks like one, and is an object."""
    call = arguments(plain, plain.index("("))
    return call is not None and all(_PARAMETER.fullmatch(plain, start, end) for start, end in call[0])


def _object_kind(plain: str, *, has_body: bool, is_template: bool) -> EntityKind:
    if plain.startswith("extern") and not has_body and "=" not in plain:
        return EntityKind.DECLARATION
    declarator = plain.partition("=")[0]
    is_number = re.search(r"\b(?:bool|char|u?int\w*|size_t|float|double|unsigned)\b", declarator)
    is_inert = (
        is_template
        or _CONSTANT.search(declarator)
        or (is_number and ("(" not in plain or "const" in declarator))
    )
    return EntityKind.SYMBOL if is_inert else EntityKind.EFFECT
