"""One use of a changed value, and the ways in which it can end."""

from typing import NamedTuple

from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.plan import Change, Widening
from opvet.audit.widening.types import Typed
from opvet.source.syntax import Node


class Use(NamedTuple):
    plan: Widening
    body: Body
    node: Node
    parent: Node
    change: Change

    @property
    def spelled(self) -> str:
        return self.body.function.source(self.node)

    @property
    def before(self) -> Typed:
        return self.plan.types.of(self.body, self.node)

    def refuse_wrapped(self, *, unless: bool = False) -> None:
        """What wrapped around zero in 32 bits comes out the same only in a signed 32-bit place."""
        was_unsigned = self.change.retyped and self.before.is_unsigned
        if was_unsigned and not (unless and self.change.signed) and self._may_be_negative(self.node):
            raise Unsafe(f"`{self.spelled}` is unsigned, and may wrap around zero")

    def refuse_wrapped_operand(self, other: Node) -> None:
        """An unsigned operand that has wrapped would no longer wrap back, once the result has 64 bits."""
        type = self.plan.types.of(self.body, other)
        stays_narrow = type.is_narrow and not self.plan.change(self.body, other)
        if self.change.retyped and stays_narrow and type.is_unsigned and self._may_be_negative(other):
            raise Unsafe(f"`{self.body.function.source(other)}` is unsigned, and may wrap around zero")

    def refuse_mixed_signs(self, other: Node) -> None:
        """Beside an unsigned operand a negative `int` counts as huge. A 64-bit one would not."""
        type = self.plan.types.of(self.body, other)
        if not self.change.retyped or type.floating or type.generic or type.is_pointer:
            return
        self.refuse_wrapped_operand(other)
        was_signed = self.before.generic or (self.before.integer and not self.before.is_unsigned)
        pairs = []
        if not self.change.signed or not (was_signed or type.is_wide):
            pairs.append((other, self.node))
        if self.change.signed and not type.is_wide and (type.is_unsigned or not type.integer):
            pairs.append((self.node, other))
        for negative, beside in pairs:
            if self._may_be_negative(negative):
                source = self.body.function.source
                raise Unsafe(f"`{source(negative)}` may be negative, and `{source(beside)}` may be unsigned")

    def _may_be_negative(self, node: Node) -> bool:
        return self.plan.signs.may_be_negative(self.body, node)

    def store_in(self, declared: Node) -> None:
        """An integer variable, which follows if the value is large."""
        type = self.plan.held(self.body, declared)
        self.refuse_wrapped(unless=type.is_narrow and not type.is_unsigned)
        if self.change.large and type.integer and type.integer.bits >= 32:
            self.plan.widen(self.body, declared)

    def store_in_fixed(self, type: Typed, taker: str, *, exactly: bool = False) -> None:
        """Something whose type the fix cannot change. With `exactly`, even a small value must be cast."""
        if type.floating or type.is_wide or (type.generic and self.before.generic):
            self.refuse_wrapped()
        elif type.integer or type.generic:
            self.refuse_wrapped(unless=type.is_narrow)
            is_flag = type.written is not None and type.written.name == "bool"
            if self.change.large and not is_flag and (self.before.integer or not type.generic):
                self.cannot_follow(taker, "which has 32 bits" if type.integer else "which may have 32 bits")
            if exactly:
                self.cast_back()
        else:
            self.give_to_unknown(taker, "which may tell one integer type from another")

    def give_to_unknown(self, taker: str, why: str = "whose parameters are not known") -> None:
        """Only the very type that it had before is known to be safe there."""
        if not self.change.retyped:
            return
        if self.change.large:
            self.cannot_follow(taker, why)
        declared = self.body.variable(self.node)
        if declared and self.parent.kind == "call" and self._may_be_set_by_call(declared):
            raise Unsafe(f"{taker} may take `{self.spelled}` by reference")
        self.cast_back()

    def _may_be_set_by_call(self, declared: Node) -> bool:
        """A cast is no variable, so it compiles only where the argument is taken by value."""
        if declared.type and declared.type.const:
            return False
        callees = self.plan.types.callees(self.body, self.parent)
        types = [each.type for callee in callees for each in callee.parameters if each.text]
        has_reference = any(type and type.reference and not type.const for type in types)
        has_value = bool(declared.children) or self.body.is_parameter(declared)
        return has_reference or not has_value or self.parent.children[0].text.startswith("std::")

    def cannot_follow(self, taker: str, why: str) -> None:
        self.plan.cannot_follow(self.body, self.node, taker, f"`{self.spelled}` goes into {taker}, {why}")

    def cast_back(self) -> None:
        if not self.change.retyped:
            return
        if not self.before.is_narrow:
            raise Unsafe(f"`{self.spelled}` must keep its type, which is not known")
        self.plan.draft.cast(
            self.body.function, self.node, "unsigned int" if self.before.is_unsigned else "int"
        )
