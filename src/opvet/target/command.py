"""How a build compiles one source, and the part of that which can be run again outside the build."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.files import read_text

_LAUNCHERS = {"ccache", "sccache", "distcc", "icecc", "buildcache"}
# These would write into the user's build folder, stop before the object, or garble the messages.
_DROPPED_WITH_VALUE = re.compile(
    r"-o|-M[FTQJ]|--?(output|output-file|output-directory|odir|keep-dir|time|include-pch"
    r"|dependency-output|dependency-target-name|serialize-diagnostics)"
)
_DROPPED = re.compile(
    r"-[cES]|-M{1,2}D?|-M[PG]|-M[FTQJ].+|-Wp,-M.*|-o[/.=].*|-o.*\.(o|obj)|--|-fsyntax-only"
    r"|-f(diagnostics-format|deps-\w+|time-trace|profile-note|dump-[\w-]+|opt-info[\w-]*)=.*"
    r"|--?(compile|ptx|cubin|fatbin|keep|save-temps(=.*)?|generate-(nonsystem-)?dependencies.*)"
    r"|--?(output|output-file|output-directory|odir|keep-dir|time|dependency-output)=.*"
)
_FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
_FILE_OPTIONS = ("-include", "-imacros", "--pre-include")
_PATH_OPTION = re.compile(f"({'|'.join(_FOLDER_OPTIONS + _FILE_OPTIONS)})=?([^-].*)?", re.DOTALL)
_FOR_ANOTHER_TOOL = re.compile(r"-X[a-z]+|--(compiler|linker|ptxas)-options")
_MAX_NESTING = 16


class CompileCommand(NamedTuple):
    folder: Path  # where it runs
    source: Path  # absolute, with no links
    arguments: tuple[str, ...]

    def with_flags(self, *flags: str) -> CompileCommand:
        return self._replace(arguments=(*self.arguments, *flags))

    @property
    def output(self) -> Path | None:
        """Where the build itself puts the object."""
        if "-o" not in self.arguments[:-1]:
            return None
        return self.folder / self.arguments[self.arguments.index("-o") + 1]


class Invocation(NamedTuple):
    """A command without its launcher, response files and outputs. Each `Path` leads to source code."""

    compiler: tuple[str, ...]
    flags: tuple[str | Path, ...]
    source: Path  # as the command names it, since quoted includes are sought beside that name


def invocation_of(command: CompileCommand) -> Invocation:
    """Raises OpvetError if a response file cannot be read."""
    folder, source = command.folder, command.source
    words = []
    for word in _expanded(command.arguments, folder, 0):
        if not word.startswith("-") and os.path.realpath(folder / word) == str(command.source):
            source = folder / word
        else:
            words.append(word)
    # Looking for options, since a compiler may be several words, such as `zig c++`.
    count = next((n for n, word in enumerate(words) if word.startswith("-")), len(words))
    compiler = [word for word in words[:count] if Path(word).name not in _LAUNCHERS]
    if not compiler:
        raise OpvetError(f"the command for {command.source} names no compiler")
    if "/" in compiler[0]:
        compiler[0] = str(folder / compiler[0])
    return Invocation(tuple(compiler), tuple(_flags(words[count:], folder)), source)


def _expanded(arguments: Sequence[str], folder: Path, depth: int) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        option, _, value = word.partition("=")
        if option in ("--options-file", "-optf"):
            names = (value or next(words, "")).split(",")
        elif word.startswith("@"):
            names = [word[1:]]
        else:
            yield word
            continue
        for name in names:
            yield from _expanded(_response_file(folder / name, depth), folder, depth + 1)


def _response_file(path: Path, depth: int) -> list[str]:
    if depth > _MAX_NESTING:
        raise OpvetError(f"the response file {path} names itself")
    try:
        return shlex.split(read_text(path, "surrogateescape"))
    except OSError as error:
        raise OpvetError(f"cannot read the response file {path}: {error.strerror}") from error
    except ValueError as error:
        raise OpvetError(f"cannot read the response file {path}: {error}") from error


def _flags(arguments: list[str], folder: Path) -> Iterator[str | Path]:
    words = iter(_unwrapped(arguments))
    for word in words:
        if _DROPPED_WITH_VALUE.fullmatch(word):
            next(words, None)
        elif _FOR_ANOTHER_TOOL.fullmatch(word):
            yield from (word, next(words, ""))
        elif match := _PATH_OPTION.fullmatch(word):
            option, value = match[1], match[2] or next(words, "")
            # A forced include that is not in the working folder is sought in the include folders.
            is_path = option in _FOLDER_OPTIONS or os.path.exists(folder / value)  # noqa: PTH110 - never raises
            yield from (option, folder / value if is_path else value)
        elif word in ("-dc", "--device-c"):
            yield "-rdc=true"
        elif not _DROPPED.fullmatch(word):
            yield word


def _unwrapped(words: list[str]) -> list[str]:
    """CMake gives Clang a precompiled header as `-Xclang -include -Xclang FILE`."""
    wrappers = {
        at + step
        for at in range(len(words) - 3)
        if words[at] == words[at + 2] == "-Xclang" and words[at + 1] in ("-include", "-include-pch")
        for step in (0, 2)
    }
    return [word for at, word in enumerate(words) if at not in wrappers]
