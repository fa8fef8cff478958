"""What one fix widens, and so which expressions change."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from opvet.audit import idioms
from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Draft, Unsafe
from opvet.audit.widening.fields import PlainField, field_named, plain_field
from opvet.audit.widening.sight import CallSite, Mentions, Sight
from opvet.audit.widening.signs import Signs
from opvet.audit.widening.types import (
    ARITHMETIC,
    SHIFTS,
    Typed,
    constant_value,
    is_extreme,
    operands,
    spelled_type,
)
from opvet.source.declarations import Declaration
from opvet.source.function import Function, VariableFragment
from opvet.source.integers import INT32
from opvet.source.syntax import Node

# A count that is divided by this fits 32 bits up to 2^38 elements, which no device holds.
SMALLEST_BLOCK = 128


class Change(NamedTuple):
    """What a fix does to an expression."""

    signed: bool  # afterwards
    large: bool = True  # False where its value still fits 32 bits, as `n % 32` does
    retyped: bool = True  # False where it had 64 bits already, and only its value can grow


class Promotion(Enum):
    """How an operation comes to be made in 64 bits."""

    CAST = auto()  # of an operand that is known to be an integer
    TIMES_ONE = auto()  # a product of unknown types, which may be floating, gets a 64-bit 1 as a factor


class Widening:
    """A plain fix. It only grows; `closure.settle` works out the rest from it, again and again."""

    follows_quotients = True  # whether a product that is then divided is widened too

    def __init__(self, sight: Sight) -> None:
        self.sight = sight
        self.types = sight.types
        self.signs = Signs(sight)
        self.variables: dict[Node, tuple[Body, Change]] = {}
        self.conversions: dict[Node, Body] = {}  # casts, and calls such as `min<int>`, that name a type
        self.products: dict[Node, Body] = {}
        self.sums: dict[Node, Body] = {}  # that wrap with no product in them
        self.results: dict[Function, Change] = {}
        self.fields: dict[Declaration, PlainField] = {}
        self.signatures: dict[Function, Mentions] = {}
        self.has_grown = False
        self.begin_pass()

    def begin_pass(self) -> None:
        self.has_grown = False
        self.draft = Draft()
        self.promoted: dict[Node, tuple[Body, Promotion, bool]] = {}  # with whether it becomes signed
        self._changes: dict[Node, Change | None] = {}

    # A dispatch differs in these.

    def spelling(self, function: Function, signed: bool) -> str:
        return "int64_t" if signed else "uint64_t"

    def cannot_follow(self, body: Body, value: Node, taker: str, reason: str) -> None:
        """A large value meets something that must keep its 32 bits."""
        raise Unsafe(reason)

    def mentions(self, function: Function) -> Mentions:
        """Raises Unsafe unless its signature may change."""
        return self.sight.mentions(function)

    def callers(self, function: Function) -> list[CallSite]:
        """The calls that reach the widened function."""
        return self.signatures[function].calls

    def is_kept_narrow(self, body: Body, argument: Node, callee: Function) -> bool:
        return False

    # Growing.

    def widen(self, body: Body, declared: Node, change: Change | None = None) -> None:
        """A local variable or a parameter, or what a parameter points to. `change` is for an `auto`."""
        if change is None:
            held = self.held(body, declared)
            if not held.integer:
                raise Unsafe(f"the type of `{declared.text}` is a template argument, or is not known")
            change = Change(not held.is_unsigned, retyped=not held.is_wide)
        known = self.variables.get(declared)
        if known is None or (change.large and not known[1].large):
            if change.retyped and body.is_parameter(declared):
                self._change_signature(body.function)
            self.variables[declared] = body, change
            self._grow()

    def widen_result(self, function: Function, signed: bool) -> None:
        if function not in self.results:
            self._change_signature(function)
            self.results[function] = Change(signed)
            self._grow()

    def widen_field(self, variable: VariableFragment) -> None:
        if variable.declaration not in self.fields:
            if spelled_type(variable.node.type if variable.node else None, variable).integer != INT32:
                raise Unsafe(f"the field `{variable.name}` is no plain `int`")
            self.fields[variable.declaration] = plain_field(self.sight, self.types, variable)
            self._grow()

    def widen_conversion(self, body: Body, node: Node) -> None:
        if node not in self.conversions:
            self.conversions[node] = body
            self._grow()

    def add_product(self, body: Body, node: Node) -> None:
        """An expression whose products are to be made in 64 bits."""
        if node.kind == "binary" and node not in self.products:
            self.products[node] = body
            self.has_grown = True

    def promote(self, body: Body, node: Node, how: Promotion, signed: bool) -> None:
        self.promoted[node] = body, how, signed
        for changed in (node, *body.ancestors(node)):
            self._changes.pop(changed, None)

    def _change_signature(self, function: Function) -> None:
        self.signatures[function] = self.mentions(function)

    def _grow(self) -> None:
        self.has_grown = True
        self._changes.clear()

    # Asking.

    def bodies(self) -> list[Body]:
        """Those in which something changes."""
        found = [body for body, _ in self.variables.values()]
        found += [*self.conversions.values(), *(body for body, _, _ in self.promoted.values())]
        found += [body for field in self.fields.values() for body, _ in field.places]
        for function in self.results:
            found += [self.sight.body(function), *(caller for caller, _ in self.callers(function))]
        return list(dict.fromkeys(found))

    def held(self, body: Body, declared: Node) -> Typed:
        """A variable's type, or for a pointer that of what it points to."""
        type = self.types.of(body, declared)
        return self.types.element(body, declared) if type.is_pointer else type

    def change(self, body: Body, node: Node) -> Change | None:
        if node not in self._changes:
            self._changes[node] = self._find_change(body, node)
        return self._changes[node]

    def is_large(self, body: Body, node: Node) -> bool:
        change = self.change(body, node)
        return change is not None and change.large

    def is_retyped(self, body: Body, node: Node) -> bool:
        change = self.change(body, node)
        return change is not None and change.retyped

    def has_64_bits(self, body: Body, node: Node) -> bool:
        """After the fix."""
        return self.change(body, node) is not None or self.types.of(body, node).is_wide

    def _find_change(self, body: Body, node: Node) -> Change | None:
        kind, parts = node.kind, node.children
        if node in self.promoted:
            return Change(self.promoted[node][2])
        if declared := body.variable(node):
            return self.variables[declared][1] if declared in self.variables else None
        if kind == "assign" or (kind == "unary" and node.text in ("-", "+", "~", "++", "--")):
            return self.change(body, parts[0])
        if kind == "member" and self.fields:
            return Change(signed=True) if field_named(self.types, body, node) in self.fields else None
        if kind == "binary":
            return self._binary(body, node)
        if kind == "ternary":
            return self._one_of(body, node, parts[1:], smallest=idioms.picks_smaller(node))
        if kind == "call":
            return self._call(body, node)
        if kind == "cast" or (kind == "list" and node.type and len(parts) == 1):
            type = self.types.of(body, node)
            if node in self.conversions:
                return Change(not type.is_unsigned)
            if type.is_wide and self.is_large(body, parts[0]):
                return Change(not type.is_unsigned, retyped=False)
        return None

    def _binary(self, body: Body, node: Node) -> Change | None:
        left, right = node.children
        if node.text == ",":
            return self.change(body, right)
        if node.text not in ARITHMETIC | SHIFTS:
            return None
        change = self._joined(body, node, (left,) if node.text in SHIFTS else (left, right))
        if change is None:
            return None
        size = constant_value(body, right)
        if node.text == "%":
            large = self._may_be_large(body, left) and self._may_be_large(body, right)
        elif node.text == "&":
            large = not any(self._is_mask(body, part) for part in node.children)
        elif node.text in ("/", ">>"):
            divisor = (size or 1) if node.text == "/" else 1 << min(max(size or 0, 0), 64)
            large = self.is_large(body, left) and divisor < SMALLEST_BLOCK
        elif node.text in ("*", "<<"):
            large = change.large or any(part.text in ("/", ">>") for part in node.children)
        else:
            large = change.large
        return change._replace(large=large)

    def _is_mask(self, body: Body, node: Node) -> bool:
        return not self._may_be_large(body, node) and node.kind != "unary"

    def _may_be_large(self, body: Body, node: Node) -> bool:
        if change := self.change(body, node):
            return change.large
        is_block = node.kind == "sizeof" or constant_value(body, node) is not None
        return not is_block and not self.types.of(body, node).is_narrow

    def _joined(self, body: Body, node: Node, parts: Sequence[Node]) -> Change | None:
        """The usual arithmetic conversions, afterwards. None where no integer comes of them."""
        changes = [self.change(body, part) for part in parts]
        before = self.types.of(body, node)
        if not any(changes) or before.floating or before.is_pointer:
            return None
        wide = [self.types.of(body, part) for part in parts if self.types.of(body, part).is_wide]
        signed = all(change.signed for change in changes if change) and not any(t.is_unsigned for t in wide)
        is_same = bool(wide) and signed != any(type.is_unsigned for type in wide)
        retyped = any(change.retyped for change in changes if change) and not is_same
        return Change(signed, any(change.large for change in changes if change), retyped)

    def _one_of(self, body: Body, node: Node, parts: Sequence[Node], *, smallest: bool) -> Change | None:
        change = self._joined(body, node, parts)
        if change and smallest:
            return change._replace(large=all(self._may_be_large(body, part) for part in parts))
        return change

    def _call(self, body: Body, call: Node) -> Change | None:
        if is_extreme(call):
            return self._extreme(body, call)
        if call in self.conversions:
            return Change(not self.types.of(body, call).is_unsigned)
        if call.text == "abs" and len(call.call_arguments) == 1:
            return self.change(body, call.call_arguments[0])
        if not self.results and not any(self.change(body, argument) for argument in call.call_arguments):
            return None
        callees = self.types.callees(body, call)
        if len(callees) == 1 and not call.children[0].arguments and is_formula(callees[0]):
            return self._joined(body, call, call.call_arguments)
        widened = next((each for each in callees if each in self.results), None)
        is_reached = widened and any(site.node is call for site in self.callers(widened))
        return self.results[widened] if widened and is_reached else None

    def _extreme(self, body: Body, call: Node) -> Change | None:
        parts, type = operands(call), self.types.of(body, call)
        change = self._one_of(body, call, parts, smallest=call.text in idioms.MINIMA)
        if call in self.conversions:
            large = call.text in idioms.MAXIMA or all(self._may_be_large(body, part) for part in parts)
            return Change(not type.is_unsigned, large)
        if not change or not call.children[0].arguments:
            return change
        return Change(not type.is_unsigned, change.large, type.is_narrow) if type.integer else None


def is_formula(function: Function) -> bool:
    """Whether it is a template like `CeilDiv`: one expression of its arguments, all in one deduced type."""
    template, statements = function.declaration.template, function.body.children
    if len(template) != 1 or len(statements) != 1 or statements[0].kind != "return":
        return False
    name = template[0].split()[-1]
    types = [function.returns, *(parameter.type for parameter in function.parameters)]
    if not all(type and type.name == name and not type.pointers for type in types):
        return False
    own = {parameter.text for parameter in function.parameters}
    return all(
        node.kind == "number" or node.text in own or (node.kind == "binary" and node.text in "+-*/")
        for node in list(statements[0].walk())[1:]
    )
