"""Run models in a worker, and read what it leaves behind."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opvet.files import open_text, read_text
from opvet.prune.tracer import logs
from opvet.prune.tracer.keys import OPEN, Key, LiveRegistry
from opvet.prune.tracer.models import SavedModel
from opvet.target.interpreter import Interpreter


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
        request.write_text(json.dumps({"models": models, "eraser": None, **self.settings, **extra}))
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


def _summary(error: str) -> str:
    """Paddle's errors start with the stack that built the op. The cause follows a class in brackets."""
    cause = re.search(r"^\s*(\([A-Z]\w+\) .*|[A-Z]\w+Error: .*)", error, re.MULTILINE | re.DOTALL)
    return " ".join((cause[1] if cause else error).split())[:600]
