"""Build kernel sources into a library that, once loaded, replaces those kernels of an installed Paddle."""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.files import cache_dir, write_atomically
from opvet.target import sanitizer
from opvet.target.command import CompileCommand, invocation_of
from opvet.target.compiler import Compiler
from opvet.target.interpreter import Interpreter
from opvet.target.symbols import read_symbols
from opvet.target.wheel import CXX_SUFFIXES, WheelBuild

HEADER_SUFFIXES = (".h", ".hpp")
_OWN_HEADERS = Path(__file__).with_name("headers")
_KERNELS = Path("paddle/phi/kernels")
# Paddle 2 has all of phi in its Python module. Either CBLAS serves the calls that the headers make.
_LIBRARIES = (
    "libs/libphi*.so",
    "libs/libcommon.so",
    "base/libpaddle.so",
    "libs/libmklml*",
    "libs/libopenblas*",
)
_LINKER_LINES_SHOWN = 8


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
    """Write it in `folder`.

    The build's headers fix the layout of tensors and contexts, so they win. The exceptions are the headers of
    kernels in `tree`, and the headers among `files`.
    """
    files = list(dict.fromkeys(path.resolve() for path in files))
    headers = [path for path in files if path.suffix in HEADER_SUFFIXES]
    sources = [path for path in files if path not in headers]
    wheel = WheelBuild(interpreter)
    flags = ["-fPIC", "-O1", *(sanitizer.COMPILER_FLAGS if sanitize else ()), "-I", str(_OWN_HEADERS)]
    view = _view_of(tree, headers) if tree else None
    if view:
        flags += ["-I", str(view), "-idirafter", str(tree)]
    commands = [wheel.commands_for(source)[0].with_flags(*flags) for source in sources]
    compiler = Compiler(include_dirs, jobs=jobs)
    with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
        objects = {command: Path(scratch, f"{number}.o") for number, command in enumerate(commands)}
        results = compiler.map(lambda command: compiler.compile(command, output=objects[command]), commands)
        for source, result in zip(sources, results):
            if result.verdict != "passed":
                message = result.message.replace(str(view), str(tree)) if view else result.message
                raise OpvetError(
                    f"{os.path.relpath(source)} does not compile against {wheel.include}:\n{message}"
                )
        read = {Path(path) for result in results for path in result.read}
        if unused := [header for header in headers if header not in read]:
            raise OpvetError(f"no source given with --with includes {os.path.relpath(unused[0])}")
        _require_all_used(dict(zip(sources, objects.values())))
        program = invocation_of(commands[0]).compiler
        runtimes = sanitizer.runtimes_of(program) if sanitize else ()
        content = _linked(program, objects, interpreter.paddle_dir, runtimes, Path(scratch, "kernels.so"))
    path = folder.absolute() / f"{hashlib.sha256(content).hexdigest()[:20]}.so"
    try:
        write_atomically(path, content)
    except OSError as error:
        raise OpvetError(f"cannot write in {folder}: {error.strerror}; choose another --out") from error
    include = wheel.include.resolve()
    homes = [source.parent for source in sources] + ([tree.resolve() / _KERNELS] if tree else [])
    own = {at for at in read if not at.is_relative_to(include) and any(map(at.is_relative_to, homes))}
    return KernelLibrary(
        path, tuple(sorted(map(str, {*own, *files}))), _differing(read, include, tree), runtimes
    )


def _view_of(tree: Path, headers: Sequence[Path]) -> Path:
    """An include folder that shows only these parts of the tree. Its name never varies, for the cache."""
    tree = tree.resolve()
    given = [header.relative_to(tree) for header in headers if header.is_relative_to(tree)]
    parts = [_KERNELS, *sorted(part for part in given if not part.is_relative_to(_KERNELS))]
    view = cache_dir() / "views" / hashlib.sha256(ascii((tree, parts)).encode()).hexdigest()[:20]
    try:
        for part in parts:
            (view / part).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (view / part).symlink_to(tree / part)
    except OSError as error:
        raise OpvetError(f"cannot write in {cache_dir()}: {error.strerror}; set OPVET_CACHE_DIR") from error
    return view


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


def _linked(
    program: Sequence[str],
    objects: dict[CompileCommand, Path],
    paddle: Path,
    runtimes: Sequence[str],
    made: Path,
) -> bytes:
    libraries = [path for pattern in _LIBRARIES for path in sorted(paddle.glob(pattern))]
    # Without -Bsymbolic the build's instances of the same templates would win over the patched ones.
    options = ["-Wl,-Bsymbolic,--no-undefined,--allow-shlib-undefined,--as-needed"]
    done = subprocess.run(
        [*program, "-shared", "-o", made, *options, *objects.values(), *runtimes, *libraries],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "LC_ALL": "C"},
    )
    if done.returncode:
        said = os.fsdecode(done.stderr)
        for command, path in objects.items():
            said = said.replace(str(path), os.path.relpath(command.source))
        names = ", ".join(os.path.relpath(command.source) for command in objects)
        raise OpvetError(f"{names} does not link against {paddle}:\n{_linker_summary(said)}")
    return made.read_bytes()


def _linker_summary(said: str) -> str:
    missing = [line[line.find("undefined ") :] for line in said.splitlines() if "undefined " in line]
    lines = list(dict.fromkeys(missing or said.splitlines()))[:_LINKER_LINES_SHOWN]
    return "\n".join([*lines, *(["give the source that defines it with --with too"] if missing else [])])
