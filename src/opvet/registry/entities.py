"""A file's namespace-level entities, under every `#if` branch at once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial

from opvet.registry.reader import RegisteringSite, Registration
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind, classify
from opvet.source.lexer import WORD, Span, arguments, blanked, mask
from opvet.source.macros import Macro, UnreadableError, expand
from opvet.source.outline import STOP, Construct, Statement, statements
from opvet.source.tree import SourceTree

Namespace = tuple[str, ...]

_SEPARATORS = re.sub(rb"\W", b" ", bytes(range(256)))
_DECLARES = re.compile(r"DECLARE_(bool|u?int\d+|double|string|KERNEL)$")
_INLINE = re.compile(r"(?i)inline|constexpr|__device__")
_STATIC = re.compile(r"\bstatic\b")


@dataclass(eq=False)
class Entity:
    kind: EntityKind
    name: str  # a member goes by its class's name; "" if it has none
    namespace: Namespace | None  # None for a macro, which lands anywhere
    file: SourceFile
    start: int
    end: int  # if a macro wrote it, `start` and `end` are those of the macro's call
    text: str
    is_template: bool = False
    is_local: bool = False  # no other source can link to it
    is_qualified: bool = False  # written as `A::name`, so it may belong to an inner namespace
    pasted: frozenset[str] = frozenset()  # the macros whose expansions were added to `text`

    @property
    def is_code(self) -> bool:
        return self.kind is not EntityKind.DECLARATION

    @property
    def is_always_emitted(self) -> bool:
        """Whether every source that includes it compiles it, used or not."""
        is_inline = _INLINE.search(self.text.partition("(")[0])
        return self.kind is EntityKind.SYMBOL and not self.is_local and not is_inline

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(self.text.encode("latin-1").translate(_SEPARATORS).decode().split())


def entity_of(registration: Registration) -> Entity:
    """The code that a registration compiles: its function, and its body."""
    site, text = registration.site, f"{registration.function} {registration.body}"
    return Entity(EntityKind.SYMBOL, "", None, site.file, site.start, site.spans[-1][1], text)


class EntityReader:
    def __init__(self, tree: SourceTree, files: Iterable[SourceFile]) -> None:
        self._tree = tree
        self._definers: dict[str, list[SourceFile]] = defaultdict(list)
        for file in files:
            for name in file.macro_lines if file.is_header else ():
                self._definers[name].append(file)
        self.macro = cache(self._macro)

    def entities(
        self, file: SourceFile, sites: list[RegisteringSite], *, expands: bool = True
    ) -> list[Entity]:
        """What `file` has besides its registrations. With `expands`, also what its macro calls define."""
        collector = _Collector(file, partial(self.macro, file) if expands else lambda name: None)
        registrations = [span for site in sites for span in site.spans]
        collector.collect(file.conditionals.every_arm(blanked(file.bare, registrations)))
        for site in sites:
            for expansion in site.expansions:
                registrations = [each.span for each in expansion.registrations]
                collector.collect(
                    blanked(mask(expansion.text), registrations), (site.start, site.spans[-1][1])
                )
        if collector.is_lost:
            collector.found.append(Entity(EntityKind.EFFECT, "", None, file, 0, len(file.bare), file.bare))
        macros = [
            Entity(EntityKind.MACRO, name, None, file, line.start, line.end, file.code[line.rest : line.end])
            for name, lines in file.macro_lines.items()
            for line in lines
        ]
        return collector.found + macros

    def _macro(self, file: SourceFile, name: str) -> Macro | None:
        """The fullest definition that `file` can mean."""
        definers = [file] if name in file.macro_lines else self._definers.get(name, [])
        if len(definers) > 1:
            definers = [header for header in self._tree.reached(file) if header in definers] or definers
        macros = [each.macro for definer in definers for each in definer.definitions(name) if each.macro]
        return max(macros, key=lambda macro: len(macro.body), default=None)


def _macro_end(find: Callable[[str], Macro | None], code: str, position: int) -> int | None:
    """Where the macro call that starts a statement ends, if one does."""
    if not (match := WORD.match(code, position)) or match[0].startswith("__"):
        return None
    macro = find(match[0])
    if macro and macro.parameters is None:
        return match.end() if STOP.search(macro.body) else None
    call = arguments(code, match.end()) if macro or match[0][0].isupper() else None
    return call[1] if call else None


class _Collector:
    def __init__(self, file: SourceFile, find: Callable[[str], Macro | None]) -> None:
        self.found: list[Entity] = []
        self._file, self._find = file, find
        self._scopes: list[str | None] = []  # "" for an unnamed namespace, None for extern "C"
        self._overran = False

    @property
    def is_lost(self) -> bool:
        return self._overran or bool(self._scopes)

    def collect(self, code: str, origin: Span | None = None) -> None:
        """`origin` is the place of the macro call that `code` was expanded from."""
        find = self._find if origin is None else lambda name: None
        for statement in statements(code, macro_end=partial(_macro_end, find), members=False):
            construct, first, end, body, blocks, name = statement
            span = origin or (first, end)
            if construct is Construct.NAMESPACE:
                self._scopes.append(name)
            elif construct is Construct.CLOSE:
                self._overran |= not self._scopes
                del self._scopes[-1:]
            elif construct is Construct.MACRO:
                self._macro_call(code, statement, span, find(name or ""))
            else:
                self._overran |= construct is Construct.CUT_OFF and body > 0
                head_end = blocks[0][0] if blocks else body or end
                self._add(code[first:head_end], code[head_end:end], span)

    def _macro_call(self, code: str, call: Statement, span: Span, macro: Macro | None) -> None:
        text = code[call.start : call.end]
        try:
            expanded = mask(expand(text, self._find)) if macro else text
        except UnreadableError:
            expanded = text
        if expanded != text and expanded.count("{") >= expanded.count("}") - len(self._scopes):
            self.collect(expanded, span)
        elif macro or not _DECLARES.search(call.name or ""):
            self.found.append(Entity(EntityKind.EFFECT, "", self._namespace, self._file, *span, text))

    def _add(self, head: str, rest: str, span: Span) -> None:
        found = list(classify(head, has_body=rest.startswith("{")))
        is_local = "" in self._scopes or bool(_STATIC.search(head))
        for kind, name, is_template in found:
            # Whoever loads the library may look such a function up.
            is_entry = name == "main" or None in self._scopes or head.startswith('extern "')
            kind = EntityKind.EFFECT if kind is EntityKind.SYMBOL and is_entry and not is_local else kind
            # Blank a definition's own name, which would otherwise count as a call.
            text = head.replace(f" {name}(", " " * len(name) + " (", 1) if rest.startswith("{") else head
            self.found.append(
                Entity(
                    kind,
                    name,
                    self._namespace,
                    self._file,
                    *span,
                    text + rest,
                    is_template,
                    is_local,
                    len(found) > 1,
                )
            )

    @property
    def _namespace(self) -> Namespace:
        return tuple(part for scope in self._scopes if scope for part in scope.split("::"))
