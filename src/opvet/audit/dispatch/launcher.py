"""A launcher's sizes: its expressions as polynomials, and polynomials as its code."""

import re

from opvet.audit.dispatch.effects import is_pure
from opvet.audit.dispatch.plan import Dispatch
from opvet.audit.dispatch.polynomial import Monomial, Polynomial
from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe, bytes_of
from opvet.audit.widening.types import constant_value
from opvet.source.lexer import bracket_end, flattened, words_in
from opvet.source.syntax import Node

_PRIMARY = frozenset({"name", "member", "call", "index", "cast", "number", "sizeof"})


class Launcher:
    def __init__(self, plan: Dispatch, body: Body) -> None:
        self.plan = plan
        self.body = body
        self._wide: set[str] = set()  # the sizes that are signed and have 64 bits
        self._may_be_size_t: set[str] = set()
        self._fitting: set[Polynomial] = set()  # the sizes that are an `int`, and stay one
        self._variables: dict[str, set[Node]] = {}  # those that each size names
        self._names: dict[Polynomial, str] = {}  # the 64-bit variable that holds a product

    def size(self, spelled: str, made_from: Node, *, is_wide: bool) -> Polynomial:
        """A size that is taken as it is written."""
        if is_wide:
            self._wide.add(spelled)
        named = (self.body.declarations.get(node) for node in made_from.walk())
        self._variables.setdefault(spelled, set()).update(filter(None, named))
        return Polynomial.size(spelled)

    def constant(self, spelled: str) -> Polynomial:
        """A template's argument, of any integer type."""
        size = spelled if spelled.isidentifier() else f"({spelled})"
        self._may_be_size_t.add(size)
        return Polynomial.size(size)

    def text(self, node: Node) -> str:
        """Its code, to be evaluated once more."""
        function = self.body.function
        if not is_pure(self.plan, self.body, node):
            raise Unsafe(f"`{function.source(node)}` may have an effect, and cannot be evaluated twice")
        text = flattened(self.plan.draft.text_inside(function.file, bytes_of(function, node.start, node.end)))
        return text if node.kind in _PRIMARY else f"({text})"

    def value(self, node: Node) -> Polynomial:
        plan, body = self.plan, self.body
        if node.kind == "number" and (number := constant_value(body, node)) is not None:
            return Polynomial.number(number)
        if node.kind == "cast" and plan.types.of(body, node.children[0]).integer:
            return self.value(node.children[0])
        if node.kind == "binary" and node.text in ("+", "*") and plan.types.of(body, node).integer:
            left, right = map(self.value, node.children)
            return left + right if node.text == "+" else left * right
        return self._expanded(node) or self.whole(node)

    def whole(self, node: Node) -> Polynomial:
        change, type = self.plan.change(self.body, node), self.plan.types.of(self.body, node)
        is_wide = (
            change.signed
            if change and node not in self.plan.promoted
            else type.is_wide and not type.is_unsigned
        )
        size = self.size(self.text(node), node, is_wide=is_wide)
        if not type.is_narrow or (change and not change.signed):
            self._may_be_size_t |= size.sizes
        if (
            type.is_narrow
            and not type.is_unsigned
            and not is_wide
            and not (change and change.large and node not in self.plan.promoted)
        ):
            self._fitting.add(size)
        return size

    def surely_fits(self, bound: Polynomial) -> bool:
        return bound in self._fitting

    def _expanded(self, name: Node) -> Polynomial | None:
        """A variable that is a product of others, so that a kernel's quotients can cancel its factors."""
        source = self.body.only_value(name)
        if not source or not any(each.text == "*" for each in source.walk()) or not self._is_steady(source):
            return None
        product = self.value(source)
        [spelled] = self.whole(name).sizes
        if spelled in self._wide:
            self._names.setdefault(product, spelled)
        return product

    def _is_steady(self, node: Node) -> bool:
        if node.kind == "cast" or (node.kind == "binary" and node.text in ("+", "*")):
            return all(map(self._is_steady, node.children))
        declared = self.body.declarations.get(node)
        is_set_once = declared is not None and all(
            each.node is declared for each in self.body.stores(declared)
        )
        return node.kind == "number" or (is_set_once and bool(self.plan.types.of(self.body, node).integer))

    def _sizes(self, bound: Polynomial) -> set[str]:
        return {self._names[bound]} if bound in self._names else bound.sizes

    def is_known_at(self, bound: Polynomial, statement: Node) -> bool:
        """Whether each variable in it is in scope before a statement, and is not hidden by another."""
        ends = self.body.scope_ends
        visible = {each.text: each for each in ends if each.end <= statement.start < ends[each]}
        # Two branches may each have a `grid`.
        named = {declared for size in self._sizes(bound) for declared in self._variables.get(size, ())}
        in_scope = [visible[each.text] for each in named if visible.get(each.text) in named]
        return len(in_scope) == len(named) and all(self._is_captured(each, statement) for each in in_scope)

    def _is_captured(self, declared: Node, statement: Node) -> bool:
        text = self.body.function.expanded.text
        for around in self.body.ancestors(statement):
            if around.kind == "lambda" and declared.start < around.start:
                captures = text[around.start : bracket_end(text, around.start)]
                if not re.match(r"\[\s*[&=]\s*[,\]]", captures) and declared.text not in words_in(captures):
                    return False
        return True

    def is_same_from(self, bound: Polynomial, statement: Node) -> bool:
        """Whether it is made of variables alone, and nothing sets one after a statement begins."""
        sizes = self._sizes(bound)
        named = (declared for size in sizes for declared in self._variables.get(size, ()))
        stores = (store for declared in named for store in self.body.stores(declared))
        return all(map(str.isidentifier, sizes)) and all(each.node.end <= statement.start for each in stores)

    def code(self, bound: Polynomial) -> str:
        """An expression of type int64_t."""
        if bound in self._names:
            return self._names[bound]
        terms = sorted(bound.terms, key=lambda term: (-len(term[0]), term))
        return " + ".join(self._term(factors, times) for factors, times in terms)

    def _term(self, factors: Monomial, times: int) -> str:
        if not factors:
            return str(times)
        if name := self._names.get(Polynomial.of({factors: 1})):
            factors = (name,)
        ordered = sorted(factors, key=lambda each: each not in self._wide)
        for at, factor in enumerate(ordered):
            # A `size_t` would make the product unsigned.
            if factor not in self._wide and (at == 0 or factor in self._may_be_size_t):
                ordered[at] = f"static_cast<int64_t>({_without_brackets(factor)})"
        return " * ".join(ordered if times == 1 else [*ordered, str(times)])

    def int_max(self) -> str:
        function = self.body.function
        has_macro = function.scope.macro("max") is not None
        self.plan.draft.include(function.file, "climits" if has_macro else "limits")
        return "INT_MAX" if has_macro else "std::numeric_limits<int>::max()"

    def greatest(self, bounds: list[Polynomial]) -> str:
        codes = [self.code(bound) for bound in bounds]
        if len(codes) == 1:
            return codes[0]
        self.plan.draft.include(self.body.function.file, "algorithm")
        return f"std::max<int64_t>({{{', '.join(codes)}}})"


def _without_brackets(code: str) -> str:
    return code[1:-1] if code.startswith("(") and bracket_end(code, 0) == len(code) else code
