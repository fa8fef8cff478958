"""What a probe is asked to do."""

from __future__ import annotations

from dataclasses import dataclass

from opvet.probe.model.codec import Storable

REPLAY = "replay"  # runs a call file's lines as written; it has nothing to ask of docstring cases
DEFAULT_TIMEOUT = 5.0
DEVICE_TIMEOUT = 60.0  # an accelerator loads libraries and compiles kernels in its first cases
DEFAULT_MAX_MEMORY = 3 << 30
NEEDS_NAMING = "it takes seconds, so it runs only when --api selects it"
NEEDS_MEMORY = "it needs more than --max-memory"
NEEDS_TIME = "it needs a longer --timeout"
NEEDS_PEER = "it needs PyTorch: install opvet's `peer` extra, or give --peer a Python that has it"


@dataclass(frozen=True)
class Settings(Storable):
    python: str
    checks: tuple[str, ...] = ()
    device: str = "cpu"
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT  # seconds, for one program
    max_memory: int = DEFAULT_MAX_MEMORY  # resident bytes, for one program
    thorough: bool = True  # false for a sweep of the whole build, which leaves out the slowest cases
    files: tuple[str, ...] = ()  # the modules that hold custom ops
    folder: str = ""  # the working directory in which they are imported
    tolerance: float = 0  # the relative error that their references allow, where it is more than the usual
    logs_kernels: bool = False  # a single case logs its kernels too, and those of discovery do not count
    library: str = ""  # its kernels replace the build's
    library_files: tuple[str, ...] = ()  # what it was built from, less Paddle's general headers
    sanitizer_runtimes: tuple[str, ...] = ()  # where it was built with sanitizers
    peer: str = ""  # the Python that has PyTorch
