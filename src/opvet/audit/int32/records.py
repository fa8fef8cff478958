"""What a type's name stands for: a tensor, a shape or a container.

sizes.toml names the types whose headers are seldom at hand. A project's own are known by their members.
"""

import re

from opvet.audit.int32.frame import Frame
from opvet.audit.int32.values import Thing
from opvet.source.syntax import TypeRef

CONTAINER = re.compile(r"(?i)vector|array|span|accessor|deque|^list$|counting_iterator")
# What a tensor or a shape calls its number of elements, though other objects mean something else by it.
COUNT_METHODS = frozenset({"Size", "Count", "count", "Prod"})
SHAPE_MEMBERS = frozenset({"shape", "shape_", "dims", "dims_", "sizes"})
_DATA_MEMBERS = ("data", "dptr", "data_ptr", "raw_data", "mutable_data", "cpu_data")
_SHAPE_TYPE = re.compile(r"\w*Shape(?:View)?")


def is_tensor(frame: Frame, thing: Thing) -> bool:
    record = thing.record
    if record in frame.words.tensor_types:
        return True
    if not record or thing.element or thing.holds or record in frame.types:
        return False
    known = frame.walk.answers.tensor_types
    if record not in known:
        known[record] = frame.scope.has_record(record) and all(
            any(frame.scope.members(record, name) for name in names)
            for names in (SHAPE_MEMBERS, _DATA_MEMBERS)
        )
    return known[record]


def is_shape_type(frame: Frame, record: str) -> bool:
    """A struct of named sizes, such as a `GemmShape`, is none: it cannot count its elements."""
    if record in frame.words.shape_types:
        return True
    if "Shape" not in record or not _SHAPE_TYPE.fullmatch(record) or record in frame.types:
        return False
    counts = (name for name, meaning in frame.words.accessors.items() if meaning == "counts")
    return any(frame.scope.members(record, name) for name in (*COUNT_METHODS, *counts))


def container_called(frame: Frame, name: str) -> TypeRef | None:
    """The container or tuple that a name such as `Lengths` stands for, in every branch of an `#if`."""
    known = frame.walk.answers.containers
    if name not in known:
        known[name] = _agreed_container(frame, name)
    return known[name]


def _agreed_container(frame: Frame, name: str) -> TypeRef | None:
    meanings = []
    for alias in frame.scope.aliases(name):
        declared = frame.scope.variable(alias).node if "<" in alias.text else None
        meaning = declared.type if declared else None
        if not meaning or not meaning.arguments:
            return None
        if meaning.last_name not in ("tuple", "pair") and not CONTAINER.search(meaning.last_name):
            return None
        meanings.append(meaning)
    return meanings[0] if len({meaning.arguments[0] for meaning in meanings}) == 1 else None
