"""Edits that remove registrations or change their dtypes, and touch nothing else."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from opvet.registry.dtypes import CPP_TYPES
from opvet.registry.reader import Expansion, RegisteringSite, Registration
from opvet.source.file import SourceFile
from opvet.source.lexer import BOM, Span, arguments, mask
from opvet.source.patch import Edit

# A registration's new dtypes, or None to remove it. One that is not listed stays as it is.
Changes = Mapping[Registration, Sequence[str] | None]
# How a registration is to write a dtype that it gains.
Spell = Callable[[str, Registration], str]

_REST_OF_LINE = re.compile(r"[ \t]*(?:\r?\n|\Z)")
_BLANK_LINE = re.compile(r"[ \t]*\r?\n")


def newline_of(file: SourceFile) -> str:
    return match[0] if (match := re.search(r"\r\n?|\n", file.written)) else "\n"


def can_rewrite(site: RegisteringSite) -> bool:
    """Whether a part of the site can change. One that shares its body can only go whole."""
    return not site.tangled and (len(site.spans) == 1 or _direct_arguments(site) is not None)


def _standard(dtype: str, _: Registration) -> str:
    return CPP_TYPES[dtype]


def site_edits(site: RegisteringSite, changes: Changes, path: str, spell: Spell = _standard) -> list[Edit]:
    """The edits that make `changes` at one site, in the file at `path`."""
    if not any(registration in changes for registration in site.registrations):
        return []
    if _direct_arguments(site) is not None and (dtypes := changes[site.registrations[0]]) is not None:
        replaced = list(
            _retype(site.file.written, _direct_arguments(site) or [], site.registrations[0], dtypes, spell)
        )
    elif rewritten := _rewritten(site, changes, spell):
        replaced = [(site.spans[0], rewritten)]
    else:
        replaced = [(_with_its_lines(site.file, span), "") for span in site.spans]
    return [Edit(path, start, end, text.encode("latin-1")) for (start, end), text in replaced]


def _direct_arguments(site: RegisteringSite) -> list[Span] | None:
    """Where the arguments are in the file, if the site is one plain call that spells out its dtypes."""
    file, (registration, *others) = site.file, site.registrations
    if others or site.macro != registration.form:
        return None
    call = arguments(file.code, file.code.index("(", site.start))
    if call is None or "#" in file.code[site.start : call[1]]:
        return None
    written = [" ".join(file.code[start:end].split()) for start, end in call[0][registration.first_dtype :]]
    return call[0] if written == [spelled for spelled, _ in registration.types] else None


def _retype(
    text: str, spans: list[Span], registration: Registration, dtypes: Sequence[str], spell: Spell
) -> Iterator[tuple[Span, str]]:
    """Replacements, in order, that turn the call with these arguments into one of `dtypes`."""
    first = registration.first_dtype
    for (_, dtype), before, own in zip(registration.types, spans[first - 1 :], spans[first:], strict=False):
        if dtype not in dtypes:
            yield (before[1], own[1]), ""
    gap = text[spans[-2][1] : spans[-1][0]]
    separator = gap if re.fullmatch(r",\s*", gap) else ", "
    added = {
        dtype: separator + spell(dtype, registration) for dtype in dtypes if dtype not in registration.dtypes
    }
    # Several fixes can give one list a 16-bit dtype, and equal edits count once. So each has its own edit.
    # That of float16 starts a byte early, which keeps it first.
    end = spans[-1][1]
    if "float16" in added and registration.dtypes[-1] in dtypes:
        yield (end - 1, end), text[end - 1] + added.pop("float16")
    if "bfloat16" in added:
        yield (end, end), added.pop("bfloat16")
    if added:
        yield (end, end), "".join(added.values())


def _rewritten(site: RegisteringSite, changes: Changes, spell: Spell) -> str:
    """The site with its wrapper written out, so that a part of it can change. "" if nothing is left."""
    newline = newline_of(site.file)
    texts = [(each.condition, _changed(each, changes, newline, spell)) for each in site.expansions]
    if len(texts) == 1 or not any(text for _, text in texts):
        return texts[0][1]
    lines = [line for test, text in texts if text for line in (f"#if {test or 1}", text, "#endif")]
    start, end = site.spans[0]
    own_line = site.file.code[:start].rstrip(" \t")[-1:] in ("", "\n")
    before, after = "" if own_line else newline, "" if _ends_line(site.file, end) else newline
    return before + newline.join(lines) + after


def _ends_line(file: SourceFile, offset: int) -> bool:
    return bool(_REST_OF_LINE.match(file.written, offset))


def _changed(expansion: Expansion, changes: Changes, newline: str, spell: Spell) -> str:
    pieces, position = [], 0
    for registration in expansion.registrations:
        start, end = registration.span
        pieces.append(expansion.text[position:start])
        if (dtypes := changes.get(registration, registration.dtypes)) is not None:
            pieces.append(_with_dtypes(expansion.text[start:end], registration, dtypes, spell))
        position = end
    pieces.append(expansion.text[position:])
    return newline.join(piece.strip() for piece in pieces if piece.strip(" \t\r\n;"))


def _with_dtypes(call: str, registration: Registration, dtypes: Sequence[str], spell: Spell) -> str:
    parsed = arguments(mask(call), call.index("("))
    if parsed and registration.types:
        for (start, end), text in reversed(list(_retype(call, parsed[0], registration, dtypes, spell))):
            call = call[:start] + text + call[end:]
    # CMake's pattern wants the bracket straight after the macro's name.
    return re.sub(r"\s*\(\s*", "(", call, count=1)


def _with_its_lines(file: SourceFile, span: Span) -> Span:
    """The span, grown over its line ends and one blank line when nothing else shares them."""
    text, (start, end) = file.written, span
    end = start + len(text[start:end].rstrip(" \t\r\n"))
    start = end - len(text[start:end].lstrip(" \t\r\n"))
    line_start = text.rfind("\n", 0, start) + 1 or (len(BOM) if text.startswith(BOM) else 0)
    rest = _REST_OF_LINE.match(text, end)
    if start == end or text[line_start:start].strip(" \t") or not rest:
        return start, end
    blank = _BLANK_LINE.match(text, rest.end())
    return line_start, (blank or rest).end()
