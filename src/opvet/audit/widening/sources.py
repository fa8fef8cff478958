"""What is put into a widened variable must itself be computed in 64 bits, and keep its value."""

from collections.abc import Iterator

from opvet.audit.widening.body import Body, Store
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.plan import Promotion, Widening
from opvet.audit.widening.signs import mixes_bits
from opvet.audit.widening.types import constant_value, is_class, is_extreme, operands
from opvet.source.syntax import Node

_SUMS = ("+", "-")


def mend_stores(plan: Widening, body: Body, declared: Node, signed: bool) -> None:
    for store in body.stores(declared):
        if not signed:
            _refuse_wrapping(body, declared, store)
        if store.operator in ("^=", "|=", "&=", "<<="):
            raise Unsafe(f"the bits of `{declared.text}` are worked on with `{store.operator}`")
        if store.value and store.operator in ("=", "+=", "-=", "*="):
            mend_value(plan, body, store.value, signed, f"`{declared.text}`")
        elif store.value and not plan.types.of(body, store.value).integer:
            raise Unsafe(f"the type of `{body.function.source(store.value)}` is not known")
        elif store.value and plan.types.of(body, store.value).is_unsigned and signed:
            raise Unsafe(f"`{declared.text}` is divided by an unsigned number")
        if store.operator == "*=" and store.value and mixes_bits(body, store.value, is_factor=True):
            raise Unsafe(f"`{declared.text}` looks like a hash, which is meant to wrap")


def mend_field(plan: Widening, body: Body, place: Node) -> None:
    """Elsewhere a field is taken for a size, so it must be seen to be one."""
    parent = body.parents[place]
    is_set = parent.kind == "assign" and parent.children[0] is place
    if parent.text == "--" or (is_set and parent.text not in ("=", "+=", "*=")):
        raise Unsafe(f"the field `{place.text}` is changed with `{parent.text}`")
    if is_set and plan.signs.may_be_negative(body, parent.children[1]):
        raise Unsafe(f"the field `{place.text}` may be negative")
    if is_set:
        mend_value(plan, body, parent.children[1], True, f"`{place.text}`")


def _refuse_wrapping(body: Body, declared: Node, store: Store) -> None:
    feeds_itself = store.value is not None and any(
        node.text in ("*", "<<") and any(body.variable(part) is declared for part in node.walk())
        for node in store.value.walk()
    )
    if store.operator in ("-=", "--", "*=") or feeds_itself:
        raise Unsafe(f"`{declared.text}` is unsigned, and may be meant to wrap")


def mend_value(plan: Widening, body: Body, value: Node, signed: bool, target: str) -> None:
    """`target` names what takes the value, in words."""
    type, spelled = plan.types.of(body, value), body.function.source(value)
    if type.floating or type.generic:
        return
    if is_class(body, type):
        raise Unsafe(f"`{spelled}` is an object, which may convert to each integer type in its own way")
    if not signed and plan.signs.may_be_negative(body, value):
        raise Unsafe(f"{target} is unsigned, and `{spelled}` may wrap around zero")
    compute_wide(plan, body, value, signed)
    _widen_thread_indices(plan, body, value)
    if type.is_wide or (type.integer and not type.is_unsigned) or plan.change(body, value):
        return
    # A wrapped unsigned value comes out right in an `int`, and wrong in 64 bits.
    if type.integer and not plan.signs.may_be_negative(body, value):
        return
    if value.kind == "binary" and value.text in _SUMS and "-" in spelled:
        if not _promote_first(plan, body, value, signed):
            raise Unsafe(f"the type of `{spelled}` is not known, and may be unsigned")
    elif type.integer:
        raise Unsafe(f"`{spelled}` is unsigned, and may have wrapped around zero")


def compute_wide(plan: Widening, body: Body, node: Node, signed: bool | None = None) -> None:
    """Make every product of an expression in 64 bits. With no `signed`, an operand keeps its own sign."""
    type = plan.types.of(body, node)
    if node.kind == "ternary":
        parts = node.children[1:]
    elif is_extreme(node):
        parts = operands(node)
    elif node.kind == "binary" and node.text in ("+", "-", "*"):
        parts = node.children
    elif node.kind == "binary" and (node.text == "<<" or (node.text == "/" and plan.follows_quotients)):
        parts = node.children[:1]
    else:
        return
    for part in parts:
        compute_wide(plan, body, part, signed)
    is_product = node.kind == "binary" and node.text in ("*", "<<")
    if is_product and not (type.floating or type.generic) and not _is_small(plan, body, node):
        promote_product(plan, body, node, signed)


def sign_wanted(plan: Widening, body: Body, node: Node) -> bool | None:
    """Whether the variable that an expression ends in is signed, if it ends in one."""
    for parent in body.ancestors(node):
        if parent.kind in ("decl", "assign"):
            type = plan.types.of(body, parent)
            return not type.is_unsigned if type.integer else None
        if parent.kind not in ("binary", "ternary"):
            break
    return None


def promote_sum(plan: Widening, body: Body, node: Node) -> None:
    if not plan.has_64_bits(body, node) and not _promote_first(plan, body, node, None):
        raise Unsafe(f"the type of `{body.function.source(node)}` is not known")


def _is_small(plan: Widening, body: Body, product: Node) -> bool:
    """A product of constants and of places in a block, or a thread's place along the short y or z."""
    builtins = [plan.types.launch_variable(body, node) or ("", "") for node in product.children]
    if any(name == "blockDim" for name, _ in builtins) and any(
        axis in ("y", "z") for name, axis in builtins if name in ("blockIdx", "gridDim")
    ):
        return True
    return all(
        node.kind == "binary"
        or constant_value(body, node) is not None
        or (plan.types.launch_variable(body, node) or ("",))[0] in ("threadIdx", "blockDim")
        for node in _terms(product)
    )


def _terms(node: Node) -> list[Node]:
    return (
        [node, *(term for part in node.children for term in _terms(part))]
        if node.kind == "binary"
        else [node]
    )


def promote_product(plan: Widening, body: Body, product: Node, signed: bool | None) -> None:
    parts = product.children[: 1 if product.text == "<<" else 2]
    if any(plan.has_64_bits(body, part) for part in parts) or _promote_first(plan, body, product, signed):
        return
    if product.text != "*":
        raise Unsafe(f"the type of `{body.function.source(product)}` is not known")
    plan.promote(body, product, Promotion.TIMES_ONE, signed is not False)


def _promote_first(plan: Widening, body: Body, operation: Node, signed: bool | None) -> bool:
    """Cast an operand that is known to be an integer, so that the operation is made in 64 bits."""
    left, right = operation.children
    if left.kind == "binary" and left.text in _SUMS and _promote_first(plan, body, left, signed):
        return True
    candidates = (
        (left,)
        if operation.text == "<<"
        else sorted((left, right), key=lambda each: each.kind in ("number", "cast"))
    )
    for operand in candidates:
        type = plan.types.of(body, operand)
        if type.is_narrow and not (type.is_unsigned and plan.signs.may_be_negative(body, operand)):
            if signed is None:
                signed = not type.is_unsigned or plan.types.launch_variable(body, operand) is not None
            plan.promote(body, operand, Promotion.CAST, signed)
            return True
    return False


def is_thread_index(plan: Widening, body: Body, node: Node) -> bool:
    """Whether it grows with the whole grid: it has a product with a block's index, or the number of them."""
    known, node = plan.sight.thread_indices, body.variable(node) or node
    if node not in known:
        known[node] = False  # for a value that feeds itself
        known[node] = any(is_thread_index(plan, *each) for each in _origins(plan, body, node)) or (
            node.kind == "binary"
            and node.text in ("*", "<<")
            and any(_is_block(plan, body, part) for part in node.children)
        )
    return known[node]


def _origins(plan: Widening, body: Body, node: Node) -> Iterator[tuple[Body, Node]]:
    """The values that one is made from, without being made smaller."""
    if node.kind == "decl":
        yield from ((body, each.value) for each in body.stores(node) if each.value)
    elif node.kind == "cast" or (node.kind == "binary" and node.text in ("+", "-", "*")):
        yield from ((body, part) for part in node.children)
    elif node.kind == "call":
        for callee in plan.types.callees(body, node)[:1]:
            if callee.on_device:
                results = (each for each in callee.nodes if each.kind == "return" and each.children)
                yield from ((plan.sight.body(callee), each.children[0]) for each in results)


def _is_block(plan: Widening, body: Body, node: Node) -> bool:
    if value := body.only_value(node):
        return _is_block(plan, body, value)
    return plan.types.launch_variable(body, node) in (("blockIdx", "x"), ("gridDim", "x"))


def _widen_thread_indices(plan: Widening, body: Body, value: Node) -> None:
    """`tid` and `step`, in `for (int i = tid; i < n; i += step)`."""
    for term in _terms(value):
        if not plan.types.of(body, term).is_narrow or not is_thread_index(plan, body, term):
            continue
        if declared := body.variable(term):
            plan.widen(body, declared)
        elif term.kind == "call":
            plan.widen_result(plan.types.callees(body, term)[0], not plan.types.of(body, term).is_unsigned)


def follow_bound(plan: Widening, body: Body, counter: Node) -> None:
    """What is compared with a large value must be able to reach it, if it counts or is a thread's index."""
    if counter.kind == "binary" and is_thread_index(plan, body, counter):
        plan.add_product(body, counter)
    for term in _terms(counter):
        moves = term.kind == "unary" and term.text == "++"
        declared = body.variable(term.children[0] if moves else term)
        if not declared:
            continue
        if plan.held(body, declared).is_wide:
            _widen_copies(plan, body, declared)
        elif plan.held(body, declared).is_narrow and (
            is_thread_index(plan, body, term)
            or any(each.operator in ("++", "+=") for each in body.stores(declared))
        ):
            plan.widen(body, declared)


def _widen_copies(plan: Widening, body: Body, counter: Node) -> None:
    """Paddle's and ATen's loop macros count in 64 bits, and copy the count into the user's variable."""
    for use in body.uses[counter]:
        parent = body.parents[use]
        copy = body.variable(parent.children[0]) if (parent.kind, parent.text) == ("assign", "=") else None
        if copy and copy is not counter and plan.held(body, copy).is_narrow:
            plan.widen(body, copy)
