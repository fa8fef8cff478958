"""What an object file or a library defines, and what it needs from others."""

from __future__ import annotations

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError

_DECORATION = re.compile(r"^(?:\w[\w -]* (?:for|to) )+|\[abi:\w+\]")  # as in "vtable for A"
_OPERATOR = re.compile(r"\boperator\b.*")
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^()]*\)")
_SECTION_PREFIX = re.compile(r"^\.[a-z_.]*?\.(?=_Z|\w+$)")
_RELOCATIONS = re.compile(r"RELOCATION RECORDS FOR \[(.*)\]:")
_RELOCATION = re.compile(r"[0-9a-f]+ +R_\w+ +([^\s+-]+)")


class ObjectSymbols(NamedTuple):
    defined: frozenset[str]
    needed: frozenset[str]


def read_symbols(path: Path, *, mangled: bool = False) -> ObjectSymbols:
    """The global ones. Those of a shared library may end in `@VERSION`."""
    table = ["-D"] if ".so" in path.suffixes else []
    lines = _run("nm", "-gp", *table, *([] if mangled else ["-C"]), str(path))
    return ObjectSymbols(
        frozenset(line.split(None, 2)[-1] for line in lines if not line.startswith(" ")),
        frozenset(line.split(None, 1)[-1] for line in lines if line.startswith(" ")),
    )


def demangled(symbols: Sequence[str]) -> list[str]:
    """Without their result types and parameters."""
    return _run("c++filt", "--no-params", given="".join(f"{symbol}\n" for symbol in symbols))


def name_parts(name: str) -> tuple[str, ...]:
    """The namespaces, classes and name in what `demangled` gives, without template arguments."""
    name = _OPERATOR.sub("operator", _DECORATION.sub("", name))
    while (shorter := _INNERMOST_BRACKETS.sub("", name)) != name:
        name = shorter
    return tuple(name.split("::"))


def callers_of(path: Path, symbols: Iterable[str]) -> set[str]:
    """The functions of an object that lead to these symbols. It needs `-ffunction-sections`."""
    users, section = defaultdict(set), ""
    for line in _run("objdump", "--reloc", str(path)):
        if heading := _RELOCATIONS.match(line):
            section = _SECTION_PREFIX.sub("", heading[1])
        elif target := _RELOCATION.match(line):
            users[_SECTION_PREFIX.sub("", target[1])].add(section)
    found: set[str] = set()
    fresh = set(symbols)
    while fresh := {user for symbol in fresh for user in users[symbol]} - found:
        found |= fresh
    return found


def code_size(paths: Iterable[Path]) -> int:
    """The bytes of machine code in libraries."""
    rows = (line.split() for path in paths for line in _run("size", "-A", "-d", str(path)))
    return sum(int(row[1]) for row in rows if row[:1] == [".text"])


def _run(*command: str, given: str = "") -> list[str]:
    environment = {**os.environ, "LC_ALL": "C"}
    try:
        done = subprocess.run(command, input=os.fsencode(given), capture_output=True, env=environment)
    except OSError as error:
        raise OpvetError(f"reading symbols needs {command[0]}; install binutils") from error
    if done.returncode != 0:
        raise OpvetError(f"{command[0]} cannot read {command[-1]}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).splitlines()
