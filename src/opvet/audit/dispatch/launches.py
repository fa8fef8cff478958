"""The edits in a launcher: its size checks, and a choice between two launches."""

import re
from collections import defaultdict
from collections.abc import Callable

from opvet.audit.dispatch.checks import check_code, placed
from opvet.audit.dispatch.counts import CountFinder, LaunchCounts
from opvet.audit.dispatch.launcher import Launcher
from opvet.audit.dispatch.plan import Dispatch
from opvet.audit.dispatch.polynomial import Polynomial, largest
from opvet.audit.dispatch.templates import instance
from opvet.audit.widening.body import Body, encloses
from opvet.audit.widening.draft import Unsafe, blamed_on, bytes_of, line_break_at
from opvet.audit.widening.sight import CallSite
from opvet.source.function import Function
from opvet.source.syntax import Node

_END_OF_STATEMENT = re.compile(r"\s*;(?:[ \t]*//[^\r\n]*)?")


def write_launchers(plan: Dispatch, offset_sources: set[Node], size_check: str) -> None:
    launches: dict[Body, list[tuple[Function, Node]]] = defaultdict(list)
    for kernel in plan.kernels:
        if not (calls := plan.mentions(kernel).calls):
            raise Unsafe(f"no launch of `{kernel.name}` is in the audited files")
        for body, node in calls:
            if node.kind != "launch" or body.function.on_device or len(node.children[1].children) < 2:
                raise Unsafe(f"`{kernel.name}` is not launched from the host with a grid and a block")
            launches[body].append((kernel, node))
    on_host = [each.body for each in plan.interfaces.values() if each.body.function not in plan.device]
    for body in dict.fromkeys([*launches, *on_host]):
        with blamed_on(body.function):
            _write_launcher(Launcher(plan, body), launches[body], offset_sources, size_check)


def _write_launcher(
    launcher: Launcher, launches: list[tuple[Function, Node]], offset_sources: set[Node], size_check: str
) -> None:
    plan, body, function = launcher.plan, launcher.body, launcher.body.function
    if not body.is_whole:
        raise Unsafe(f"part of `{function.name}` was not parsed")
    if function.on_device:
        raise Unsafe(f"no size check can be put into `{function.name}`")
    counts = {node: CountFinder(launcher, node, kernel, offset_sources).find() for kernel, node in launches}
    required = [(node, bound, taker) for node in counts for bound, taker in counts[node].required]
    for interface in plan.interfaces.values():
        if interface.body is body:
            launch = next((each for each in body.ancestors(interface.value) if each in counts), None)
            statement = launch or body.statement(interface.value)
            if _is_conditional(body, interface.value, statement):
                raise Unsafe(f"no size check can be put before `{function.source(interface.value)}` alone")
            required += [
                (statement, each, interface.taker) for each in largest([launcher.value(interface.value)])
            ]
    checks = {each.before: check_code(launcher, each, size_check) for each in placed(launcher, required)}
    for kernel, node in launches:
        _write_choice(launcher, kernel, node, _condition(launcher, node, counts[node]), checks.pop(node, ""))
    for statement, code in checks.items():
        at = _start_of(function, statement)
        plan.draft.replace_bytes(function.file, (at, at), code + line_break_at(function.file, at))


def _is_conditional(body: Body, value: Node, statement: Node) -> bool:
    """Whether a statement may run without it. The code may then be testing the size itself."""
    around = (each for each in body.ancestors(value) if encloses(statement, each))
    return any(each.kind in ("if", "ternary", "for") or each.text in ("&&", "||") for each in around)


def _start_of(function: Function, statement: Node) -> int:
    """A declaration's node begins at its name, and a statement's leaves out its parentheses."""
    text = function.expanded.text
    start = max(text.rfind(mark, 0, statement.start) for mark in ";{}") + 1
    start += len(text[start : statement.start]) - len(text[start : statement.start].lstrip())
    at = bytes_of(function, start, start + 1)[0] if text[start] != "(" else -1
    before = function.file.code[:at].rstrip().rpartition("\n")[2]
    if (
        at < 0
        or re.match(r"\s*#\s*pragma", before)
        or re.search(r"\b(?:case|default)\b", text[start : statement.start])
    ):
        raise Unsafe(f"no size check can be put before line {function.site(statement).line}")
    return at


def _condition(launcher: Launcher, launch: Node, found: LaunchCounts) -> str:
    if not found.counts:
        raise Unsafe(f"`{launcher.body.function.name}` has no count to choose the index type by")
    room = sum(found.steps, Polynomial.number(0))
    for bound in (*found.counts, room):
        if not launcher.is_known_at(bound, launch):
            raise Unsafe(f"`{launcher.code(bound)}` is not in scope at the launch")
    most = launcher.greatest(found.counts)
    if found.factor > 1:
        most = (
            f"({most}) * {found.factor}"
            if len(found.counts) == 1 and "+" in most
            else f"{most} * {found.factor}"
        )
    added = f" + {launcher.code(room)}" if room.terms else ""
    return f"{most}{added} <= {launcher.int_max()}"


def _write_choice(launcher: Launcher, kernel: Function, launch: Node, condition: str, check: str) -> None:
    plan, body, function = launcher.plan, launcher.body, launcher.body.function
    file, around, callee = function.file, body.parents[launch], launch.children[0]
    start, end = bytes_of(function, launch.start, launch.end)
    name_start, name_end = bytes_of(function, callee.start, callee.end)
    semicolon = _END_OF_STATEMENT.match(file.written, end)
    is_statement = around.kind in ("block", "if", "for", "foreach")
    if not semicolon or not is_statement or file.directive_after(start) != file.directive_after(end):
        raise Unsafe(f"the launch of `{kernel.name}` is no plain statement")
    newline, indent = line_break_at(file, start), _indent_of(function)
    is_bare_in_macro = start < name_start and "HIP_KERNEL_NAME" not in file.code[start:name_start]

    def rewritten(read: Callable[[int, int], str]) -> str:
        def launched(index: str) -> str:
            name = instance(plan, kernel, CallSite(body, launch), index)
            name = f"HIP_KERNEL_NAME({name})" if is_bare_in_macro else name
            text = f"{read(start, name_start)}{name}{read(name_end, semicolon.end())}"
            return newline + indent + text.replace("\n", f"\n{indent}")

        choice = f"if ({condition}) {{{launched('int')}{newline}}} else {{{launched('int64_t')}{newline}}}"
        text = f"{check}{newline}{choice}" if check else choice
        if (around.kind, around.text) == ("block", "{"):
            return text
        return f"{{{newline}{text}".replace("\n", f"\n{indent}") + f"{newline}}}"

    plan.draft.rewrite(file, (start, semicolon.end()), rewritten)


def _indent_of(function: Function) -> str:
    """One level, as its body has it."""
    file, declaration = function.file, function.declaration
    first = re.compile(r"\n([ \t]*)\S").search(file.bare, declaration.body, declaration.end)
    outer = line_break_at(file, declaration.start).lstrip("\r\n")
    return (first[1].removeprefix(outer) if first else "") or "  "
