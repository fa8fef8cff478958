"""Load a library that swap.py has built, and tell from a process's output which of its kernels ran."""

from __future__ import annotations

import ctypes
import re
from functools import cache
from typing import NamedTuple


class SwappedEntry(NamedTuple):
    kernel: str
    key: str  # as `compat.registered_kernels` spells it
    fits: bool  # it takes the arguments that the build passes


@cache
def swap_in(library: str) -> list[SwappedEntry]:
    """Needs Paddle to be imported. Loading runs the registrations, which overwrite the build's."""
    listing = ctypes.CDLL(library).opvet_list_swapped
    listing.restype = ctypes.c_char_p
    rows = (line.split("\t") for line in listing().decode().splitlines())
    return [SwappedEntry(kernel, key, fit == "fits") for kernel, key, fit in rows]


def swapped_in_log(log: str) -> list[str]:
    """Each says so itself as it is entered, once in a process."""
    return re.findall(r"^opvet runs the swapped (\w+)$", log, re.MULTILINE)
