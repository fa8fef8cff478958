"""A widening in which device code gets an index type, and what must keep 32 bits gets a check."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.plan import Widening
from opvet.audit.widening.sight import CallSite, Mentions, Sight
from opvet.source.function import Function
from opvet.source.lexer import words_in
from opvet.source.syntax import Node

_INDEX_TYPES = ("IndexT", "IndexType", "OffsetT", "KernelIndexT")


class Interface(NamedTuple):
    """A large value that goes into something with 32 bits."""

    body: Body
    value: Node
    taker: str  # in words


class Dispatch(Widening):
    follows_quotients = False  # no tensor's size bounds such a product, so no launcher could test for it

    def __init__(
        self,
        sight: Sight,
        kernels: Collection[Function],
        vetted_mentions: Callable[[Function], Mentions],
        frozen: Collection[Function],
        *,
        widens_dimensions: bool,
    ) -> None:
        """`frozen` functions are left as they are. Unless `widens_dimensions`, those are checked instead."""
        self.kernels = kernels
        self.widens_dimensions = widens_dimensions
        self.dimensions: set[Node] = set()  # launchers' variables that hold one
        self.narrow_arguments: dict[Node, Interface] = {}  # dimensions that a launch cuts to 32 bits
        self.other_products: set[Node] = set()  # widened though they are no offsets
        self._vetted_mentions = vetted_mentions
        self._frozen = frozen
        super().__init__(sight)
        self.reach = {kernel: self._reached_from(kernel) for kernel in kernels}
        self.device = list(dict.fromkeys(each for reached in self.reach.values() for each in reached))
        taken = {
            word
            for each in self.device
            for word in words_in(" ".join([each.text, *each.declaration.template]))
        }
        self.index_type = next((name for name in _INDEX_TYPES if name not in taken), "OpvetIndexT")

    def begin_pass(self) -> None:
        super().begin_pass()
        self.interfaces = dict(self.narrow_arguments)

    def _reached_from(self, kernel: Function) -> list[Function]:
        """The kernel, and the device functions below it that can become templates."""
        self.mentions(kernel)
        found = [kernel]
        for function in found:
            body = self.sight.body(function)
            for node in function.nodes:
                callees = self.types.callees(body, node) if node.kind == "call" else []
                if callees and callees[0] not in found and self._is_helper(callees[0]):
                    found.append(callees[0])
        return found

    def _is_helper(self, function: Function) -> bool:
        try:
            return function.on_device and not function.declaration.owner and bool(self.mentions(function))
        except Unsafe:
            return False

    def spelling(self, function: Function, signed: bool) -> str:
        if function not in self.device and not (function.on_device and not function.has_body):
            return super().spelling(function, signed)
        if signed:
            return self.index_type
        self.draft.include(function.file, "type_traits")
        return f"std::make_unsigned_t<{self.index_type}>"

    def cannot_follow(self, body: Body, value: Node, taker: str, reason: str) -> None:
        before = self.types.of(body, value)
        if before.is_narrow and before.is_unsigned and body.variable(value):
            raise Unsafe(reason)  # it is right up to 2^32, and a check would refuse half of that
        self.interfaces[value] = Interface(body, value, taker)

    def mentions(self, function: Function) -> Mentions:
        if function in self._frozen:
            raise Unsafe(f"`{function.name}` cannot take 64 bits")
        return self._vetted_mentions(function)

    def callers(self, function: Function) -> list[CallSite]:
        """Other kernels go on calling a helper's 32-bit instance, and a launch is handled by itself."""
        calls = self.mentions(function).calls
        if function in self.device and not function.is_kernel:
            return [call for call in calls if call.body.function in self.device]
        return calls

    def is_kept_narrow(self, body: Body, argument: Node, callee: Function) -> bool:
        if callee not in self.device:
            return callee.on_device or body.function in self.device
        if not callee.is_kernel:
            return body.function not in self.device
        return not self.widens_dimensions and body.variable(argument) in self.dimensions
