"""Compile the changed files with the user's own commands, and look for symbols that pruning lost."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.files import read_text
from opvet.prune.plan import FileChange, Verification

# These would write into the user's build folder.
_OUTPUT_OPTIONS = {"-o", "-MF", "-MT", "-MQ", "-MJ", "--output-file", "--dependency-output"}
_OUTPUT_FLAGS = {"-MD", "-MMD", "-MP", "-save-temps"}


class Command(NamedTuple):
    folder: Path
    source: Path
    arguments: list[str]
    output: Path | None


class _Symbols(NamedTuple):
    defined: frozenset[str] = frozenset()
    needed: frozenset[str] = frozenset()
    error: str = ""


def read_commands(path: str | os.PathLike[str]) -> list[Command]:
    """The entries of a compile_commands.json, or of the one in a build folder."""
    path = Path(path, "compile_commands.json") if Path(path).is_dir() else Path(path)
    try:
        entries = json.loads(read_text(path, "surrogateescape"))
        if not isinstance(entries, list):
            raise TypeError("it is not a list")
        return [_command(path.absolute().parent / entry["directory"], entry) for entry in entries]
    except OSError as error:
        raise OpvetError(f"cannot read {path}: {error.strerror}") from error
    except KeyError as error:
        raise OpvetError(f"{path} is not a compilation database: an entry has no {error}") from error
    except (TypeError, ValueError) as error:
        raise OpvetError(f"{path} is not a compilation database: {error}") from error


def _command(folder: Path, entry: dict[str, str]) -> Command:
    arguments = list(map(str, entry.get("arguments") or shlex.split(str(entry["command"]))))
    output = arguments[arguments.index("-o") + 1] if "-o" in arguments[:-1] else None
    return Command(folder, (folder / entry["file"]).resolve(), arguments, folder / output if output else None)


def verify_symbols(
    top: Path, changes: Sequence[FileChange], commands: list[Command], jobs: int
) -> Verification:
    if not changes:
        return Verification(unchecked=("nothing was compiled, as no file changes",))
    if not shutil.which("nm"):
        raise OpvetError("checking symbols needs nm; install binutils")
    changed = {top / change.name: change for change in changes}
    ours = [command for command in commands if command.source in changed]
    if not ours:
        raise OpvetError("the compilation database has no command for any changed file; is it this tree's?")
    others = [command for command in commands if command.source not in changed]
    with ThreadPoolExecutor(jobs) as pool:
        before = list(pool.map(lambda command: _compile(command, changed[command.source].before), ours))
        _refuse_errors(ours, before)
        after = list(pool.map(lambda command: _compile(command, changed[command.source].after), ours))
        rest = list(pool.map(_built, others))
        _refuse_errors(others, rest)
    problems = [
        f"{os.path.relpath(command.source)} no longer compiles: {symbols.error}"
        for command, symbols in zip(ours, after, strict=True)
        if symbols.error
    ] or list(_lost(before, ours + others, after + rest))
    checked = (
        f"{len(ours):,} changed files compile, and no symbol that they or {len(others):,} others need is lost"
    )
    skipped = len(changed.keys() - {command.source for command in ours})
    unchecked = (f"{skipped:,} changed files have no compile command",) if skipped else ()
    return Verification(tuple(problems), () if problems else (checked,), unchecked)


def _refuse_errors(commands: list[Command], results: list[_Symbols]) -> None:
    for command, symbols in zip(commands, results, strict=True):
        if symbols.error:
            raise OpvetError(
                f"cannot verify: {command.source} does not compile even unpruned: {symbols.error}"
            )


def _lost(before: list[_Symbols], commands: list[Command], after: list[_Symbols]) -> Iterator[str]:
    lost = {name for symbols in before for name in symbols.defined}
    lost.difference_update(*(symbols.defined for symbols in after))
    for command, symbols in zip(commands, after, strict=True):
        for name in sorted(symbols.needed & lost):
            yield f"{os.path.relpath(command.source)} needs {name}, which pruning removed"


def _built(command: Command) -> _Symbols:
    """An unchanged file's symbols, from the build's own object if that is up to date."""
    output, source = command.output, command.source
    if output and output.is_file() and source.is_file() and output.stat().st_mtime >= source.stat().st_mtime:
        return _read_symbols(output)
    return _compile(command, None)


def _compile(command: Command, content: bytes | None) -> _Symbols:
    """Compile `content` as if it were the command's source, or with None the source itself."""
    with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
        source, output = command.source, Path(scratch, "out.o")
        if content is not None:
            source = Path(scratch, source.name)
            source.write_bytes(content)
        arguments = [*_redirected(command, source), "-o", str(output)]
        try:
            done = subprocess.run(
                arguments, cwd=command.folder, stdin=subprocess.DEVNULL, capture_output=True
            )
        except OSError as error:
            raise OpvetError(f"cannot run {arguments[0]} in {command.folder}: {error.strerror}") from error
        if done.returncode == 0:
            return _read_symbols(output)
        said = os.fsdecode(done.stderr).replace(str(source), str(command.source)).splitlines()
        return _Symbols(
            error=next((line for line in said if "error" in line), f"exit status {done.returncode}")
        )


def _redirected(command: Command, source: Path) -> Iterator[str]:
    arguments = iter(command.arguments)
    for argument in arguments:
        if argument in _OUTPUT_OPTIONS:
            next(arguments, None)
        elif not argument.startswith("-") and (command.folder / argument).resolve() == command.source:
            yield str(source)
        elif argument not in _OUTPUT_FLAGS and not argument.startswith(("-MF", "-Wp,-M", "-o/", "-o.")):
            yield argument
    # The copy must still find the headers beside the original.
    is_nvcc = any(Path(argument).name == "nvcc" for argument in command.arguments[:2])
    yield from ("-I" if is_nvcc else "-iquote", str(command.source.parent))


def _read_symbols(path: Path) -> _Symbols:
    done = subprocess.run(["nm", "-g", "-C", path], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode != 0:
        raise OpvetError(f"nm cannot read {path}: {os.fsdecode(done.stderr).strip()}")
    defined, needed = set(), set()
    for line in os.fsdecode(done.stdout).splitlines():
        if line.startswith(" "):
            needed.add(line.split(None, 1)[-1])
        else:
            defined.add(line.split(None, 2)[-1])
    return _Symbols(frozenset(defined), frozenset(needed))
