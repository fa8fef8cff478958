"""Call the function that a custom op's author gives as its reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.probe.model.arrays import Array
from opvet.probe.model.call import Call, DType, map_leaves, short_name
from opvet.probe.model.case import NotRun
from opvet.probe.worker.invocation import live
from opvet.target import eager
from opvet.target.apis import parameters_of, resolve
from opvet.target.messages import error_summary


def reference_results(reference: str, call: Call, arrays: Sequence[Array]) -> list[Array]:
    """It gets NumPy arrays or, if it wants them, Paddle tensors. Those are float32 if it refuses float64."""
    annotations = [str(parameter.annotation) for parameter in parameters_of(reference).values()]
    wants_tensors = any("Tensor" in annotation for annotation in annotations)
    ways: dict[str, Callable[[Array], Any]] = {
        "NumPy arrays": np.array,
        "Paddle tensors": eager.tensor_of,
        "": _single_tensor,
    }
    errors = []
    for words, convert in list(ways.items())[wants_tensors:]:
        try:
            return _results(reference, call, [convert(array) for array in arrays])
        except Exception as error:
            errors += [f"with {words}, {error_summary(error)}"] if words else []
    raise NotRun(f"{short_name(reference)} refuses the call: {'; '.join(errors)}")


def _single_tensor(array: Array) -> Any:
    return eager.tensor_of(array.astype("float32") if array.dtype == "float64" else array)


def _results(reference: str, call: Call, inputs: list[Any]) -> list[Array]:
    args, kwargs = call.fill(inputs)
    if not kwargs.keys() <= parameters_of(reference).keys():  # then it has names of its own for them
        for name in list(parameters_of(call.api))[len(args) :]:
            if name not in kwargs:
                break
            args = (*args, kwargs.pop(name))
    convert = live if eager.is_tensor(inputs[0]) else _for_numpy
    keywords = {name: map_leaves(value, convert) for name, value in kwargs.items()}
    result = resolve(reference)(*map_leaves(args, convert), **keywords)
    if result is None:  # it has worked in place
        result = [inputs[i] for i in call.cloned_inputs]
    if not (results := list(map(_array_of, eager.flattened(result).values()))):
        raise TypeError("it returns nothing")
    return results


def _for_numpy(value: Any) -> Any:
    return value.name if isinstance(value, DType) else value


def _array_of(item: Any) -> Array:
    array = eager.values_of(item) if eager.is_tensor(item) else np.asarray(item)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"it returns a {type(item).__name__}, and no array or number")
    return array
