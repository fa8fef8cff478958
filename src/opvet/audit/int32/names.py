"""What names and fields hold, when the function itself has not set them."""

import re
from dataclasses import replace
from functools import lru_cache

from opvet.audit.int32 import records
from opvet.audit.int32.bounds import (
    INT32_MAX,
    ROW_LENGTH,
    ROWS,
    SHORT_AXIS,
    TABLE,
    TYPICAL,
    UNBOUNDED,
    USUAL,
    WHOLE_TENSOR,
    Atom,
    Scale,
    Step,
)
from opvet.audit.int32.frame import Frame, TypedField
from opvet.audit.int32.hazards import Slot
from opvet.audit.int32.values import FLOAT, UNKNOWN, Items, Number, Shape, Thing, Value, constant, vague
from opvet.source.declarations import Declaration
from opvet.source.function import Fragment, VariableFragment
from opvet.source.integers import INT32, INT64, UINT32, UINT64, IntType, enclosing_parameters, integer_type
from opvet.source.syntax import Node, TypeRef, parse_type

_LIMITS = {
    **dict.fromkeys(("INT_MAX", "INT32_MAX"), constant(INT32.largest)),
    **dict.fromkeys(("UINT_MAX", "UINT32_MAX"), constant(UINT32.largest, UINT32)),
    **dict.fromkeys(("INT64_MAX", "LONG_MAX", "LLONG_MAX"), constant(INT64.largest, INT64)),
    "warpSize": constant(32),
}
_CONSTANT_NAME = re.compile(r"k[A-Z]\w*|[A-Z][A-Z0-9_]+")
_SHAPE_NAME = re.compile(r"(?:\w*_)?(?:dims|shape|dim_vec|dims_vec|shape_vec)_?")
_AS_AXIS = (
    r"\b{name} *< *0\b|(?:size|stride|wrap_dim)\({name}[,)]|(?:dims|shape|sizes|strides)(?:\(\))?\[{name}\]"
)
_FLOATS = frozenset({"float", "double", "half", "float16", "bfloat16"})
_AXES = {"x": 0, "y": 1, "z": 2}
_USUAL_BY_ROLE = {"count": WHOLE_TENSOR, "dimension": ROW_LENGTH, "": SHORT_AXIS}
_KINDS = {"count": Scale.COUNT, "dimension": Scale.DIMENSION, "": Scale.OPEN}


@lru_cache(maxsize=4096)
def literal(text: str) -> Value:
    found = re.fullmatch(
        r"([-+]?)(0x[0-9a-f]{1,16}|0b[01]{1,64}|[0-9]{1,20})([ulz]*)", text.lower().replace("'", "")
    )
    if not found:
        return FLOAT
    sign, digits, suffix = found.groups()
    value = int(sign + digits, 0 if digits[:2] in ("0x", "0b") else 10)
    unsigned = "u" in suffix or (digits[:2] == "0x" and INT32.largest < value <= UINT32.largest)
    wide = "l" in suffix or "z" in suffix or value > (UINT32 if unsigned else INT32).largest
    return constant(value, IntType(64 if wide else 32, not unsigned))


def assumed(frame: Frame, where: Fragment, declared: Node, type: IntType | None, key: str = "") -> Value:
    """A parameter or field that no caller has been seen to set. Its type and name are all there is."""
    written, name = declared.type, declared.text
    if not type or not written or written.pointers:
        return described(frame, written, type, key or name)
    role = frame.words.role(name)
    if role == "small" or type.bits < 32:
        return Number(type, TYPICAL)
    if (
        role == "count"
        and name.lower() == "n"
        and re.search(r"(?i)\b(?:u?int\w*|size_t) [mkc]\b", where.text[:1500])
    ):
        role = "dimension"  # as in a matrix's m, n and k
    if name.endswith("dim") and _is_used_as_axis(name, where.text):
        return Number(type, TYPICAL)
    is_index = not role and frame.words.calls(name, "index")
    axis_kind = frame.words.axis_kind(name)
    usual = USUAL[axis_kind] if axis_kind else ROWS if is_index else _USUAL_BY_ROLE[role]
    atom = Atom(_KINDS[role], key or name, min(type.largest, UNBOUNDED), usual, axis_kind=axis_kind)
    trail = (Step(where, declared, f"`{name}` has {type.bits} bits"),)
    return Number(type, 1.0, (atom,), None, is_index, trail)


def named_size(frame: Frame, type: IntType, name: str, spelled: str) -> Number:
    """What a getter such as `NumRows()` gives, where its body is not read."""
    axis_kind = frame.words.axis_kind(name)
    is_count = frame.words.role(name) == "count" and type.bits == 64
    usual = USUAL[axis_kind] if axis_kind else TABLE if is_count else ROW_LENGTH
    kind = Scale.COUNT if is_count else Scale.DIMENSION
    return Number(type, 1.0, (Atom(kind, spelled, min(type.largest, UNBOUNDED), usual, axis_kind=axis_kind),))


def _is_used_as_axis(name: str, code: str) -> bool:
    """`dim` is a length to some authors, and an axis to others."""
    return bool(re.search(_AS_AXIS.format(name=re.escape(name)), code))


def described(frame: Frame, written: TypeRef | None, element: IntType | None, name: str) -> Value:
    """Something that is not an integer, from its declared type. `element` is what it points to."""
    if written is None or written.name == "auto":
        return Thing(name, pointer=written.pointers if written else 0)
    record = written.last_name
    if records.is_shape_type(frame, record):
        return Shape(name, Scale.COUNT if "stride" in name else Scale.DIMENSION, INT64)
    if written.pointers:
        return Thing(
            name, record, element if written.pointers == 1 else None, written.pointers, written.array
        )
    if written.arguments:
        return _template_instance(frame, written, name)
    if record in _FLOATS:
        return FLOAT
    if record not in frame.types and (container := records.container_called(frame, record)):
        return described(frame, container, element, name)
    return Thing(name, record, None, 0, written.array)


def _template_instance(frame: Frame, written: TypeRef, name: str) -> Value:
    record = written.last_name
    if record in ("tuple", "pair"):
        types = [frame.type_of(parse_type(argument)) for argument in written.arguments]
        return Items(
            tuple(vague(type, f"{name}[{at}]") if type else UNKNOWN for at, type in enumerate(types))
        )
    inner = parse_type(written.arguments[0])
    element = None if inner.pointers or not records.CONTAINER.search(record) else frame.type_of(inner)
    if element and _SHAPE_NAME.fullmatch(name) and "reduce" not in name and record == "vector":
        # Plain `dims` are as often axes, so only their products are taken for sizes.
        return Shape(name, Scale.DIMENSION, element, limit=INT32_MAX if name == "dims" else element.largest)
    return Thing(name, record, element, holds=inner.last_name)


def free_name(frame: Frame, node: Node) -> Value:
    """A name that is no local variable: a built-in, a field of `this`, or a constant."""
    name = node.text.rpartition("::")[2]
    if name == "this":
        return frame.this
    if name[-2:-1] == "_" and (builtin := _builtin(frame, name[:-2], name[-1])):
        return builtin
    known, key = frame.walk.answers.names, (node.text, frame.function.path, frame.function.declaration.owner)
    if key not in known:
        known[key] = _fields_or_constant(frame, node.text)
    meaning = known[key]
    if isinstance(meaning, list):
        return field_value(frame, frame.this, meaning, name)
    return meaning or Thing(name)


def _fields_or_constant(frame: Frame, spelled: str) -> list[Declaration] | Number | None:
    qualifier, _, name = spelled.rpartition("::")
    if name in _LIMITS:
        return _LIMITS[name]
    found = [d for d in frame.function.scope.lookup(name) if d.kind == "variable"]
    if found and not qualifier and (fields := _fields(frame, frame.function.declaration.owner, name)):
        return fields
    found = [d for d in found if d.owner == qualifier.rpartition("::")[2]] or [
        d for d in found if not d.owner
    ]
    if found and (value := _constant(frame.function.scope.variable(found[0]))):
        return value
    if _CONSTANT_NAME.fullmatch(name) or (qualifier and name != "value"):
        return Number(INT32, TYPICAL)
    return None


def _builtin(frame: Frame, variable: str, axis: str) -> Number | None:
    if axis not in _AXES:
        return None
    varies = "Dim" not in variable
    if variable in frame.words.thread_indices:
        return Number(UINT32, frame.launch.threads[_AXES[axis]], varies=varies)
    if variable in frame.words.block_indices:
        blocks = frame.launch.blocks[_AXES[axis]]
        if blocks <= 1:
            return Number(UINT32, 1.0, varies=varies)
        return Number(
            UINT32,
            1.0,
            (Atom(Scale.GRID, f"blockIdx.{axis}", blocks, frame.launch.usual_blocks[_AXES[axis]]),),
            varies=varies,
        )
    return None


def _constant(variable: VariableFragment) -> Number | None:
    """A constant outside any function."""
    declared = variable.node
    if not declared or not declared.type or declared.type.pointers:
        return None
    type = integer_type(declared.type, variable, {})
    if not declared.type.const or not declared.children or not (type or declared.type.name == "auto"):
        return None
    spelled = variable.source(declared.children[0])
    if re.search(r"INT(?:32)?_MAX|limits<\s*(?:int|int32_t)\s*>::max", spelled):
        return constant(INT32.largest - 1024 if "-" in spelled else INT32.largest, type or INT32)
    value = _folded(declared.children[0])
    if value is None:
        return type and Number(type, TYPICAL)
    return constant(value, type or INT32)


def _folded(node: Node) -> int | None:
    if node.kind == "number":
        value = literal(node.text)
        return value.exact if isinstance(value, Number) else None
    parts = [_folded(child) for child in node.children]
    if node.kind in ("cast", "list") and len(parts) == 1:
        return parts[0]
    if node.kind != "binary" or parts[0] is None or parts[1] is None or not 0 <= parts[0] < 2**64:
        return None
    left, right = parts[0], parts[1]
    return {"+": left + right, "-": left - right, "*": left * right, "<<": left << min(abs(right), 63)}.get(
        node.text
    )


def member(frame: Frame, node: Node) -> Value:
    base, name = node.children[0], node.text
    if (
        base.kind == "name"
        and base.text not in frame.variables
        and (builtin := _builtin(frame, base.text, name))
    ):
        return builtin
    owner = frame.evaluate(base)
    if isinstance(owner, Items) and name in _AXES:
        return owner.values[_AXES[name]] if _AXES[name] < len(owner.values) else constant(1)
    if isinstance(owner, Items) and name in ("first", "second"):
        return owner.item(0 if name == "first" else 1)
    if not isinstance(owner, Thing):
        return UNKNOWN
    if name in frame.words.shape_fields or name in frame.words.stride_fields:
        declared = [frame.scope.variable(d).node for d in field_declarations(frame, owner, name)]
        if all(each and each.type and each.type.array for each in declared):
            return _shape_field(frame, node, owner)
    value = field_value(frame, owner, field_declarations(frame, owner, name), name)
    if isinstance(value, Shape) and name in records.SHAPE_MEMBERS and owner.name not in ("", "this"):
        return replace(value, tensor=owner.name)
    return value


def _shape_field(frame: Frame, node: Node, owner: Thing) -> Shape:
    if node.text in frame.words.shape_fields:
        return Shape(owner.name or "tensor", Scale.DIMENSION, INT64, from_inside=True)
    return Shape(owner.name or "tensor", Scale.COUNT, UINT64, factor=4.0, from_inside=True)


def field_declarations(frame: Frame, owner: Value, name: str) -> list[Declaration]:
    """Where the object's type is a template parameter, any record's field of that name may be meant."""
    record = owner.record if isinstance(owner, Thing) else ""
    if record and (found := _fields(frame, record, name)):
        return found
    if len(name) == 1 and name in "xyzw" and (not record or record not in frame.types):
        return []
    if record and record not in frame.types and frame.scope.has_record(record):
        return []
    return [d for d in frame.scope.lookup(name) if d.kind == "variable" and d.owner][:6]


def _fields(frame: Frame, record: str, name: str) -> list[Declaration]:
    return [d for d in frame.scope.members(record, name) if d.kind == "variable"] if record else []


def typed_field(frame: Frame, declarations: list[Declaration]) -> TypedField | None:
    """The field that some declarations agree on."""
    known, key = frame.walk.answers.fields, tuple(declarations[:6])
    if key not in known:
        known[key] = _agreed_field(frame, key)
    return known[key]


def _agreed_field(frame: Frame, declarations: tuple[Declaration, ...]) -> TypedField | None:
    found = []
    for declaration in declarations:
        variable = frame.scope.variable(declaration)
        if not variable.node or not variable.node.type:
            return None
        unbound = dict.fromkeys(name for _, name in enclosing_parameters(declaration))
        found.append(TypedField(variable, variable.node, integer_type(variable.node.type, variable, unbound)))
    widths = {(type and type.bits, node.type and node.type.pointers) for _, node, type in found}
    return found[0] if len(widths) == 1 else None


def slot_of_field(frame: Frame, declarations: list[Declaration], *, element: bool = False) -> Slot | None:
    if not (found := typed_field(frame, declarations)):
        return None
    variable, declared, type = found
    if not type or not declared.type or bool(declared.type.pointers) != element:
        return None
    frame.walk.unit.followed.add(variable.key)
    editable = len(declarations) == 1 and not element
    return Slot("field", declared.text, type, variable, declared, declared.type if editable else None)


def field_key(owner: Value, name: str) -> str:
    return f"{owner.name}.{name}" if isinstance(owner, Thing) and owner.name not in ("", "this") else name


def field_value(frame: Frame, owner: Value, declarations: list[Declaration], name: str) -> Value:
    key = field_key(owner, name)
    if key in frame.walk.fields:
        return frame.walk.fields[key]
    if not (found := typed_field(frame, declarations)):
        return Number(UINT32, TYPICAL) if frame.words.role(name) == "small" else Thing(key)
    variable, declared, type = found
    if declared.children and "static" in variable.text and (value := _constant(variable)):
        return value
    value_of_field = assumed(frame, variable, declared, type, key)
    if isinstance(value_of_field, Thing) and value_of_field.local:
        value_of_field.pointer = 0  # a struct's own array is small, but what it points to need not be
    return value_of_field


def fields_in_order(frame: Frame, record: str) -> list[Declaration]:
    """The fields of a plain struct. None for any other type."""
    records = [each for each in frame.scope.lookup(record) if each.kind == "record"]
    if len(records) != 1 or records[0].bases:
        return []
    declarations = frame.scope.variable(records[0]).file.declarations
    own = (each for each in declarations if each.parent is records[0] and each.kind == "variable")
    return [each for each in own if "static" not in each.text]
