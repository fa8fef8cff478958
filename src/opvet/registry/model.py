"""A kernel, and the list of them that a tree or a build has."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

JSON_VERSION = 1


class Role(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    BOTH = "both"


class Basis(StrEnum):
    """What a kernel's role and links rest on."""

    YAML = "yaml"  # the ops YAML
    MACRO = "macro"  # PD_BUILD_OP or PD_BUILD_GRAD_OP
    NAME = "name"  # the kernel's name
    FILE = "file"  # only the name of its file


@dataclass(frozen=True)
class Kernel:
    """One name on one backend and layout. A live build knows no place, function or condition."""

    name: str
    backend: str
    layout: str
    dtypes: tuple[str, ...]
    role: Role
    role_from: Basis
    gradients: tuple[str, ...] = ()  # the kernels that compute this one's gradient
    all_dtypes: bool = False  # registered once for every dtype
    condition: str = ""  # the `#if` test under which it is registered
    function: str = ""
    macro: str = ""  # as written at `path` and `line`, so possibly a wrapper
    path: str | None = None  # relative to the working directory
    line: int | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "dtypes": list(self.dtypes),
            "gradients": list(self.gradients),
            "role": self.role.value,
            "role_from": self.role_from.value,
        }


@dataclass(frozen=True)
class Unread:
    """A registration that could not be read."""

    path: str
    line: int
    reason: str


@dataclass(frozen=True)
class Registry:
    """The result of `kernels`."""

    kernels: tuple[Kernel, ...]
    unread: tuple[Unread, ...] = ()
    origin: str = ""  # the tree, or the Paddle version

    def to_json(self) -> dict[str, Any]:
        return {
            "version": JSON_VERSION,
            "origin": self.origin,
            "kernels": [kernel.to_json() for kernel in self.kernels],
            "unread": [asdict(unread) for unread in self.unread],
        }


def devices(backend: str) -> frozenset[str]:
    """The devices that a backend runs on. KPS sources compile for CUDA and for XPU."""
    known = {"GPUDNN": {"GPU"}, "KPS": {"GPU", "XPU"}, "ONEDNN": {"CPU"}, "MKLDNN": {"CPU"}}
    return frozenset(known.get(backend.upper(), {backend.upper()}))


def on_backend(backend: str, wanted: Iterable[str]) -> bool:
    """Whether a user who asks for these backends means this one. A GPU build registers KPS as GPU."""
    names = {name.upper() for name in wanted}
    return backend.upper() in names or backend == "ALL_BACKEND" or (backend == "KPS" and "GPU" in names)
