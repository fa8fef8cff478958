"""Read a shape inference function for what each output's shape is made from.

The answer holds what may flow into the shape on any path, so the order of branches does not matter.
"""

from opvet.audit import idioms
from opvet.audit.empty.declared import is_output
from opvet.audit.empty.refusals import Definitions, is_meta_tensor
from opvet.audit.empty.values import ANY_AXIS, NOTHING, WHOLE, Extent, Extents
from opvet.audit.empty.vocabulary import SHAPE_COPIES
from opvet.source.function import Function
from opvet.source.syntax import Node

# An origin is an input's whole shape, one of its axes, or one of these marks.
CONSTANT = Extent("<a positive number>")
SETTING = Extent("<an attribute, or anything else that is not followed>")
OPEN = Extent("<0 or -1: the kernel decides>")
PADDED = Extent("<an attribute is added to an axis>")
MARKS = frozenset({CONSTANT, SETTING, OPEN, PADDED})

CUT = "cut"  # as an axis: a run of the input's axes, with some left out
_ITSELF = "tensor"  # as an axis: the tensor, and not its shape
_ADDS_ITEMS = frozenset({"push_back", "emplace_back", "insert", "assign", "resize"})
_DEEPEST = 6


class ShapeOrigins:
    """One inference function, read with the functions that it hands an output to."""

    def __init__(self, function: Function, definitions: Definitions) -> None:
        self._definitions = definitions
        self._variables: dict[str, Extents] = {}
        self._callers: list[Function] = []
        self._outputs = {
            p.text for p in function.parameters if is_meta_tensor(p) and p.type and is_output(p.type)
        }
        self.of_output: dict[str, Extents] = {}
        self.axes_read: set[Extent] = set()
        arguments = [
            frozenset({Extent(parameter.text, _ITSELF) if is_meta_tensor(parameter) else SETTING})
            for parameter in function.parameters
        ]
        self._enter(function, arguments)

    def _enter(self, function: Function, arguments: list[Extents]) -> None:
        outer = self._variables
        self._variables = {p.text: value for p, value in zip(function.parameters, arguments, strict=False)}
        self._callers.append(function)
        self._of(function.body)
        self._callers.pop()
        self._variables = outer

    def _of(self, node: Node) -> Extents:
        if node.kind == "name":
            return self._variables.get(node.text, frozenset({SETTING}))
        if node.kind == "number":
            return frozenset({OPEN if node.text == "0" or node.text.startswith("-") else CONSTANT})
        if node.kind == "call":
            return self._call(node)
        parts = [self._of(child) for child in node.children]
        origins = NOTHING.union(*parts)
        if node.kind == "decl":
            self._variables[node.text] = origins
        elif node.kind == "foreach":
            self._variables[node.children[0].text] = self._item(parts[1], node)
            self._of(node.children[2])
        elif node.kind == "assign":
            self._add(node.children[0], parts[1])
        elif node.kind == "index":
            return self._item(parts[0], node.children[1])
        elif node.kind == "ternary":
            return parts[1] | parts[2]
        elif node.kind == "unary" and node.text == "-":
            return frozenset({OPEN})
        elif node.kind == "binary" and node.text == "-" and node.children[0].text == "end":
            return _cut(parts[0])
        elif node.kind == "binary" and node.text == "+" and _is_padding(*parts):
            return origins | {PADDED}
        elif node.kind == "binary":
            return _computed(origins)
        return origins

    def _item(self, holder: Extents, subscript: Node) -> Extents:
        """An axis of a shape, or a tensor of a list."""
        axis = subscript.text if subscript.kind == "number" and len(holder) == 1 else ANY_AXIS
        found = frozenset(Extent(each.owner, axis) if _is_shape(each) else each for each in holder)
        self.axes_read |= found
        return found

    def _add(self, target: Node, origins: Extents) -> None:
        while target.kind != "name" and target.children:
            target = target.children[0]
        self._variables[target.text] = self._variables.get(target.text, NOTHING) | origins

    def _call(self, node: Node) -> Extents:
        callee, name = node.children[0], node.text
        arguments = [self._of(argument) for argument in node.call_arguments]
        given = NOTHING.union(*arguments)
        if callee.kind == "member":
            return self._method(node, self._of(callee.children[0]), given)
        if name in SHAPE_COPIES or name in idioms.SAME_VALUE:
            return given
        if name == "slice_ddim":
            return _cut(arguments[0])
        if name in idioms.MINIMA or name in idioms.MAXIMA:
            return _computed(given)
        if idioms.requirement(node):
            return NOTHING
        if outputs := self._outputs & _tensors(given):
            self._hand_over(node, arguments, outputs)
        result = _computed(given) | {SETTING}
        for written in node.call_arguments:
            if written.text in ("&", "data"):
                self._add(written, result)
        return result

    def _hand_over(self, call: Node, arguments: list[Extents], outputs: set[str]) -> None:
        callees = self._callers[-1].callees(call)
        callee = callees[0] if callees and callees[0].has_body else self._definitions(call.text)
        if callee and callee not in self._callers and len(self._callers) < _DEEPEST:
            self._enter(callee, arguments)
        else:
            self._shape(outputs, frozenset({SETTING}))

    def _method(self, call: Node, owner: Extents, given: Extents) -> Extents:
        name, holder = call.text, call.children[0].children[0]
        if name in ("set_dims", "share_dims", "share_meta"):
            shape = self._shapes(given)
            # For a list of outputs, the axis that was cut becomes the list's length and no output's size.
            if holder.kind == "index":
                shape = frozenset(each for each in shape if each.axis != CUT)
            self._shape(self._outputs & _tensors(owner), shape)
        elif name == "dims":
            return self._shapes(owner)
        elif name == "numel":
            return _computed(self._shapes(owner))
        elif name == "at" and call.call_arguments:
            return self._item(owner, call.call_arguments[0])
        elif name in ("erase", "pop_back"):
            self._add(holder, _cut(owner))
        elif name in _ADDS_ITEMS:
            self._add(holder, given)
        elif name != "size":
            return owner
        return NOTHING

    def _shapes(self, origins: Extents) -> Extents:
        """With each tensor replaced by its shape."""
        shapes = (self.of_output.get(name, {Extent(name)}) for name in _tensors(origins))
        return frozenset(each for each in origins if each.axis != _ITSELF).union(*shapes)

    def _shape(self, outputs: set[str], origins: Extents) -> None:
        for output in outputs:
            self.of_output[output] = self.of_output.get(output, NOTHING) | (origins or {CONSTANT})


def _tensors(origins: Extents) -> set[str]:
    return {each.owner for each in origins if each.axis == _ITSELF}


def _is_shape(origin: Extent) -> bool:
    return origin.axis in (WHOLE, CUT) and origin not in MARKS


def _cut(origins: Extents) -> Extents:
    return frozenset(Extent(each.owner, CUT) if _is_shape(each) else each for each in origins)


def _is_padding(left: Extents, right: Extents) -> bool:
    is_axis = bool(left - MARKS) and (not left & MARKS or PADDED in left)
    return is_axis and right == {SETTING}


def _computed(origins: Extents) -> Extents:
    """What arithmetic or an unknown function makes of these is no longer a copy of a shape."""
    blurred = (Extent(e.owner, ANY_AXIS) if _is_shape(e) or e.axis == _ITSELF else e for e in origins)
    return frozenset(blurred) - {PADDED}
