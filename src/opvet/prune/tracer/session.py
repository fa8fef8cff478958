"""Run models in a worker, and read what it leaves behind."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opvet.errors import OpvetError
from opvet.files import open_text, read_text
from opvet.prune.tracer import logs
from opvet.prune.tracer.keys import OPEN, Key, LiveRegistry
from opvet.prune.tracer.models import SavedModel, StrPath
from opvet.target.interpreter import Interpreter
from opvet.target.swapped import SwappedEntry


@dataclass(frozen=True)
class ModelRun:
    """One finished worker. `failure` is None if every model ran."""

    folder: Path
    failure: str | None

    def lines(self, stream: str) -> Iterator[str]:
        with open_text((self.folder / stream).open("rb")) as file:
            yield from file

    def requests(self) -> Iterator[logs.Request]:
        yield from logs.lowered_requests(self.lines("stdout"))
        yield from logs.chosen_requests(self.lines("stderr"))

    def placement_requests(self, model: int) -> Iterator[logs.Request]:
        for name in self._json(f"program-{model}.json").get("placed", ()):
            yield logs.Request(model, Key(name, "ONEDNN", "ONEDNN", OPEN), logs.KernelUse.LOOKUP)

    def has_unseen_branches(self, model: int) -> bool:
        return bool(self._json(f"program-{model}.json").get("has_branches"))

    def registry(self) -> tuple[str, LiveRegistry]:
        data = self._json("registry.json")
        return data["paddle"], LiveRegistry(data["kernels"])

    def inputs(self, model: int) -> dict[str, str]:
        return self._json(f"inputs-{model}.json")

    def weights_file(self, model: int) -> str:
        return str(self._json(f"weights-{model}.json").get("file", ""))

    def loaded(self) -> list[SwappedEntry]:
        """What the request's library of kernels registered."""
        return [SwappedEntry(*entry) for entry in self._json("loaded.json").get("entries", ())]

    def outputs(self, model: int) -> list[NDArray[Any]]:
        with np.load(self.folder / f"outputs-{model}.npz", allow_pickle=False) as arrays:
            return [arrays[name] for name in arrays.files]

    def _json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


@dataclass(frozen=True)
class Session:
    """Everything that stays the same between the traced run and the runs that check it."""

    interpreter: Interpreter
    models: tuple[SavedModel, ...]
    settings: Mapping[str, Any]
    timeout: float
    scratch: Path

    def run(self, worker: str = "predict", *, logged: bool = False, **extra: Any) -> ModelRun:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        request = folder / "request.json"
        models = [model.to_json() for model in self.models]
        request.write_text(
            json.dumps({"models": models, "eraser": None, "library": None, **self.settings, **extra})
        )
        with (folder / "stdout").open("ab") as stdout, (folder / "stderr").open("ab") as stderr:
            try:
                code: int | None = subprocess.run(
                    self.interpreter.command(f"opvet.prune.tracer.worker.{worker}", str(request)),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env={**os.environ, **(logs.ENVIRONMENT if logged else {})},
                    timeout=self.timeout,
                ).returncode
            except subprocess.TimeoutExpired:
                code = None
        run = ModelRun(folder, None)
        return run if code == 0 else ModelRun(folder, f"{self._doing(run)}: {self._cause(run, code)}")

    def first_run(self) -> ModelRun:
        """With every kernel, and logged. Raises if a model does not run."""
        run = self.run(logged=True)
        fed = [run.inputs(index) for index in range(len(self.models))]
        known = {name for inputs in fed for name in inputs}
        unknown = sorted({*self.settings["inputs"], *self.settings["shapes"]} - known)
        if unknown and (not run.failure or all(fed)):
            raise OpvetError(f"no model has an input {unknown[0]}; they have {', '.join(sorted(known))}")
        if run.failure:
            raise OpvetError(run.failure + _remedy(run.failure))
        return run

    def guessed_weights(self, run: ModelRun) -> list[str]:
        """A warning for each model whose weights were not told by their name."""
        return [
            f"{model.program} ran on {Path(file).name}, the only weights beside it; --params names others"
            for index, model in enumerate(self.models)
            if model.parameters is None and (file := run.weights_file(index))
        ]

    def _doing(self, run: ModelRun) -> str:
        phase = logs.last_phase(run.lines("stdout"))
        if not phase:
            return f"cannot prepare the Paddle of {self.interpreter.executable}"
        program = self.models[int(phase[1])].program
        if phase[0] == "run":
            fed = ", ".join(f"{name}={array}" for name, array in run.inputs(int(phase[1])).items())
            return f"cannot run {program} on {fed or 'no input'}"
        verbs = {"load": "load", "feed": "feed"}
        return f"cannot {verbs.get(phase[0], 'read the branches of')} {program}"

    def _cause(self, run: ModelRun, code: int | None) -> str:
        if code is None:
            return f"no result in {self.timeout:g} seconds; raise --timeout"
        if (run.folder / "error.txt").exists():
            return _summary(read_text(run.folder / "error.txt"))
        if code < 0:
            return f"Paddle died ({signal.strsignal(-code)})"
        return _summary("".join(deque(filter(str.strip, run.lines("stderr")), maxlen=1)))


def run_settings(
    inputs: Mapping[str, StrPath] | None,
    shapes: Mapping[str, Sequence[int]] | None,
    *,
    device: str,
    onednn: bool | None,
    optimize: bool,
    new_ir: bool,
) -> dict[str, Any]:
    """What the worker is told besides the models."""
    return {
        "inputs": {name: _array_file(path) for name, path in (inputs or {}).items()},
        "shapes": {name: list(map(int, shape)) for name, shape in (shapes or {}).items()},
        "device": device,
        "onednn": onednn,
        "optimize": optimize,
        "new_ir": new_ir,
    }


def _remedy(failure: str) -> str:
    if not failure.startswith("cannot run"):
        return ""
    if "/onednn/" in failure or "/mkldnn/" in failure:
        return "\nPaddle failed in its oneDNN code. Try --no-onednn, and turn it off in the application too."
    return "\nGive sample inputs with --input or --shape."


def _array_file(path: StrPath) -> str:
    try:
        with Path(path).open("rb") as file:
            np.lib.format.read_magic(file)
    except OSError as error:
        raise OpvetError(f"cannot read the input {path}: {error.strerror}") from error
    except ValueError as error:
        raise OpvetError(f"{path} is not a .npy file; write it with numpy.save") from error
    return str(Path(path).absolute())


def _summary(error: str) -> str:
    """Paddle's errors start with the stack that built the op. The cause follows a class in brackets."""
    cause = re.search(r"^\s*(\([A-Z]\w+\) .*|[A-Z]\w+Error: .*)", error, re.MULTILINE | re.DOTALL)
    return " ".join((cause[1] if cause else error).split())[:600]
