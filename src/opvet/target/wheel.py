"""The commands that compile a source against the headers of an installed Paddle."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path

from opvet.errors import OpvetError
from opvet.files import read_text
from opvet.target.command import CompileCommand
from opvet.target.interpreter import Interpreter

CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++")
_CUDA_SUFFIXES = (".cu", ".kps")
# Wheels are built with MKL and ship none of its headers. Kernels reach any CBLAS through the same wrapper.
_COMMON = ("-std=c++17", "-w", "-DNDEBUG", "-DPADDLE_USE_OPENBLAS")
_GPU = ("-DPADDLE_WITH_CUDA", "-DEIGEN_USE_GPU")
# The oldest architecture for which Paddle's bfloat16 device code is compiled.
_NVCC = ("-x", "cu", "-arch=sm_80", "--expt-relaxed-constexpr", "--expt-extended-lambda")
_SYSTEM_PREFIXES = ("/usr/local", "/usr", "/opt/homebrew")
_OFF_THE_PATH = ("include/eigen3", "include/openblas")


class WheelBuild:
    """Given the `root` of a source tree, its headers win over the wheel's copies of them.

    The wheel then supplies what a build generates, and whatever else the tree lacks.
    """

    def __init__(self, interpreter: Interpreter, root: Path | None = None) -> None:
        paddle = interpreter.paddle_dir
        self.include = paddle / "include"
        if not (self.include / "paddle").is_dir():
            raise OpvetError(f"{paddle} has no C++ headers; give --python a Python with a Paddle wheel")
        self._root = root
        third_party = self.include / "third_party"
        has_plugins = _says(self.include / "paddle/phi/config.h", r"// WITH_CUSTOM_DEVICE\s+#if ON")
        self._defines = ["-DPADDLE_WITH_CUSTOM_DEVICE"] if has_plugins else []
        self._has_cuda = _says(paddle / "version/__init__.py", r"(?m)^cuda_version *= *'\d")
        prefixes = [interpreter.executable.parent.parent, *map(Path, _SYSTEM_PREFIXES)]
        installed = [prefix / name for prefix in prefixes for name in _OFF_THE_PATH]
        self._libraries = [third_party, *filter(Path.is_dir, [*installed, *interpreter.header_dirs])]
        self._nvidia_dirs = interpreter.nvidia_dirs
        self._toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")

    def commands_for(self, source: Path) -> list[CompileCommand]:
        """One for C++ or CUDA, and none for another language."""
        suffix = source.suffix.lower()
        if suffix in _CUDA_SUFFIXES:
            start = [*self._nvcc(), *_NVCC, *_GPU]
            cuda = self._nvidia("*/include")  # nvcc puts its own runtime before these
        elif suffix in CXX_SUFFIXES:
            start = [*(_program("CXX") or ["c++"]), *(_GPU if self._has_cuda else ())]
            cuda = [self._toolkit / "include", self._toolkit / "include/cccl", *self._nvidia("*/include")]
        else:
            return []
        source = source.absolute()
        arguments = [*start, *_COMMON, *self._defines]
        # Wheels have only stubs of oneDNN's headers, so other sources are spared the need for them.
        if "onednn" in source.parts[-3:-1]:
            arguments.append("-DPADDLE_WITH_DNNL")
        if self._root:
            # Paddle's includes start at the top of its checkout, which need not be the root.
            tops = (folder for folder in source.parents if (folder / "paddle/phi").is_dir())
            arguments += ["-I", str(next(tops, self._root.absolute()))]
        # These come after every -I, so a folder that the user adds wins over them.
        for folder in (self.include, *self._libraries, *cuda):
            arguments += ["-isystem", str(folder)]
        return [CompileCommand(Path.cwd(), source.resolve(), (*arguments, str(source)))]

    def _nvcc(self) -> list[str]:
        if chosen := _program("NVCC") or _program("CUDACXX"):
            return chosen
        places = ["nvcc", self._toolkit / "bin/nvcc", *self._nvidia("*/bin/nvcc")]
        return [next(filter(None, map(shutil.which, map(str, places))), "nvcc")]

    def _nvidia(self, pattern: str) -> list[Path]:
        return [path for folder in self._nvidia_dirs for path in sorted(folder.glob(pattern))]


def _program(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise OpvetError(f"the variable {variable} is not a command: {error}") from error


def _says(path: Path, pattern: str) -> bool:
    return path.is_file() and bool(re.search(pattern, read_text(path)))
