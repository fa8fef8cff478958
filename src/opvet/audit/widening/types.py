"""The type of an expression before any fix. What the code does not show is unknown, and never guessed."""

import re
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from opvet.audit import idioms
from opvet.audit.int32.names import literal
from opvet.audit.int32.values import Number
from opvet.audit.int32.vocabulary import Vocabulary
from opvet.audit.widening.body import Body, first_value
from opvet.source.declarations import Declaration
from opvet.source.function import Fragment, Function
from opvet.source.integers import (
    INT32,
    INT64,
    UINT32,
    UINT64,
    IntType,
    builtin_type,
    common_type,
    enclosing_parameters,
    integer_type,
)
from opvet.source.syntax import Node, TypeRef, parse_type

ARITHMETIC = frozenset({"+", "-", "*", "/", "%", "&", "|", "^"})
SHIFTS = frozenset({"<<", ">>"})
# These give a floating value for an integer of any width.
MATH = re.compile(r"(?:std::)?(?:ceil|floor|round|sqrt|rsqrt|cbrt|log2?|log10|exp2?|pow)f?")
_SEQUENCES = frozenset({"vector", "array", "deque", "small_vector", "SmallVector", "Array", "span"})
_NUMBER_CLASS = re.compile(r"(?i)(?:__(?:nv_)?)?(?:half2?|b?float16|complex)")
_FLOATS = frozenset({"float", "double", "long double"})


class Typed(NamedTuple):
    integer: IntType | None = None
    floating: bool = False
    written: TypeRef | None = None
    generic: bool = False  # `written` names a template parameter

    @property
    def is_pointer(self) -> bool:
        return bool(self.written and self.written.pointers)

    @property
    def is_narrow(self) -> bool:
        return self.integer is not None and self.integer.bits <= 32

    @property
    def is_wide(self) -> bool:
        return self.integer is not None and self.integer.bits == 64

    @property
    def is_unsigned(self) -> bool:
        """Whether arithmetic on it wraps. What is narrower than `int` becomes an `int` first."""
        return self.integer is not None and self.integer.bits >= 32 and not self.integer.signed


NOT_KNOWN, FLOATING = Typed(), Typed(floating=True)


class Types:
    def __init__(self, words: Vocabulary) -> None:
        self.words = words
        self._known: dict[Node, Typed] = {}

    def of(self, body: Body, node: Node) -> Typed:
        if node not in self._known:
            self._known[node] = NOT_KNOWN  # ends a value that is declared with itself
            self._known[node] = self._find(body, node)
        return self._known[node]

    def _find(self, body: Body, node: Node) -> Typed:
        kind, parts = node.kind, node.children
        if kind == "number":
            value = literal(node.text)
            return Typed(value.type) if isinstance(value, Number) else FLOATING
        if kind == "sizeof":
            return Typed(UINT64)
        if kind == "decl":
            return self._variable(body, node)
        if kind in ("name", "member"):
            return self._named(body, node)
        if kind in ("cast", "list"):
            return spelled_type(node.type, body.function, body)
        if kind == "index" or (kind, node.text) == ("unary", "*"):
            return self.element(body, parts[0])
        if kind == "unary":
            return self._unary(body, node)
        if kind == "binary":
            return self._binary(body, node)
        if kind == "ternary":
            return self.common(body, parts[1:])
        if kind == "assign":
            return self.of(body, parts[0])
        return self._call(body, node) if kind == "call" else NOT_KNOWN

    def _variable(self, body: Body, declared: Node) -> Typed:
        if declared.arguments or not declared.type:
            return NOT_KNOWN
        if declared.type.name != "auto":
            return spelled_type(declared.type, body.function, body)
        return self.of(body, first_value(declared)) if declared.children else NOT_KNOWN

    def _named(self, body: Body, node: Node) -> Typed:
        if declared := body.declarations.get(node):
            return self.of(body, declared)
        if self.launch_variable(body, node):
            return Typed(UINT32)
        scope, (qualifier, _, name) = body.function.scope, node.text.rpartition("::")
        if node.kind == "member":
            record = self.record(body, node.children[0])
            if record == "dim3":
                return Typed(UINT32)
            return self._agreed(body, scope.members(record, name) if record else [])
        for kind, parameter in enclosing_parameters(body.function.declaration):
            if parameter == name:
                return Typed(builtin_type(kind))
        if name in ("warpSize", "INT_MAX", "INT32_MAX", "true", "false"):
            return Typed(INT32)
        owner = qualifier.rpartition("::")[2] or body.function.declaration.owner
        members = scope.members(owner, name) if owner else []
        return self._agreed(body, members or [each for each in scope.lookup(name) if not each.owner])

    def _agreed(self, body: Body, declarations: list[Declaration]) -> Typed:
        variables = [body.function.scope.variable(each) for each in declarations if each.kind == "variable"]
        return _if_alike(spelled_type(each.node.type if each.node else None, each) for each in variables)

    def launch_variable(self, body: Body, node: Node) -> tuple[str, str] | None:
        """(`blockIdx`, `x`) for `blockIdx.x`, and for HIP's `hipBlockIdx_x`."""
        if node.kind == "member" and node.children[0] not in body.declarations:
            name, axis = node.children[0].text, node.text
        else:
            name, _, axis = node.text.rpartition("_")
        if node.kind not in ("name", "member") or axis not in ("x", "y", "z"):
            return None
        if name not in self.words.block_indices and name not in self.words.thread_indices:
            return None
        plain = name.removeprefix("hip")
        return plain[0].lower() + plain[1:], axis

    def record(self, body: Body, node: Node) -> str:
        """The name of an object's class, or of the class that a pointer points to. Empty if not known."""
        if node.text == "this":
            return body.function.declaration.owner
        type = self.of(body, node)
        return type.written.last_name if type.written and not type.generic else ""

    def element(self, body: Body, container: Node) -> Typed:
        written = self.of(body, container).written
        if written and written.pointers:
            return spelled_type(written._replace(pointers=written.pointers - 1), body.function, body)
        if written and written.last_name in _SEQUENCES and written.arguments:
            return spelled_type(parse_type(written.arguments[0]), body.function, body)
        return Typed(INT64) if written and written.last_name in self.words.shape_types else NOT_KNOWN

    def _unary(self, body: Body, node: Node) -> Typed:
        operand = self.of(body, node.children[0])
        if node.text == "!":
            return Typed(INT32)
        if node.text == "&":
            written = operand.written or TypeRef("auto")
            return Typed(written=written._replace(pointers=written.pointers + 1))
        return operand

    def _binary(self, body: Body, node: Node) -> Typed:
        left, right = (self.of(body, part) for part in node.children)
        if node.text in SHIFTS:
            return Typed(common_type(left.integer, INT32)) if left.integer else NOT_KNOWN
        if node.text not in ARITHMETIC:
            return right if node.text == "," else Typed(INT32)
        if left.is_pointer and right.is_pointer:
            return Typed(INT64)
        return self.common(body, node.children)

    def common(self, body: Body, operands: Iterable[Node]) -> Typed:
        """The usual arithmetic conversions."""
        types = [self.of(body, operand) for operand in operands]
        if decisive := [type for type in types if type.is_pointer or type.floating]:
            return decisive[0]
        integers = [type.integer for type in types if type.integer]
        if integers and len(integers) == len(types):
            return Typed(reduce(common_type, integers, INT32))
        return next((type for type in types if type.generic), NOT_KNOWN)

    def _call(self, body: Body, call: Node) -> Typed:
        callee, arguments, name = call.children[0], call.call_arguments, call.text
        explicit = parse_type(callee.arguments[0]) if callee.arguments else None
        if callee.kind == "name" and MATH.fullmatch(callee.text):
            return FLOATING
        if is_extreme(call):
            return (
                spelled_type(explicit, body.function, body) if explicit else self.common(body, operands(call))
            )
        if callee.text.endswith("limits::max"):
            return spelled_type(explicit, body.function, body)
        if name == "abs" and len(arguments) == 1:
            return self.of(body, arguments[0])
        if callee.text == "std::accumulate" and len(arguments) > 2:
            return self.of(body, arguments[2])
        if explicit and (name in idioms.DATA_POINTERS or name in idioms.ALLOCATORS):
            return Typed(written=explicit._replace(pointers=explicit.pointers + 1))
        if callee.kind == "name" and (name == "dim3" or body.function.scope.has_record(name)):
            return Typed(written=TypeRef(callee.text, callee.arguments))
        if callees := self.callees(body, call):
            return _if_alike(spelled_type(each.returns, each) for each in callees)
        return self._accessor(body, call)

    def _accessor(self, body: Body, call: Node) -> Typed:
        """Of the frameworks and the standard library, whose headers need not be at hand."""
        meaning, is_method = self.words.accessors.get(call.text), call.children[0].kind == "member"
        if is_method and call.text in idioms.ONE_ITEM:
            return self.element(body, call.children[0].children[0])
        if meaning == "counts" or (meaning in ("dimensions", "strides") and call.call_arguments):
            return Typed(INT64)
        if meaning == "dimensions" and is_method:
            written = self.of(body, call.children[0].children[0]).written
            return Typed(UINT64) if written and written.name.startswith("std::") else NOT_KNOWN
        if meaning in ("shapes", "strides") and is_method:
            return Typed(INT64) if call.call_arguments else Typed(written=TypeRef("DDim"))
        return NOT_KNOWN

    def callees(self, body: Body, call: Node) -> list[Function]:
        """Empty for a method of an object whose class is not known, and for a call of a variable."""
        callee, scope = call.children[0], body.function.scope
        if callee.kind == "member":
            record = self.record(body, callee.children[0])
            return scope.callees(body.function, call, record) if record else []
        if callee.kind != "name" or callee in body.declarations:
            return []
        return scope.callees(body.function, call)


def spelled_type(written: TypeRef | None, where: Fragment, body: Body | None = None) -> Typed:
    """`body` holds the local aliases."""
    if written is None or (written.name == "auto" and not written.pointers):
        return NOT_KNOWN
    if body and (alias := body.aliases.get(written.name)) and alias.type:
        return spelled_type(alias.type._replace(pointers=alias.type.pointers + written.pointers), where)
    unbound = dict.fromkeys(name for _, name in enclosing_parameters(where.declaration))
    if written.pointers:
        return Typed(written=written, generic=written.name in unbound)
    if written.name.partition("::")[0] in unbound:
        return Typed(written=written, generic=True)
    integer = INT32._replace(bits=8) if written.name == "bool" else integer_type(written, where, unbound)
    return Typed(integer and IntType(*integer[:2]), written.name in _FLOATS, written)


def _if_alike(types: Iterable[Typed]) -> Typed:
    """A template parameter of another declaration means nothing here."""
    found = list(types)
    names = {(type.integer, type.written and (type.integer or type.written[:3])) for type in found}
    if len(names) != 1:
        return NOT_KNOWN
    written = found[0].written
    if found[0].generic:
        return Typed(written=written._replace(name="auto")) if written and written.pointers else NOT_KNOWN
    return found[0]


def is_class(body: Body, type: Typed) -> bool:
    """Whether it is seen to be a class, whose operators and conversions may tell integer types apart."""
    if not type.written or type.integer or type.floating or type.generic or type.is_pointer:
        return False
    name = type.written.last_name
    return body.function.scope.has_record(name) or bool(_NUMBER_CLASS.fullmatch(name))


def is_extreme(call: Node) -> bool:
    """Whether it is a `min` or a `max` of some values."""
    is_named = call.text in idioms.MINIMA or call.text in idioms.MAXIMA
    return call.kind == "call" and is_named and call.children[0].kind == "name" and len(operands(call)) > 1


def operands(call: Node) -> tuple[Node, ...]:
    """`a` and `b`, of `min(a, b)` and of `min({a, b})`."""
    arguments = call.call_arguments
    return arguments[0].children if len(arguments) == 1 and arguments[0].kind == "list" else arguments


def constant_value(body: Body, node: Node) -> int | None:
    """Of a literal, and of a constant that is declared with one."""
    if node.kind == "number":
        number = literal(node.text)
        return number.exact if isinstance(number, Number) else None
    if node.kind == "cast":
        return constant_value(body, node.children[0])
    if node.kind == "binary" and node.text in ("*", "<<"):
        left, right = (constant_value(body, part) for part in node.children)
        if left is None or right is None or not 0 <= right < 2**32:
            return None
        return left * right if node.text == "*" else left << min(right, 64)
    if node.kind != "name":
        return None
    if node in body.declarations:
        value = body.only_value(node)
        return constant_value(body, value) if value else None
    scope = body.function.scope
    found = [
        scope.variable(each).node
        for each in scope.lookup(node.text.rpartition("::")[2])
        if each.kind == "variable"
    ]
    values = [each.children[0] for each in found if each and each.children and each.type and each.type.const]
    numbers = {constant_value(body, each) if each.kind == "number" else None for each in values}
    return (
        min(filter(None, numbers), default=None)
        if len(values) == len(found) and None not in numbers
        else None
    )
