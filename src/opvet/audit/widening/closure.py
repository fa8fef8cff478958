"""Follow a widening to all that it reaches, and write its edits."""

from collections.abc import Iterator

from opvet.audit.widening import arguments, declarations, sources, uses
from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe, blamed_on
from opvet.audit.widening.plan import Widening
from opvet.audit.widening.types import is_extreme, operands
from opvet.source.syntax import Node

_MOST_PASSES = 40


def settle(plan: Widening) -> None:
    """Each pass starts its edits afresh, so the last has no cast that a later widening made needless."""
    for _ in range(_MOST_PASSES):
        plan.begin_pass()
        known = set(plan.variables)
        _mend_sources(plan)
        seen: set[Node] = set()
        for body, node in list(_changed(plan)):
            with blamed_on(body.function):
                uses.follow(plan, body, node, seen)
        if not plan.has_grown:
            _write(plan)
            return
        _run_ahead(plan, known)
    raise Unsafe("the values that follow from it are too many")


def _run_ahead(plan: Widening, known: set[Node]) -> None:
    """Follow only the new variables, and theirs, so that a chain does not take a whole pass for each link."""
    while fresh := [each for each in plan.variables if each not in known]:
        known.update(fresh)
        for declared in fresh:
            body, seen = plan.variables[declared][0], set[Node]()
            with blamed_on(body.function):
                for place in body.places(declared):
                    uses.follow(plan, body, place, seen)


def _mend_sources(plan: Widening) -> None:
    for declared, (body, change) in list(plan.variables.items()):
        if change.retyped:
            with blamed_on(body.function):
                _refuse_unseen_uses(body, declared)
                _widen_inseparable(plan, body, declared)
                sources.mend_stores(plan, body, declared, change.signed)
                if body.is_parameter(declared):
                    _mend_arguments(plan, body, declared, change.signed)
    for function, change in list(plan.results.items()):
        body = plan.sight.body(function)
        with blamed_on(function):
            if any(plan.change(*call) is None for call in plan.callers(function)):
                raise Unsafe(f"`{function.name}` may be called on an object whose class is not known")
            for node in function.nodes:
                if node.kind == "return" and node.children and not _is_in_lambda(body, node):
                    sources.mend_value(plan, body, node.children[0], change.signed, f"`{function.name}`")
    for field in list(plan.fields.values()):
        for body, place in field.places:
            sources.mend_field(plan, body, place)
    for node, body in list(plan.conversions.items()):
        signed = not plan.types.of(body, node).is_unsigned
        values = operands(node) if is_extreme(node) else () if node.kind == "call" else node.children
        with blamed_on(body.function):
            for value in values:
                sources.mend_value(plan, body, value, signed, "its cast")
    for node, body in sorted(plan.products.items(), key=lambda each: (each[0].start, -each[0].end)):
        with blamed_on(body.function):
            sources.compute_wide(plan, body, node, sources.sign_wanted(plan, body, node))
    for node, body in plan.sums.items():
        sources.promote_sum(plan, body, node)


def _is_in_lambda(body: Body, node: Node) -> bool:
    return any(each.kind == "lambda" for each in body.ancestors(node))


def _refuse_unseen_uses(body: Body, declared: Node) -> None:
    name, around = declared.text, body.parents.get(declared)
    if declared in body.redeclared:
        raise Unsafe(f"`{name}` is declared in more than one way")
    if around and around.kind == "lambda":
        raise Unsafe("a lambda's signature would have to change")
    is_shared = declared.type is not None and (declared.type.pointers or declared.type.reference)
    if is_shared and not body.is_parameter(declared):
        raise Unsafe(f"`{name}` is a reference, a pointer or an array")
    if (at := body.unseen_mention(declared)) is not None:
        line = body.function.site(at).line
        raise Unsafe(f"`{name}` is named on line {line}, where its type may matter, as in `sizeof`")


def _widen_inseparable(plan: Widening, body: Body, declared: Node) -> None:
    """As in `for (int i = 0, j = 1; ...)`."""
    together = declarations.declared_with(body, declared)
    if len(together) == 1 or declarations.can_be_split(body, declared):
        return
    for each in together:
        if each.type and (each.type.pointers or each.type.reference):
            raise Unsafe(f"`{declared.text}` is declared together with a pointer or an array")
        plan.widen(body, each)


def _mend_arguments(plan: Widening, body: Body, parameter: Node, signed: bool) -> None:
    function, written = body.function, parameter.type
    at = function.parameters.index(parameter)
    is_shared = written is not None and (written.pointers or (written.reference and not written.const))
    if is_shared and not arguments.is_result_parameter(plan, body, parameter):
        raise Unsafe(f"`{parameter.text}` is a reference, a pointer or an array")
    defaults = [each.parameters[at].children for each in plan.signatures[function].prototypes]
    if not signed and any(node.text.startswith(("-", "~")) for default in defaults for node in default):
        raise Unsafe(f"`{parameter.text}` is unsigned, and its default wraps around zero")
    for caller, call in plan.callers(function):
        if variable := arguments.shared_variable(caller, call, body, parameter) if is_shared else None:
            plan.widen(caller, variable)
        elif at < len(call.call_arguments):
            argument = call.call_arguments[at]
            if written and written.reference and _may_change_meanwhile(caller, argument):
                raise Unsafe(f"`{function.name}` takes `{caller.function.source(argument)}` by reference")
            sources.mend_value(plan, caller, argument, signed, f"`{parameter.text}`")


def _may_change_meanwhile(body: Body, argument: Node) -> bool:
    """A `const int&` is the argument itself or a copy of it, by the argument's type."""
    if argument.kind not in ("name", "member", "index", "unary"):
        return False
    declared = body.variable(argument)
    return not declared or not declared.type or declared.type.reference or len(body.stores(declared)) > 1


def _changed(plan: Widening) -> Iterator[tuple[Body, Node]]:
    """The innermost expressions that change."""
    for declared, (body, _) in plan.variables.items():
        yield from ((body, place) for place in body.places(declared))
    for field in plan.fields.values():
        yield from field.places
    for function in plan.results:
        yield from plan.callers(function)
    yield from ((body, node) for node, body in plan.conversions.items())
    yield from ((body, node) for node, (body, _, _) in plan.promoted.items())


def _write(plan: Widening) -> None:
    for body in plan.bodies():
        with blamed_on(body.function):
            if not body.is_whole:
                raise Unsafe(f"part of `{body.function.name}` was not parsed")
            if body.is_in_macro:
                raise Unsafe(f"`{body.function.name}` is written by a macro")
    for declared, (body, change) in plan.variables.items():
        if change.retyped:
            with blamed_on(body.function):
                declarations.retype_variable(plan, body, declared)
    for function in plan.results:
        with blamed_on(function):
            declarations.retype_result(plan, function)
    for variable, _ in plan.fields.values():
        if variable.node and (written := variable.node.type):
            plan.draft.replace(variable, written.start, written.end, "int64_t")
    for node, body in plan.conversions.items():
        with blamed_on(body.function):
            declarations.retype_conversion(plan, body, node)
    for node, (body, _, _) in plan.promoted.items():
        with blamed_on(body.function):
            declarations.write_promotion(plan, node)
    for body in plan.bodies():
        if not _has_fixed_width_types(body):
            plan.draft.include(body.function.file, "stdint.h")


def _has_fixed_width_types(body: Body) -> bool:
    """A file that leans only on standard headers may not have int64_t yet."""
    scope = body.function.scope
    if any("stdint" in name or "/" in name for name, _, _ in scope.file.includes):
        return True
    return any("int64_t" in scope.index.tree.file(path).code for path in (scope.file.path, *scope.visible))
