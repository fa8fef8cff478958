"""A file's namespace-level entities, found by brackets, under every `#if` branch at once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial

from opvet.prune.kinds import Kind, classify
from opvet.registry.lexer import arguments, mask
from opvet.registry.macros import Macro, UnreadableError, expand
from opvet.registry.reader import Site
from opvet.registry.sources import NEXT_BRANCH, OPENS_GROUP, SourceFile, SourceTree

Namespace = tuple[str, ...]

_SEPARATORS = re.sub(rb"\W", b" ", bytes(range(256)))
_NO_BRACES = str.maketrans("{}", "  ")
_START = re.compile(r"[^\s;]")
_STOP = re.compile(r"[{};]")
_BRACE = re.compile(r"[{}]")
_CONTINUES = re.compile(r"\s*[,{)]")
_MACRO_CALL = re.compile(r"(\w+)(\s*\()?")
_NAMESPACE = re.compile(r'(?:inline\s+)?namespace\b\s*([\w:]*)\s*$|extern\s*"\s*"\s*$')
_DECLARES = re.compile(r"DECLARE_(bool|u?int\d+|double|string|KERNEL)$")
_STATIC = re.compile(r"\bstatic\b")


@dataclass(eq=False)
class Entity:
    kind: Kind
    name: str  # a member goes by its class's name; "" if it has none
    namespace: Namespace | None  # None for a macro, which lands anywhere
    file: SourceFile
    start: int
    text: str
    is_template: bool = False
    is_local: bool = False  # no other source can link to it
    is_qualified: bool = False  # written as `A::name`, so it may belong to an inner namespace
    pasted: frozenset[str] = frozenset()  # the macros whose expansions were added to `text`

    @property
    def is_code(self) -> bool:
        return self.kind is not Kind.DECLARATION

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(self.text.encode("latin-1").translate(_SEPARATORS).decode().split())


class Outliner:
    def __init__(self, tree: SourceTree, files: Iterable[SourceFile]) -> None:
        self._tree = tree
        self._definers: dict[str, list[SourceFile]] = defaultdict(list)
        for file in files:
            for name in file.macro_lines if file.is_header else ():
                self._definers[name].append(file)
        self.macro = cache(self._macro)

    def entities(self, file: SourceFile, sites: list[Site]) -> list[Entity]:
        """What `file` has besides its registrations."""
        # A source with no registration stays whole, so what its macro calls define does not matter.
        cutter = _Cutter(file, partial(self.macro, file) if sites or file.is_header else lambda name: None)
        cutter.cut(_balanced(file, sites))
        for site in sites:
            for expansion in site.expansions:
                cutter.cut(
                    _blanked(mask(expansion.text), [each.span for each in expansion.registrations]),
                    site.start,
                )
        if cutter.is_lost:
            cutter.found.append(Entity(Kind.EFFECT, "", None, file, 0, file.bare))
        macros = [
            Entity(Kind.MACRO, name, None, file, line.start, file.code[line.rest : line.end])
            for name, lines in file.macro_lines.items()
            for line in lines
        ]
        return cutter.found + macros

    def _macro(self, file: SourceFile, name: str) -> Macro | None:
        """The fullest definition that `file` can mean."""
        definers = [file] if name in file.macro_lines else self._definers.get(name, [])
        if len(definers) > 1:
            definers = [header for header in self._tree.closure(file) if header in definers] or definers
        macros = [each.macro for definer in definers for each in definer.definitions(name) if each.macro]
        return max(macros, key=lambda macro: len(macro.body), default=None)


def _blanked(code: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in sorted(set(spans)):
        start = max(start, position)
        pieces += [code[position:start], " " * (end - start)]
        position = max(end, position)
    return "".join([*pieces, code[position:]])


def _balanced(file: SourceFile, sites: list[Site]) -> str:
    """The code less its registrations, and less the braces of a later branch that repeat the first's."""
    code = _blanked(file.bare, [span for site in sites for span in site.spans])
    starts: list[int | None] = []  # for each open group, where its current arm began unless it is the first
    for directive in file.directives:
        if directive.kind in OPENS_GROUP:
            starts.append(None)
        elif directive.kind in (*NEXT_BRANCH, "endif") and starts:
            start, end = starts.pop(), directive.start
            if start is not None and code.count("{", start, end) != code.count("}", start, end):
                code = code[:start] + code[start:end].translate(_NO_BRACES) + code[end:]
            if directive.kind != "endif":
                starts.append(end)
    return code


class _Cutter:
    def __init__(self, file: SourceFile, find: Callable[[str], Macro | None]) -> None:
        self.found: list[Entity] = []
        self._file, self._find = file, find
        self._scopes: list[str | None] = []  # "" for an unnamed namespace, None for extern "C"
        self._overran = False

    @property
    def is_lost(self) -> bool:
        return self._overran or bool(self._scopes)

    def cut(self, code: str, origin: int | None = None) -> None:
        """`origin` is the offset of the macro call that `code` was expanded from."""
        position = 0
        while first := _START.search(code, position):
            position = first.start()
            start = position if origin is None else origin
            end = self._macro_call(code, position, start, expands=origin is None)
            position = end or self._statement(code, position, start)

    def _macro_call(self, code: str, position: int, start: int, *, expands: bool) -> int | None:
        if not (match := _MACRO_CALL.match(code, position)) or match[1].startswith("__"):
            return None
        macro = self._find(match[1]) if expands else None
        if macro and macro.parameters is None:
            end = match.end(1) if _STOP.search(macro.body) else None
        else:
            call = arguments(code, match.end() - 1) if match[2] and (macro or match[1][0].isupper()) else None
            end = call[1] if call else None
        if end is None:
            return None
        text = code[position:end]
        try:
            expanded = mask(expand(text, self._find)) if macro else text
        except UnreadableError:
            expanded = text
        if expanded != text and expanded.count("{") >= expanded.count("}") - len(self._scopes):
            self.cut(expanded, start)
        elif macro or not _DECLARES.search(match[1]):
            self.found.append(Entity(Kind.EFFECT, "", self._namespace, self._file, start, text))
        return end

    def _statement(self, code: str, position: int, start: int) -> int:
        stop = _STOP.search(code, position)
        head = code[position : stop.start() if stop else len(code)]
        end = stop.end() if stop else len(code)
        mark = stop[0] if stop else ";"
        if mark == "}":
            self._overran |= not self._scopes
            del self._scopes[-1:]
        elif mark == "{" and (namespace := _NAMESPACE.match(head)):
            self._scopes.append(namespace[1])
        else:
            end = self._past_body(code, end - 1) if mark == "{" else end
            self._add(head, code[position + len(head) : end], start)
        return end

    def _past_body(self, code: str, opening: int) -> int:
        depth = 0
        for brace in _BRACE.finditer(code, opening):
            depth += 1 if brace[0] == "{" else -1
            # `: size_{0}, data_{} {`, and `Foo(Bar b = {}) {`, have braces before the body.
            if depth == 0 and not _CONTINUES.match(code, brace.end()):
                return brace.end()
            if depth == 0 and (stop := _STOP.search(code, brace.end())) and stop[0] != "{":
                return stop.start()
        self._overran = True
        return len(code)

    def _add(self, head: str, rest: str, start: int) -> None:
        found = list(classify(head, has_body=rest.startswith("{")))
        is_local = "" in self._scopes or bool(_STATIC.search(head))
        for kind, name, is_template in found:
            # Whoever loads the library may look such a function up.
            is_entry = name == "main" or None in self._scopes or head.startswith('extern "')
            kind = Kind.EFFECT if kind is Kind.SYMBOL and is_entry and not is_local else kind
            # A definition's own name is no call.
            text = head.replace(f" {name}(", " " * len(name) + " (", 1) if rest.startswith("{") else head
            self.found.append(
                Entity(
                    kind,
                    name,
                    self._namespace,
                    self._file,
                    start,
                    text + rest,
                    is_template,
                    is_local,
                    len(found) > 1,
                )
            )

    @property
    def _namespace(self) -> Namespace:
        return tuple(part for scope in self._scopes if scope for part in scope.split("::"))
