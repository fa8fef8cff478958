"""Kernel sources that a probe tries in place of the build's own kernels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.engine.catalog import Build, describe_build
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.settings import Settings
from opvet.registry.folders import paddle_root
from opvet.target.interpreter import Interpreter
from opvet.target.swap import KernelLibrary, build_library, require_patch_files


@dataclass(frozen=True)
class CompiledPatch:
    files: tuple[Path, ...]
    library: KernelLibrary

    def applied_to(self, settings: Settings) -> Settings:
        return replace(
            settings,
            library=str(self.library.path),
            library_files=self.library.own_files,
            sanitizer_runtimes=self.library.sanitizer_runtimes,
        )

    def loaded_by(self, worker: Worker) -> Build:
        """The build with its kernels. Raises unless some were swapped in, and all can be called."""
        names = ", ".join(map(os.path.relpath, self.files))
        try:
            build = describe_build(worker)
        except OpvetError as error:
            raise OpvetError(f"{names} does not load: {error}") from error
        if not build.described.swapped:
            raise OpvetError(f"{names} registers no kernel function for this build")
        if unfit := [kernel.name for kernel in build.described.swapped if not kernel.fits]:
            raise OpvetError(
                f"in {names}, {', '.join(unfit)} takes other arguments than Paddle {build.described.version} "
                "passes; use the source of that release, or rebuild Paddle"
            )
        return build

    def fact(self, build: Build, changed: Sequence[Path]) -> dict[str, Any]:
        """What a run keeps of it. `changed` has the sources that a diff has touched."""
        swapped = build.described.swapped
        left_out = [path for path in changed if str(path.resolve()) not in self.library.own_files]
        return {
            "files": [os.path.relpath(path) for path in self.files],
            "sanitized": bool(self.library.sanitizer_runtimes),
            "kernels": [kernel.name for kernel in swapped],
            "not_replaced": {kernel.name: list(kernel.kept) for kernel in swapped if kernel.kept},
            "headers_passed_over": list(self.library.passed_over),
            "changed_but_left_out": [os.path.relpath(path) for path in left_out],
        }


def require_usable_patch(
    files: Sequence[Path], device: str, sanitize: bool, has_include_dirs: bool, *, spread: bool
) -> None:
    if not files:
        if sanitize or has_include_dirs:
            raise OpvetError(
                "--sanitize and --include-dir are for a kernel source; give one with --with FILE"
            )
        return
    if spread:
        raise OpvetError(
            "--with compiles and compares on this machine, so it cannot go with --scheduler or --shard"
        )
    if sanitize and device.lower() != "cpu":
        raise OpvetError("--sanitize works only with --device cpu")
    require_patch_files(files)


def tree_around(files: Sequence[Path]) -> Path | None:
    roots = sorted({root for path in files if (root := paddle_root(path.resolve()))})
    if len(roots) > 1:
        raise OpvetError(f"the --with files lie in two Paddle trees, {roots[0]} and {roots[1]}")
    return roots[0] if roots else None


def compile_patch(
    files: Sequence[Path],
    settings: Settings,
    out: Path,
    *,
    tree: Path | None,
    include_dirs: Sequence[str | os.PathLike[str]],
    sanitize: bool,
    jobs: int | None,
) -> CompiledPatch:
    """Kernels' headers come from the tree that the files lie in, or else from `tree`."""
    library = build_library(
        Interpreter(settings.python),
        files,
        out / "kernels",  # beside the runs, which need it to be compared
        tree=tree_around(files) or tree,
        include_dirs=include_dirs,
        sanitize=sanitize,
        jobs=jobs,
    )
    return CompiledPatch(tuple(files), library)
