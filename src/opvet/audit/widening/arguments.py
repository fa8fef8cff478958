"""A widened value as an argument: of a call whose meaning is known, or of a function in sight."""

from collections.abc import Sequence

from opvet.audit import idioms
from opvet.audit.widening import formats, sources
from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.plan import Widening, is_formula
from opvet.audit.widening.types import MATH, Typed, is_extreme, operands, spelled_type
from opvet.audit.widening.use import Use
from opvet.source.function import Function
from opvet.source.integers import template_parameters
from opvet.source.syntax import Node, TypeRef, parse_type

_ANY_INTEGER = frozenset({"std::to_string", "std::abs", "abs", "dim3", "assert", "__builtin_expect"})
# The arguments of these that are counts of any integer type, by position.
_COUNTS = {"std::fill_n": 1, "std::copy_n": 1, "std::next": 1, "std::advance": 1, "thrust::fill_n": 2}


def passed(use: Use) -> None:
    plan, body, call = use.plan, use.body, use.parent
    callee, given = call.children[0], call.call_arguments
    if use.node not in given:
        raise Unsafe(f"`{use.spelled}` is called")
    required = idioms.requirement(call)
    if required and required.right and use.node in (required.left, required.right):
        compare(use, required.right if use.node is required.left else required.left, "==")
    elif is_extreme(call):
        extreme(use, call)
    elif (
        call in plan.conversions
        or _takes_any_integer(callee, given.index(use.node))
        or formats.printed(use, call)
    ):
        use.refuse_wrapped()
    elif callee.kind == "name" and body.function.scope.has_record(call.text):
        constructed(use, TypeRef(callee.text, callee.arguments), given)
    elif callees := plan.types.callees(body, call):
        _bind(use, call, callees, given)
    elif call.text in ("push_back", "emplace_back") and callee.kind == "member" and len(given) == 1:
        container = callee.children[0]
        use.store_in_fixed(plan.types.element(body, container), f"`{body.function.source(container)}`")
    elif call.text in plan.sight.words.wide_calls and callee not in body.declarations:
        use.refuse_wrapped()
    else:
        use.give_to_unknown(f"`{callee.text or body.function.source(callee)}`")


def _takes_any_integer(callee: Node, position: int) -> bool:
    name = callee.text
    return name in _ANY_INTEGER or bool(MATH.fullmatch(name)) or _COUNTS.get(name) == position


def compare(use: Use, other: Node, operator: str) -> None:
    use.refuse_wrapped()
    use.refuse_mixed_signs(other)
    if use.change.large and operator != "==":
        sources.follow_bound(use.plan, use.body, other)


def extreme(use: Use, call: Node) -> None:
    """`min` and `max` take values of one type."""
    plan, body, callee = use.plan, use.body, call.children[0]
    change, parts = plan.change(body, call), operands(call)
    use.refuse_wrapped()
    if change is None and callee.arguments:
        use.store_in_fixed(plan.types.of(body, call), f"`{body.function.source(callee)}`")
    if change is None or not change.retyped:
        return
    is_standard = callee.text.startswith("std::")
    for part in parts:
        type = plan.types.of(body, part)
        # `std::min` compiles only for two values of one type, so one that is known tells the other.
        is_told = is_standard and use.before.integer and not callee.arguments
        is_told = is_told or (not type.written and _is_cuda_overload(body, callee))
        if not type.integer and not is_told:
            raise Unsafe(f"the type of `{body.function.source(part)}` is not known")
        if part is not use.node and not is_standard:
            use.refuse_mixed_signs(part)
    wide = plan.spelling(body.function, change.signed)
    if body.function.scope.macro(callee.text):
        return
    if not is_standard and not _is_cuda_overload(body, callee) and not callee.arguments:
        raise Unsafe(f"`{callee.text}` is not known to take 64-bit values")
    unlike = [part for part in parts if not _has_type(plan, body, part, change.signed)]
    if callee.arguments or (is_standard and unlike):
        plan.draft.replace(body.function, callee.start, callee.end, f"{callee.text}<{wide}>")
    for part in unlike:
        if not (callee.arguments or is_standard) or (use.parent.kind == "list" and not change.signed):
            plan.draft.cast(body.function, part, wide)


def _is_cuda_overload(body: Body, callee: Node) -> bool:
    """CUDA's own `min` and `max` exist for every integer type, and for no mix of integer and float."""
    is_free = not [
        each for each in body.function.scope.lookup(callee.text) if not each.owner and not each.template
    ]
    return callee.text in ("min", "max") and (is_free or body.function.on_device)


def _has_type(plan: Widening, body: Body, node: Node, signed: bool) -> bool:
    """Whether it is sure to have the very type of a widened variable, also where that is an `int`."""
    change = plan.change(body, node)
    if not change or not change.retyped or change.signed != signed:
        return False
    before = plan.types.of(body, node)
    return before.is_narrow and before.is_unsigned != signed


def constructed(use: Use, written: TypeRef, given: Sequence[Node]) -> None:
    scope, name = use.body.function.scope, written.last_name
    if written.name == "std::vector" and use.node is given[0]:
        use.refuse_wrapped()
    elif constructors := scope.overloads(scope.members(name, name), len(given)):
        _bind(use, use.parent, constructors, given)
    else:
        use.give_to_unknown(f"a `{name}`")


def _bind(use: Use, call: Node, callees: list[Function], given: Sequence[Node]) -> None:
    body, at, callee = use.body, given.index(use.node), callees[0]
    if len(callees) == 1 and call.kind == "call" and not call.children[0].arguments and is_formula(callee):
        _formula(use, call)
        return
    types = [_parameter_type(body, call, each, at) for each in callees]
    type, taker = types[0], f"`{callee.name}`"
    if len({(each.integer, each.floating, each.written and each.written[2:5]) for each in types}) > 1:
        use.give_to_unknown(taker, "which has overloads for other types")
    elif not type.written or not (type.integer or type.floating):
        use.give_to_unknown(taker, "which takes its type as a template argument, or takes no integer")
    elif type.written.reference and not type.written.const:
        _share(use, callees, at, use.node)
    elif type.is_narrow and use.change.large and type.written.name != "bool":
        use.refuse_wrapped(unless=not type.is_unsigned)
        _widen_parameter(use, callee, at)
    else:
        use.store_in_fixed(type, taker)
        if type.is_narrow and call.text == "{":
            use.cast_back()


def _parameter_type(body: Body, call: Node, callee: Function, at: int) -> Typed:
    """With the template arguments that the call spells out."""
    if at >= len(callee.parameters):
        return Typed()
    written = callee.parameters[at].type
    names = [name for _, name in template_parameters(callee.declaration)]
    spelled = dict(zip(names, call.children[0].arguments if call.kind != "list" else (), strict=False))
    if written and written.name in spelled and not written.pointers:
        bound = spelled_type(parse_type(spelled[written.name]), body.function, body)
        return bound._replace(written=written, generic=True)
    return spelled_type(written, callee)


def _widen_parameter(use: Use, callee: Function, at: int) -> None:
    plan, declared = use.plan, callee.parameters[at]
    try:
        if plan.is_kept_narrow(use.body, use.node, callee):
            raise Unsafe(f"`{callee.name}` keeps `{declared.text}` in 32 bits")
        plan.widen(plan.sight.body(callee), declared)
    except Unsafe as obstacle:
        plan.cannot_follow(use.body, use.node, f"`{callee.name}`", str(obstacle))


def _formula(use: Use, call: Node) -> None:
    """All its arguments give one template parameter, so they must agree."""
    plan, body = use.plan, use.body
    if not use.change.retyped:
        return
    if not use.before.integer or use.before.is_unsigned:
        raise Unsafe(f"`{call.text}` takes its type from `{use.spelled}`, which may be unsigned")
    for argument in call.call_arguments:
        if not _has_type(plan, body, argument, signed=True):
            plan.draft.cast(body.function, argument, plan.spelling(body.function, True))


def address(use: Use) -> None:
    """`&n`, which may only be handed to a function in sight for it to set."""
    call = use.body.parents[use.parent]
    callees = use.plan.types.callees(use.body, call) if call.kind == "call" else []
    if not callees or use.parent not in call.call_arguments:
        raise Unsafe(f"the address of `{use.spelled}` is taken")
    _share(use, callees, call.call_arguments.index(use.parent), use.node)


def _share(use: Use, callees: list[Function], at: int, variable: Node) -> None:
    """The callee's parameter is this very variable, so the two must have one type."""
    if not use.change.retyped:
        return
    callee = callees[0]
    inner = use.plan.sight.body(callee)
    declared = callee.parameters[at] if at < len(callee.parameters) else None
    if not declared or not use.body.variable(variable) or not is_result_parameter(use.plan, inner, declared):
        raise Unsafe(f"`{callee.name}` takes `{use.spelled}` by reference or by its address")
    use.plan.widen(inner, declared)


def is_result_parameter(plan: Widening, body: Body, declared: Node) -> bool:
    """Whether it is an `int*` or an `int&` to which every call gives a local variable of its own."""
    if not body.is_parameter(declared) or not declared.type or declared.type.pointers > 1:
        return False
    if len(body.places(declared)) != len(body.uses[declared]) or not plan.held(body, declared).integer:
        return False
    calls = plan.sight.calls(body.function)
    return bool(calls) and all(shared_variable(caller, call, body, declared) for caller, call in calls)


def shared_variable(caller: Body, call: Node, callee: Body, parameter: Node) -> Node | None:
    """The caller's variable that a pointer or reference parameter stands for."""
    given = call.call_arguments[callee.function.parameters.index(parameter) :]
    if not given:
        return None
    argument = given[0]
    if parameter.type and parameter.type.pointers:
        if (argument.kind, argument.text) != ("unary", "&"):
            return None
        argument = argument.children[0]
    declared = caller.variable(argument) if argument.kind == "name" else None
    return declared if declared and declared.type and not declared.type.reference else None
