"""What surely runs before a guard returns, and what the return skips.

The pass that finds defects notes what happens on any path. A fix needs what happens on every path.
"""

from collections.abc import Iterator

from opvet.audit import idioms
from opvet.audit.empty import declared, vocabulary
from opvet.source.branches import covers
from opvet.source.function import Function
from opvet.source.syntax import Node

_LOOPS = ("for", "foreach")
_COMPOUND = ("block", "if", "switch", "try", *_LOOPS)
# Methods that tell of a tensor without giving access to its elements.
_DESCRIPTIONS = frozenset({"numel", "dims", "shape", "dtype", "type", "place", "layout", "strides", "lod"})
# Calls that give all of a tensor's memory: `t->data<T>()`, and `Alloc<T>(t)` or Eigen's `Flatten(*t)`.
_MEMORY_OF_ARGUMENT = frozenset({"Alloc", "HostAlloc", "Flatten", "From"})
_OWN_MEMORY = (idioms.DATA_POINTERS | idioms.ALLOCATORS) - _MEMORY_OF_ARGUMENT
_CHANGES = ("Resize", "resize", "set_", "Share", "Reset", "clear")


class Surroundings:
    """One `if` of a function, whose branch returns."""

    def __init__(self, function: Function, guard: Node) -> None:
        self._function = function
        self._guard = guard
        self._path = _path_to(function.body, guard)
        self.branch = list(_flat(guard.children[1]))
        self.later = [node for node in function.nodes if node.start >= guard.children[1].end]

    @property
    def is_passed_once(self) -> bool:
        """Whether it is in no loop, and no `goto` can skip what stands before it."""
        jumps = any((node.kind, node.text) == ("jump", "goto") for node in self._function.nodes)
        return not jumps and all(node.kind in ("block", "if") and node.text != "case" for node in self._path)

    def before(self, tensor: str = "") -> list[Node]:
        """The statements that run before it in every build. Those under `if (tensor)` count too."""
        siblings = [child for node in self._path if node.kind == "block" for child in node.children]
        return [
            statement
            for sibling in siblings
            if sibling.end <= self._guard.start
            for statement in _flat(sibling, tensor)
            if covers([self._function.branches(statement)], self._function.branches(self._guard))
        ]

    def declarations(self, name: str) -> list[Node]:
        """Of a name that can be used in its condition."""
        return [node for node in (*self._function.parameters, *self.before()) if _declares(node, name)]

    def is_dereferenced(self, pointer: str) -> bool:
        """Whether the function would have failed before it, had the pointer been null."""
        simple = (each for each in self.before() if each.kind not in _COMPOUND)
        return any(_dereferences(statement, pointer) for statement in simple)

    def handles(self, tensor: str) -> set[str]:
        """The tensor, and the variables that surely stand for the whole of it."""
        nodes = self._function.nodes
        moved = {
            node.children[0].text for node in nodes if node.kind == "assign" or node.text in ("++", "--")
        }
        found = {tensor}
        for node in nodes:
            if node.kind == "decl" and node.children and _operand(node.children[0]) in found:
                found |= {node.text} - moved
        return found

    def _aliases(self, tensor: str) -> set[str]:
        """The tensor, and the variables that can lead to its elements."""
        found = {tensor}
        for node in self._function.nodes:
            if node.kind == "decl" and not _is_number(node) and _touches(node, found):
                found.add(node.text)
            elif node.kind == "assign" and _touches(node.children[1], found):
                found.add(node.children[0].text)
        return found

    def change_of_shape(self, tensor: str) -> Node | None:
        """A later call that resizes the tensor, or gives it other memory or metadata."""
        methods = (node for node in self.later if node.kind == "member" and node.text.startswith(_CHANGES))
        return next((node for node in methods if _operand(node.children[0]) == tensor), None)

    def work_without(self, output: str, sources: set[str]) -> Node | None:
        """A later statement that may write `output`, and takes nothing from these tensors."""
        aliases = self._aliases(output)
        driven = self._made_from(sources, aliases)

        def search(node: Node) -> Iterator[Node]:
            if node.end <= self._guard.children[1].end:
                return
            if node.kind in _LOOPS and any(_mentions(part, driven) for part in node.children[:-1]):
                return
            if node.kind in _COMPOUND:
                for child in node.children:
                    yield from search(child)
            elif _can_write(node) and _touches(node, aliases) and not _mentions(node, driven):
                yield node

        return next(search(self._function.body), None)

    def _made_from(self, tensors: set[str], excepted: set[str]) -> set[str]:
        """The tensors, and the variables that take their contents or their size from them."""
        found = set(tensors)
        for node in self._function.nodes:
            if node.kind == "decl" and _mentions(node, found):
                found.add(node.text)
            elif node.kind == "assign" and _mentions(node.children[1], found):
                found |= {_operand(node.children[0])} - excepted
            elif node.kind == "call" and node.text.startswith(_CHANGES) and _mentions(node, found):
                found |= {_operand(owner) for owner in node.children[0].children} - excepted
        return found


def allocates(statement: Node, handles: set[str]) -> bool:
    calls = (node for node in _evaluated(statement) if node.kind == "call")
    return any(call.text in idioms.ALLOCATORS and _operand(call) in handles for call in calls)


def clears(statement: Node, handles: set[str]) -> bool:
    """Whether it fills one of these with zeros."""
    if statement.kind == "assign":  # Eigen's `t.device(place) = t.constant(0)`
        target, value = statement.children
        owners = target.children[0].children if (target.kind, target.text) == ("call", "device") else ()
        return any(_operand(owner) in handles for owner in owners) and _is_zero_fill(value)
    return any(
        _is_zero_fill(call) and any(_operand(each) in handles for each in call.call_arguments)
        for call in _outermost_call(statement)
    )


def copies_into(statement: Node, handles: set[str]) -> bool:
    """Whether it copies a whole tensor into one of these."""
    return any(
        call.text in vocabulary.TENSOR_COPIES and _operand(call.children[-1]) in handles
        for call in _outermost_call(statement)
    )


def _outermost_call(statement: Node) -> list[Node]:
    """The call that a statement is, or whose status it keeps."""
    candidates = statement.children if statement.kind == "decl" else (statement,)
    return [node for node in candidates if node.kind == "call"]


def _is_zero_fill(call: Node) -> bool:
    if call.kind != "call":
        return False
    callee = call.children[0]
    name = callee.text if callee.kind == "call" else call.text  # a functor that is made on the spot
    return bool(vocabulary.ZERO_FILL.search(name)) and any(map(_is_zero, call.call_arguments))


def _is_zero(node: Node) -> bool:
    if node.kind == "cast" or (node.kind == "call" and len(node.children) == 2):
        return _is_zero(node.children[-1])
    return node.kind == "number" and not node.text.strip("0.fF")


def _operand(node: Node) -> str:
    """The variable that an argument passes whole, or "" if it is a part or something else."""
    if node.kind == "cast" or (node.kind == "unary" and node.text in ("*", "&")):
        return _operand(node.children[0]) if node.children else ""
    if node.kind == "call" and node.text in _OWN_MEMORY and node.children[0].kind == "member":
        return _operand(node.children[0].children[0])
    if node.kind == "call" and node.text in _MEMORY_OF_ARGUMENT and node.call_arguments:
        return _operand(node.call_arguments[0])
    return node.text if node.kind == "name" else ""


def _path_to(root: Node, target: Node) -> list[Node]:
    inner = next((child for child in root.children if target in child.walk()), None)
    return [root, *_path_to(inner, target)] if inner else []


def _flat(statement: Node, tensor: str = "") -> Iterator[Node]:
    """A statement or, if they surely run, those inside it."""
    last = statement.children[-1] if statement.children else statement
    if statement.kind == "block":
        inner = statement.children
    elif statement.kind == "if" and _is_null_test(statement.children[0], tensor):
        inner = statement.children[1:2]
    elif statement.kind == "call" and statement.text.isupper() and last.kind == "lambda":
        # A dispatch macro runs its lambda on the spot, up to any `return`.
        inner = () if any(node.kind == "return" for node in last.walk()) else last.children[-1:]
    else:
        yield statement
        return
    for each in inner:
        yield from _flat(each, tensor)


def _is_null_test(condition: Node, pointer: str) -> bool:
    """Whether it is `pointer` or `pointer != nullptr`."""
    if (condition.kind, condition.text) == ("binary", "!="):
        return {side.text for side in condition.children} == {pointer, "nullptr"}
    return condition.kind == "name" and condition.text == pointer


def _evaluated(node: Node) -> Iterator[Node]:
    """The parts of an expression that are evaluated whatever its values. A compound statement has none."""
    if node.kind not in (*_COMPOUND, "lambda"):
        yield node
        is_lazy = node.kind == "ternary" or (node.kind == "binary" and node.text in ("&&", "||"))
        for child in node.children[:1] if is_lazy else node.children:
            yield from _evaluated(child)


def _dereferences(statement: Node, pointer: str) -> bool:
    for node in _evaluated(statement):
        if node.kind == "call" and node.text in ("Alloc", "HostAlloc"):
            operands = node.call_arguments[:1]
        elif node.kind == "member" and node.text in _DESCRIPTIONS | _OWN_MEMORY:
            operands = node.children
        else:
            operands = node.children if (node.kind, node.text) == ("unary", "*") else ()
        if any((each.kind, each.text) == ("name", pointer) for each in operands):
            return True
    return False


def _declares(node: Node, name: str) -> bool:
    return node.kind == "decl" and node.text == name


def _is_number(declaration: Node) -> bool:
    return declaration.type is not None and declared.is_integer(declaration.type)


def _can_write(statement: Node) -> bool:
    """A declaration that keeps a call's status can. One that only names a view or a pointer cannot."""
    if statement.kind != "decl":
        return statement.kind != "name" and statement.text not in ("==", "!=")
    return _is_number(statement) or any(len(call.call_arguments) > 2 for call in _outermost_call(statement))


def _mentions(node: Node, names: set[str]) -> bool:
    return any(each.kind == "name" and each.text in names for each in node.walk())


def _touches(node: Node, names: set[str]) -> bool:
    """Whether it uses one of these for more than its description."""
    if node.kind == "member" and node.text in _DESCRIPTIONS:
        return False
    return node.text in names if node.kind == "name" else any(_touches(each, names) for each in node.children)
