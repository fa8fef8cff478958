"""Where a saved model's weights are. Given none, Paddle runs the model on unwritten memory."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import paddle
from paddle.base.proto import framework_pb2

from opvet.prune.tracer.worker.inputs import main_block_ops

core: Any = paddle.base.core

_NOT_LOADED = ("FEED_MINIBATCH", "FETCH_LIST", "RAW")
# Paddle reads a file for each weight only beside a program with one of these names.
_SEPARATE = ("__model__", "__model__.json")
# A tensor starts with a version, its count of sequence levels and another version. All are 0 for a weight.
_TENSOR_START = bytes(16)
_PICKLE_START = re.compile(rb"\x80[\x02-\x05][}\x95]")
_NAMES_SHOWN = 5


def find_weights(program: Path, named: str) -> Path | None:
    """The one file that has them all, or the folder with a file for each. None if the model has none."""
    names = _weight_names(program)
    if not names:
        return None
    folder = program.parent
    if not named and any((folder / name).is_file() for name in names):
        _require_separate_files(program, names)
        return folder
    combined = Path(named) if named else _only_weights_in(folder)
    _require_tensors(combined, len(names))
    return combined


def _require_separate_files(program: Path, names: list[str]) -> None:
    if program.name not in _SEPARATE:
        raise ValueError("Paddle reads a file for each weight only if the program is named __model__")
    if missing := [name for name in names if not (program.parent / name).is_file()]:
        raise ValueError(f"some of its weights are missing: {_listed(missing)}")
    for name in names:
        _require_tensors(program.parent / name, 1)


def _only_weights_in(folder: Path) -> Path:
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not _is_anothers(path)]
    found = [path for path in files if _head(path).startswith(_TENSOR_START)]
    if not found:
        raise ValueError("its weights are missing; give their file with --params")
    if len(found) > 1:
        choices = _listed([path.name for path in found])
        raise ValueError(f"its weights may be in any of {choices}; give their file with --params")
    return found[0]


def _weight_names(program: Path) -> list[str]:
    content = program.read_bytes()
    if program.suffix == ".json":
        ops = main_block_ops(content)
        # A parameter's fourth attribute is its name, and the first of its result's says that it is stored.
        return [op["A"][3] for op in ops if op["#"] == "p" and op.get("OA", [1])[0]]
    description = core.ProgramDesc(content)
    variables = description.block(0).all_vars()
    return sorted(
        each.name() for each in variables if each.persistable() and each.type().name not in _NOT_LOADED
    )


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _is_anothers(weights: Path) -> bool:
    programs = (weights.with_suffix(suffix) for suffix in (".json", ".pdmodel"))
    return weights.suffix == ".pdiparams" and any(map(Path.exists, programs))


def _require_tensors(path: Path, wanted: int) -> None:
    head = _head(path)
    if not head:
        raise ValueError(f"its weights are missing: {path} is empty")
    if head.startswith(b"version https://git-lfs"):
        raise ValueError(f"its weights are missing: {path} is a Git LFS pointer; run `git lfs pull`")
    if _PICKLE_START.match(head):
        raise ValueError(f"{path} is a checkpoint for training; give the weights that paddle.jit.save writes")
    if (count := _count_tensors(path)) not in (None, wanted):
        raise ValueError(f"{path} is cut short, or is another model's: it holds {count} of {wanted} tensors")


def _count_tensors(path: Path) -> int | None:
    """Paddle does not notice a last one that is cut short. None if the file holds other things too."""
    count, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while len(start := file.read(len(_TENSOR_START))) == len(_TENSOR_START):
            if start != _TENSOR_START:
                return None
            length = int.from_bytes(file.read(4), "little")
            if not 0 < length <= size - file.tell():
                break
            tensor = framework_pb2.VarType.TensorDesc.FromString(file.read(length))
            width = core.size_of_dtype(core.VarDesc.VarType(tensor.data_type))
            if file.seek(math.prod(tensor.dims) * width, os.SEEK_CUR) > size:
                break
            count += 1
    return count


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (" and more" if len(names) > _NAMES_SHOWN else "")
