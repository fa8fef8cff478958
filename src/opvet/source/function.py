"""A function: its signature and body, with macros expanded, parsed on first use."""

import re
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from opvet.source.lower import Lowering, Signature
from opvet.source.macros import WORD, Expander, MappedText, Origin, call_arguments, occurrences
from opvet.source.mask import Macro
from opvet.source.outline import Declaration
from opvet.source.syntax import EMPTY, Node, TypeRef, split_template

if TYPE_CHECKING:
    from opvet.source.integers import IntType
    from opvet.source.scope import Scope

# Words that decorate a declaration. Their definitions are often in headers that are not at hand.
_DECORATION = re.compile(
    r"""UNUSED|HOST|(?:\w*_|HOST)?DEVICE|\w*(?:INLINE|DEVICE_FUNC|PRAGMA_\w*UNROLL|RESTRICT)\w*|CUDART_CB
      |\w+_(?:API|EXPORT|UNUSED)|__restrict(?:__)?|__(?:force|no)inline__|__grid_constant__|__device__
      |_+(?:global|shared|group_shared)_ptr_+|__local__|__simd__|typename
      |(?P<call>__attribute__|__launch_bounds__|\w*LAUNCH_BOUNDS\w*|_Pragma|__align__|alignas)""",
    re.VERBOSE,
)
_LONGEST = 500_000
_MESSAGE = re.compile(r"errors::\w+(?=\()")
# A type as a macro's argument, and `x.template F(` with no template arguments.
_OFF_GRAMMAR = re.compile(r"(?<=_GET_CONST\()[^,()]+(?=,)|(?<=[.>])template (?=\w+\()")
_DEFAULTED = re.compile(r"=\s*(?:0|default|delete)\s*$")
_INNER_BRACKETS = re.compile(r"\([^()]*\)|\{[^{}]*\}")
_EMPTY_DEFAULT = re.compile(r"=\s*\{[^{}]*\}")


class Site(NamedTuple):
    """A line of the file at an absolute path, and its part in a finding."""

    path: str
    line: int
    label: str = ""


class Fragment:
    """One declaration's text after expansion, and the way back from its nodes to the files."""

    def __init__(self, declaration: Declaration, scope: "Scope") -> None:
        self.declaration = declaration
        self.scope = scope
        self.file = declaration.file
        self.path = declaration.file.path
        self.name = declaration.name
        self.alias_meanings: dict[str, IntType | None] = {}

    @cached_property
    def text(self) -> str:
        """As written, less comments and the insides of strings. Searching it is cheaper than parsing."""
        return self.file.text[self.declaration.start : self.declaration.end]

    @cached_property
    def expanded(self) -> MappedText:
        words = set(WORD.findall(self.text))
        written = MappedText([(_undecorated(self.text, words), Origin(self.path, self.declaration.start))])
        expanded = Expander(self.scope.macro, 4 * len(self.text) + 40_000).expand(
            written, words & self.scope.index.macros.keys()
        )
        if expanded is not written:
            expanded.text = _undecorated(expanded.text, set(WORD.findall(expanded.text)))
        return expanded

    @property
    def lines(self) -> tuple[int, int]:
        """Its first and last."""
        return self.file.line_of(self.declaration.start), self.file.line_of(self.declaration.end - 1)

    def source(self, node: Node) -> str:
        """The node's code on one line, after expansion. Strings are blank."""
        return " ".join(self.expanded.text[node.start : node.end].split())

    def site(self, node: Node | int, label: str = "") -> Site:
        """Where a node stands in this function. For code from a macro, that is the macro's call."""
        origin = self.expanded.origin(max(node if isinstance(node, int) else node.start, 0))
        return Site(self.path, self.file.line_of(origin.offset if origin.use < 0 else origin.use), label)

    def span(self, start: int, end: int) -> tuple[int, int] | None:
        """The bytes of this file that a range of the expanded text stands for; None if a macro wrote them."""
        if not 0 <= start < end:
            return None
        first, last = self.expanded.origin(start), self.expanded.origin(end - 1)
        if first.use < 0 and last.use < 0 and first.offset <= last.offset:
            return first.offset, last.offset + 1
        return None


class Function(Fragment):
    """A definition or a prototype."""

    def __init__(self, declaration: Declaration, scope: "Scope") -> None:
        super().__init__(declaration, scope)
        self.qualified_name = "::".join(filter(None, [declaration.owner, self.name]))
        self.has_body = declaration.body > 0
        head = self.head = self.file.text[declaration.start : declaration.body or declaration.end]
        self.is_kernel = "__global__" in head
        self.on_device = self.is_kernel or "__device__" in head or "DEVICE" in head
        self._errors: list[tuple[int, int]] = []
        self._failure = "not understood as a function"

    @property
    def returns(self) -> TypeRef | None:
        return self._signature.returns

    @property
    def parameters(self) -> tuple[Node, ...]:
        """A `decl` for each; its child, if any, is the default value."""
        return self._signature.parameters

    @property
    def body(self) -> Node:
        return self._signature.body

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node of the body, in source order."""
        return list(self.body.walk())

    @cached_property
    def arity(self) -> tuple[int, int]:
        """The fewest and the most arguments that it takes, found without parsing."""
        head = self.head
        opening = head.find("(", head.find(self.name) + len(self.name))
        spans, end = call_arguments(head, max(opening, 0))
        listed = split_template(head[opening + 1 : end - 1])[0] if spans else ""
        parts = [] if listed in ("", "void") else _INNER_BRACKETS.sub("", listed).split(",")
        if "..." in listed:
            return len(parts) - 1, 999
        return sum("=" not in part for part in parts), len(parts)

    def takes(self, count: int) -> bool:
        return self.arity[0] <= count <= self.arity[1]

    def callees(self, call: Node) -> list["Function"]:
        """What a `call` or `launch` may reach, among this file and its includes. Definitions come first."""
        return self.scope.callees(self, call)

    def unread(self) -> list[tuple[int, int, str]]:
        """The first line, last line and reason of each part that could not be parsed."""
        if self._signature.body is EMPTY:
            return [(*self.lines, self._failure)]
        last = len(self.expanded.text) - 1
        lines = [
            sorted(self.site(min(at, last)).line for at in (start, end - 1)) for start, end in self._errors
        ]
        return [(first, final, "syntax that is not understood") for first, final in lines]

    @cached_property
    def _signature(self) -> Signature:
        text = self.expanded.text
        if len(text) > _LONGEST:
            self._failure = f"too long ({len(text):,} characters; the limit is {_LONGEST:,})"
            return Signature(None, (), EMPTY)
        try:
            if self.has_body and not self.head:
                lowering = Lowering(text)
                signature: Signature | None = Signature(None, (), lowering.node(lowering.root))
            else:
                lowering = Lowering(_parsable(_without_messages(text), self.has_body))
                signature = lowering.function()
        except RecursionError:
            self._failure = "nested too deeply"
            return Signature(None, (), EMPTY)
        self._errors = lowering.errors
        return signature or Signature(None, (), EMPTY)


class MacroBody(Function):
    """A macro's statements, read as a device function whose parameters are not known."""

    def __init__(self, macro: Macro, scope: "Scope") -> None:
        start, end = macro.start - 1, macro.start + len(macro.body)
        super().__init__(Declaration("function", macro.name, scope.file, start, end, "", body=start), scope)
        self.on_device = True
        # A loop macro ends where its user's statement begins.
        self.text = "{" + macro.body + ";}"


@lru_cache(maxsize=1 << 16)
def _decoration(word: str) -> re.Match[str] | None:
    return _DECORATION.fullmatch(word)


def _undecorated(text: str, words: set[str]) -> str:
    """Blank the decorations among its `words`."""
    spans = []
    for found in filter(None, map(_decoration, words)):
        for start in occurrences(text, found[0]):
            end = start + len(found[0])
            if found["call"]:
                spans.append((start, call_arguments(text, end)[1]))
            elif not text[max(start - 2, 0) : start].endswith(("::", ".", "->")):
                spans.append((start, end))
    return _blanked(text, spans)


def _without_messages(text: str) -> str:
    """What an error message is made of matters to no rule, and is a tenth of Paddle's code."""
    spans, end = [], 0
    for message in _MESSAGE.finditer(text):
        if message.start() >= end:
            arguments, end = call_arguments(text, message.end())
            spans += [(message.end() + 1, end - 1)] * bool(arguments)
    return _blanked(text, spans)


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], " " * (end - start)]
            position = end
    return "".join(pieces) + text[position:]


def _parsable(text: str, has_body: bool) -> str:
    """Make a prototype a definition, and hide what the grammar lacks, such as braced default values."""
    if "_GET_CONST(" in text or "template " in text:
        text = _OFF_GRAMMAR.sub(lambda match: ("T" * (match[0] != "template ")).ljust(len(match[0])), text)
    if not has_body:
        text = _DEFAULTED.sub("", text) + " {}"
    head, bracket, rest = text.partition(")")
    if "{" in head:
        head = _EMPTY_DEFAULT.sub(lambda match: "=0".ljust(len(match[0])), head)
    return head + bracket + rest
