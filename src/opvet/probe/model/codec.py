"""Records as JSON, for the pipe to a worker, the cache and the run file."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
import math
from functools import cache, cached_property
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np

_RECORDS: dict[str, type[Storable]] = {}
_MOST_VALUES_SPELLED = 10_000  # a larger array goes as its bytes, which is far quicker
_CONSTANTS = {None: "null", True: "true", False: "false", Ellipsis: '{"$":"ellipsis"}'}


class Storable:
    """The base of a frozen dataclass that can be stored. Its name and fields are part of the run format."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if _RECORDS.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two records are named {cls.__name__}")

    @cached_property
    def text(self) -> str:
        """Its JSON. A field at its default is left out, so that a new field changes no stored key."""
        known, tag = self.__dict__, type(self).__name__
        parts = [f'{{"$":"{tag}"']
        for name, default in _fields(tag):
            value = known[name]
            if value is not default and (type(value) is not type(default) or value != default):
                parts.append(f'"{name}":{dumps(value)}')
        return ",".join(parts) + "}"


@cache
def _fields(name: str) -> list[tuple[str, Any]]:
    record: Any = _RECORDS[name]
    return [(field.name, field.default) for field in dataclasses.fields(record)]


def dumps(value: Any) -> str:
    """One line of JSON for records, arrays and the plain data of a call's arguments."""
    kind = type(value)
    if kind is str:
        return encode_basestring_ascii(value)
    if kind is int:
        return repr(value)
    if isinstance(value, Storable):
        return value.text
    if kind is tuple:
        return f'{{"$":"tuple","of":{_items(value)}}}'
    if kind is float and math.isfinite(value):
        return repr(value)
    if kind is list:
        return _items(value)
    if kind is dict:
        return "{" + ",".join(f"{dumps(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if kind is bool or value is None or value is Ellipsis:
        return _CONSTANTS[value]
    if kind is slice or kind is range:
        return _tagged(kind.__name__, value.start, value.stop, value.step)
    if kind is complex:
        return _tagged("complex", value.real, value.imag)
    if kind is np.ndarray and value.size > _MOST_VALUES_SPELLED:
        return _tagged("packed", base64.b64encode(value.tobytes()).decode(), value.dtype.str, value.shape)
    if kind is np.ndarray:
        return _tagged("array", value.ravel().tolist(), value.dtype.name, value.shape)
    return json.dumps(value)


def _items(items: Any) -> str:
    return f"[{','.join(map(dumps, items))}]"


def _tagged(tag: str, *parts: Any) -> str:
    return f'{{"$":"{tag}","of":{_items(parts)}}}'


_BUILDERS: dict[str, Any] = {
    "tuple": lambda *items: items,
    "ellipsis": lambda: Ellipsis,
    "slice": slice,
    "range": range,
    "complex": complex,
    "array": lambda values, dtype, shape: np.array(values, dtype).reshape(shape),
    "packed": lambda text, dtype, shape: np.frombuffer(base64.b64decode(text), dtype).reshape(shape),
}


def decode(fields: dict[str, Any]) -> Any:
    """One JSON object, whose members are decoded already."""
    tag = fields.pop("$", None)
    if tag is None:
        return fields
    return _BUILDERS[tag](*fields.get("of", ())) if tag in _BUILDERS else _RECORDS[tag](**fields)


_DECODER = json.JSONDecoder(object_hook=decode)


def loads(text: str | bytes) -> Any:
    """Raises ValueError for anything that `dumps` did not write."""
    try:
        return _DECODER.decode(text if isinstance(text, str) else text.decode())
    except (KeyError, TypeError) as error:
        raise ValueError(f"a record cannot be read: {error!r}") from error


def digest(value: Any) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()[:20]
