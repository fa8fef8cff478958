"""Format the lines that fixes changed, with the project's own clang-format."""

import codecs
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from opvet.errors import OpvetError
from opvet.findings.phrases import plural
from opvet.source.files import is_source
from opvet.source.patch import changed_lines

_STYLE_FILES = (".clang-format", "_clang-format")
_TIME_LIMIT = 60
_LINE_END = re.compile(rb"\r?\n")


def formatted(changes: Mapping[str, tuple[bytes, bytes]]) -> tuple[dict[str, bytes], list[str]]:
    """From each path's bytes before and after the fixes, its new contents; and notes for the user."""
    contents = {path: after for path, (_, after) in changes.items()}
    failures = []
    for path, (before, after) in changes.items():
        lines = list(filter(None, changed_lines(before, after)))
        if lines and is_source(path) and _has_style(Path(path)):
            try:
                contents[path] = _format(path, after, lines)
            except OpvetError as error:
                failures.append(error)
    if not failures:
        return contents, []
    files = plural(len(failures), "file")
    return contents, [f"The changed lines of {files} are not formatted: {failures[0]}"]


def _has_style(path: Path) -> bool:
    return any((folder / name).is_file() for folder in path.absolute().parents for name in _STYLE_FILES)


def _format(path: str, content: bytes, lines: list[range]) -> bytes:
    chosen = os.environ.get("CLANG_FORMAT") or "clang-format"
    if (program := shutil.which(chosen)) is None:
        raise OpvetError(
            f"the project has a .clang-format, and {chosen} is not installed; install it or set CLANG_FORMAT"
        )
    options = ["--style=file", "--fallback-style=none", "--sort-includes=false", f"--assume-filename={path}"]
    ranges = [f"--lines={each.start}:{each.stop - 1}" for each in lines]
    code = content.removeprefix(codecs.BOM_UTF8)
    try:
        done = subprocess.run(
            [program, *options, *ranges], input=code, capture_output=True, timeout=_TIME_LIMIT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OpvetError(f"{chosen} failed on {os.path.relpath(path)}: {error}") from error
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0] or f"exit status {done.returncode}"
        raise OpvetError(f"{chosen} failed on {os.path.relpath(path)}: {said}")
    # It prints nothing for a file that .clang-format-ignore lists.
    return (
        content[: len(content) - len(code)] + _with_line_ends_of(code, done.stdout)
        if done.stdout
        else content
    )


def _with_line_ends_of(original: bytes, result: bytes) -> bytes:
    """A style may ask for other line ends than the file has, and would leave it with a mixture."""
    ends = set(_LINE_END.findall(original))
    return _LINE_END.sub(ends.pop(), result) if len(ends) == 1 else result
