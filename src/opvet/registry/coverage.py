"""The dtypes that a kernel has on a device, once `#if` branches and fall-backs are accounted for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opvet.registry.reader import Registration
from opvet.source.conditions import GPU_BUILDS, in_build

# Where Paddle looks, in order, for a kernel of a backend.
_SEARCHED = {"GPU": ("GPU", "KPS"), "GPUDNN": ("GPUDNN", "GPU", "KPS"), "OneDNN": ("OneDNN", "CPU")}


class Target(NamedTuple):
    backend: str
    build: str  # a key of GPU_BUILDS, or ""


def targets(registration: Registration) -> list[Target]:
    """Where a registration takes effect. A GPU build registers KPS kernels as GPU ones."""
    found = []
    for backend, _ in registration.backends:
        builds = GPU_BUILDS if backend in ("GPU", "GPUDNN", "KPS") else [""]
        found += [
            Target("GPU" if backend == "KPS" else backend, build)
            for build in builds
            if in_build(registration.condition, build) is not False
        ]
    return found


def serving(registrations: Iterable[Registration], target: Target) -> list[Registration]:
    """Those that can serve a call on `target`, its own backend's first."""
    active = [found for found in registrations if in_build(found.condition, target.build) is not False]
    return [
        found
        for backend in _SEARCHED.get(target.backend, (target.backend,))
        for found in active
        if backend in dict(found.backends)
    ]


def dtypes_of(registrations: Iterable[Registration]) -> set[str]:
    return {dtype for registration in registrations for dtype in registration.dtypes}


def described(found: Sequence[Target]) -> str:
    """One backend's targets in words: "GPU", or "GPU in ROCm builds"."""
    builds = {target.build for target in found} - {""}
    return f"{found[0].backend} in {builds.pop()} builds" if len(builds) == 1 else found[0].backend
