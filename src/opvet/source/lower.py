"""Parse one declaration with tree-sitter, and turn its tree into `syntax.Node`s."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import tree_sitter_cuda
from tree_sitter import Language, Parser
from tree_sitter import Node as Raw

from opvet.source.syntax import EMPTY, Node, TypeRef, split_template

_CASTS = frozenset({"static_cast", "reinterpret_cast", "const_cast", "dynamic_cast"})
_INTEGER_NAME = re.compile(
    r"(?:std::)?(?:u?int(?:\d+_t)?|unsigned|long|size_t|float|double|\w*[iI]ndex_?[tT]\w*)"
)
_WRAPPERS = frozenset(
    {"pointer_declarator", "reference_declarator", "array_declarator", "parenthesized_declarator"}
)
_WRAPPERS |= {"abstract_pointer_declarator", "abstract_reference_declarator", "abstract_array_declarator"}
_WRAPPERS |= {"variadic_declarator", "attributed_declarator"}
_DECLARATIONS = ("declaration", "field_declaration", "type_definition", "alias_declaration")


class Signature(NamedTuple):
    returns: TypeRef | None
    parameters: tuple[Node, ...]  # each a `decl`, whose child is its default value
    body: Node  # a constructor's member initializers come first, as assignments


@cache
def _language() -> Language:
    return Language(tree_sitter_cuda.language())


@cache
def _kinds() -> dict[int, str]:
    """By id, since asking a node for its kind's name makes a new string each time."""
    language = _language()
    return {65535: "ERROR"} | {n: language.node_kind_for_id(n) or "" for n in range(language.node_kind_count)}


@cache
def _parser() -> Parser:
    return Parser(_language())


class Lowering:
    """One parse. `errors` holds the spans that tree-sitter could not read."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.root = _parser().parse(text.encode("latin-1")).root_node
        self.errors = _errors(self.root)
        self._kinds = _kinds()
        self._handlers = _handlers()

    def function(self) -> Signature | None:
        """The text as a function definition."""
        raw = next((c for c in self.root.named_children if c.type == "function_definition"), None)
        body = raw and (raw.child_by_field_name("body") or _function_try_block(raw))
        if raw is None or body is None:
            return None
        declarator = raw.child_by_field_name("declarator")
        pointers = 0
        while declarator and not declarator.type.endswith("function_declarator"):
            pointers += declarator.type == "pointer_declarator"
            declarator = declarator.child_by_field_name("declarator") or _last(declarator)
        initializers = [c for c in raw.named_children if c.type == "field_initializer_list"]
        statements = [self._initializer(c) for found in initializers for c in found.named_children]
        block = self.node(body)
        if block.kind == "try":
            block = Node("block", "{", (block,), block.start, block.end)
        block.children = (*statements, *block.children)
        returns = self._type(raw)
        return Signature(returns and returns._replace(pointers=pointers), self._parameters(declarator), block)

    def declarations(self) -> list[Node]:
        """The text as declarations of variables or aliases."""
        found = [self.node(raw) for raw in self.root.named_children if raw.type in _DECLARATIONS]
        return [n for node in found for n in (node, *node.children) if n.kind in ("decl", "alias")]

    def node(self, raw: Raw | None) -> Node:
        return EMPTY if raw is None else self._handlers[raw.kind_id](self, raw)

    def _all(self, raws: list[Raw]) -> tuple[Node, ...]:
        handlers = self._handlers
        return tuple([handlers[raw.kind_id](self, raw) for raw in raws])

    def _text(self, raw: Raw | None) -> str:
        return self.text[raw.start_byte : raw.end_byte] if raw else ""

    def _make(self, kind: str, text: str, raw: Raw, *fields: str) -> Node:
        children = tuple([self.node(raw.child_by_field_name(name)) for name in fields])
        return Node(kind, text, children, raw.start_byte, raw.end_byte)

    def _other(self, raw: Raw) -> Node:
        return Node("other", self._kinds[raw.kind_id], self._all(raw.named_children), *raw.byte_range)

    def _inner(self, raw: Raw) -> Node:
        return self.node(_last(raw))

    def _nothing(self, raw: Raw) -> Node:
        return EMPTY

    def _identifier(self, raw: Raw) -> Node:
        start, end = raw.byte_range
        return Node("name", self.text[start:end], (), start, end)

    def _qualified(self, raw: Raw) -> Node:
        start, end = raw.byte_range
        name, arguments = split_template(self.text[start:end])
        return Node("name", name, (), start, end, None, arguments)

    def _number(self, raw: Raw) -> Node:
        start, end = raw.byte_range
        return Node("number", self.text[start:end], (), start, end)

    def _string(self, raw: Raw) -> Node:
        return Node("string", "", (), *raw.byte_range)

    def _member(self, raw: Raw) -> Node:
        parts = raw.named_children
        name, arguments = split_template(self._text(parts[-1]))
        return Node("member", name, (self.node(parts[0]),), raw.start_byte, raw.end_byte, None, arguments)

    def _call(self, raw: Raw) -> Node:
        parts = raw.named_children
        callee, arguments = self.node(parts[0]), self._all(parts[-1].named_children)
        start, end = raw.byte_range
        name = callee.text.rpartition("::")[2] if callee.kind in ("name", "member") else ""
        if len(parts) == 3 and parts[1].type == "kernel_call_syntax":
            grid = Node("list", "(", self._all(parts[1].named_children), *parts[1].byte_range)
            return Node("launch", name, (callee, grid, *arguments), start, end)
        if name == "hipLaunchKernelGGL" and len(arguments) >= 5:
            kernel = arguments[0].children[-1] if arguments[0].kind == "call" else arguments[0]
            grid = Node("list", "(", arguments[1:5], arguments[1].start, arguments[4].end)
            return Node("launch", kernel.text.rpartition("::")[2], (kernel, grid, *arguments[5:]), start, end)
        if len(arguments) == 1 and callee.kind == "name":
            if name in _CASTS and callee.arguments:
                return Node("cast", name, arguments, start, end, self._spelled(callee, callee.arguments[0]))
            if _INTEGER_NAME.fullmatch(callee.text):
                return Node("cast", "", arguments, start, end, self._spelled(callee, callee.text))
        return Node("call", name, (callee, *arguments), start, end)

    def _spelled(self, within: Node, spelling: str) -> TypeRef:
        name, arguments = split_template(spelling)
        start = max(self.text.rfind(spelling, within.start, within.end), 0)
        plain = name.replace("*", "").replace("&", "").strip()
        return TypeRef(plain, arguments, name.count("*"), start=start, end=start and start + len(spelling))

    def _cast(self, raw: Raw) -> Node:
        parts = raw.named_children
        written = self._text(parts[0])
        target = self._spelled(Node("name", "", (), *parts[0].byte_range), " ".join(written.split()))
        return Node("cast", "", (self.node(parts[-1]),), raw.start_byte, raw.end_byte, target)

    def _index(self, raw: Raw) -> Node:
        parts = raw.named_children
        return Node("index", "", (self.node(parts[0]), self._inner(parts[-1])), *raw.byte_range)

    def _unary(self, raw: Raw) -> Node:
        operator = self._text(raw.child_by_field_name("operator"))
        return Node("unary", operator, (self._inner(raw),), *raw.byte_range)

    def _binary(self, raw: Raw, kind: str = "binary") -> Node:
        parts = raw.children
        if len(parts) != 3:
            return self._other(raw)
        left, operator, right = parts
        handlers = self._handlers
        children = (handlers[left.kind_id](self, left), handlers[right.kind_id](self, right))
        return Node(kind, self._kinds[operator.kind_id], children, *raw.byte_range)

    def _assign(self, raw: Raw) -> Node:
        return self._binary(raw, "assign")

    def _ternary(self, raw: Raw) -> Node:
        return self._make("ternary", "", raw, "condition", "consequence", "alternative")

    def _sizeof(self, raw: Raw) -> Node:
        return Node("sizeof", self._text(raw)[6:].strip("() "), (), *raw.byte_range)

    def _list(self, raw: Raw) -> Node:
        return Node("list", self.text[raw.start_byte], self._all(raw.named_children), *raw.byte_range)

    def _literal(self, raw: Raw) -> Node:
        node = self._inner(raw)
        node.type = self._type(raw)
        return node

    def _lambda(self, raw: Raw) -> Node:
        declarator = raw.child_by_field_name("declarator")
        body = self.node(raw.child_by_field_name("body"))
        if captures := self._captures(raw.child_by_field_name("captures")):
            body = Node("block", "{", (*captures, *body.children), captures[0].start, body.end)
        node = Node("lambda", "", (*self._parameters(declarator), body), *raw.byte_range)
        if declarator and (arrow := _last(declarator)) and arrow.type == "trailing_return_type":
            written = arrow.named_children[-1]
            node.type = self._spelled(Node("name", "", (), *written.byte_range), self._text(written))
        return node

    def _captures(self, raw: Raw | None) -> list[Node]:
        """A `decl` for each capture such as `n = x.numel()`."""
        named = [part for part in raw.named_children if part.named_child_count == 2] if raw else []
        pairs = [(part, *part.named_children) for part in named]
        return [
            Node("decl", self._text(name), (self.node(value),), *part.byte_range, TypeRef("auto"))
            for part, name, value in pairs
        ]

    def _block(self, raw: Raw) -> Node:
        return Node("block", "{", self._all(raw.named_children), *raw.byte_range)

    def _case(self, raw: Raw) -> Node:
        parts = raw.named_children[raw.child_by_field_name("value") is not None :]
        return Node("block", "case", self._all(parts), *raw.byte_range)

    def _label(self, raw: Raw) -> Node:
        name = self._text(raw.child_by_field_name("label"))
        return Node("block", "label", (self._inner(raw),), *raw.byte_range, None, (name,))

    def _try(self, raw: Raw) -> Node:
        blocks = [
            part.child_by_field_name("body") if part.type == "catch_clause" else part
            for part in raw.named_children
        ]
        return Node("try", "", tuple(self.node(block) for block in blocks), *raw.byte_range)

    def _condition(self, raw: Raw) -> Node:
        parts = self._all(raw.named_children)
        return Node("binary", ",", parts, *raw.byte_range) if len(parts) == 2 else (parts or (EMPTY,))[0]

    def _if(self, raw: Raw) -> Node:
        constant = self.text[raw.start_byte + 2 : raw.start_byte + 20].lstrip().startswith("constexpr")
        return self._make(
            "if", "constexpr" if constant else "", raw, "condition", "consequence", "alternative"
        )

    def _for(self, raw: Raw) -> Node:
        word = self._kinds[raw.kind_id].removesuffix("_statement")
        return self._make("for", word, raw, "initializer", "condition", "update", "body")

    def _foreach(self, raw: Raw) -> Node:
        node = self._make("foreach", "", raw, "right", "body")
        node.children = (
            self._variable(self._type(raw), raw.child_by_field_name("declarator")),
            *node.children,
        )
        return node

    def _switch(self, raw: Raw) -> Node:
        return self._make("switch", "", raw, "condition", "body")

    def _return(self, raw: Raw) -> Node:
        return Node("return", "", self._all(raw.named_children[:1]), *raw.byte_range)

    def _jump(self, raw: Raw) -> Node:
        word = self._kinds[raw.kind_id].removesuffix("_statement")
        label = (self._text(raw.child_by_field_name("label")),) if word == "goto" else ()
        return Node("jump", word, (), *raw.byte_range, None, label)

    def _alias(self, raw: Raw) -> Node:
        name = raw.child_by_field_name("name") or raw.child_by_field_name("declarator")
        written = raw.child_by_field_name("type")
        if name is None or written is None:
            return EMPTY
        target = self._spelled(Node("name", "", (), *written.byte_range), self._text(written))
        return Node("alias", self._text(name), (), raw.start_byte, raw.end_byte, target)

    def _declaration(self, raw: Raw) -> Node:
        base = self._type(raw)
        found = [self._variable(base, declarator) for declarator in raw.children_by_field_name("declarator")]
        if len(found) != 1:
            return Node("block", "", tuple(found), *raw.byte_range)
        if not found[0].children and (value := raw.child_by_field_name("value")):
            found[0].children = (self.node(value),)
        return found[0]

    def _type(self, raw: Raw) -> TypeRef | None:
        written = raw.child_by_field_name("type")
        if written is None:
            return None
        start, end = written.byte_range
        name, arguments = split_template(self.text[start:end])
        before = self.text[raw.start_byte : start]
        return TypeRef(name, arguments, 0, False, "const" in before, "__shared__" in before, start, end)

    def _variable(self, declared: TypeRef | None, raw: Raw | None) -> Node:
        if raw is None:
            return Node(
                "decl", "", (), declared.start if declared else 0, declared.end if declared else 0, declared
            )
        (start, end), kinds = raw.byte_range, self._kinds
        value: tuple[Node, ...] = ()
        kind = kinds[raw.kind_id]
        if kind == "init_declarator":
            parts = raw.named_children
            raw, value = parts[0], (self.node(parts[-1]),)
        elif kind == "function_declarator":
            # `dim3 grid(a, b);` reads as a prototype.
            parts = raw.named_children
            names = tuple(self._misread_argument(part) for part in parts[-1].named_children)
            raw, value = parts[0], (Node("list", "(", names, *parts[-1].byte_range),)
        while raw and (kind := kinds[raw.kind_id]) in _WRAPPERS:
            if declared and "reference" in kind:
                declared = declared._replace(reference=True)
            elif declared and ("pointer" in kind or "array" in kind):
                declared = declared._replace(
                    pointers=declared.pointers + 1, array=declared.array or "array" in kind
                )
            raw = raw.child_by_field_name("declarator") or (None if "abstract" in kind else _last(raw))
        bound = (
            tuple(map(self._text, raw.named_children))
            if raw and kind == "structured_binding_declarator"
            else ()
        )
        return Node("decl", self._text(raw), value, start, end, declared, bound)

    def _misread_argument(self, raw: Raw) -> Node:
        """`rows * cols` and `dims[0]`, which read as a pointer and an array."""
        parts = raw.named_children
        inner = parts[1].named_children if len(parts) == 2 else []
        if len(inner) != 1 or parts[0].type != "type_identifier":
            return self._qualified(raw)
        operands = (self._identifier(parts[0]), self.node(inner[0]))
        if parts[1].type == "pointer_declarator" and inner[0].type == "identifier":
            return Node("binary", "*", operands, *raw.byte_range)
        if parts[1].type == "abstract_array_declarator":
            return Node("index", "", operands, *raw.byte_range)
        return self._qualified(raw)

    def _parameters(self, declarator: Raw | None) -> tuple[Node, ...]:
        listed = declarator.child_by_field_name("parameters") if declarator else None
        found = (self._parameter(raw) for raw in listed.named_children) if listed else ()
        return tuple(node for node in found if node.type and (node.type.name != "void" or node.type.pointers))

    def _parameter(self, raw: Raw) -> Node:
        start, end = raw.byte_range
        spelled = self.text[start:end]
        if spelled in _PARAMETERS:
            at, like, written = _PARAMETERS[spelled]
            shift = start - at
            moved = TypeRef(*written[:6], written.start + shift, written.end + shift)
            return Node("decl", like.text, (), like.start + shift, like.end + shift, moved)
        node = self._variable(self._type(raw), raw.child_by_field_name("declarator"))
        if node.type and node.type.array:
            node.type = node.type._replace(array=False)
        if default := raw.child_by_field_name("default_value"):
            node.children = (self.node(default),)
        elif node.type and len(_PARAMETERS) < 50_000:
            _PARAMETERS[spelled] = start, node, node.type
        return node

    def _initializer(self, raw: Raw) -> Node:
        parts = self._all(raw.named_children)
        if len(parts) != 2:
            return EMPTY
        value = parts[1].children[0] if len(parts[1].children) == 1 else parts[1]
        return Node(
            "assign",
            "=",
            (Node("member", parts[0].text, (_THIS,), parts[0].start, parts[0].end), value),
            *raw.byte_range,
        )


# Most parameters, such as `const DenseTensor& x`, have been met before: where, and what they gave.
_PARAMETERS: dict[str, tuple[int, Node, TypeRef]] = {}
_THIS = Node("name", "this", (), 0, 0)

_HANDLERS: dict[Callable[[Lowering, Raw], Node], str] = {
    Lowering._identifier: "identifier field_identifier type_identifier primitive_type this true false null",
    Lowering._qualified: "qualified_identifier template_function template_type",
    Lowering._inner: "expression_statement parenthesized_expression else_clause init_statement "
    "attributed_statement parameter_pack_expansion",
    Lowering._nothing: "using_declaration static_assert_declaration namespace_alias_definition "
    "gnu_asm_expression enum_specifier type_descriptor parameter_list",
    Lowering._number: "number_literal",
    Lowering._string: "string_literal concatenated_string raw_string_literal char_literal",
    Lowering._member: "field_expression",
    Lowering._call: "call_expression",
    Lowering._cast: "cast_expression",
    Lowering._index: "subscript_expression",
    Lowering._unary: "unary_expression pointer_expression update_expression",
    Lowering._binary: "binary_expression comma_expression",
    Lowering._assign: "assignment_expression",
    Lowering._ternary: "conditional_expression",
    Lowering._sizeof: "sizeof_expression alignof_expression",
    Lowering._list: "initializer_list argument_list",
    Lowering._literal: "compound_literal_expression",
    Lowering._lambda: "lambda_expression",
    Lowering._block: "compound_statement",
    Lowering._case: "case_statement",
    Lowering._label: "labeled_statement",
    Lowering._try: "try_statement",
    Lowering._condition: "condition_clause",
    Lowering._if: "if_statement",
    Lowering._for: "for_statement while_statement do_statement",
    Lowering._foreach: "for_range_loop",
    Lowering._switch: "switch_statement",
    Lowering._return: "return_statement",
    Lowering._jump: "break_statement continue_statement goto_statement throw_statement",
    Lowering._alias: "alias_declaration type_definition",
    Lowering._declaration: "declaration",
}


@cache
def _handlers() -> dict[int, Callable[[Lowering, Raw], Node]]:
    by_name = {name: handler for handler, names in _HANDLERS.items() for name in names.split()}
    return {number: by_name.get(name, Lowering._other) for number, name in _kinds().items()}


def _last(raw: Raw) -> Raw | None:
    count = raw.named_child_count
    return raw.named_child(count - 1) if count else None


def _function_try_block(definition: Raw) -> Raw | None:
    return next((part for part in definition.named_children if part.type == "try_statement"), None)


def _errors(root: Raw) -> list[tuple[int, int]]:
    """A missing semicolon, as after a macro call, hides nothing and is no error."""
    spans, pending = [], [root]
    while pending:
        raw = pending.pop()
        if raw.is_error:
            spans.append(raw.byte_range)
        elif raw.has_error:
            pending += raw.children
    return sorted(spans)
