"""The registry of an installed Paddle."""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.registry.dtypes import ordered
from opvet.registry.model import Kernel, Registry
from opvet.registry.ops import Op
from opvet.registry.roles import Roles
from opvet.target.interpreter import Interpreter

_TIMEOUT_SECONDS = 300
# A build prints some keys otherwise than its sources register them.
_SOURCE_SPELLING = {"Undefined(AnyLayout)": "ALL_LAYOUT", "Undefined(ALL_BACKEND)": "ALL_BACKEND"}
_SOURCE_BACKENDS = {"ONEDNN": "OneDNN", "CUSTOM": "Custom"}


def read_live(python: str | os.PathLike[str] | None, ops: list[Op]) -> Registry:
    answer = _ask(Interpreter(python))
    roles = Roles(ops, answer["kernels"])
    kernels = []
    for name, keys in sorted(answer["kernels"].items()):
        dtypes = defaultdict(list)
        for key in keys:
            backend, layout, dtype = (_SOURCE_SPELLING.get(part, part) for part in key[1:-1].split(", "))
            dtypes[_SOURCE_BACKENDS.get(backend, backend), layout].append(dtype)
        kernels += [
            Kernel(name, backend, layout, ordered(found), *roles.role(name), tuple(roles.gradients(name)))
            for (backend, layout), found in sorted(dtypes.items())
        ]
    return Registry(tuple(kernels), origin=f"Paddle {answer['paddle']}")


def _ask(interpreter: Interpreter) -> Any:
    with tempfile.TemporaryDirectory(prefix="opvet-") as folder:
        output = Path(folder, "kernels.json")
        command = interpreter.command("opvet.registry.worker.dump", str(output))
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, cwd=folder, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise OpvetError(f"Paddle in {interpreter.executable} did not answer in time") from None
        if done.returncode != 0 or not output.exists():
            said = os.fsdecode(done.stderr).strip().splitlines()[-1:] or [f"exit status {done.returncode}"]
            raise OpvetError(f"cannot list the kernels of the Paddle in {interpreter.executable}: {said[0]}")
        return json.loads(output.read_bytes())
