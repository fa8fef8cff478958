"""Calls and cases as plain data, and their JSON form. The controller imports this too, so no Paddle here."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

REAL_DTYPES = ("float32", "float64", "float16", "bfloat16")
COMPLEX_DTYPES = ("complex64", "complex128")
FLOATING_DTYPES = REAL_DTYPES + COMPLEX_DTYPES
INTEGER_DTYPES = ("int64", "int32", "int16", "int8", "uint8")
DTYPES = (*FLOATING_DTYPES, *INTEGER_DTYPES, "bool")
MOST_LITERAL_VALUES = 600
REPEATS_TO_DIE = 12  # glibc looks for damage around a freed block only once it has cached seven of that size
NEEDS_NAMING = "it takes seconds, so it runs only when --api selects it"
NEEDS_MEMORY = "it needs more than --max-memory"
# Kernels that carry data to the one that does the work.
PLUMBING_KERNELS = frozenset(
    ("assign", "cast", "full", "full_like", "reshape", "shape", "shape64", "squeeze", "unsqueeze")
)

# Axes, as (input, axis) pairs, that share one size and must change together.
Dimension = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class TensorSpec:
    """A tensor argument. Its values are `values` (flat), or are drawn from `low` to `high` inclusive."""

    shape: tuple[int, ...]
    dtype: str
    values: tuple[float, ...] | None = None
    low: float = -1
    high: float = 1
    form: str = ""  # a precondition that arrays.py establishes, such as "positive-definite"
    name: str = "x"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def floating(self) -> bool:
        return self.dtype in FLOATING_DTYPES

    @property
    def trainable(self) -> bool:
        return self.floating and self.form not in ("constant", "probabilities")

    def resized(self, shape: tuple[int, ...]) -> TensorSpec:
        """The same tensor, cut or repeated to `shape`."""
        if not self.values or (self.floating and math.prod(shape) > MOST_LITERAL_VALUES):
            return replace(self, shape=shape, values=None)
        if len(shape) != len(self.shape) or math.prod(shape) > MOST_LITERAL_VALUES:
            return replace(self, shape=shape, values=self.values[: math.prod(shape)])
        picks = np.ix_(*(np.arange(new) % old for new, old in zip(shape, self.shape)))
        values = np.resize(self.values, self.shape)[picks]
        return replace(self, shape=shape, values=tuple(values.ravel().tolist()))


@dataclass(frozen=True)
class DType:
    """A `paddle.float32`-style argument."""

    name: str


@dataclass(frozen=True)
class Call:
    """An API and its arguments: tensors, dtypes, scalars, strings, slices, and lists or tuples of those."""

    api: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    dimensions: tuple[Dimension, ...] = ()  # the sizes that are free to change
    on_copy: bool = False  # work on a clone of the first tensor, as an in-place op must to have a gradient
    reseed: bool = False  # seed Paddle first, so that a random op repeats itself

    @cached_property
    def tensors(self) -> list[TensorSpec]:
        return [
            leaf for leaf in _leaves([self.args, list(self.kwargs.values())]) if isinstance(leaf, TensorSpec)
        ]

    def fill(self, tensors: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with `tensors` standing in for the tensor specs in order."""
        remaining = iter(tensors)

        def swap(value: Any) -> Any:
            return next(remaining) if isinstance(value, TensorSpec) else value

        return map_leaves(self.args, swap), {key: map_leaves(v, swap) for key, v in self.kwargs.items()}

    def with_tensors(self, tensors: list[TensorSpec]) -> Call:
        args, kwargs = self.fill(tensors)
        return replace(self, args=args, kwargs=kwargs)

    def resized(self, dimension: Dimension, size: int) -> Call:
        tensors = list(self.tensors)
        for index, axis in dimension:
            shape = tensors[index].shape
            tensors[index] = tensors[index].resized((*shape[:axis], size, *shape[axis + 1 :]))
        return self.with_tensors(tensors)

    def size_of(self, dimension: Dimension) -> int:
        index, axis = dimension[0]
        return self.tensors[index].shape[axis]

    def least_size(self) -> int:
        """The smallest size that keeps every index, and every integer tensor's values, in range."""
        indices = [max(t.values or (t.high,)) for t in self.tensors if t.dtype in INTEGER_DTYPES]
        if self.api.endswith("item__"):
            indices += [abs(leaf) for leaf in _leaves(self.args[1]) if type(leaf) is int]
        return int(max([0, *indices])) + 1


@dataclass(frozen=True)
class Case:
    """One check of one call. `params` says which of the check's questions is asked."""

    check: str
    call: Call
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return digest(self)


@dataclass(frozen=True)
class Variant:
    """A call that runs on this build, and what it was seen to do."""

    call: Call
    kind: str  # "example", or what was changed: "option", "dtype", "shape", "tensor-argument"
    outputs: tuple[TensorSpec, ...]
    differentiable: tuple[int, ...]  # outputs that backward can start from
    gradients: tuple[int, ...]  # inputs that backward gave a gradient; none where it failed
    kernels: tuple[str, ...]

    @property
    def is_compound(self) -> bool:
        """Written in Python, from several other operators."""
        return len(set(self.kernels) - PLUMBING_KERNELS) > 2

    @property
    def computes(self) -> bool:
        """False for a query such as `item`. Paddle does not list a custom op among its kernels."""
        return bool(self.kernels) or not self.call.api.startswith("paddle.")


@dataclass(frozen=True)
class Operator:
    """One callable: its working calls, or the reason that it has none."""

    api: str
    variants: tuple[Variant, ...] = ()
    problem: str = ""
    twin: str = ""  # the out-of-place form of an in-place op
    in_place: bool = False
    is_wrapper: bool = False  # an operator or in-place form of another API
    shape_follows_values: bool = False
    numpy: str = ""  # NumPy's function of the same meaning, if any


_RECORDS = {record.__name__: record for record in (TensorSpec, DType, Call, Case, Variant, Operator)}


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)([map_leaves(item, change) for item in value])
    return change(value)


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind is tuple:
        return {"$": "tuple", "of": [_encode(item) for item in value]}
    if kind is list:
        return [_encode(item) for item in value]
    if kind is dict:
        return {key: _encode(item) for key, item in value.items()}
    if kind is TensorSpec:
        return {"$": "TensorSpec", **vars(value)}
    if kind.__name__ in _RECORDS:
        fields = {name: _encode(getattr(value, name)) for name in value.__dataclass_fields__}
        return {"$": kind.__name__, **fields}
    if kind is slice:
        return {"$": "slice", "of": [value.start, value.stop, value.step]}
    if kind is complex:
        return {"$": "complex", "of": [value.real, value.imag]}
    return {"$": "ellipsis"} if value is Ellipsis else value


def _decode(fields: dict[str, Any]) -> Any:
    tag = fields.pop("$", None)
    if tag is None:
        return fields
    if tag == "tuple":
        return tuple(fields["of"])
    if tag == "TensorSpec":
        values = fields["values"]
        fields.update(shape=tuple(fields["shape"]), values=None if values is None else tuple(values))
    if tag in _RECORDS:
        return _RECORDS[tag](**fields)
    return Ellipsis if tag == "ellipsis" else {"slice": slice, "complex": complex}[tag](*fields["of"])


def dumps(value: Any) -> str:
    """One line of JSON for plain data that may hold calls, cases and operators."""
    return json.dumps(_encode(value), separators=(",", ":"))


def loads(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_decode)


def digest(value: Any) -> str:
    return digest_text(dumps(value))


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
