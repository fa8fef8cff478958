"""The uses of a widened value that are known to be safe. Any other ends the fix."""

import re
from collections.abc import Callable

from opvet.audit.int32.conditions import COMPARISONS
from opvet.audit.widening import arguments
from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.fields import field_named
from opvet.audit.widening.floats import becomes_floating, follow_floating
from opvet.audit.widening.plan import Widening
from opvet.audit.widening.signs import mixes_bits
from opvet.audit.widening.types import SHIFTS, constant_value, is_class, is_extreme, spelled_type
from opvet.audit.widening.use import Use
from opvet.source.syntax import Node

_STREAM = re.compile(
    r"(?:std::)?(?:cout|cerr|clog)|ostream|o?stringstream|ofstream|[A-Z]*(?:LOG|CHECK)[A-Z_]*"
)
_OTHER_BASE = re.compile(r"\b(?:hex|oct|setbase)\b")
_WIDE_ITEMS = frozenset({"Resize", "make_ddim", "DDim", "IntArray", "empty", "zeros", "view", "reshape"})
_LONGEST_SHIFT = 12


def follow(plan: Widening, body: Body, node: Node, seen: set[Node]) -> None:
    """Check a changed expression's use, then that of each expression around it which changes too."""
    while node not in seen and (change := plan.change(body, node)) and node in body.parents:
        seen.add(node)
        use = Use(plan, body, node, body.parents[node], change)
        _USES.get(use.parent.kind, _unknown)(use)
        if change.large and becomes_floating(plan, body, node):
            follow_floating(plan, body, node, set())
        node = use.parent
        if node.kind == "list" and not node.type and is_extreme(body.parents[node]):
            node = body.parents[node]


def _unknown(use: Use) -> None:
    if use.parent.text != "new_declarator" and use.change.retyped:
        raise Unsafe(f"`{use.spelled}` is used in a way that is not known to be safe")


def _statement(use: Use) -> None:
    """Its value is dropped, or only tested."""


def _switch(use: Use) -> None:
    use.refuse_wrapped()


def _unary(use: Use) -> None:
    operator = use.parent.text
    if not use.change.retyped or operator in ("!", "+"):
        return
    if operator == "&":
        arguments.address(use)
    elif operator in ("++", "--"):
        _target(use)
    elif operator == "*" or not use.change.signed or use.before.is_unsigned:
        raise Unsafe(f"`{use.spelled}` is unsigned, and `{operator}` makes it wrap")


def _target(use: Use) -> None:
    if use.change.retyped and not use.body.variable(use.node) and use.node.kind != "member":
        raise Unsafe(f"`{use.spelled}` is assigned to, which needs its parts to keep one type")


def _binary(use: Use) -> None:
    plan, body, operator = use.plan, use.body, use.parent.text
    left, right = use.parent.children
    other = right if use.node is left else left
    if operator in ("&&", "||", ",") or plan.types.of(body, other).is_pointer:
        return
    if operator in SHIFTS and use.node is right and not plan.types.of(body, left).integer:
        _stream(use, left)
    elif is_class(body, plan.types.of(body, other)):
        use.give_to_unknown(f"an operator of `{body.function.source(other)}`")
    elif operator in COMPARISONS:
        arguments.compare(use, other, operator)
    elif not use.change.retyped or (operator in SHIFTS and use.node is right):
        return
    elif plan.types.of(body, other).floating:
        use.refuse_wrapped()
    elif operator in ("+", "-", "*"):
        _sum_or_product(use, other)
    elif operator in ("/", "%", ">>"):
        _quotient(use, other)
    else:
        _bits(use, other)


def _sum_or_product(use: Use, other: Node) -> None:
    plan, body, whole = use.plan, use.body, use.parent
    before, after = plan.types.of(body, whole), plan.change(body, whole)
    use.refuse_wrapped_operand(other)
    if plan.types.of(body, other).is_wide:
        use.refuse_wrapped()
    if after and after.retyped and not after.signed and plan.signs.may_be_negative(body, whole):
        raise Unsafe(f"`{body.function.source(whole)}` is unsigned, and may wrap around zero")
    can_wrap = not before.is_wide and (whole.text == "*" or not before.integer or before.is_unsigned)
    if can_wrap and mixes_bits(body, other, is_factor=whole.text == "*"):
        raise Unsafe(f"`{body.function.source(whole)}` looks like a hash, which is meant to wrap")
    if use.change.large and before.integer and not plan.has_64_bits(body, other):
        plan.add_product(body, other)


def _quotient(use: Use, other: Node) -> None:
    use.refuse_wrapped()
    if use.parent.text != ">>":
        use.refuse_mixed_signs(other)
    if use.change.large and other.text == "*" and use.plan.types.of(use.body, other).is_narrow:
        use.plan.add_product(use.body, other)


def _bits(use: Use, other: Node) -> None:
    plan, body, operator = use.plan, use.body, use.parent.text
    size, type = constant_value(body, other), plan.types.of(body, other)
    if operator == "<<":
        is_safe = size is not None and size <= _LONGEST_SHIFT
    else:
        # An unsigned mask such as `~3u` would clear the upper half.
        is_mask = operator == "&" and size is not None and 0 <= size < 2**24
        is_safe = is_mask or (
            operator == "&" and use.change.signed and type.is_narrow and not type.is_unsigned
        )
    if not is_safe:
        raise Unsafe(f"the bits of `{use.spelled}` are worked on with `{operator}`")
    use.refuse_wrapped()


def _stream(use: Use, left: Node) -> None:
    while left.kind == "binary" and left.text in SHIFTS:
        left = left.children[0]
    written = use.plan.types.of(use.body, left).written
    is_text = use.parent.text == "<<" and _STREAM.fullmatch(written.last_name if written else left.text)
    if (
        is_text
        and _OTHER_BASE.search(use.body.function.text)
        and use.plan.signs.may_be_negative(use.body, use.node)
    ):
        raise Unsafe(f"`{use.spelled}` may be negative, and may be printed in another base")
    if is_text:
        use.refuse_wrapped()
    else:
        use.give_to_unknown(f"`{use.body.function.source(left)}`")


def _ternary(use: Use) -> None:
    test, first, second = use.parent.children
    if use.node is test or not use.change.retyped:
        return
    other = second if use.node is first else first
    type = use.plan.types.of(use.body, other)
    if type.written and not (type.integer or type.floating):
        raise Unsafe(f"`{use.spelled}` shares its type with `{use.body.function.source(other)}`")
    use.refuse_wrapped()
    use.refuse_mixed_signs(other)


def _index(use: Use) -> None:
    base = use.parent.children[0]
    if use.node is base:
        raise Unsafe(f"`{use.spelled}` is used as an array")
    written = use.plan.types.of(use.body, base).written
    is_own_class = written and not written.pointers and use.plan.types.element(use.body, base).written is None
    if written and is_own_class and written.last_name not in use.plan.sight.words.shape_types:
        use.give_to_unknown(f"the subscript of a `{written.last_name}`")


def _assign(use: Use) -> None:
    plan, body, (target, _) = use.plan, use.body, use.parent.children
    if use.node is target:
        _target(use)
        return
    type = plan.types.of(body, target)
    if type.is_pointer:
        return
    if use.parent.text in ("/=", "%=", "&=", ">>=", "<<="):
        use.refuse_wrapped()
        use.refuse_mixed_signs(target)
    elif (declared := body.variable(target)) and _is_own(use, declared):
        use.store_in(declared)
    elif target.kind == "member" and plan.types.record(body, target.children[0]) == "dim3":
        use.refuse_wrapped()
    elif not (type.is_narrow and use.change.large and _widens_field(use, target)):
        # A constructor's `field{value}` reads as an assignment, and may not narrow.
        is_initializer = (
            target.kind == "member" and target.start == use.parent.start > target.children[0].start
        )
        use.store_in_fixed(type, f"`{body.function.source(target)}`", exactly=is_initializer)


def _widens_field(use: Use, target: Node) -> bool:
    field = field_named(use.plan.types, use.body, target)
    if not field or field.path != use.body.function.path or use.body.function.on_device:
        return False
    try:
        use.plan.widen_field(use.body.function.scope.variable(field))
    except Unsafe:
        return False
    return True


def _is_own(use: Use, declared: Node) -> bool:
    """Whether a variable is one value of this function, or of its callers, and not a tensor's memory."""
    written = declared.type
    if not written or not use.plan.held(use.body, declared).integer:
        return False
    if written.pointers or written.reference:
        return arguments.is_result_parameter(use.plan, use.body, declared)
    return not written.array


def _declaration(use: Use, declared: Node | None = None) -> None:
    plan, body, declared = use.plan, use.body, declared or use.parent
    written = declared.type
    if not written or declared.arguments or written.pointers or written.reference:
        if use.change.retyped:
            raise Unsafe(f"a reference is bound to `{use.spelled}`")
    elif written.name == "auto":
        use.refuse_wrapped()
        plan.widen(body, declared, use.change)
    elif plan.types.of(body, declared).integer:
        use.store_in(declared)
    elif written.name != "dim3":
        use.store_in_fixed(plan.types.of(body, declared), f"`{declared.text}`")


def _cast(use: Use) -> None:
    plan, body, cast = use.plan, use.body, use.parent
    type = plan.types.of(body, cast)
    if type.is_narrow and type.integer and type.integer.bits == 32 and use.change.large:
        plan.widen_conversion(body, cast)
    if type.is_narrow and cast not in plan.conversions:
        return  # the low bits are what they were
    if type.integer:
        use.refuse_wrapped(unless=type.is_narrow and not type.is_unsigned)
        return
    if is_class(body, type):
        use.give_to_unknown(f"a `{cast.type.name if cast.type else ''}`")
    if type.is_pointer and use.before.integer:
        raise Unsafe(f"`{use.spelled}` is cast to a pointer")
    use.refuse_wrapped()
    around = body.parents[cast]
    is_stored = (around.kind, around.text) == ("assign", "=") and around.children[0].kind in (
        "index",
        "unary",
    )
    if type.generic and not type.is_pointer and is_stored and use.change.large:
        use.cannot_follow(
            f"`{body.function.source(around.children[0].children[0])}`", "which may have 32 bits"
        )


def _list(use: Use) -> None:
    body, items = use.body, use.parent
    around = body.parents[items]
    is_braced = items.text == "{"
    written = items.type or (around.type if around.kind == "decl" else None)
    type = spelled_type(written, body.function, body)
    if is_extreme(around):
        arguments.extreme(use, around)
    elif around.kind == "launch" or (written and written.name == "dim3" and not is_braced):
        return  # CUDA refuses a grid that is too long
    elif len(items.children) == 1 and (type.integer or (written and written.name == "auto")):
        _single_value(use, around)
    elif not is_braced and written:
        arguments.constructed(use, written, items.children)
    elif _takes_wide_items(use, around):
        use.refuse_wrapped()
    elif use.change.retyped or use.change.large:
        use.give_to_unknown("a braced list", "which may not narrow")


def _single_value(use: Use, around: Node) -> None:
    """As in `int n(v)`, `int n{v}` and `int{v}`."""
    (_cast if use.parent.type else lambda use: _declaration(use, around))(use)
    is_followed = around in use.plan.variables or use.parent in use.plan.conversions
    target = use.plan.types.of(use.body, use.parent if use.parent.type else around)
    if use.parent.text == "{" and target.is_narrow and not is_followed:
        use.cast_back()
    elif use.parent.text == "{" and target.integer and target.integer.signed != use.change.signed:
        raise Unsafe(f"`{use.spelled}` stands in a braced list, which may not narrow")


def _takes_wide_items(use: Use, around: Node) -> bool:
    if not use.change.signed:
        return False
    if use.parent.type or around.kind == "decl":
        item = use.plan.types.element(use.body, use.parent if use.parent.type else around)
        is_shape = use.plan.types.record(use.body, use.parent if use.parent.type else around) in _WIDE_ITEMS
        return is_shape or (item.is_wide and not item.is_unsigned)
    return around.kind == "call" and around.text in _WIDE_ITEMS


def _return(use: Use) -> None:
    plan, body, function = use.plan, use.body, use.body.function
    lambda_ = next((each for each in body.ancestors(use.parent) if each.kind == "lambda"), None)
    written = lambda_.type if lambda_ else function.returns
    type = spelled_type(written, function)
    if written is None or written.name == "auto" or written.name.startswith("decltype"):
        use.give_to_unknown("a result whose type is deduced", "and must not change")
    elif lambda_ or not type.is_narrow or not use.change.large or written.name == "bool":
        use.store_in_fixed(type, "a lambda's result" if lambda_ else f"the result of `{function.name}`")
    else:
        use.refuse_wrapped(unless=not type.is_unsigned)
        plan.widen_result(function, not type.is_unsigned)


_USES: dict[str, Callable[[Use], None]] = {
    "block": _statement,
    "for": _statement,
    "if": _statement,
    "switch": _switch,
    "unary": _unary,
    "binary": _binary,
    "ternary": _ternary,
    "index": _index,
    "assign": _assign,
    "decl": _declaration,
    "cast": _cast,
    "list": _list,
    "return": _return,
    "call": arguments.passed,
    "launch": arguments.passed,
}
