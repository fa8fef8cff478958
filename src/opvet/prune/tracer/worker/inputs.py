"""Sample inputs for a saved model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import paddle

# Unknown sizes after the batch. Image models halve theirs five or six times.
_UNKNOWN_SIZE = 64


def declared_inputs(program: str, names: list[str]) -> dict[str, tuple[list[int], str]]:
    """Each input's shape, with -1 for an unknown size, and its dtype. A predictor tells neither."""
    content = Path(program).read_bytes()
    if not program.endswith(".json"):
        description = paddle.base.core.ProgramDesc(content)
        variables = {name: description.block(0).find_var(name.encode()) for name in names}
        return {name: (variable.shape(), dtype_name(variable)) for name, variable in variables.items()}
    declared = {}
    for op in main_block_ops(content):
        if op["#"].endswith((".data", ".feed")):
            attributes = {item["N"]: item["AT"].get("D") for item in op["A"]}
            element, shape = op["O"][0]["TT"]["D"][:2]
            declared[attributes["name"]] = (shape, _pir_dtype(element["#"]))
    return {name: declared[name] for name in names}


def main_block_ops(content: bytes) -> list[Any]:
    """Of a .json program."""
    try:
        return list(json.loads(content)["program"]["regions"][0]["blocks"][0]["ops"])
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"it is damaged, or is not a program that Paddle saved ({error})") from error


def dtype_name(variable: Any) -> str:
    """Of a variable in a .pdmodel."""
    return str(paddle.base.data_feeder.convert_dtype(variable.dtype()))


def _pir_dtype(tag: str) -> str:
    short = tag.rpartition("t_")[2]
    kind = short.rstrip("0123456789")
    spelled = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint", "c": "complex"}
    return spelled.get(kind, kind) + short[len(kind) :]


def sample(name: str, declared: list[int], dtype: str, file: str | None, shape: list[int] | None) -> Any:
    """The user's array, or a seeded one: floats in [0, 1), and ones for ids, masks and lengths."""
    if file is not None:
        array = np.load(file, allow_pickle=False)
        _check_shape(name, list(array.shape), declared)
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise ValueError(f"input {name} is {dtype}, but {file} holds {array.dtype}")
        return array.astype(dtype, order="C")
    if shape is None:
        shape = [size if size >= 0 else _UNKNOWN_SIZE if axis else 1 for axis, size in enumerate(declared)]
    _check_shape(name, shape, declared)
    if np.dtype(dtype).kind in "fc":
        return np.asarray(np.random.default_rng(0).random(shape), dtype)
    return np.ones(shape, dtype)


def _check_shape(name: str, shape: list[int], declared: list[int]) -> None:
    fits = all(wanted < 0 or shape[axis : axis + 1] == [wanted] for axis, wanted in enumerate(declared))
    if declared and (len(shape) != len(declared) or not fits):
        raise ValueError(f"input {name} has shape {declared}, which {shape} does not fit")
