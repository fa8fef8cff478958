"""Keep a pruned file in step with the declaration that Paddle's CMake generates from it.

That declaration must name a kernel which the file still registers, in every build that compiles it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from opvet.registry.declarations import Key, declaration, patterns
from opvet.registry.edit import newline_of
from opvet.registry.reader import Registration
from opvet.source.conditions import implies
from opvet.source.file import SourceFile
from opvet.source.lexer import BOM

_HINT = "// CMake declares this file by its first match: "
_OLD_HINT = re.compile(rf"{_HINT}[^\r\n]*(?:\r?\n){{0,2}}")
_LICENCE = re.compile(rf"(?:{BOM})?\s*(?:/\*(?s:.*?)\*/[ \t]*\r?\n|(?://[^\r\n\\]*\r?\n)+)(?:[ \t]*\r?\n)?")


def key_of(registration: Registration) -> Key:
    return registration.name, registration.backends[0][0], registration.layout


def licence_of(text: str) -> str:
    """The comment that a file opens with."""
    match = _LICENCE.match(_OLD_HINT.sub("", text))
    if match and "PD_REGISTER" not in match[0]:
        return match[0]
    return BOM if text.startswith(BOM) else ""


def irreplaceable(
    registrations: list[Registration], kept: Collection[Registration]
) -> Iterator[Registration]:
    """The registrations of one file that CMake declares, if nothing kept could take their place."""
    file = registrations[0].site.file
    for pattern in patterns(file.name):
        seen = _seen_by(pattern, registrations)
        if any(each in kept for each in seen) and not _stand_ins(file, pattern, seen, kept):
            yield from _declared(file, pattern, seen)


def anchored(text: str, registrations: list[Registration], kept: Collection[Registration]) -> str:
    """The pruned `text`, changed if CMake's first match in it would be a wrong one."""
    file = registrations[0].site.file
    for pattern in patterns(file.name):
        before, after = declaration(pattern, file.written), declaration(pattern, text)
        seen = _seen_by(pattern, registrations)
        stand_ins = _stand_ins(file, pattern, seen, kept)
        if after and after.key in stand_ins:
            continue
        if before and stand_ins:
            macro = "PD_REGISTER_KERNEL" if "ALL_BACKEND" in before.macro else before.macro
            text, head = _OLD_HINT.sub("", text), licence_of(text)
            hint = f"{_HINT}{macro}({', '.join(stand_ins[0])}, ...)" + newline_of(file) * 2
            text = head + hint + text[len(head) :]
        elif before and after and (after.key != before.key or _declared(file, pattern, seen)):
            text = _hidden(text, pattern, {key_of(each) for each in seen if each in kept})
    return text


def _hidden(text: str, pattern: re.Pattern[str], real: set[Key]) -> str:
    """Put a space, which only CMake minds, into matches in comments and in macros that are left unused."""
    while (found := declaration(pattern, text)) and found.key not in real:
        bracket = found.start + len(found.macro)
        text = f"{text[:bracket]} {text[bracket:]}"
    return text


def _seen_by(pattern: re.Pattern[str], registrations: list[Registration]) -> list[Registration]:
    """Those that `pattern` could declare if they were written out plainly."""
    return [each for each in registrations if pattern.match(f"{each.form}({', '.join(key_of(each))}, ")]


def _declared(file: SourceFile, pattern: re.Pattern[str], seen: list[Registration]) -> list[Registration]:
    found = declaration(pattern, file.written)
    return [each for each in seen if found and key_of(each) == found.key]


def _stand_ins(
    file: SourceFile, pattern: re.Pattern[str], seen: list[Registration], kept: Collection[Registration]
) -> list[Key]:
    """The kept kernels that exist in every build in which the one now declared does."""
    declared = _declared(file, pattern, seen)
    tests = defaultdict(list)
    for each in seen:
        if each in kept:
            tests[key_of(each)].append(each.condition)
    if declared and all(each in kept for each in declared):
        return [key_of(declared[0])]
    # CMake skips a registration marked cuda_only on ROCm, and would not skip its stand-in.
    premises = [each.condition for each in declared] if declared and "cuda_only" not in file.written else [""]
    return [key for key, conclusions in tests.items() if implies(premises, conclusions)]
