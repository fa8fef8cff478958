"""Keep a function compiling, and meaning the same, once some of its values have 64 bits."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from opvet.audit.api import Edit, Function
from opvet.source.function import Fragment
from opvet.source.integers import IntType, template_parameters
from opvet.source.lexer import WORD
from opvet.source.syntax import Node

WIDE = "int64_t"
_ARITHMETIC = frozenset({"+", "-", "*", "/", "%", "&", "|", "^"})
_CONVERSION = re.compile(rb"%(?:%|[-+ #0]*[\d*]*(?:\.[\d*]+)?(hh|h|ll|l|z|j|t|L)?([a-zA-Z]))")
_TYPE_SAFE_FORMAT = re.compile(r"errors::|^PADDLE_|^PD_|Sprintf|^TORCH_|^AT_")
_TAKES_WIDE_LIST = frozenset(
    {"Resize", "make_ddim", "DDim", "IntArray", "empty", "zeros", "view", "reshape", "min", "max"}
)
_NEEDS_ONE_TYPE = frozenset({"swap", "tie", "clamp", "minmax", "exchange", "div", "ref"})


class Unsafe(Exception):
    """No fix can be made safely. The message finishes the sentence "by hand, because ..."."""


@dataclass
class Draft:
    """One fix in the making."""

    edits: set[Edit] = field(default_factory=set)
    edited: list[Fragment] = field(default_factory=list)
    nodes: set[Node] = field(default_factory=set)  # declarations and expressions that become 64-bit
    autos: list[Node] = field(default_factory=list)  # those of the declarations that say `auto`
    names: set[str] = field(default_factory=set)  # fields and functions that do
    functions: dict[Function, list[Node]] = field(default_factory=dict)  # each with its products
    generic: set[Function] = field(default_factory=set)  # templates that other types go through too

    def add(self, where: Fragment, edit: Edit) -> None:
        if where in self.generic:
            raise Unsafe(f"the template `{where.name}` would have to change for all its types")
        self.edits.add(edit)
        self.edited.append(where)

    def replace(self, where: Fragment, start: int, end: int, text: str) -> None:
        self.add(where, Edit(where.path, *_bytes_of(where, start, end), text.encode()))

    def wrap(self, where: Fragment, node: Node, type: str = WIDE) -> None:
        start, end = _bytes_of(where, node.start, node.end)
        cast = f"({type})(" if where.path.endswith(".c") else f"static_cast<{type}>("
        self.add(where, Edit(where.path, start, end, cast.encode() + where.file.content[start:end] + b")"))
        self.nodes.add(node)


def _bytes_of(where: Fragment, start: int, end: int) -> tuple[int, int]:
    if span := where.span(start, end):
        return span
    # All of an object-like macro, such as BLOCK_ID_X, can be edited where it is used.
    use = where.expanded.origin(start).use
    word = WORD.match(where.file.text, use) if use >= 0 else None
    macro = where.scope.macro(word[0]) if word else None
    if (
        word
        and macro
        and macro.parameters is None
        and macro.body.strip("() ") == where.expanded.text[start:end]
    ):
        return word.span()
    raise Unsafe("part of it is written by a macro")


class Body:
    """What fixes need to know of a function, worked out once for all of them."""

    def __init__(self, function: Function) -> None:
        self.scopes: dict[str, list[tuple[Node, int]]] = defaultdict(
            list
        )  # a declaration, and its scope's end
        self.same_type: dict[int, list[Node]] = defaultdict(list)  # as in `int a, b;`
        self.delicate: list[
            tuple[Node, Node]
        ] = []  # nodes that care about their operands' types, with parents
        pending = [(function.body, function.body, function.body.end)]
        for declared in function.parameters:
            self.scopes[declared.text].append((declared, function.body.end))
        while pending:
            node, parent, end = pending.pop()
            kind = node.kind
            if kind == "decl" and node.type:
                self.scopes[node.text].append((node, end))
                self.same_type[node.type.start].append(node)
            if (
                (kind in ("call", "launch") and node.call_arguments)
                or kind == "list"
                or (kind == "unary" and node.text == "&")
                or (node.type and node.type.reference)
            ):
                self.delicate.append((node, parent))
            if kind in ("for", "foreach", "lambda", "if") or (kind == "block" and node.text == "{"):
                end = node.end
            pending += [
                (child, node, end) for child in reversed(node.children) if child.children or child.type
            ]
        self.declared_together = [nodes for nodes in self.same_type.values() if len(nodes) > 1]
        first, last = function.declaration.start, function.declaration.end
        self.is_whole = not function.unread() and not any(
            first < at < last for at, _, _ in function.file.unread
        )
        self.is_in_macro = any(m.start <= first < m.start + len(m.body) for m in function.file.macros)

    def declaration(self, name: Node) -> Node | None:
        visible = (
            node for node, end in reversed(self.scopes.get(name.text, ())) if node.start < name.start < end
        )
        return next(visible, None)


class Bodies:
    def __init__(self) -> None:
        self.argument_types: dict[
            Node, list[IntType | None]
        ] = {}  # of each `min` and `max`; None for a float
        self._bodies: dict[Function, Body] = {}

    def of(self, function: Function) -> Body:
        if function not in self._bodies:
            self._bodies[function] = Body(function)
        return self._bodies[function]


class Rewriter:
    def __init__(self, plan: Draft, function: Function, bodies: Bodies) -> None:
        self.plan = plan
        self.function = function
        self.body = bodies.of(function)
        self.argument_types = bodies.argument_types

    def rewrite(self, products: list[Node]) -> None:
        if not self.body.is_whole:
            raise Unsafe(f"part of `{self.function.name}` was not parsed")
        if self.body.is_in_macro:
            raise Unsafe(f"`{self.function.name}` is written by a macro")
        for together in self.body.declared_together:
            if not self.plan.nodes.isdisjoint(together):
                if any(node.type and (node.type.pointers or node.type.reference) for node in together):
                    raise Unsafe(f"`{together[0].text}` is declared together with a pointer or an array")
                self.plan.nodes.update(together)
        for product in sorted(products, key=lambda node: (node.end, -node.start)):
            if product.kind == "binary" and not self.widens(product):
                self.plan.wrap(self.function, _first_operand(product))
        for declared in self.plan.autos:
            own = declared.type and declared in self.body.same_type.get(declared.type.start, ())
            if own and declared.type and not any(map(self.widens, declared.children)):
                self.plan.replace(self.function, declared.type.start, declared.type.end, WIDE)
        for node, parent in self.body.delicate:
            operands = node.call_arguments if node.kind in ("call", "launch") else node.children
            if wide := [operand for operand in operands if self.widens(operand)]:
                self._mend(node, parent, wide)

    def widens(self, node: Node) -> bool:
        """Whether the fix changes an expression's type."""
        if node in self.plan.nodes:
            return True
        kind, text = node.kind, node.text
        if kind == "name":
            declared = self.body.declaration(node)
            if declared is None:
                return text in self.plan.names
            is_auto = declared.type and declared.type.name == "auto" and not declared.type.pointers
            return declared in self.plan.nodes or bool(
                is_auto
                and declared.children
                and declared.end <= node.start
                and self.widens(declared.children[0])
            )
        if kind == "binary":
            operands = (
                node.children if text in _ARITHMETIC else node.children[:1] if text in ("<<", ">>") else ()
            )
        elif kind == "ternary":
            operands = node.children[1:]
        elif kind == "assign" or (kind == "unary" and text in ("-", "+", "~", "++", "--")):
            operands = node.children[:1]
        elif kind == "call" and text in ("min", "max", "abs"):
            operands = node.call_arguments
        else:
            return kind in ("member", "call") and text in self.plan.names
        return any(self.widens(operand) for operand in operands)

    def _mend(self, node: Node, parent: Node, wide: list[Node]) -> None:
        spelled = self.function.source(wide[0])
        if node.kind == "unary":
            raise Unsafe(f"the address of `{spelled}` is taken")
        if node.kind == "decl":
            if node.type and not node.type.const and node.type.name != "auto":
                raise Unsafe(f"a reference is bound to `{spelled}`")
        elif node.kind == "list":
            if node.text == "{" and not self._takes_wide_items(node, parent):
                raise Unsafe(f"`{spelled}` stands in a braced list, which may not narrow")
            if parent.kind == "call" and parent.text in ("min", "max"):
                self._unify(parent, node.children, wide)
        elif node.text in ("min", "max") and node.children[0].kind == "name":
            self._unify(node, node.call_arguments, wide)
        elif node.text in _NEEDS_ONE_TYPE:
            raise Unsafe(f"`{node.text}` needs `{spelled}` to keep its type")
        else:
            self._mend_format(node, wide)
            self._mend_call(node, wide)

    def _takes_wide_items(self, node: Node, parent: Node) -> bool:
        if parent in self.plan.nodes:
            return True
        written = node.type or (parent.type if parent.kind == "decl" else None)
        if written:
            return bool(
                re.search(r"\b(?:int64_t|DDim|IntArray)\b", " ".join([written.name, *written.arguments]))
            )
        return parent.kind == "call" and parent.text in _TAKES_WIDE_LIST

    def _unify(self, call: Node, operands: tuple[Node, ...], wide: list[Node]) -> None:
        """`min` and `max` take two values of one type."""
        callee, types = call.children[0], self.argument_types.get(call)
        if types is None or len(types) != len(operands):
            raise Unsafe(f"the types in a call of `{call.text}` are not known")
        if None in types or all(type and type.bits == 64 for type in types):
            return
        if callee.arguments and not re.fullmatch(r"(?:unsigned ?)?(?:int)?|u?int32_t", callee.arguments[0]):
            return
        if callee.arguments or callee.text.startswith("std::"):
            self.plan.replace(self.function, callee.start, callee.end, f"{callee.text}<{WIDE}>")
            return
        for operand, type in zip(operands, types, strict=True):
            if operand not in wide and not (type and type[:2] == (64, True)):
                self.plan.wrap(self.function, operand)

    def _mend_format(self, call: Node, wide: list[Node]) -> None:
        arguments = call.call_arguments
        strings = [
            at for at, node in enumerate(arguments[: arguments.index(wide[0])]) if node.kind == "string"
        ]
        if _TYPE_SAFE_FORMAT.search(call.children[0].text) or not (strings or "printf" in call.text):
            return
        span = strings and self.function.span(arguments[strings[0]].start, arguments[strings[0]].end)
        found = [m for m in _CONVERSION.finditer(self.function.file.content, *span) if m[2]] if span else []
        if not found and "printf" not in call.text:
            return
        values = arguments[strings[0] + 1 :] if strings else ()
        if not span or len(found) != len(values) or any(b"*" in match[0] for match in found):
            raise Unsafe(f"the format of a call of `{call.text}` cannot be matched with its values")
        for match, value in zip(found, values, strict=True):
            if value in wide and match[2] in b"diuxXo" and not match[1]:
                self.plan.add(self.function, Edit(self.function.path, *match.span(2), b"ll" + match[2]))
                self.plan.wrap(
                    self.function, value, "long long" if match[2] in b"di" else "unsigned long long"
                )

    def _mend_call(self, call: Node, wide: list[Node]) -> None:
        for callee in self.function.callees(call)[:4]:
            if "&" not in callee.text[: callee.text.find("{")] and not callee.declaration.template:
                continue
            deduced = {
                name for _, name in template_parameters(callee.declaration)[len(call.children[0].arguments) :]
            }
            pairs = [
                (p.type, value)
                for p, value in zip(callee.parameters, call.call_arguments, strict=False)
                if p.type
            ]
            for written, value in pairs:
                if value in wide and written.reference and not written.const and written.name not in deduced:
                    raise Unsafe(f"`{callee.name}` takes `{self.function.source(value)}` by reference")
            # All the arguments that one template parameter is deduced from must agree.
            changed = deduced & {written.name for written, value in pairs if value in wide}
            for written, value in pairs:
                if written.name in changed and value not in wide:
                    if written.pointers or (written.reference and not written.const):
                        raise Unsafe(f"`{callee.name}` deduces one type from it and from a pointer")
                    self.plan.wrap(self.function, value)


def _first_operand(node: Node) -> Node:
    """The operand to cast so that all of an expression is computed in 64 bits."""
    while node.kind == "binary" and node.text in ("+", "-", "*", "<<"):
        left, right = node.children
        node = right if left.kind == "number" and node.text != "<<" else left
    return node
