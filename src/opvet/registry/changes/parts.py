"""A file's code in the pieces that a change is traced by: functions, classes, methods and macros."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby

from opvet.registry.contexts import ANY_CONTEXT, Contexts, contexts_of, mentioned_contexts
from opvet.registry.entities import Entity, EntityReader, entity_of
from opvet.registry.forms import FORMS
from opvet.registry.name_uses import namespace_aliases
from opvet.registry.reader import RegisteringSite, Registration
from opvet.source import conditions
from opvet.source.branches import is_switched_off
from opvet.source.file import SourceFile
from opvet.source.heads import after_templates, declarator
from opvet.source.kinds import EntityKind
from opvet.source.lexer import Span, blanked, words_in
from opvet.source.macros import UnreadableError, expand
from opvet.source.outline import Construct, statements
from opvet.source.tree import SourceTree

EVERY_CONTEXT = ANY_CONTEXT | {"OneDNN"}

_DEVICE_SUFFIXES = {".cu": {"GPU"}, ".hip": {"GPU"}, ".kps": {"GPU", "XPU"}, ".xpu": {"XPU"}}
_DEVICE_MACROS = {"GPU": re.compile(r"CUDA|CUDNN|NVCC|HIP"), "XPU": re.compile(r"XPU|__xpu__")}
_GENERIC_CONTEXT = re.compile(r"\b(?:Device)?Context\b")
_INSTANTIATION = re.compile(r"(?:extern\s+)?template\b(?!\s*<)")
_CLASS_MENTION = re.compile(r"\b(?:class|struct)\s+\w+\s*$")  # `class A;` says nothing of A
_PLAIN_ENUM = re.compile(r"(?:typedef\s+)?enum\b(?!\s+(?:class|struct)\b)[^{]*\{([^}]*)")
_ENUMERATOR = re.compile(r"(?:^|,)\s*([A-Za-z_]\w*)")
# A paste that can give a name in Paddle's style for functions and classes, as `op##Functor` does.
_NAME_PASTE = re.compile(r"##[\s\\]*[A-Z]\w*[a-z]|\b[A-Z]\w*[a-z]\w*[\s\\]*##")


@dataclass(eq=False)
class Part:
    entity: Entity  # for a method that is written in its class, the class
    name: str  # "" if it has none
    owner: str  # the class of a method, or the `A` of `A::name`
    text: str  # masked, and with the names that its macros paste together
    spans: tuple[Span, ...]  # where it is written
    registration: Registration | None = None

    @property
    def file(self) -> SourceFile:
        return self.entity.file

    @cached_property
    def words(self) -> set[str]:
        """With the names of the macros that wrote it."""
        start, end = self.spans[0]
        return words_in(self.text) | words_in(self.file.bare[start:end])

    @cached_property
    def mentioned_contexts(self) -> Contexts:
        return mentioned_contexts(self.words)

    @cached_property
    def is_user(self) -> bool:
        """Whether it behaves otherwise when what it names does.

        A prototype does not, nor an explicit instantiation, nor a macro's call that defines nothing.
        """
        if self.entity.kind is EntityKind.EFFECT and not self.name:
            return "{" in self.text
        return self.entity.is_code and not _INSTANTIATION.match(self.text)


class PartReader:
    """Cuts each file when it is first asked for."""

    def __init__(self, tree: SourceTree, sites: list[RegisteringSite]) -> None:
        self.tree = tree
        self._sites: dict[SourceFile, list[RegisteringSite]] = defaultdict(list)
        for site in sites:
            self._sites[site.file].append(site)
        self._entities = EntityReader(tree, tree.files.values())
        self._pasting = _pasting_macros([file for file in tree.files.values() if file.is_header], set())
        self.parts = cache(self._parts)
        self.words = cache(self._words)
        self.contexts = cache(self._contexts)
        self.aliases = cache(lambda file: frozenset(namespace_aliases(file)))

    def _words(self, file: SourceFile) -> set[str]:
        """All that the file's parts can name. Most files need not be cut for this."""
        words = words_in(file.written)
        if b"##" in file.content or not self._pasting.isdisjoint(words):
            words.update(*(part.words for part in self.parts(file)))
        return words

    def _parts(self, file: SourceFile) -> list[Part]:
        sites = self._sites[file]
        found = [_registration_part(each) for site in sites for each in site.registrations]
        # `A::f` comes as two entities in a row.
        for _, same in groupby(self._entities.entities(file, sites), lambda each: (each.start, each.text)):
            found += _parts_of(list(same))
        pasting = _pasting_macros([file], self._pasting) if file.macro_lines else self._pasting
        for part in found:
            if part.entity.kind is not EntityKind.MACRO and not pasting.isdisjoint(words_in(part.text)):
                with suppress(UnreadableError):
                    part.text += " " + expand(
                        part.text, lambda name: self._entities.macro(file, name) if name in pasting else None
                    )
        return [part for part in found if not is_switched_off(file.branches_at(part.spans[0][0]))]

    def _contexts(self, part: Part) -> Contexts:
        """The device contexts that a part can be compiled for."""
        if part.registration:
            return contexts_of(part.registration)
        file = part.file
        if devices := _DEVICE_SUFFIXES.get(file.name[file.name.rfind(".") :]):
            return frozenset(devices)
        if part.entity.kind is EntityKind.MACRO:
            return EVERY_CONTEXT
        test = conditions.conjoin(branch.test for branch in file.branches_at(part.spans[0][0]))
        if device := _only_device(test):
            return frozenset([device])
        head = part.entity.text.partition("{")[0]
        found: Contexts = frozenset()
        if not _GENERIC_CONTEXT.search(head):
            found = mentioned_contexts(words_in(head)) if "is_same" not in head else found
        elif part.entity.is_template and not file.is_header:
            # Only its own source can instantiate it.
            registered = (contexts_of(each) for site in self._sites[file] for each in site.registrations)
            found = mentioned_contexts(self.words(file)).union(*registered)
        # A OneDNNContext is a CPUContext.
        return found | {"OneDNN"} if "CPU" in found else found or EVERY_CONTEXT


def _registration_part(registration: Registration) -> Part:
    entity = entity_of(registration)
    return Part(entity, "", "", entity.text, registration.site.spans, registration)


def _parts_of(entities: list[Entity]) -> Iterator[Part]:
    entity = entities[-1]
    owner = entities[0].name if entity.is_qualified else ""
    whole = Part(entity, entity.name, owner, entity.text, ((entity.start, entity.end),))
    if entity.kind is EntityKind.DECLARATION and _CLASS_MENTION.search(entity.text):
        return
    if entity.kind is not EntityKind.CLASS:
        yield whole
    elif enum := _PLAIN_ENUM.match(entity.text):
        yield from (replace(whole, name=name) for name in [entity.name, *_ENUMERATOR.findall(enum[1])])
    elif len(entity.text) != entity.end - entity.start:
        yield whole  # a macro wrote it, so its methods have no places of their own
    else:
        yield from _class_parts(entity)


def _class_parts(entity: Entity) -> Iterator[Part]:
    """Each named method, and then the rest of the class: its head, fields, constructors and operators."""
    text, offset = entity.text, entity.start
    methods: list[Span] = []
    for statement in statements(text, text.find("{") + 1, members=False):
        start, end = statement.start, statement.end
        if statement.construct in (Construct.PLAIN, Construct.BRACED):
            head_end = statement.body or end
            found = declarator(text, after_templates(text, start, head_end)[0], head_end)
            if found and found.name != entity.name and not found.name.startswith(("operator", "~")):
                methods.append((start, end + text.startswith(";", end)))
                yield Part(
                    entity, found.name, entity.name, text[start:end], ((offset + start, offset + end),)
                )
    edges = [offset + edge for edge in (0, *(edge for span in methods for edge in span), len(text))]
    between = tuple(zip(edges[::2], edges[1::2], strict=True))
    yield Part(entity, entity.name, "", blanked(text, methods), between)


@cache
def _only_device(test: str) -> str:
    """The device whose builds alone pass an `#if` test, or ""."""
    for device, macros in _DEVICE_MACROS.items():
        if conditions.evaluate(test, lambda term: False if macros.search(term) else None) is False:  # noqa: B023
            return device
    return ""


def _pasting_macros(files: list[SourceFile], known: set[str]) -> set[str]:
    """`known`, the files' macros that paste a name together, and those that lead to either."""
    bodies = [
        (name, file.code[line.rest : line.end])
        for file in files
        for name, lines in file.macro_lines.items()
        if name not in FORMS  # a registration is read as such
        for line in lines
    ]
    found = known | {name for name, body in bodies if "##" in body and _NAME_PASTE.search(body)}
    words = [(name, words_in(body)) for name, body in bodies]
    while fresh := {name for name, used in words if name not in found and not used.isdisjoint(found)}:
        found |= fresh
    return found
