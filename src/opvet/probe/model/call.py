"""A call of an API, as data."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from opvet.probe.model.codec import Storable

HALF_DTYPES = ("float16", "bfloat16")
REAL_DTYPES = ("float32", "float64", *HALF_DTYPES)
COMPLEX_DTYPES = ("complex64", "complex128")
FLOATING_DTYPES = REAL_DTYPES + COMPLEX_DTYPES
INTEGER_DTYPES = ("int64", "int32", "int16", "int8", "uint8")
DTYPES = (*FLOATING_DTYPES, *INTEGER_DTYPES, "bool")
MOST_LITERAL_VALUES = 600
GET_ITEM, SET_ITEM = "paddle.Tensor.__getitem__", "paddle.Tensor.__setitem__"
STATIC_SET_ITEM = "paddle.static.setitem"  # a static program cannot assign; this returns the changed tensor
COO, CSR = "paddle.sparse.sparse_coo_tensor", "paddle.sparse.sparse_csr_tensor"
TRAINING_STEPS = 4
_LAYER = re.compile(r"paddle\.(\w+\.)*nn\.[A-Z]\w*")
_OPTIMIZER = re.compile(r"paddle\.optimizer\.\w+")
_INDEX_NAME = re.compile(r"ind(ex|ices)|label|ids|idx|shape|size|len|num|axis|axes|mask|cond|repeat|piv")

# Axes, as (input, axis) pairs, that share one size and must change together.
Dimension = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class TensorSpec(Storable):
    """A tensor argument. Its values are `values` (flat), or are drawn from `low` to `high` inclusive."""

    shape: tuple[int, ...]
    dtype: str
    values: tuple[float, ...] | None = None
    low: float = -1
    high: float = 1
    form: str = ""  # a precondition that arrays.py establishes, such as "positive-definite"
    name: str = "x"
    strides: tuple[int, ...] | None = None  # in elements, as a call file has recorded them
    overwritten: bool = False  # a custom op works in place on it, so the op gets a clone
    wants_gradient: bool = False  # in the script that a call was recorded from

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """The elements of memory that it spans."""
        if self.strides is None:
            return self.size
        return max(self.size, 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides)))

    @property
    def largest(self) -> float:
        """Of its listed values, or of its range."""
        return max(self.values or (self.high,))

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


_resized = lru_cache(maxsize=1024)(TensorSpec.resized)  # an API's many variants share their tensors


@dataclass(frozen=True)
class DType(Storable):
    """A `paddle.float32`-style argument."""

    name: str


@dataclass(frozen=True)
class CurrentPlace(Storable):
    """A `Place` argument. The device under test stands in for the one that was recorded."""


@dataclass(frozen=True)
class Inner(Storable):
    """A call whose result is an argument: a link of a chain, a sparse tensor or a distribution."""

    api: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Call(Storable):
    """An API and its arguments: tensors, dtypes, scalars, strings, slices, inner calls, and lists of those.

    A layer is made from the keywords, and called with the other arguments. An optimizer is made from the
    keywords too, and trains an embedding: its arguments are the table and the rows to look up.
    """

    api: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    dimensions: tuple[Dimension, ...] = ()  # the sizes that are free to change
    on_copy: bool = False  # work on a clone of the first tensor, as an in-place op must to have a gradient
    reseed: bool = False  # seed Paddle first, so that a random op repeats itself
    densified: bool = False  # its result is sparse, and is taken with `to_dense`
    is_recorded: bool = False  # a user's script has made it

    @cached_property
    def tensors(self) -> list[TensorSpec]:
        return [part for part in _parts([self.args, *self.kwargs.values()]) if isinstance(part, TensorSpec)]

    @cached_property
    def size(self) -> int:
        return sum(spec.size for spec in self.tensors)

    @property
    def is_custom(self) -> bool:
        return is_custom(self.api)

    @property
    def is_users(self) -> bool:
        """Its shapes and dtypes are those that a user cares about."""
        return self.is_custom or self.is_recorded

    @property
    def is_subscript(self) -> bool:
        """Whether Python can write it with brackets."""
        return not self.kwargs and (self.api, len(self.args)) in ((GET_ITEM, 2), (SET_ITEM, 3))

    @cached_property
    def inner_calls(self) -> list[Inner]:
        """The innermost first."""
        return [part for part in _parts([self.args, *self.kwargs.values()]) if isinstance(part, Inner)]

    @property
    def is_sparse(self) -> bool:
        return self.densified or any(inner.api in (COO, CSR) for inner in self.inner_calls)

    @property
    def storages(self) -> list[str]:
        """How each of its operands is stored."""
        names = {COO: "coo", CSR: "csr"}
        operands = [value for value in (*self.args, *self.kwargs.values()) if holds_tensor(value)]
        return [names.get(value.api, "dense") if isinstance(value, Inner) else "dense" for value in operands]

    @cached_property
    def apis(self) -> list[str]:
        """Its own, and then those of the chain that leads to it."""
        links = [] if self.is_sparse or self.is_method else self.inner_calls
        return list(dict.fromkeys([self.api, *(link.api for link in reversed(links))]))

    @property
    def is_method(self) -> bool:
        """Whether its API is looked up on its first argument."""
        owner = self.args[0].api if self.args and isinstance(self.args[0], Inner) else ""
        return self.api.rpartition(".")[0] in ("paddle.Tensor", owner) and not self.is_custom

    @property
    def is_complex(self) -> bool:
        return any(spec.dtype in COMPLEX_DTYPES for spec in self.tensors)

    @property
    def has_empty_input(self) -> bool:
        return any(spec.size == 0 for spec in self.tensors)

    @property
    def contiguous(self) -> Call:
        return self.with_tensors([replace(spec, strides=None) for spec in self.tensors])

    @property
    def cloned_inputs(self) -> list[int]:
        return [i for i, spec in enumerate(self.tensors) if spec.overwritten or (i == 0 and self.on_copy)]

    @property
    def trainable_inputs(self) -> tuple[int, ...]:
        return tuple(i for i, spec in enumerate(self.tensors) if spec.trainable)

    @cached_property
    def data_inputs(self) -> list[int]:
        """The inputs that carry the op's dtype, as opposed to indices, masks and sizes."""
        data = [i for i, spec in enumerate(self.tensors) if spec.floating]
        if data:
            return data
        data = [i for i, spec in enumerate(self.tensors) if not _INDEX_NAME.search(spec.name)]
        return [i for i in data if self.tensors[i].dtype == self.tensors[data[0]].dtype]

    def fill(self, tensors: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with `tensors` standing in for the tensor specs in order."""
        remaining = iter(tensors)

        def swap(value: Any) -> Any:
            return next(remaining) if isinstance(value, TensorSpec) else value

        return map_leaves(self.args, swap), {key: map_leaves(v, swap) for key, v in self.kwargs.items()}

    def with_tensors(self, tensors: list[TensorSpec]) -> Call:
        args, kwargs = self.fill(tensors)
        return replace(self, args=args, kwargs=kwargs)

    @cached_property
    def in_double(self) -> Call:
        """The same call in float64 and complex128."""
        return self.with_tensors(
            [
                replace(spec, dtype="complex128" if spec.dtype in COMPLEX_DTYPES else "float64")
                if spec.floating
                else spec
                for spec in self.tensors
            ]
        )

    @cached_property
    def _resizings(self) -> dict[tuple[Dimension, int], Call]:
        return {}

    def resized(self, dimension: Dimension, size: int) -> Call:
        if (dimension, size) not in self._resizings:
            tensors = list(self.tensors)
            for index, axis in dimension:
                shape = tensors[index].shape
                tensors[index] = _resized(tensors[index], (*shape[:axis], size, *shape[axis + 1 :]))
            self._resizings[dimension, size] = self.with_tensors(tensors)
        return self._resizings[dimension, size]

    def size_of(self, dimension: Dimension) -> int:
        index, axis = dimension[0]
        return self.tensors[index].shape[axis]

    def least_size(self) -> int:
        """The smallest size that keeps every index, and every integer tensor's values, in range."""
        indices = [t.largest for t in self.tensors if t.dtype in INTEGER_DTYPES]
        if self.is_subscript:
            indices += [abs(part) for part in _parts(self.args[1]) if type(part) is int]
        return int(max([0, *indices])) + 1


def short_name(api: str) -> str:
    return api.rpartition(".")[2].rpartition(":")[2]


def family(api: str) -> str:
    """The name that a function, its method and its in-place twin share."""
    name = short_name(api)
    return name if name.endswith("__") else name.removesuffix("_")


def is_custom(api: str) -> bool:
    """A user's own op is named `FILE.py:name`."""
    return ":" in api


def is_layer(api: str) -> bool:
    return bool(_LAYER.fullmatch(api))


def is_optimizer(api: str) -> bool:
    return bool(_OPTIMIZER.fullmatch(api))


def holds_tensor(value: Any) -> bool:
    return any(isinstance(part, TensorSpec) for part in _parts(value))


def _parts(value: Any) -> Iterator[Any]:
    """All that it holds, without the lists. An inner call comes after its arguments."""
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _parts(item)
        return
    if isinstance(value, Inner):
        yield from _parts([value.args, *value.kwargs.values()])
    yield value


def map_leaves(value: Any, change: Callable[[Any], Any], finish: Callable[[Inner], Any] | None = None) -> Any:
    """`finish` gets each inner call once its arguments are changed, and gives what stands for it."""
    if isinstance(value, (list, tuple)):
        return type(value)([map_leaves(item, change, finish) for item in value])
    if not isinstance(value, Inner):
        return change(value)
    args = map_leaves(value.args, change, finish)
    inner = Inner(value.api, args, {key: map_leaves(v, change, finish) for key, v in value.kwargs.items()})
    return finish(inner) if finish else inner
