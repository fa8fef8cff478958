"""Find a saved model's program and weights from whatever path its user gives."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from opvet.errors import OpvetError

StrPath = str | os.PathLike[str]
StrPaths = StrPath | Iterable[StrPath]

_PROGRAM_SUFFIXES = (".json", ".pdmodel")
_OLD_PAIRS = {"__model__": "__params__", "model": "params"}
# A ProgramDesc starts with a block, field 1, whose length is followed by its index, 0, and its parent's.
_FIRST_BLOCK = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10")


@dataclass(frozen=True)
class SavedModel:
    program: Path
    # None if no name says which file it is. The worker then sees whether the program has weights, and where.
    parameters: Path | None

    def to_json(self) -> dict[str, str]:
        parameters = str(self.parameters.absolute()) if self.parameters else ""
        return {"program": str(self.program.absolute()), "parameters": parameters}


def find_models(models: StrPaths, parameters: StrPaths) -> tuple[SavedModel, ...]:
    """`parameters` is empty, or has the weights of each model in turn."""
    programs, weights = _as_list(models), _as_list(parameters)
    if weights and len(weights) != len(programs):
        raise OpvetError("give --params once for each model, in the same order")
    return tuple(dict.fromkeys(find_model(*pair) for pair in zip_longest(programs, weights)))


def _as_list(paths: StrPaths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def find_model(given: StrPath, parameters: StrPath | None = None) -> SavedModel:
    """Accepts the program, the weights, the prefix that `paddle.jit.save` took, or a folder of one model."""
    path = Path(given)
    if path.is_file() and path.suffix != ".pdiparams":
        if not _is_program(path):
            raise OpvetError(
                f"{path} is not a saved inference model; give the .json or .pdmodel file "
                "that paddle.jit.save writes, or a __model__ file"
            )
        program = path
    else:
        program = _only_program(path)
    if parameters is not None:
        if not Path(parameters).is_file():
            raise OpvetError(f"--params {parameters} is not a file")
        return SavedModel(program, Path(parameters))
    usual = [program.with_suffix(".pdiparams")]
    if program.name in _OLD_PAIRS:
        usual.insert(0, program.with_name(_OLD_PAIRS[program.name]))
    return SavedModel(program, next(filter(Path.is_file, usual), None))


def _only_program(path: Path) -> Path:
    prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
    candidates = [Path(f"{prefix}{suffix}") for suffix in _PROGRAM_SUFFIXES]
    programs = list(filter(_is_program, candidates))
    if not programs and path.is_dir():
        programs = list(filter(_is_program, sorted(path.iterdir())))
    if not programs:
        raise OpvetError(f"no saved model (.json, .pdmodel or __model__) at {path}")
    if len(programs) > 1:
        raise OpvetError(f"{path} stands for several models; name one of {', '.join(map(str, programs))}")
    return programs[0]


def _is_program(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    if path.suffix == ".json":
        return b'"base_code"' in head  # model folders also hold config.json and the like
    return head.startswith(b"\x0a") if path.suffix == ".pdmodel" else bool(_FIRST_BLOCK.match(head))
