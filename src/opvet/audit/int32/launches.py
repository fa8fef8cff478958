"""Launching a kernel, and the limits of its grid."""

import re

from opvet.audit.int32 import callees
from opvet.audit.int32.bounds import SHORT_AXIS, Scale, Step
from opvet.audit.int32.conversions import describe
from opvet.audit.int32.frame import Frame, Launch
from opvet.audit.int32.hazards import LAUNCH, Hazard, Usage, can_be_large
from opvet.audit.int32.values import UNKNOWN, Items, Number, Thing, Value, constant
from opvet.source.function import Function
from opvet.source.integers import INT32, IntType
from opvet.source.syntax import EMPTY, Node

AXES = ("x", "y", "z")
_MINOR_AXIS = IntType(16, signed=False)  # CUDA allows 65,535 blocks along y and z
# These take a kernel, its grid, its block, and then its arguments in an array.
RUNTIME_LAUNCHES = frozenset(
    f"{runtime}Launch{kind}Kernel" for runtime in ("cuda", "hip") for kind in ("", "Cooperative")
)
# These are handed a kernel, and not its arguments.
_NO_LAUNCH = re.compile(r"Occupancy|Attribute|Func[GS]et|LaunchKernelExC$")
_GRID_NAME = re.compile(r"(?i)grid|blocks|block_?(?:num|count)|num_?block")


def launch(frame: Frame, node: Node) -> Value:
    kernel = _kernel_named(frame, node.children[0]) or node.children[0]
    node = Node("launch", kernel.text.rpartition("::")[2], (kernel, *node.children[1:]), node.start, node.end)
    parts = node.children[1].children
    grid, block = [*(frame.evaluate(part) for part in parts), UNKNOWN, UNKNOWN][:2]
    arguments = [frame.evaluate(argument) for argument in node.call_arguments]
    if parts:
        grid = checked_grid(frame, grid, parts[0], node)
    outer, most = frame.launch, Launch()
    frame.launch = Launch(
        _extents(frame, grid, most.blocks), _extents(frame, block, most.threads), _usual(grid)
    )
    callees.invoke(frame, node, frame.scope.callees(frame.function, node), arguments, UNKNOWN)
    frame.launch = outer
    return UNKNOWN


def checked_grid(frame: Frame, grid: Value, written: Node, launch: Node) -> Value:
    if isinstance(grid, Number):
        grid = dim3(frame, [grid], (written,))
    if isinstance(grid, Items):
        for extent in grid.values:
            frame.use(extent, Usage.COUNT, written)
        _check_minor_axes(frame, grid, launch)
    return grid


def as_launch(frame: Frame, call: Node) -> Node | None:
    """A project's own launcher, or its macro, is handed a kernel and ends with that kernel's arguments."""
    given = call.call_arguments
    for at, argument in enumerate(given[:-1][:6]):
        name = _kernel_named(frame, argument)
        if not name or not (kernels := _kernels(frame, name.text)) or _NO_LAUNCH.search(call.text):
            continue
        rest = given[at + 1 :]
        if count := max((each.arity[1] for each in kernels if each.arity[1] <= len(rest)), default=0):
            settings = Node("list", "(", _grid_and_block(frame, rest[:-count]), call.start, call.end)
            return Node("launch", "", (name, settings, *rest[-count:]), call.start, call.end)
    return None


def _kernels(frame: Frame, name: str) -> list[Function]:
    known = frame.walk.answers.kernels
    if name not in known:
        declarations = frame.scope.lookup(name.rpartition("::")[2])
        functions = [frame.scope.function(each) for each in declarations if each.kind == "function"]
        known[name] = [each for each in functions if each.is_kernel]
    return known[name]


def _grid_and_block(frame: Frame, settings: tuple[Node, ...]) -> tuple[Node, ...]:
    """Launchers order their settings as they like, so the grid is told by its name or its type."""
    if len(settings) >= 2:
        first, second = settings[:2]
        for grid, block in ((first, second), (second, first)):
            if _GRID_NAME.search(frame.function.source(grid)):
                return grid, block
        held = frame.variables.get(first.text)
        if first.text == "dim3" or (held and isinstance(held.value, Items) and held.value.places):
            return first, second
    return EMPTY, EMPTY


def _kernel_named(frame: Frame, node: Node) -> Node | None:
    """The function in `Scale<T>` or `&Scale<T>`, or in a variable that was set to it."""
    if node.kind == "cast" or (node.kind == "unary" and node.text == "&"):
        node = node.children[0]
    if node.kind != "name":
        return None
    if not (variable := frame.variables.get(node.text)):
        return node
    held = variable.value.closure if isinstance(variable.value, Thing) else None
    return held if held and held.kind == "name" else None


def dim3(frame: Frame, values: list[Value], parts: tuple[Node, ...]) -> Items:
    if len(values) == 1 and isinstance(values[0], Items):
        return values[0]
    if len(values) == 1 and not isinstance(values[0], Number):
        return Items((UNKNOWN, UNKNOWN, UNKNOWN))  # it may be a copy of another
    made = Items((constant(1),) * 3, (None,) * 3)
    for axis, value, part in zip(AXES, values, parts, strict=False):
        made = with_axis(frame, made, axis, value, part)
    return made


def with_axis(frame: Frame, grid: Items, axis: str, value: Value, node: Node) -> Items:
    values = [*grid.values, constant(1), constant(1), constant(1)][:3]
    places = [*grid.places, None, None, None][:3]
    at = AXES.index(axis)
    values[at], places[at] = value, Step(frame.function, node, axis)
    if axis == "x" and isinstance(value, Number) and value.type.bits == 64 and _is_whole_count(frame, value):
        message = f"{describe(value)} becomes a `dim3`, whose x holds at most 2^31 - 1"
        _raise(
            frame, Hazard(LAUNCH, frame.function, node, value, INT32, frame.function.source(node), message)
        )
    return Items(tuple(values), tuple(places))


def _is_whole_count(frame: Frame, value: Number) -> bool:
    is_count = len(value.atoms) > 2 or any(a.kind is Scale.COUNT and not a.over for a in value.atoms)
    is_seen = all(atom.kind >= Scale.DIMENSION for atom in value.atoms) and not value.hazards
    return (
        is_count and is_seen and value.usual > 2**28 and can_be_large(value) and frame.exceeds(value, INT32)
    )


def _check_minor_axes(frame: Frame, grid: Items, launch: Node) -> None:
    for value, place in list(zip(grid.values, grid.places, strict=False))[1:]:
        if (
            not place
            or not isinstance(value, Number)
            or not any(a.kind >= Scale.DIMENSION for a in value.atoms)
        ):
            continue
        where, node, axis = place
        if (
            value.usual > SHORT_AXIS
            and frame.upper(value) > _MINOR_AXIS.largest + 1
            and isinstance(where, Function)
        ):
            message = f"the grid's {axis} is {describe(value)}, and CUDA allows it 65,535 blocks"
            hazard = _raise(
                frame, Hazard(LAUNCH, where, node, value, _MINOR_AXIS, where.source(node), message)
            )
            hazard.note(frame.function, launch, "launched here")


def _raise(frame: Frame, hazard: Hazard) -> Hazard:
    hazard.proven, hazard.obstacle = True, "the kernel must loop over what a capped grid leaves"
    return frame.raise_hazard(hazard)


def _extents(frame: Frame, value: Value, most: tuple[float, ...]) -> tuple[float, ...]:
    if not isinstance(value, Number | Items):
        return most
    axes = [*(value.values if isinstance(value, Items) else (value,)), constant(1), constant(1), constant(1)]
    return tuple(
        min(frame.upper(axis), max(limit, 1024)) if isinstance(axis, Number) and _is_known(axis) else limit
        for axis, limit in zip(axes, most, strict=False)
    )


def _usual(grid: Value) -> tuple[float, ...]:
    """A grid over a tensor's rows or samples is as long as those are in practice."""
    axes = [*(grid.values if isinstance(grid, Items) else ()), UNKNOWN, UNKNOWN, UNKNOWN]
    return tuple(
        axis.usual if isinstance(axis, Number) and _is_named(axis) else otherwise
        for axis, otherwise in zip(axes, Launch().usual_blocks, strict=False)
    )


def _is_known(axis: Number) -> bool:
    return all(atom.kind is not Scale.VAGUE for atom in axis.atoms)


def _is_named(axis: Number) -> bool:
    return bool(axis.atoms) and all(atom.tensor or atom.axis_kind for atom in axis.atoms)
