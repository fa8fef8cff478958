"""Compile the changed files with the user's own commands, and look for symbols that pruning lost."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.prune.plan import Verification
from opvet.prune.pruned import PrunedTree
from opvet.target.command import CompileCommand
from opvet.target.compiler import Compiler
from opvet.target.symbols import read_symbols


class _Symbols(NamedTuple):
    defined: frozenset[str] = frozenset()
    needed: frozenset[str] = frozenset()
    error: str = ""


def verify_symbols(commands: list[CompileCommand], compiler: Compiler, tree: PrunedTree) -> Verification:
    if not tree.changes:
        return Verification(unchecked=("nothing was compiled, as no file changes",))
    if not shutil.which("nm"):
        raise OpvetError("checking symbols needs nm; install binutils")
    commands = [each for each in commands if not tree.is_test(os.path.relpath(each.source, tree.root))]
    changed = {tree.root / name: change for name, change in tree.changes.items()}
    ours = [command for command in commands if command.source in changed]
    if not ours:
        raise OpvetError("the compilation database has no command for any changed file; is it this tree's?")
    others = [command for command in commands if command.source not in changed]
    before = compiler.map(lambda command: _compile(compiler, command, changed[command.source].before), ours)
    _refuse_errors(ours, before)
    after = compiler.map(lambda command: _compile(compiler, command, changed[command.source].after), ours)
    rest = compiler.map(lambda command: _built(compiler, command), others)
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


def _refuse_errors(commands: list[CompileCommand], results: list[_Symbols]) -> None:
    for command, symbols in zip(commands, results, strict=True):
        if symbols.error:
            raise OpvetError(
                f"cannot verify: {command.source} does not compile even unpruned: {symbols.error}"
            )


def _lost(before: list[_Symbols], commands: list[CompileCommand], after: list[_Symbols]) -> Iterator[str]:
    lost = {name for symbols in before for name in symbols.defined}
    lost.difference_update(*(symbols.defined for symbols in after))
    for command, symbols in zip(commands, after, strict=True):
        for name in sorted(symbols.needed & lost):
            yield f"{os.path.relpath(command.source)} needs {name}, which pruning removed"


def _built(compiler: Compiler, command: CompileCommand) -> _Symbols:
    """An unchanged file's symbols, from the build's own object if that is up to date."""
    output, source = command.output, command.source
    if output and output.is_file() and source.is_file() and output.stat().st_mtime >= source.stat().st_mtime:
        return _read_symbols(output)
    return _compile(compiler, command, None)


def _compile(compiler: Compiler, command: CompileCommand, content: bytes | None) -> _Symbols:
    """Compile `content` as if it were the command's source, or with None the source itself."""
    with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
        output = Path(scratch, "out.o")
        compiled = compiler.compile(
            command, {} if content is None else {str(command.source): content}, output
        )
        return _read_symbols(output) if compiled.verdict == "passed" else _Symbols(error=compiled.message)


def _read_symbols(path: Path) -> _Symbols:
    return _Symbols(*read_symbols(path))
