"""A small syntax tree for function bodies, which rules read in place of tree-sitter's.

| kind | text | children |
|---|---|---|
| `name` | `phi::Copy`, `x`, `nullptr`; template arguments are in `arguments` | |
| `number`, `string` | the number as written; a string has no text | |
| `member` | the field, after `.` or `->` | object |
| `call` | the callee's last name: `Copy`, `numel` | callee, arguments... |
| `launch` | the kernel's last name | callee, `list` of what is in `<<<>>>`, arguments... |
| `index` | | base, subscript |
| `unary` | `!`, `-`, `*`, `&`, `~`, `++`, `--` | operand |
| `binary` | `+`, `<`, `&&`, `,` and so on | left, right |
| `assign` | `=`, `+=` and so on | target, value |
| `ternary` | | condition, then, else |
| `cast` | the target is in `type` | operand |
| `sizeof` | what is measured | |
| `list` | `{` or `(`: a braced list, or a constructor's arguments | items... |
| `lambda` | a result written after `->` is in `type` | `decl` for each parameter..., `block` |
| `decl` | the variable, with its `type`; `auto [a, b]` has its names in `arguments` | its value, if any |
| `alias` | a `using` or `typedef` name; its meaning is in `type` | |
| `block` | `{`, `case`, `label`, or empty where it opens no scope, as for `int a, b;` | statements... |
| `if` | `constexpr` or empty | condition, then, else |
| `for` | `for`, `while` or `do` | start, condition, step, body |
| `foreach` | | `decl`, range, body |
| `switch` | | value, body |
| `try` | | body, each handler's body... |
| `return` | | the value, if any |
| `jump` | `break`, `continue`, `goto` or `throw` | |
| `other` | tree-sitter's name for it | whatever is inside |
| `empty` | stands for a part that is left out, such as an `else` | |

A `label` block and a `goto` have the label's name in `arguments`.
An expression that is a statement stands for itself, and parentheses leave no node.
`hipLaunchKernelGGL(...)` is a `launch`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple


class TypeRef(NamedTuple):
    """A type as written. `start` and `end` enclose it without `const`, `*` or `&`."""

    name: str  # `int`, `unsigned int`, `std::vector`, `auto`
    arguments: tuple[str, ...] = ()  # of a template
    pointers: int = 0  # stars and array bounds
    reference: bool = False
    const: bool = False
    array: bool = False  # declared with bounds, or in shared memory
    start: int = 0
    end: int = 0

    @property
    def last_name(self) -> str:
        return self.name.rpartition("::")[2]


class Node:
    """One statement or expression. `start` and `end` are offsets that its function can locate."""

    __slots__ = ("arguments", "children", "end", "kind", "start", "text", "type")

    def __init__(
        self,
        kind: str,
        text: str,
        children: tuple["Node", ...],
        start: int,
        end: int,
        type: TypeRef | None = None,
        arguments: tuple[str, ...] = (),
    ) -> None:
        self.kind = kind
        self.text = text
        self.children = children
        self.start = start
        self.end = end
        self.type = type
        self.arguments = arguments

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in source order."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += node.children[::-1]

    @property
    def call_arguments(self) -> tuple["Node", ...]:
        """The arguments of a `call` or `launch`."""
        return self.children[2 if self.kind == "launch" else 1 :]

    def __repr__(self) -> str:
        return "(" + " ".join(filter(None, [self.kind, self.text, *map(repr, self.children)])) + ")"


EMPTY = Node("empty", "", (), 0, 0)


@lru_cache(maxsize=1 << 16)
def split_template(spelling: str) -> tuple[str, tuple[str, ...]]:
    """`a::B<int, C<T>>::f` gives `a::B::f` and (`int`, `C<T>`): the last list of arguments."""
    spelling = " ".join(spelling.split())
    if "<" not in spelling and " " not in spelling:
        return spelling.removeprefix("::"), ()
    name: list[str] = []
    arguments: list[str] = []
    depth = nested = start = position = 0
    for piece in _PUNCTUATION.split(spelling):
        position += len(piece)
        nested += (piece == "(") - (piece == ")")
        if piece == "<" and not nested:
            depth += 1
            if depth == 1:
                arguments, start = [], position
        elif depth == 0:
            name.append(piece)
        elif piece in (",", ">") and not nested:
            if depth == 1 and (argument := spelling[start : position - 1].strip()):
                arguments.append(argument)
                start = position
            depth -= piece == ">"
    words = [word for word in "".join(name).replace("::", " :: ").split() if word not in _NOISE]
    return " ".join(words).replace(" ::", "::").replace(":: ", "::").removeprefix("::"), tuple(arguments)


_PUNCTUATION = re.compile(r"([<>(),])")
_NOISE = frozenset({"typename", "template", "struct", "class", "enum", "const", "volatile"})


@lru_cache(maxsize=1 << 14)
def parse_type(spelling: str) -> TypeRef:
    """The type that a template argument or an alias spells."""
    name, arguments = split_template(spelling)
    return TypeRef(name.replace("*", "").replace("&", "").strip(), arguments, name.count("*"), "&" in name)
