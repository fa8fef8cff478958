"""The most that a value in a kernel can be, in the terms of one launch."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from opvet.audit import idioms
from opvet.audit.dispatch.guards import bounds_of
from opvet.audit.dispatch.launcher import Launcher
from opvet.audit.dispatch.offsets import arguments_for, stores_through
from opvet.audit.dispatch.polynomial import Polynomial
from opvet.audit.widening.body import Body, Store, encloses
from opvet.audit.widening.types import constant_value, is_extreme, operands
from opvet.source.function import Function
from opvet.source.integers import enclosing_parameters, template_parameters
from opvet.source.syntax import Node

_MOST_TERMS = 40
_DEEPEST = 60


class Ceilings:
    """Each method gives None where no bound can be told."""

    def __init__(self, launcher: Launcher, launch: Node, kernel: Function) -> None:
        self._launcher, self._plan = launcher, launcher.plan
        self._launch, self._kernel = launch, kernel
        self._known: dict[Node, Polynomial | None] = {}
        self._depth = 0

    def of(self, body: Body, node: Node) -> Polynomial | None:
        if node not in self._known:
            self._known[node] = None  # for a value that feeds itself
            self._depth += 1
            found = self._find(body, node) if self._depth < _DEEPEST else None
            self._depth -= 1
            self._known[node] = found if found and len(found.terms) <= _MOST_TERMS else None
        return self._known[node]

    def _find(self, body: Body, node: Node) -> Polynomial | None:
        parts = node.children
        if exact := self._exact(body, node):
            return exact
        if builtin := self._plan.types.launch_variable(body, node):
            return self._extent(builtin[0] == "blockIdx", builtin[1]) - 1
        if declared := body.variable(node):
            return self._variable(body, node, declared)
        if node.kind == "cast" and self._plan.types.of(body, parts[0]).integer:
            return self.of(body, parts[0])
        if node.kind == "binary":
            return self._binary(body, node)
        if is_extreme(node) and node.text in idioms.MINIMA:
            ordered = sorted(operands(node), key=lambda each: not self._exact(body, each))
            return next(filter(None, (self.of(body, each) for each in ordered)), None)
        if node.kind == "ternary" or is_extreme(node):
            return _greatest(
                self.of(body, each) for each in (parts[1:] if node.kind == "ternary" else operands(node))
            )
        callees = self._plan.types.callees(body, node) if node.kind == "call" else []
        if not callees or callees[0] not in self._plan.device:
            return None
        results = [each.children[0] for each in callees[0].nodes if each.kind == "return" and each.children]
        return _greatest(self.of(self._plan.sight.body(callees[0]), each) for each in results)

    def _binary(self, body: Body, node: Node) -> Polynomial | None:
        first, second = node.children
        if node.text == "%":
            right = self.of(body, second)
            return right - 1 if right else self.of(body, first)
        if not (left := self.of(body, first)):
            return self.of(body, second) if node.text == "&" else None
        if node.text == "/":
            divisor = self._exact(body, second)
            return left.quotient(divisor) if divisor else left
        if node.text in ("-", ">>", "&"):
            return left - (constant_value(body, second) or 0) if node.text == "-" else left
        if node.text == "<<" and (places := constant_value(body, second)) in range(32):
            return left * Polynomial.number(1 << (places or 0))
        right = self.of(body, second) if node.text in ("+", "*") else None
        return right and (left + right if node.text == "+" else left * right)

    def _exact(self, body: Body, node: Node) -> Polynomial | None:
        """The value of what is the same in every thread."""
        declared, builtin = body.declarations.get(node), self._plan.types.launch_variable(body, node)
        if (number := constant_value(body, node)) is not None and (declared or node.kind != "name"):
            return Polynomial.number(number)
        if builtin:
            return self._extent(builtin[0] == "gridDim", builtin[1]) if "Dim" in builtin[0] else None
        if node.kind == "binary" and node.text == "*":
            left, right = (self._exact(body, part) for part in node.children)
            return left and right and left * right
        if source := body.only_value(node):
            return self._exact(body, source)
        if (
            declared
            and body.is_parameter(declared)
            and all(each.node is declared for each in body.stores(declared))
        ):
            return self._argument(body, declared)
        return self._constant(body, node) if node.kind == "name" and not declared else None

    def _argument(self, body: Body, parameter: Node) -> Polynomial | None:
        if not self._plan.types.of(body, parameter).integer:
            return None
        if body.function is self._kernel:
            given = self._launch.call_arguments[self._kernel.parameters.index(parameter) :]
            return self._launcher.value(given[0]) if given else None
        values = {self._exact(caller, argument) for caller, argument in self._arguments(body, parameter)}
        return values.pop() if len(values) == 1 else None

    def _arguments(self, body: Body, parameter: Node) -> list[tuple[Body, Node]]:
        given = arguments_for(self._plan, body, parameter)
        reached = self._plan.reach[self._kernel]
        return [each for each in given if each[0].function in reached and each[0] is not body]

    def _constant(self, body: Body, name: Node) -> Polynomial | None:
        """A template's parameter, or a constant outside any function."""
        own = [each for _, each in template_parameters(self._kernel.declaration)]
        spelled = dict(zip(own, self._launch.children[0].arguments, strict=False)).get(name.text)
        if body.function is self._kernel and spelled:
            if spelled.isdecimal():
                return Polynomial.number(int(spelled))
            return self._launcher.constant(spelled)
        if any(each == name.text for _, each in enclosing_parameters(body.function.declaration)):
            return None
        number = 64 if name.text == "warpSize" else constant_value(body, name)
        return None if number is None else Polynomial.number(number)

    def _extent(self, of_grid: bool, axis: str) -> Polynomial:
        launcher, setting = self._launcher, self._launch.children[1].children[0 if of_grid else 1]
        type, at = self._plan.types.of(launcher.body, setting), "xyz".index(axis)
        is_dim3 = self._plan.types.record(launcher.body, setting) == "dim3"
        if type.integer or (is_dim3 and setting.kind == "call" and len(setting.call_arguments) > 1):
            parts = (setting,) if type.integer else setting.call_arguments
            return launcher.value(parts[at]) if at < len(parts) else Polynomial.number(1)
        text = launcher.text(setting)
        return launcher.size(f"{text if is_dim3 else f'dim3({text})'}.{axis}", setting, is_wide=False)

    def _variable(self, body: Body, use: Node, declared: Node) -> Polynomial | None:
        for bound, is_strict in bounds_of(body, use):
            if found := self.of(body, bound):
                return found - int(is_strict)
        stores, has_first_value = _reaching(body, declared, use)
        through = list(stores_through(self._plan, body, declared))
        owned = [(body, each) for each in stores if each.operator != "&"]
        owned += [(inner, each) for inner, parameter in through for each in inner.stores(parameter)]
        # A call that is not followed may set it to anything.
        is_lent = sum(each.operator == "&" for each in body.stores(declared)) > len(through)
        if is_lent or any(each.operator not in ("=", "-=", "--", "/=", "%=") for _, each in owned):
            return None
        bounds = [self.of(owner, each.value) for owner, each in owned if each.operator == "=" and each.value]
        if body.is_parameter(declared) and has_first_value and body.function is self._kernel:
            bounds.append(self._argument(body, declared))
        elif body.is_parameter(declared) and has_first_value:
            bounds += [self.of(caller, argument) for caller, argument in self._arguments(body, declared)]
        return _greatest(bounds)


def _reaching(body: Body, declared: Node, use: Node) -> tuple[list[Store], bool]:
    """The stores whose value a use may see, and whether it may see what a parameter was given."""
    stores = body.stores(declared)
    blocks = {each for each in body.ancestors(use) if each.kind == "block"}
    certain = [
        each
        for each in stores
        if each.operator == "=" and each.node.end <= use.start and body.parents.get(each.node) in blocks
    ]
    last = max(certain, key=lambda each: each.node.start, default=None)
    start = last.node.start if last else -1
    loops = [each for each in body.ancestors(use) if each.kind in ("for", "foreach") and each.start > start]
    seen = [
        each
        for each in stores
        if (start <= each.node.start and each.node.end <= use.start)
        or any(encloses(loop, each.node) for loop in loops)
    ]
    return seen, last is None


def _greatest(bounds: Iterable[Polynomial | None]) -> Polynomial | None:
    found = list(bounds)
    known = [each for each in found if each]
    if not found or len(known) < len(found):
        return None
    # A first value such as 0 or -1 would only add a constant to the bound.
    sized = [each for each in known if each.sizes or any(times > 1 for _, times in each.terms)]
    return reduce(or_, sized or known)
