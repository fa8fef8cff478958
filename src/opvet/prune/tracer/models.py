"""Find a saved model's two files from whatever path its user gives."""

import os
from dataclasses import dataclass
from pathlib import Path

from opvet.errors import OpvetError

_PROGRAM_SUFFIXES = (".json", ".pdmodel")


@dataclass(frozen=True)
class SavedModel:
    program: Path
    parameters: Path | None  # a model with no weights has no such file

    def to_json(self) -> dict[str, str]:
        parameters = str(self.parameters.absolute()) if self.parameters else ""
        return {"program": str(self.program.absolute()), "parameters": parameters}


def find_model(given: str | os.PathLike[str]) -> SavedModel:
    """Accepts the program, the weights, the prefix that `paddle.jit.save` took, or a folder of one model."""
    path = Path(given)
    if path.is_file() and path.suffix != ".pdiparams":
        if not _is_program(path):
            raise OpvetError(
                f"{path} is not a saved inference model; give the .json or .pdmodel file "
                "that paddle.jit.save writes"
            )
        program = path
    else:
        program = _only_program(path)
    parameters = program.with_suffix(".pdiparams")
    return SavedModel(program, parameters if parameters.is_file() else None)


def _only_program(path: Path) -> Path:
    prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
    candidates = [Path(f"{prefix}{suffix}") for suffix in _PROGRAM_SUFFIXES]
    programs = list(filter(_is_program, candidates))
    if not programs and path.is_dir():
        programs = list(filter(_is_program, sorted(path.iterdir())))
    if not programs:
        raise OpvetError(f"no saved model (.json or .pdmodel) at {path}")
    if len(programs) > 1:
        raise OpvetError(f"{path} stands for several models; name one of {', '.join(map(str, programs))}")
    return programs[0]


def _is_program(path: Path) -> bool:
    if path.suffix not in _PROGRAM_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    # Model folders also hold config.json and the like. A ProgramDesc starts with its blocks, field 1.
    return b'"base_code"' in head if path.suffix == ".json" else head.startswith(b"\x0a")
