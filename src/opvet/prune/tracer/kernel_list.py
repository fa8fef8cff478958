"""Paddle's own KERNEL_LIST option: its value for a keep-list, and the kernels that it cannot see."""

import os
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from opvet.errors import OpvetError
from opvet.prune.keeplist import KeepList

# CMake finds registrations by searching the text, so it misses those that a macro writes.
_SPELLED_OUT = re.compile(
    rb"PD_REGISTER_KERNEL(_FOR_ALL_DTYPE|_FOR_ALL_BACKEND_DTYPE\w*)?\(\s*([a-z0-9_]+),(?:[\s\\]|//[^\n]*)*(\w+),"
)
_SAME_BACKEND = {"KPS": "GPU"}


@dataclass(frozen=True)
class KernelListOption:
    value: str
    unseen: tuple[str, ...]  # as `name (BACKEND)`
    warning: str | None


def kernel_list_option(keep_list: KeepList, tree: str | os.PathLike[str] | None = None) -> KernelListOption:
    """Without a Paddle source `tree`, only the kernels that are known to be hidden are reported."""
    wanted = {(kernel.name, (kernel.backend or "CPU").upper()) for kernel in keep_list.kernels}
    hidden = wanted & _known_hidden() if tree is None else _hidden_in(Path(tree), wanted)
    unseen = tuple(f"{name} ({backend})" for name, backend in sorted(hidden))
    warning = None
    if unseen:
        warning = (
            f"KERNEL_LIST cannot see {', '.join(unseen)}: CMake finds no plain PD_REGISTER_KERNEL for them, "
            "so a static library may lack them. `opvet prune --keep` has no such gap"
        )
    return KernelListOption(";".join(sorted(keep_list.names)), unseen, warning)


def _known_hidden() -> set[tuple[str, str]]:
    text = files(__package__).joinpath("hidden_kernels.txt").read_text("utf-8")
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
    return {(name, backend) for backend, *names in filter(None, rows) for name in names}


def _hidden_in(tree: Path, wanted: set[tuple[str, str]]) -> set[tuple[str, str]]:
    kernels = tree / "paddle" / "phi" / "kernels"
    if not kernels.is_dir():
        raise OpvetError(f"{tree} is not a Paddle source tree: it has no paddle/phi/kernels")
    seen = set()
    for path in kernels.rglob("*.c[cu]"):
        for form, name, backend in _SPELLED_OUT.findall(path.read_bytes()):
            backends = ("CPU", "GPU", "XPU") if b"BACKEND" in form else (backend.decode().upper(),)
            seen |= {(name.decode(), _SAME_BACKEND.get(each, each)) for each in backends}
    return wanted - seen
