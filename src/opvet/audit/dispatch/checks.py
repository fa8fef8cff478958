"""The size checks that make a launcher fail loudly where a value must keep its 32 bits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from opvet.audit.dispatch.launcher import Launcher
from opvet.audit.dispatch.polynomial import Polynomial, largest
from opvet.audit.widening.body import encloses
from opvet.audit.widening.draft import Unsafe
from opvet.source.function import FileScope
from opvet.source.lexer import occurrences
from opvet.source.syntax import Node

# Each project's own check, the best first.
_CHECKS = {
    "PADDLE_ENFORCE_LE_INT_MAX": "PADDLE_ENFORCE_LE_INT_MAX({size}, {label});",
    "PADDLE_ENFORCE_LE": "PADDLE_ENFORCE_LE({size}, {limit}, {errors}InvalidArgument({message}));",
    "PD_CHECK": "PD_CHECK({size} <= {limit}, {message});",
    "TORCH_CHECK": "TORCH_CHECK({size} <= {limit}, {message});",
    "GGML_ASSERT": "GGML_ASSERT({size} <= {limit});",
    "CHECK_LE": "CHECK_LE({size}, {limit});",
}
_BY_HEADER = {"paddle/extension.h": "PD_CHECK", "torch/": "TORCH_CHECK", "ATen/": "TORCH_CHECK"}
_THROW = "if ({size} > {limit}) throw std::overflow_error({message});"
_ERRORS = re.compile(r"(?:\w+::)*errors::(?=InvalidArgument\()")


@dataclass
class SizeCheck:
    before: Node  # the statement that it stands before
    bounds: list[Polynomial] = field(default_factory=list)
    takers: list[str] = field(default_factory=list)


def placed(launcher: Launcher, required: Iterable[tuple[Node, Polynomial, str]]) -> list[SizeCheck]:
    """As few checks as cover all that is required, each bound before its own statement or sooner."""
    checks: list[SizeCheck] = []
    for statement, bound, taker in sorted(required, key=lambda each: each[0].start):
        if launcher.surely_fits(bound):
            continue
        if not launcher.is_known_at(bound, statement):
            raise Unsafe(f"`{launcher.code(bound)}` must fit 32 bits, and cannot be checked before its use")
        earlier = [each for each in checks if _holds_until(launcher, each, bound, statement)]
        if any(bound.is_within(known) for each in earlier for known in each.bounds):
            continue
        shared = [each for each in earlier if _may_move_up(launcher, each, bound, statement)]
        if not shared:
            checks.append(SizeCheck(statement))
        check = shared[0] if shared else checks[-1]
        check.bounds = largest([*check.bounds, bound])
        check.takers += [] if taker in check.takers else [taker]
    return checks


def _holds_until(launcher: Launcher, check: SizeCheck, bound: Polynomial, statement: Node) -> bool:
    block = launcher.body.parents[check.before]
    is_on_the_way = (block.kind, block.text) == ("block", "{") and encloses(block, statement)
    return check.before is statement or (is_on_the_way and launcher.is_same_from(bound, check.before))


def _may_move_up(launcher: Launcher, check: SizeCheck, bound: Polynomial, statement: Node) -> bool:
    """A check must refuse no call that would not have met its statement. A dimension was cut in any case."""
    body = launcher.body
    if not launcher.is_known_at(bound, check.before):
        return False
    dimensions = {each.text for each in launcher.plan.dimensions if each in body.scope_ends}
    if len(bound.sizes) == 1 and bound.sizes <= dimensions:
        return True
    between = (each for each in body.function.nodes if check.before.start <= each.start < statement.start)
    leaves = any(each.kind in ("return", "jump") for each in between)
    return body.parents[check.before] is body.parents[statement] and not leaves


def check_code(launcher: Launcher, check: SizeCheck, configured: str) -> str:
    """`configured` is the project's `size-check` setting, if it has one."""
    function, draft = launcher.body.function, launcher.plan.draft
    size = launcher.greatest(check.bounds)
    if configured:
        return configured.replace("{}", size).rstrip("; ") + ";"
    pattern = _CHECKS.get(_own_check(function.scope), _THROW)
    macro = function.scope.macro("PADDLE_ENFORCE_LE_INT_MAX")
    if macro and macro.parameters and len(macro.parameters) == 1 and not macro.variadic:
        pattern = pattern.replace(", {label}", "")
    if pattern is _THROW:
        draft.include(function.file, "stdexcept")
    takers = ", ".join(re.sub(r"\[.*|[^\w .:]", "", each.replace("->", ".")) for each in check.takers)
    return pattern.format(
        size=size,
        limit=launcher.int_max() if "{limit}" in pattern else "",
        errors=_errors_namespace(function.scope),
        label=f'"the size for {takers}"',
        message=f'"A size exceeds INT_MAX, the 32-bit limit in {takers}."',
    )


def _own_check(scope: FileScope) -> str:
    """One that the file uses or can see."""
    for name in _CHECKS:
        if scope.macro(name) or any(occurrences(scope.file.code, name)):
            return name
    headers = [include.name for include in scope.file.includes]
    return next(
        (name for start, name in _BY_HEADER.items() if any(each.startswith(start) for each in headers)), ""
    )


def _errors_namespace(scope: FileScope) -> str:
    files = (scope.file, *map(scope.index.tree.file, sorted(scope.visible)))
    return next((found[0] for file in files if (found := _ERRORS.search(file.code))), "common::errors::")
