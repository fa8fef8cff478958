"""The edits that make a device function a template over its index type."""

from opvet.audit.dispatch.plan import Dispatch
from opvet.audit.widening.draft import Unsafe, blamed_on, bytes_of, line_break_at
from opvet.audit.widening.sight import CallSite, file_name
from opvet.source.function import Function
from opvet.source.heads import TEMPLATE_HEAD, angle_end


def templated(plan: Dispatch) -> list[Function]:
    """Those that change, and all on the way from a kernel to them."""
    changed = {body.function for body in plan.bodies()}
    found = [each for each in plan.device if each in changed or each.is_kernel]
    for function in found:
        if not function.is_kernel:
            callers = dict.fromkeys(call.body.function for call in plan.callers(function))
            found += [each for each in callers if each not in found]
    return found


def write_templates(plan: Dispatch) -> None:
    functions = templated(plan)
    for function in functions:
        with blamed_on(function):
            mentions = plan.mentions(function)
            for each in (function, *mentions.prototypes):
                _add_parameter(plan, each, is_last=_goes_last(plan, function))
            for call in mentions.calls:
                caller = call.body.function
                if function.path not in caller.scope.visible:
                    raise Unsafe(
                        f"{file_name(caller.path)} could not instantiate `{function.name}` as a template"
                    )
                if not function.is_kernel:
                    index = plan.index_type if caller in functions else "int"
                    span = bytes_of(caller, call.node.children[0].start, call.node.children[0].end)
                    plan.draft.replace_bytes(caller.file, span, instance(plan, function, call, index))


def _goes_last(plan: Dispatch, function: Function) -> bool:
    """The index type is spelled out at each call, so it must come before any parameter that is not."""
    own = function.declaration.template
    if any("=" in each or "..." in each for each in own):
        return False
    return all(len(call.node.children[0].arguments) == len(own) for call in plan.mentions(function).calls)


def _add_parameter(plan: Dispatch, function: Function, *, is_last: bool) -> None:
    file, start, parameter = function.file, function.declaration.start, f"typename {plan.index_type}"
    if not function.declaration.template:
        plan.draft.replace_bytes(file, (start, start), f"template <{parameter}>{line_break_at(file, start)}")
        return
    end = len(file.text[:start].rstrip())
    heads = TEMPLATE_HEAD.finditer(file.text, max(start - 2000, 0), start)
    head = next((each for each in heads if angle_end(file.text, each.end(), start) == end), None)
    if head is None or file.directive_after(head.start()) != file.directive_after(start):
        raise Unsafe(f"the template head of `{function.name}` is not a plain one")
    at = len(file.text[: end - 1].rstrip()) if is_last else head.end()
    plan.draft.replace_bytes(file, (at, at), f", {parameter}" if is_last else f"{parameter}, ")


def instance(plan: Dispatch, function: Function, call: CallSite, index: str) -> str:
    """The callee of a call or a launch, with this index type among its template arguments."""
    caller, callee = call.body.function, call.node.children[0]
    written = caller.file.written[slice(*bytes_of(caller, callee.start, callee.end))]
    name, _, rest = written.partition("<")
    given = rest.removesuffix(">").strip()
    if not given:
        return f"{name}<{index}>"
    return f"{name}<{given}, {index}>" if _goes_last(plan, function) else f"{name}<{index}, {given}>"
