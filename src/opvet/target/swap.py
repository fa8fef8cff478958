"""Build kernel sources into a library that, once loaded, replaces those kernels of an installed Paddle."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.files import write_atomically
from opvet.target import sanitizer
from opvet.target.command import invocation_of
from opvet.target.compiler import Compiler
from opvet.target.interpreter import Interpreter
from opvet.target.loadable import KERNELS, LoadableBuild
from opvet.target.symbols import read_symbols
from opvet.target.wheel import CXX_SUFFIXES

HEADER_SUFFIXES = (".h", ".hpp")


class KernelLibrary(NamedTuple):
    path: Path  # named for its contents
    own_files: tuple[str, ...]  # the sources, and the headers of kernels that they include
    passed_over: tuple[str, ...]  # other headers of the tree, which differ from the build's that were used
    sanitizer_runtimes: tuple[str, ...]


def require_patch_files(files: Sequence[Path]) -> None:
    for path in files:
        if not path.is_file():
            raise OpvetError(f"--with {path} is not a file")
        if path.suffix not in (*CXX_SUFFIXES, *HEADER_SUFFIXES):
            raise OpvetError(
                f"--with {path} is not a C++ source; CUDA sources and diffs cannot be swapped in"
            )
    if all(path.suffix in HEADER_SUFFIXES for path in files):
        raise OpvetError(f"{files[0]} is a header; also give the kernel source that includes it, with --with")


def build_library(
    interpreter: Interpreter,
    files: Sequence[Path],
    folder: Path,
    *,
    tree: Path | None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    sanitize: bool = False,
    jobs: int | None = None,
) -> KernelLibrary:
    """Write it in `folder`."""
    files = list(dict.fromkeys(path.resolve() for path in files))
    headers = [path for path in files if path.suffix in HEADER_SUFFIXES]
    sources = [path for path in files if path not in headers]
    build = LoadableBuild(interpreter, tree, headers)
    flags = sanitizer.COMPILER_FLAGS if sanitize else ()
    commands = [build.command_for(source).with_flags(*flags) for source in sources]
    compiler = Compiler(include_dirs, jobs=jobs)
    with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
        objects = {command: Path(scratch, f"{number}.o") for number, command in enumerate(commands)}
        results = compiler.map(lambda command: compiler.compile(command, output=objects[command]), commands)
        for source, result in zip(sources, results):
            if result.verdict != "passed":
                message = build.with_real_paths(result.message)
                raise OpvetError(
                    f"{os.path.relpath(source)} does not compile against {build.include}:\n{message}"
                )
        read = {Path(path) for result in results for path in result.read}
        if unused := [header for header in headers if header not in read]:
            raise OpvetError(f"no source given with --with includes {os.path.relpath(unused[0])}")
        _require_all_used(dict(zip(sources, objects.values())))
        runtimes = sanitizer.runtimes_of(invocation_of(commands[0]).compiler) if sanitize else ()
        made = Path(scratch, "kernels.so")
        if said := build.link(objects, made, ["-Wl,--no-undefined", *runtimes]).errors:
            names = ", ".join(map(os.path.relpath, sources))
            hint = "\ngive the source that defines it with --with too" if "undefined " in said else ""
            raise OpvetError(f"{names} does not link against {interpreter.paddle_dir}:\n{said}{hint}")
        content = made.read_bytes()
    path = folder.absolute() / f"{hashlib.sha256(content).hexdigest()[:20]}.so"
    try:
        write_atomically(path, content)
    except OSError as error:
        raise OpvetError(f"cannot write in {folder}: {error.strerror}; choose another --out") from error
    include = build.include.resolve()
    homes = [source.parent for source in sources] + ([tree.resolve() / KERNELS] if tree else [])
    own = {at for at in read if not at.is_relative_to(include) and any(map(at.is_relative_to, homes))}
    return KernelLibrary(
        path, tuple(sorted(map(str, {*own, *files}))), _differing(read, include, tree), runtimes
    )


def _differing(read: Iterable[Path], include: Path, tree: Path | None) -> tuple[str, ...]:
    """The last edited first."""
    if tree is None:
        return ()
    names = sorted(path.relative_to(include) for path in read if path.is_relative_to(include))
    names = [
        name for name in names if (tree / name).is_file() and _lines(tree / name) != _lines(include / name)
    ]
    return tuple(map(str, sorted(names, key=lambda name: -(tree / name).stat().st_mtime)))


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines()


def _require_all_used(objects: dict[Path, Path]) -> None:
    """The build's kernels go on calling their own copy of a helper, so a given kernel must call it."""
    symbols = {source: read_symbols(path) for source, path in objects.items()}
    for source, own in symbols.items():
        registers = any("opvet::Watched<" in name or "TouchKernelSymbolFor" in name for name in own.defined)
        is_called = any(own.defined & other.needed for other in symbols.values() if other is not own)
        if not (registers or is_called):
            raise OpvetError(
                f"{os.path.relpath(source)} registers no kernel for this build, and no other --with "
                "file calls it; also give the source of a kernel that does, with --with"
            )
