"""What a type's name stands for: a tensor, a shape or a container.

sizes.toml names the types whose headers are seldom at hand. A project's own are known by their members.
"""

import re
from functools import lru_cache

from opvet.audit.int32.frame import Frame
from opvet.audit.int32.values import Thing
from opvet.source.function import Function
from opvet.source.integers import builtin_type, integer_type
from opvet.source.syntax import TypeRef, parse_type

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


def gives_32_bits(frame: Frame, record: str, method: str) -> bool:
    """Whether the record declares this method with a 32-bit result, whatever others mean by its name."""
    if not record or record in frame.types:
        return False
    known, key = frame.walk.answers.narrow_methods, (record, method)
    if key not in known:
        declared = frame.scope.members(_behind_alias(frame, record), method)
        results = [integer_type(return_type(each), each, {}) for each in frame.scope.overloads(declared, 0)]
        known[key] = bool(results) and all(result and result.bits == 32 for result in results)
    return known[key]


def _behind_alias(frame: Frame, name: str) -> str:
    aliases = [] if frame.scope.has_record(name) else frame.scope.aliases(name)
    declared = frame.scope.variable(aliases[0]).node if len(aliases) == 1 else None
    return declared.type.last_name if declared and declared.type else name


def return_type(function: Function) -> TypeRef:
    return _type_before(function.head.partition(function.name)[0])


@lru_cache(maxsize=4096)
def _type_before(before_name: str) -> TypeRef:
    """Reading it from the text, past words such as `static`, spares a parse."""
    written = parse_type(re.sub(r"(?:\w+(?:<[^<>]*>)?::)+$", "", before_name))
    words = written.name.split()
    builtin = " ".join(word for word in words if builtin_type(word))
    return written._replace(name=builtin or "".join(words[-1:]))


def is_shape_type(frame: Frame, record: str) -> bool:
    """A struct of named sizes, such as a `GemmShape`, is none: it has no 64-bit count."""
    if record in frame.words.shape_types:
        return True
    if "Shape" not in record or not _SHAPE_TYPE.fullmatch(record) or record in frame.types:
        return False
    counts = (name for name, meaning in frame.words.accessors.items() if meaning == "counts")
    return any(
        frame.scope.members(record, name) and not gives_32_bits(frame, record, name)
        for name in (*COUNT_METHODS, *counts)
    )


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
