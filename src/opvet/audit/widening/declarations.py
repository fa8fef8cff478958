"""The edits that give a variable, a result or a conversion its new type."""

import re
from collections.abc import Callable
from itertools import pairwise

from opvet.audit.widening.body import Body, first_value
from opvet.audit.widening.draft import Unsafe, bytes_of, line_break_at
from opvet.audit.widening.loop_macros import macro_around, rewrite_loop
from opvet.audit.widening.plan import Promotion, Widening
from opvet.audit.widening.types import is_extreme
from opvet.source.function import Function
from opvet.source.syntax import Node, TypeRef

_NARROW_FUNCTOR = re.compile(r"(?<=multiplies<)[^<>]+(?=>)|(?<=plus<)[^<>]+(?=>)")
_SPECIFIERS = re.compile(r"(?:\b(?:const|constexpr|static|volatile|register)\s+)*$")


def declared_with(body: Body, declared: Node) -> list[Node]:
    """All of `int a, b;`, or else this one alone."""
    parent = body.parents.get(declared)
    is_list = parent is not None and (parent.kind, parent.text) == ("block", "")
    return list(parent.children) if parent and is_list else [declared]


def can_be_split(body: Body, declared: Node) -> bool:
    """Whether its declaration is a statement of a block, and not the start of a loop."""
    around = body.parents[body.parents[declared]]
    return around.kind == "block" and around.text in ("{", "case")


def retype_variable(plan: Widening, body: Body, declared: Node) -> None:
    function, written = body.function, declared.type
    change, together = plan.variables[declared][1], declared_with(body, declared)
    if written is None or written.array:
        raise Unsafe(f"`{declared.text}` is an array, or in shared memory")
    if written.name == "auto":
        if len(together) > 1:
            raise Unsafe(f"`{declared.text}` is one of several that share an `auto`")
        if not declared.children or plan.is_retyped(body, first_value(declared)):
            return
    wide = plan.spelling(function, change.signed)
    widened = [each in plan.variables and plan.variables[each][1].retyped for each in together]
    if all(widened):
        _retype(plan, function, written, wide)
    elif can_be_split(body, declared):
        _split(plan, function, written, together, widened, wide)
    if body.is_parameter(declared):
        at = function.parameters.index(declared)
        for prototype in plan.signatures[function].prototypes:
            _retype(plan, prototype, prototype.parameters[at].type, wide)


def _split(
    plan: Widening, function: Function, written: TypeRef, together: list[Node], widened: list[bool], wide: str
) -> None:
    """`int a, b, c;` becomes `int a, b; int64_t c;`, so that the others keep their type."""
    file = function.file
    type_start, type_end = bytes_of(function, written.start, written.end)
    spans = [bytes_of(function, each.start, each.end) for each in together]
    specifiers = _SPECIFIERS.search(file.code, max(type_start - 60, 0), type_start)
    between = [file.written[end:start].strip() for (_, end), (start, _) in pairwise(spans)]
    if not specifiers or set(between) != {","} or file.code[type_end : spans[0][0]].strip():
        raise Unsafe(f"`{together[0].text}` is one of several whose declaration cannot be split")
    types = [wide if each else file.written[type_start:type_end] for each in widened]

    def rewritten(read: Callable[[int, int], str]) -> str:
        text = f"{types[0]} {read(*spans[0])}"
        for (before, type), (earlier, span) in zip(pairwise(types), pairwise(spans), strict=True):
            restart = f";{line_break_at(file, type_start)}{specifiers[0]}{type} "
            text += (file.written[earlier[1] : span[0]] if type == before else restart) + read(*span)
        return text

    plan.draft.rewrite(file, (type_start, spans[-1][1]), rewritten)


def _retype(plan: Widening, function: Function, written: TypeRef | None, wide: str) -> None:
    if written is None:
        raise Unsafe(f"a declaration of `{function.name}` was not parsed")
    body = plan.sight.body(function)
    if macro := macro_around(body, written.start):
        rewrite_loop(plan, body, *macro)
    elif function.expanded.origin(written.start).use >= 0:
        raise Unsafe(f"a macro writes the type `{written.name}`")
    else:
        plan.draft.replace(function, written.start, written.end, wide)


def retype_result(plan: Widening, function: Function) -> None:
    wide = plan.spelling(function, plan.results[function].signed)
    for each in (function, *plan.signatures[function].prototypes):
        if "&" in each.head.partition(each.name)[0]:
            raise Unsafe(f"`{function.name}` returns a reference")
        _retype(plan, each, each.returns, wide)


def retype_conversion(plan: Widening, body: Body, node: Node) -> None:
    function, type = body.function, plan.types.of(body, node)
    wide = plan.spelling(function, not type.is_unsigned)
    if is_extreme(node):
        callee = node.children[0]
        plan.draft.replace(function, callee.start, callee.end, f"{callee.text}<{wide}>")
    elif node.kind == "call":
        _retype_accumulation(plan, body, node, wide)
    elif not node.type or not node.type.end:
        raise Unsafe("a cast's type cannot be told from its text")
    elif _is_needless(plan, body, node, wide):
        operand = bytes_of(function, node.children[0].start, node.children[0].end)
        plan.draft.rewrite(
            function.file, bytes_of(function, node.start, node.end), lambda read: read(*operand)
        )
    else:
        _retype(plan, function, node.type, wide)


def _is_needless(plan: Widening, body: Body, cast: Node, wide: str) -> bool:
    """Whether a cast would only repeat its operand's type, and can go without changing what binds to what."""
    operand, around = cast.children[0], body.parents[cast]
    before, change = plan.types.of(body, operand), plan.change(body, operand)
    is_signed = change.signed if change else before.is_wide and not before.is_unsigned
    is_whole_value = around.kind in ("decl", "assign") and (not around.type or around.type.name != "auto")
    return wide == "int64_t" and is_signed and is_whole_value


def _retype_accumulation(plan: Widening, body: Body, call: Node, wide: str) -> None:
    """`std::accumulate` computes in the type of its seed."""
    function, (_, _, seed, *operations) = body.function, call.call_arguments
    if not plan.types.of(body, seed).integer:
        raise Unsafe(f"the type of the seed `{function.source(seed)}` is not known")
    if plan.types.of(body, seed).is_narrow:
        plan.draft.cast(function, seed, wide)
    for operation in operations:
        if operation.kind != "call" or operation.text not in ("multiplies", "plus"):
            raise Unsafe("the operation that it accumulates with has types of its own")
        for functor in _NARROW_FUNCTOR.finditer(function.expanded.text, operation.start, operation.end):
            plan.draft.replace(function, *functor.span(), wide)


def write_promotion(plan: Widening, node: Node) -> None:
    body, how, signed = plan.promoted[node]
    function, wide = body.function, plan.spelling(body.function, signed)
    if macro := macro_around(body, node.start):
        rewrite_loop(plan, body, *macro)
        return
    inner = node.children[0] if node.kind == "cast" else None
    loses_nothing = inner and (inner.kind == "sizeof" or plan.types.of(body, inner).floating)
    if loses_nothing and signed and node.type and node.type.end:
        _retype(plan, function, node.type, wide)
        return
    if how is Promotion.CAST:
        plan.draft.cast(function, node, wide)
        return
    span = bytes_of(function, node.start, node.end)
    one = f"({wide})1" if function.path.endswith(".c") else f"{wide}{{1}}"
    plan.draft.rewrite(function.file, span, lambda read: f"{one} * {read(*span)}", one)
