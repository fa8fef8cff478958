"""Compile and link kernel sources so that an installed Paddle can load them."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.files import cache_dir
from opvet.target.command import CompileCommand, invocation_of
from opvet.target.interpreter import Interpreter
from opvet.target.symbols import demangled, read_symbols
from opvet.target.wheel import WheelBuild

KERNELS = Path("paddle/phi/kernels")
_OWN_HEADERS = Path(__file__).with_name("headers")
# Paddle 2 has all of phi in its Python module. Either CBLAS serves the calls that the headers make.
_LIBRARIES = (
    "libs/libphi*.so",
    "libs/libcommon.so",
    "base/libpaddle.so",
    "libs/libmklml*",
    "libs/libopenblas*",
)
# Registering a function instantiates `phi::KernelImpl<Type, &function>`.
_WRAPPER = "_ZN3phi10KernelImplI"
_WRAPPED = re.compile(r", &\(?(?:void )?([\w:]+)")
_FLAG_REGISTERER = "_ZN6paddle5flags14FlagRegistererC"  # its constructors
_LINKER_LINES_SHOWN = 8


class Linked(NamedTuple):
    output: str
    errors: str  # the lines that matter, or "" if it linked


class LoadableBuild:
    """The wheel's headers fix the layout of tensors and contexts, so they win over those of `tree`.

    The exceptions are the headers of its kernels, and `headers`.
    """

    def __init__(self, interpreter: Interpreter, tree: Path | None, headers: Sequence[Path] = ()) -> None:
        self._wheel = WheelBuild(interpreter)
        self.include = self._wheel.include
        paddle = interpreter.paddle_dir
        self.libraries = [path for pattern in _LIBRARIES for path in sorted(paddle.glob(pattern))]
        self.kernel_libraries = sorted(paddle.glob(_LIBRARIES[0])) or [paddle / "base/libpaddle.so"]
        self._tree = tree
        self._view = _view_of(tree, headers) if tree else None

    @cached_property
    def exported(self) -> frozenset[str]:
        """The symbols that the wheel defines, mangled."""
        return _exported(tuple((path, path.stat().st_mtime_ns) for path in self.libraries))

    @cached_property
    def kernel_functions(self) -> frozenset[tuple[str, ...]]:
        """The full names of the functions that the wheel registers."""
        wrappers = demangled([symbol for symbol in self.exported if symbol.startswith(_WRAPPER)])
        return frozenset(tuple(match[1].split("::")) for match in map(_WRAPPED.search, wrappers) if match)

    def command_for(self, source: Path) -> CompileCommand:
        [command] = self._wheel.commands_for(source)
        command = command.with_flags("-fPIC", "-O1", "-I", str(_OWN_HEADERS))
        if self._tree is None:
            return command
        return command.with_flags("-I", str(self._view), "-idirafter", str(self._tree))

    def with_real_paths(self, message: str) -> str:
        return message.replace(str(self._view), str(self._tree)) if self._view else message

    def link(self, objects: Mapping[CompileCommand, Path], made: Path, options: Sequence[str]) -> Linked:
        """Make a shared library."""
        first = next(iter(objects))
        program = invocation_of(first).compiler
        # Without -Bsymbolic the wheel's instances of the same templates would win over these.
        binding = "-Wl,-Bsymbolic,--allow-shlib-undefined,--as-needed"
        inputs = [*objects.values(), *_without_flag_registration(objects.values(), made.with_suffix(".cc"))]
        done = subprocess.run(
            [*program, "-shared", "-fPIC", "-o", made, binding, *inputs, *options, *self.libraries],
            cwd=first.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C"},
        )
        said = os.fsdecode(done.stderr)
        if done.returncode == 0:
            return Linked(said, "")
        for command, path in objects.items():
            said = said.replace(str(path), os.path.relpath(command.source))
        missing = [line[line.find("undefined ") :] for line in said.splitlines() if "undefined " in line]
        lines = list(dict.fromkeys(missing or said.splitlines()))[:_LINKER_LINES_SHOWN]
        return Linked(said, "\n".join(lines) or f"the linker exited with {done.returncode}")


@lru_cache(maxsize=1)
def _exported(libraries: tuple[tuple[Path, int], ...]) -> frozenset[str]:
    """Reading them takes seconds. Each comes with its time, so that a new wheel is read again."""
    found = (read_symbols(path, mangled=True).defined for path, _ in libraries)
    return frozenset(symbol.partition("@")[0] for symbols in found for symbol in symbols)


def _without_flag_registration(objects: Iterable[Path], source: Path) -> list[Path]:
    """Paddle exits if a flag is registered twice. So the library's flags are its own, at their defaults."""
    needed = {symbol for path in objects for symbol in read_symbols(path, mangled=True).needed}
    registerers = sorted(symbol for symbol in needed if symbol.startswith(_FLAG_REGISTERER))
    if not registerers:
        return []
    source.write_text("".join(f'extern "C" void {symbol}() {{}}\n' for symbol in registerers))
    return [source]


def _view_of(tree: Path, headers: Sequence[Path]) -> Path:
    """An include folder that shows only these parts of the tree. Its name never varies, for the cache."""
    tree = tree.resolve()
    given = [header.relative_to(tree) for header in headers if header.is_relative_to(tree)]
    parts = [KERNELS, *sorted(part for part in given if not part.is_relative_to(KERNELS))]
    view = cache_dir() / "views" / hashlib.sha256(ascii((tree, parts)).encode()).hexdigest()[:20]
    try:
        for part in parts:
            (view / part).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (view / part).symlink_to(tree / part)
    except OSError as error:
        raise OpvetError(f"cannot write in {cache_dir()}: {error.strerror}; set OPVET_CACHE_DIR") from error
    return view
