"""Lines that divide Paddle's own logs into phases."""

import ctypes
import os
from typing import NoReturn

PREFIX = "@opvet "


def mark(*words: object) -> None:
    """Write a mark to both streams, after whatever C and C++ still hold in their buffers."""
    ctypes.CDLL(None).fflush(None)
    line = f"\n{PREFIX}{' '.join(map(str, words))}\n".encode()
    os.write(1, line)
    os.write(2, line)


def leave(code: int) -> NoReturn:
    """Exit without C++ destructors, which now and then crash a Paddle that has been logging."""
    ctypes.CDLL(None).fflush(None)
    os._exit(code)
