"""Measure what a run costs, to know whether a larger one would fit."""

from __future__ import annotations

import contextlib
import ctypes
import re
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from opvet.probe.worker.kit import poison_memory
from opvet.probe.worker.runner import POISON
from opvet.probe.worker.trial import NotRun

_M_MMAP_THRESHOLD = -3


def footprint(run: Callable[[], object]) -> tuple[int, float]:
    """The resident bytes that `run` adds at its peak, and its processor seconds."""
    libc = ctypes.CDLL(None)
    try:
        # Large blocks must come from the system; reusing the heap's resident pages would hide them.
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 17)
        libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (AttributeError, OSError) as error:
        raise NotRun("memory use cannot be measured on this system") from error
    poison_memory(0)
    before, start = _status("VmHWM"), time.process_time()
    try:
        run()
    finally:
        poison_memory(POISON)
    return _status("VmHWM") - before, time.process_time() - start


@contextlib.contextmanager
def address_space_capped() -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_AS)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_status("VmSize") + (1 << 30), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else 0
