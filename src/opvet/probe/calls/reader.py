"""Stream a file of call lines, in constant memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opvet.errors import OpvetError
from opvet.files import open_text
from opvet.probe.calls.parser import LONGEST_LINE, parse_with_comment
from opvet.probe.calls.recorded import as_recorded
from opvet.probe.calls.values import with_valid_values
from opvet.probe.model.call import Call
from opvet.probe.model.recording import CallUsage


@dataclass(frozen=True)
class CallLine:
    number: int  # from 1
    call: Call
    usage: CallUsage | None = None  # for a line of a script's recording


@dataclass(frozen=True)
class BadLine:
    number: int
    reason: str


def read_calls(path: str | os.PathLike[str]) -> Iterator[CallLine | BadLine]:
    """Each line's call, with valid values for its tensors, or why it has none. Skips blanks and `#` lines."""
    for number, line in enumerate(_lines(Path(path)), 1):
        # Files joined with `cat` have a byte order mark in the middle.
        text = line.lstrip("\ufeff") if len(line) <= LONGEST_LINE else line
        if text.lstrip().startswith("#") or (len(text) <= LONGEST_LINE and not text.strip()):
            continue
        try:
            call, comment = parse_with_comment(text)
            yield CallLine(number, *as_recorded(with_valid_values(call), comment))
        except OpvetError as error:
            yield BadLine(number, str(error))


def _lines(path: Path) -> Iterator[str]:
    """Of a line past the limit, only enough to show that it is."""
    try:
        with open_text(path.open("rb")) as text:
            line = text.readline(LONGEST_LINE + 1)
            if "\0" in line:
                raise OpvetError(f"{path} is not UTF-8 text; if it is compressed, unpack it first")
            while line:
                yield line.removesuffix("\n")
                while line and not line.endswith("\n"):
                    line = text.readline(LONGEST_LINE)
                line = text.readline(LONGEST_LINE + 1)
    except OSError as error:
        raise OpvetError(f"cannot read the calls in {path}: {error.strerror}") from error
