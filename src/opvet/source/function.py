"""A function: its signature and body, with macros expanded, parsed on first use."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from opvet.source.lower import Lowering, Signature
from opvet.source.macros import Expander, MappedText, Origin, call_arguments
from opvet.source.mask import Macro
from opvet.source.outline import Declaration
from opvet.source.syntax import EMPTY, Node, TypeRef, split_template

if TYPE_CHECKING:
    from opvet.source.scope import Scope

# Words that decorate a declaration. Their definitions are often in headers that are not at hand.
_DECORATION = re.compile(
    r"""\b(?:UNUSED|HOST|(?:\w*_|HOST)?DEVICE(?=\s+[A-Za-z_])|\w*(?:INLINE|DEVICE_FUNC|PRAGMA_\w*UNROLL)\w*|CUDART_CB|typename(?=[\w\s:<>,]*>::\w+\s*\()
          |(?<=\]\s)__device__|\w*RESTRICT\w*|\w+_(?:API|EXPORT|UNUSED)
          |__restrict(?:__)?|__(?:force|no)inline__|__grid_constant__|_+global_ptr_+|__local__|__simd__
          |(?:__attribute__|__launch_bounds__|\w*LAUNCH_BOUNDS\w*|_Pragma|__align__|alignas)
           \s*\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\))(?!\w)""",
    re.VERBOSE,
)
_DECORATION_HINTS = (
    "UNUSED",
    "HOST",
    "DEVICE",
    "INLINE",
    "RESTRICT",
    "_API",
    "_EXPORT",
    "__",
    "_ptr_",
    "align",
    "PRAGMA",
    "_Pra",
    "typename",
    "_CB",
)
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

    @cached_property
    def text(self) -> str:
        """As written, less comments and the insides of strings. Searching it is cheaper than parsing."""
        return self.file.text[self.declaration.start : self.declaration.end]

    @cached_property
    def expanded(self) -> MappedText:
        text = _undecorated(self.text)
        written = MappedText([(text, Origin(self.path, self.declaration.start))])
        expanded = Expander(self.scope.macro, 4 * len(text) + 40_000).expand(written)
        if expanded is not written:
            expanded.text = _undecorated(expanded.text)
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
        head = self.file.text[declaration.start : declaration.body or declaration.end]
        self.is_kernel = "__global__" in head
        self.on_device = self.is_kernel or "__device__" in head or "DEVICE" in head
        self._errors: list[tuple[int, int]] = []
        self._too_deep = False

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
        head = _undecorated(
            self.file.text[self.declaration.start : self.declaration.body or self.declaration.end]
        )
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
            reason = "nested too deeply" if self._too_deep else "not understood as a function"
            return [(*self.lines, reason)]
        last = len(self.expanded.text) - 1
        lines = [
            sorted(self.site(min(at, last)).line for at in (start, end - 1)) for start, end in self._errors
        ]
        return [(first, final, "syntax that is not understood") for first, final in lines]

    @cached_property
    def _signature(self) -> Signature:
        text = self.expanded.text
        try:
            if self.declaration.body == self.declaration.start:
                lowering = Lowering(text)
                signature: Signature | None = Signature(None, (), lowering.node(lowering.root))
            else:
                lowering = Lowering(_parsable(text, self.has_body))
                signature = lowering.function()
        except RecursionError:
            self._too_deep = True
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


def _undecorated(text: str) -> str:
    if not any(hint in text for hint in _DECORATION_HINTS):
        return text
    return _DECORATION.sub(lambda match: " " * len(match[0]), text)


def _parsable(text: str, has_body: bool) -> str:
    """Make a prototype a definition, and hide braced default values, which the grammar lacks."""
    if not has_body:
        text = _DEFAULTED.sub("", text) + " {}"
    head, bracket, rest = text.partition(")")
    if "{" in head:
        head = _EMPTY_DEFAULT.sub(lambda match: "=0".ljust(len(match[0])), head)
    return head + bracket + rest
