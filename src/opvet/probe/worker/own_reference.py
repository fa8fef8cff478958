"""Call the function that a custom op's author gives as its reference."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.probe.model.arrays import Array
from opvet.probe.model.call import Call, DType, map_leaves, short_name
from opvet.probe.model.case import NotRun
from opvet.probe.worker.invocation import live
from opvet.target import eager
from opvet.target.apis import parameters_of, python_paths, resolve
from opvet.target.messages import error_summary


def reference_results(reference: str, call: Call, arrays: Sequence[Array]) -> list[Array]:
    """It gets NumPy arrays or, if it wants them, Paddle tensors. Those are float32 if it refuses float64."""
    annotations = [str(parameter.annotation) for parameter in parameters_of(reference).values()]
    ways: dict[str, Callable[[Array], Any]] = {
        "NumPy arrays": np.array,
        "Paddle tensors": eager.tensor_of,
        "": _single_tensor,
    }
    if any("Tensor" in annotation for annotation in annotations):
        del ways["NumPy arrays"]
    errors: dict[str, str] = {}
    for words, convert in ways.items():
        try:
            return _results(reference, call, [convert(array) for array in arrays])
        except Exception as error:
            errors.setdefault(error_summary(error) + _line_of(error, reference), words)
    said = "; ".join(f"{error}, given {words}" for error, words in errors.items() if words)
    raise NotRun(f"{short_name(reference)} raises {said}")


def _line_of(error: Exception, reference: str) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename.startswith(python_paths(reference))]
    return f" (line {lines[-1]})" if lines else ""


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
    if not (results := _arrays_in(result)):
        raise TypeError("it returns nothing")
    return results


def _for_numpy(value: Any) -> Any:
    return value.name if isinstance(value, DType) else value


def _arrays_in(item: Any) -> list[Array]:
    if item is None or isinstance(item, (list, tuple)):
        return [array for part in item or () for array in _arrays_in(part)]
    array = eager.values_of(item) if eager.is_tensor(item) else np.asarray(item)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"it returns a {type(item).__name__}, and no array or number")
    return [array]
