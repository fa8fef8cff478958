"""What a probe is asked to do, as plain data."""

import ast
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CHECKS = (
    "empty",
    "strided",
    "unused-output",
    "grad-dtype",
    "gradient",
    "composite",
    "inplace",
    "amp",
    "large-shape",
    "large-tensor",
    "reference",
)
REPLAY = "replay"  # runs a call file's lines as written; it has nothing to ask of docstring cases
DEFAULT_TIMEOUT = 5.0
DEVICE_TIMEOUT = 60.0  # an accelerator loads libraries and compiles kernels in its first cases
DEFAULT_MAX_MEMORY = 3 << 30


@dataclass(frozen=True)
class Settings:
    python: str
    checks: tuple[str, ...] = CHECKS
    device: str = "cpu"
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT  # seconds, for one case
    max_memory: int = DEFAULT_MAX_MEMORY  # resident bytes, for one case
    thorough: bool = True  # false for a sweep of the whole build, which leaves out the slowest cases
    files: tuple[str, ...] = ()  # the modules that hold custom ops


@cache
def check_docs() -> dict[str, str]:
    """Each check's description, by name."""
    # Read and not imported: the checks import Paddle.
    folder = Path(__file__).parent / "worker" / "checks"
    sources = {name: folder / f"{name.replace('-', '_')}.py" for name in (*CHECKS, REPLAY)}
    return {name: ast.get_docstring(ast.parse(path.read_bytes())) or "" for name, path in sources.items()}
