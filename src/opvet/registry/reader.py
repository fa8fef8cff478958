"""Find the registrations in a tree's files, through wrapper macros and `#if` branches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from opvet.registry.dtypes import EVERY_DTYPE, dtype_of
from opvet.registry.extents import Choose, read_call, variants
from opvet.registry.forms import FORMS, GRADIENT_SUFFIXES, KNOWN_WRAPPERS, LOOKS_LIKE_A_FORM, MARKERS
from opvet.registry.model import Unread
from opvet.source import conditions
from opvet.source.branches import excludes
from opvet.source.file import Definition, SourceFile
from opvet.source.lexer import WORD, Span, arguments, bracket_end, flattened, mask
from opvet.source.macros import Macro, UnreadableError, expand
from opvet.source.tree import SourceTree

_FORM_CALL = re.compile(rf"\b({'|'.join(FORMS)})\s*\(")
_MACRO_LIKE = re.compile(r"\b[A-Z_]\w*\b")
# Not worth a search of the headers for a macro of that name.
_KEY_WORDS = {"CPU", "GPU", "GPUDNN", "KPS", "XPU", "ALL_LAYOUT", "ONEDNN", "STRIDED"}
_KERNEL_FUNCTION = re.compile(r"\bPD_KERNEL\s*\(([^()]*)\)")


@dataclass(eq=False)
class Registration:
    """One call of a registering macro, after wrappers are expanded."""

    site: "RegisteringSite"
    form: str
    name: str
    backends: tuple[tuple[str, str], ...]  # each with the condition that the form itself adds
    layout: str
    function: str
    types: tuple[tuple[str, str], ...]  # the C++ spelling and the dtype
    body: str
    condition: str
    span: Span  # in its expansion's text

    @property
    def first_dtype(self) -> int:
        """The number of its call's arguments that come before the dtypes."""
        return FORMS[self.form].first_dtype

    @property
    def dtypes(self) -> tuple[str, ...]:
        form = FORMS[self.form]
        if form.typed or form.gradient_order is not None:
            return tuple(dtype for _, dtype in self.types)
        return (*EVERY_DTYPE, "pstring") if self.name.startswith("strings_") else EVERY_DTYPE


@dataclass(eq=False)
class Expansion:
    """What a site becomes under one choice of branches and macro definitions."""

    text: str
    condition: str  # beyond the site's own
    registrations: list[Registration] = field(default_factory=list)


@dataclass(eq=False)
class RegisteringSite:
    """One statement in a file that registers kernels."""

    file: SourceFile
    macro: str
    spans: tuple[Span, ...]
    tangled: bool
    expansions: list[Expansion] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.spans[0][0]

    @property
    def line(self) -> int:
        return self.file.line_of(self.start)

    @property
    def registrations(self) -> list[Registration]:
        return [registration for expansion in self.expansions for registration in expansion.registrations]


class Reader:
    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._shared = self._find_shared_wrappers()
        self.unread = [(name, Unread(tree.shown(name), 1, why)) for name, why in tree.unreadable.items()]

    def sites(self) -> list[RegisteringSite]:
        return [site for file in self._tree.files.values() for site in self._sites_in(file)]

    def _find_shared_wrappers(self) -> set[str]:
        """The names of wrapper macros that headers define."""
        headers = [file for file in self._tree.files.values() if file.is_header]
        shared: set[str] = set()
        fresh = set(MARKERS)
        while fresh:
            users = [file for file in headers if any(name in file.written for name in fresh)]
            fresh = {name for file in users for name in _wrappers(file, shared)} - shared
            shared |= fresh
        return shared

    def _sites_in(self, file: SourceFile) -> Iterator[RegisteringSite]:
        if not any(name in file.written for name in (*MARKERS, *self._shared)):
            return
        for span in file.unclosed:
            self._give_up(file, span.start, span.reason)
        registering = {*FORMS, *KNOWN_WRAPPERS, *self._shared, *_wrappers(file, self._shared)}
        position = 0
        for start, name in _mentions(file, registering):
            if start < position or conditions.evaluate(_condition_at(file, start)) is False:
                continue
            try:
                site = self._read_site(file, _outermost_call(file, start, position), registering)
            except UnreadableError as error:
                self._give_up(file, start, f"{name}: {error}")
                continue
            position = site.spans[0][1]
            if site.registrations:
                yield site

    def _give_up(self, file: SourceFile, offset: int, reason: str) -> None:
        self.unread.append((file.name, Unread(self._tree.shown(file.name), file.line_of(offset), reason)))

    def _read_site(self, file: SourceFile, start: int, registering: set[str]) -> RegisteringSite:
        def read(choose: Choose) -> tuple[Expansion, tuple[Span, ...], bool]:
            call = read_call(file, start, choose)
            tests = list(call.tests)
            find = partial(self._macro, file, start, registering, choose, tests)
            tail = [file.written[max(first, call.head_end) : last] for first, last in call.spans]
            text = expand(call.head, find) + "".join(tail)
            return Expansion(text, conditions.conjoin(tests)), call.spans, call.tangled

        readings = variants(read)
        spans = readings[0][1]
        tangled = any(tangled or others != spans for _, others, tangled in readings)
        site = RegisteringSite(file, WORD.findall(file.code, start, spans[0][1])[0], spans, tangled)
        for expansion, _, _ in readings:
            condition = conditions.conjoin([_condition_at(file, start), expansion.condition])
            if conditions.implies([condition], []):
                continue  # no build can take these branches together
            site.expansions.append(expansion)
            code = mask(expansion.text)
            for call in _FORM_CALL.finditer(code):
                expansion.registrations.append(self._registration(site, code, call, condition))
        unknown = {name for each in site.expansions for name in LOOKS_LIKE_A_FORM.findall(mask(each.text))}
        if unknown := unknown - {*FORMS, site.macro}:
            raise UnreadableError(f"it leads to {min(unknown)}, whose definition is not in the tree")
        if site.expansions and not site.registrations and not file.definitions(site.macro):
            raise UnreadableError("its definition is not in the tree, or it is not called here")
        return site

    def _macro(
        self, file: SourceFile, at: int, registering: set[str], choose: Choose, tests: list[str], name: str
    ) -> Macro | None:
        """The definition of `name` at an offset. Adds to `tests` what choosing it assumes."""
        if name in FORMS:
            return None
        candidates = _in_force(file, name, at)
        if not candidates and (name in registering or (name.isupper() and name not in _KEY_WORDS)):
            owners = (header for header in self._tree.reached(file) if _defines(header, name))
            if owner := next(owners, None):
                candidates = _in_force(owner, name, len(owner.written))
        if not candidates:
            return KNOWN_WRAPPERS.get(name)
        chosen = candidates[choose(name, len(candidates))]
        here = file.branches_at(at)
        # A known wrapper's `#ifndef` is no condition: if it fails, an equal definition is already there.
        guard = f"!defined({name})" if name in KNOWN_WRAPPERS else None
        tests += [branch.test for branch in chosen.branches if branch not in here and branch.test != guard]
        for later in candidates[candidates.index(chosen) + 1 :]:
            if not excludes(chosen.branches, later.branches):
                extra = [branch.test for branch in later.branches if branch not in (*here, *chosen.branches)]
                tests.append(conditions.negate(conditions.conjoin(extra) or "1"))
        return chosen.macro

    def _registration(
        self, site: RegisteringSite, code: str, call: re.Match[str], condition: str
    ) -> Registration:
        form = FORMS[call[1]]
        if (parsed := arguments(code, call.end() - 1)) is None:
            raise UnreadableError("its ( is never closed")
        words = [" ".join(code[start:end].split()) for start, end in parsed[0]]
        end = _end_of_body(code, parsed[1], chained=form.gradient_order is not None)
        body = code[parsed[1] : end]
        if form.gradient_order is not None:
            function = match[1].strip() if (match := _KERNEL_FUNCTION.search(body)) else ""
            words = [words[0] + GRADIENT_SUFFIXES[form.gradient_order], "ALL_BACKEND", "ALL_LAYOUT", function]
        elif form.backends:
            words.insert(1, "CPU")
        if len(words) < (form.first_dtype + 1 if form.typed else 4) or not all(
            re.fullmatch(r"\w+", word) for word in words[:3]
        ):
            raise UnreadableError("its arguments are not a name, a backend, a layout, a function and dtypes")
        name, backend, layout, function = words[:4]
        spelled = words[form.first_dtype :]
        if not form.typed:
            function, spelled = ", ".join(words[3:]), []
        types = tuple((word, self._dtype(site.file, word)) for word in spelled)
        backends = form.backends or ((backend, ""),)
        span = call.start(), end
        return Registration(site, call[1], name, backends, layout, function, types, body, condition, span)

    def _dtype(self, file: SourceFile, spelled: str) -> str:
        seen = [spelled]
        while (dtype := dtype_of(seen[-1])) is None:
            alias = re.escape(seen[-1].rpartition("::")[2])
            pattern = re.compile(rf"\busing\s+{alias}\s*=([^;]+);|\btypedef\s([^;]+)\b{alias}\s*;")
            searched = (other for other in (file, *self._tree.reached(file)) if alias in other.written)
            found = next(filter(None, (pattern.search(other.code) for other in searched)), None)
            if found is None or (meaning := flattened(found[1] or found[2])) in seen:
                raise UnreadableError(f"{spelled or 'an empty argument'} is not a known dtype")
            seen.append(meaning)
        return dtype


def _defines(file: SourceFile, name: str) -> bool:
    return name in file.written and name in file.macro_lines


def _condition_at(file: SourceFile, offset: int) -> str:
    return conditions.conjoin(branch.test for branch in file.branches_at(offset))


def _in_force(file: SourceFile, name: str, at: int) -> list[Definition]:
    """The definitions of `name` that can hold at an offset, oldest first."""
    if name not in file.macro_lines:
        return []
    here = file.branches_at(at)
    found: list[Definition] = []
    for definition in file.definitions(name):
        if definition.start < at and not excludes(definition.branches, here):
            found = [old for old in found if not {*definition.branches} <= {*old.branches, *here}]
            found += [definition] if definition.macro else []
    return found


def _wrappers(file: SourceFile, shared: set[str]) -> set[str]:
    """The macros of `file` that expand to a registration."""
    uses = {
        name: {word for line in lines for word in _MACRO_LIKE.findall(file.code, line.rest, line.end)}
        for name, lines in file.macro_lines.items()
        if name not in FORMS
    }
    found: set[str] = set()
    known = {*FORMS, *shared, *filter(LOOKS_LIKE_A_FORM.fullmatch, chain(*uses.values()))}
    while fresh := {name for name, words in uses.items() if name not in found and words & known}:
        found |= fresh
        known |= fresh
    return found


def _mentions(file: SourceFile, registering: set[str]) -> list[tuple[int, str]]:
    """Where the code names a registering macro, or what looks like one."""
    found = {}
    for stem in {*MARKERS, *(name for name in registering if not name.startswith(MARKERS))}:
        for match in re.finditer(rf"{stem}(?<!\w{stem})\w*", file.bare):
            if match[0] in registering or LOOKS_LIKE_A_FORM.fullmatch(match[0]):
                found[match.start()] = match[0]
    return sorted(found.items())


def _outermost_call(file: SourceFile, start: int, earliest: int) -> int:
    """`start`, or where `FOR_EACH(` begins if the macro at `start` is handed to it as an argument."""
    opening = file.bare.rfind("(", earliest, start)
    if opening < 0 or ")" in file.bare[opening:start]:
        return start
    outer = re.search(r"\w+\s*$", file.bare[max(opening - 200, 0) : opening])
    return opening - len(outer[0]) if outer else start


def _end_of_body(code: str, start: int, *, chained: bool) -> int:
    if chained:
        return code.find(";", start) + 1 or len(code)
    opening = len(code) - len(code[start:].lstrip())
    return (bracket_end(code, opening) or len(code)) if code.startswith("{", opening) else start
