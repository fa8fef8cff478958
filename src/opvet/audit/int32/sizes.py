"""Where sizes come from: a tensor's accessors, and the lists that they give."""

import math
import re
from dataclasses import replace

from opvet.audit import idioms
from opvet.audit.int32 import records
from opvet.audit.int32.bounds import (
    INT32_MAX,
    ROW_LENGTH,
    ROWS,
    TABLE,
    TYPICAL,
    UNBOUNDED,
    USUAL,
    WHOLE_TENSOR,
    Atom,
    AxisKind,
    Fact,
    Scale,
    Step,
)
from opvet.audit.int32.conversions import describe
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import NARROWING, Hazard, Slot
from opvet.audit.int32.values import NOTHING_KNOWN, Items, Number, Outlook, Shape, Thing, Truth, Value, vague
from opvet.source.integers import INT32, INT64, UINT64, IntType
from opvet.source.lexer import occurrences
from opvet.source.syntax import Node, parse_type

_RANK = 9.0
_ASKS_A_TENSOR = re.compile(r"(?:\.|->)(?:(?:shape|ndim|strides)\(|(?:template )?\w*data\w*<\w+>\()")
_OUTER_STRIDE = 2.0**19  # between a row and a sample
_WEIGHT_MATRIX = 2.0**28


def accessor(frame: Frame, node: Node, receiver: Value | None, arguments: list[Value]) -> Value | None:
    """The size that a call gives, or None if it is no accessor. A method has a `receiver`."""
    meaning = frame.words.accessors.get(node.text)
    if isinstance(receiver, Shape):
        return _shape_method(frame, node, receiver)
    if node.text in records.COUNT_METHODS and not arguments and isinstance(receiver, Thing):
        meaning = meaning or ("counts" if records.is_tensor(frame, receiver) else None)
    if meaning is None or isinstance(receiver, Number | Items | Truth):
        return None
    if (
        meaning == "counts"
        and isinstance(receiver, Thing)
        and records.gives_32_bits(frame, receiver.record, node.text)
    ):
        return None
    subject = receiver or (arguments[0] if arguments else Thing(node.text))
    given = node.call_arguments if receiver else node.call_arguments[1:]
    if meaning == "shapes" and receiver is None:
        return _reshaped(frame, node, subject)
    if not isinstance(subject, Thing | Shape):
        return None
    tensor = subject.name if isinstance(subject, Thing) else subject.tensor
    if not tensor or "@" in tensor:
        # An object that was made in place has only a made-up name, so messages use its variable's.
        holder = node.children[0].children[0] if receiver else node
        tensor = holder.text if holder.kind == "name" and tensor else "tensor"
    if meaning == "guards":
        return Truth(Outlook((Fact((), INT32_MAX),)), NOTHING_KNOWN)
    if meaning == "offsets":
        return Shape(tensor, Scale.DIMENSION, UINT64, nested=True)
    if meaning == "counts":
        return _count(frame, node, tensor)
    if meaning == "dimensions" and not given and node.text == "size":
        is_tensor = isinstance(subject, Thing) and (
            records.is_tensor(frame, subject) or _is_used_as_a_tensor(frame, subject, node)
        )
        # In device code a `Tensor` is CuTe's: one thread's or one block's tile.
        is_whole = is_tensor and receiver is not None and not frame.function.on_device
        return _count(frame, node, tensor) if is_whole else Number(UINT64, TYPICAL)
    if (
        meaning == "strides"
        and node.text == "stride"
        and receiver is not None
        and not _is_tensor(frame, subject)
    ):
        return None
    if meaning == "parts":
        return Shape(tensor, Scale.COUNT, INT64, usual=ROWS)
    shape = Shape(tensor, Scale.COUNT if meaning == "strides" else Scale.DIMENSION, INT64)
    if meaning == "dimensions" or (len(given) == 1 and receiver is not None):
        return element(frame, shape, node, given[0] if given else node)
    return shape


def _is_used_as_a_tensor(frame: Frame, thing: Thing, call: Node) -> bool:
    """Whatever this function asks for its shape, or for data of some type, is a tensor of some framework."""
    if not thing.name or thing.element or call.children[0].kind != "member":
        return False
    text, spelled = frame.function.text, frame.function.source(call.children[0].children[0])
    return any(_ASKS_A_TENSOR.match(text, at + len(spelled)) for at in occurrences(text, spelled))


def _is_tensor(frame: Frame, subject: Thing | Shape) -> bool:
    """CUTLASS's layouts have a `stride` too."""
    known = isinstance(subject, Thing) and subject.record in frame.words.tensor_types
    return known or not frame.function.on_device


def note_made_tensor(frame: Frame, declared: Node) -> None:
    """`Empty<T>(context, {n})` has no more elements than a 32-bit `n` can count."""
    frame.short_tensors.discard(declared.text)
    made = declared.children[0] if declared.children else declared
    if (
        made.kind == "call"
        and made.text in ("Empty", "empty")
        and f"{declared.text}.Resize" not in frame.function.text
    ):
        shape = next((part.children for part in made.call_arguments if part.kind == "list"), ())
        length = frame.evaluate(shape[0]) if len(shape) == 1 else None
        if isinstance(length, Number) and length.type[:2] == (32, True):
            frame.short_tensors.add(declared.text)


def _count(frame: Frame, node: Node, tensor: str) -> Number:
    if tensor in frame.short_tensors:
        return vague(INT64, tensor)
    is_part = len(node.children) > 2 or any(argument.text == "slice_ddim" for argument in node.children[1:])
    key = f"{tensor}[{node.start}:]" if is_part else tensor
    step = Step(frame.function, node, f"the element count of `{tensor}`")
    usual = min(_usual_count(frame, tensor), ROWS if len(node.children) > 2 else WHOLE_TENSOR)
    return Number(INT64, 1.0, (Atom(Scale.COUNT, key, UNBOUNDED, usual, tensor),), trail=(step,))


def _usual_count(frame: Frame, tensor: str) -> float:
    for meaning, count in (
        ("small-tensor", TYPICAL),
        ("table", TABLE),
        ("vector-tensor", TABLE),
        ("weight", _WEIGHT_MATRIX),
    ):
        if frame.words.calls(tensor, meaning):
            return count
    return WHOLE_TENSOR


def item(frame: Frame, node: Node, tensor: str, type: IntType) -> Number:
    """`offsets[-1].item<int64_t>()`: whoever reads a total in 64 bits expects it to need them."""
    if type.bits != 64:
        return vague(type, f"{tensor}.item()")
    step = Step(frame.function, node, f"a number read from `{tensor}`")
    return Number(
        type, 1.0, (Atom(Scale.COUNT, f"{tensor}.item()", UNBOUNDED, TABLE, tensor),), trail=(step,)
    )


def element(frame: Frame, shape: Shape, node: Node, position: Node) -> Number:
    """One dimension or stride."""
    spelled = position.text if position.kind in ("number", "name") else frame.function.source(position)
    is_stride = shape.kind is Scale.COUNT
    innermost = is_stride and (spelled == "-1" or (spelled == "0" and shape.from_inside))
    if innermost:
        return Number(shape.element, TYPICAL)
    key = f"{shape.tensor}.stride[{spelled}]" if is_stride else f"{shape.tensor}[{spelled}]"
    usual = shape.usual or _usual_axis(spelled, is_stride=is_stride, from_inside=shape.from_inside)
    if not shape.tensor.endswith("shape"):
        count = _usual_count(frame, shape.tensor)
        usual = usual if count == WHOLE_TENSOR else min(usual, math.sqrt(count))
    axis = (
        int(spelled)
        if spelled.isdecimal() and len(spelled) < 3 and not is_stride and not shape.from_inside
        else None
    )
    if axis is not None:
        ranks = frame.walk.ranks
        ranks[shape.tensor] = max(ranks.get(shape.tensor, 0), axis + 1)
    atom = Atom(shape.kind, key, shape.limit, usual, shape.tensor, axis=axis)
    step = Step(frame.function, node, f"a {'stride' if is_stride else 'dimension'} of `{shape.tensor}`")
    return Number(shape.element, shape.factor, (atom,), None, False, (step,), shape.hazards)


def _usual_axis(position: str, *, is_stride: bool, from_inside: bool) -> float:
    """The outermost axis counts rows or samples. One that is not given as a number may be any."""
    if from_inside:
        is_outer = position != "0"
    elif position.lstrip("-").isdecimal():
        is_outer = position == "0"
    else:
        return _OUTER_STRIDE if is_stride else USUAL[AxisKind.SEQUENCE]
    if is_stride:
        return _OUTER_STRIDE if is_outer else USUAL[AxisKind.INNER]
    return ROWS if is_outer else ROW_LENGTH


def _shape_method(frame: Frame, node: Node, shape: Shape) -> Value:
    if node.text in ("size", "ndim"):
        return Number(INT32, _RANK)
    if frame.words.accessors.get(node.text) == "counts" or node.text in records.COUNT_METHODS:
        return _count(frame, node, shape.tensor)
    if node.text.lower() in idioms.ONE_ITEM and shape.nested:
        return replace(shape, nested=False)
    if node.text.lower() in idioms.ONE_ITEM or frame.words.accessors.get(node.text) == "dimensions":
        return element(
            frame, shape, node, node.call_arguments[0] if node.call_arguments else node.children[0]
        )
    return shape if node.text in ("begin", "cbegin", "Get", "GetMutable", "data", "vec", "slice") else Thing()


def _reshaped(frame: Frame, node: Node, source: Value) -> Value:
    """`vectorize`, `make_ddim` and the like, which give a shape's dimensions in another form."""
    shape = (
        source
        if isinstance(source, Shape)
        else Shape(getattr(source, "name", "") or "dims", Scale.DIMENSION, INT64)
    )
    written = node.children[0].arguments
    type = frame.type_of(parse_type(written[0])) if written else INT64
    if not type or type.bits != 32:
        return Shape(shape.tensor, shape.kind, type or IntType(0), shape.trail, shape.hazards)
    one = element(frame, shape, node, node)
    hazards: tuple[Hazard, ...] = ()
    if frame.exceeds(one, type):
        is_stride = shape.kind is Scale.COUNT
        message = (
            f"the {'strides' if is_stride else 'dimensions'} of `{shape.tensor}` are copied into 32 bits"
        )
        subject = frame.function.source(node)
        hazard = Hazard(NARROWING, frame.function, node, one, type, subject, message, proven=True)
        hazard.obstacle = "the list's element type is used elsewhere"
        hazards = (frame.raise_hazard(hazard),)
    return Shape(shape.tensor, shape.kind, type, shape.trail, hazards)


def running_product(frame: Frame, factor: Number, type: IntType, node: Node) -> Number | None:
    """The product of all the dimensions that `factor` runs through, if it is one."""
    sized = next((atom for atom in factor.atoms if atom.tensor), None)
    owner = sized.tensor if sized else ""
    if not sized and factor.type.bits == 64 and len(factor.atoms) == 1 and "[" in factor.atoms[0].key:
        owner = factor.atoms[0].key.partition("[")[0]  # a list of 64-bit numbers that are multiplied up
    if not owner:
        return None
    is_part = any(each.kind == "name" and each.text in frame.partial_counters for each in node.walk())
    atom = Atom(Scale.COUNT, f"{owner}[{node.start}:]", UNBOUNDED, ROWS if is_part else WHOLE_TENSOR, owner)
    return Number(type, 1.0, (atom,), None, False, factor.trail, factor.hazards)


def accumulate(frame: Frame, node: Node, arguments: list[Value]) -> Value:
    """`std::accumulate` computes in the type of its seed."""
    first, seed = arguments[0], arguments[2]
    if not isinstance(seed, Number):
        return Thing()
    operation = node.call_arguments[3] if len(arguments) > 3 else None
    spelled = frame.function.source(operation) if operation else ""
    name = first.name if isinstance(first, Thing) else ""
    if (
        isinstance(first, Thing)
        and first.element
        and first.element.bits == 64
        and (frame.words.role(name) != "small" or "size" in name)
    ):
        # Whatever a list of 64-bit numbers holds, its owner did not expect 32 bits to be enough.
        first = Shape(name, Scale.COUNT, first.element, usual=WHOLE_TENSOR)
    elif re.search(r"dims|shape|sizes", name) and "reduce" not in name:
        first = Shape(name, Scale.DIMENSION, INT64)
    if isinstance(first, Shape):
        total = element(frame, first, node.call_arguments[0], node)
    elif "numel" in spelled:
        total = _count(frame, node, name or "tensor")
    else:
        return Number(seed.type, TYPICAL)
    if "multiplies" in spelled or (
        operation and any(n.kind == "binary" and n.text == "*" for n in operation.walk())
    ):
        total = running_product(frame, total, seed.type, node) or total
    narrow_operation = re.search(r"(?:multiplies|plus)<\s*(?:int|int32_t|unsigned|uint32_t)\s*>", spelled)
    type = INT32 if narrow_operation and seed.type.bits == 64 else seed.type
    if type.bits == 32 and frame.exceeds(total, type):
        total = total.carrying((_narrow_accumulation(frame, node, total, type),))
    return total.typed(seed.type)


def _narrow_accumulation(frame: Frame, node: Node, total: Number, type: IntType) -> Hazard:
    seed = frame.function.source(node.call_arguments[2])
    message = f"{describe(total)} is accumulated in 32 bits, from the seed `{seed}`"
    subject = "accumulate " + frame.function.source(node.call_arguments[0])
    hazard = Hazard(NARROWING, frame.function, node, total, type, subject, message, proven=True)
    hazard.follows_from(total.hazards)
    hazard = frame.raise_hazard(hazard)
    hazard.reach(Slot("accumulation", seed, type, frame.function, node, None))
    return hazard
