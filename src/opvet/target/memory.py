"""Guard pages, poisoned memory and the cost of a run. Needs no Paddle."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import resource
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Side = Literal["end", "start"]  # of a tensor, where its guard page lies

# M_PERTURB fills fresh memory with the complement of its value.
POISON, OTHER_POISON, ZEROS, UNTOUCHED = 0xA5, 0x3C, 0xFF, 0
GUARD_LIBRARY = "guard.so"
# From 2.38 on, glibc hands out small aligned blocks from this cache, and does not fill them.
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"

_M_MMAP_THRESHOLD, _M_PERTURB = -3, -6
_ABOVE_ASAN = ["-D__libc_memalign=__interceptor_memalign", "-D__libc_free=__interceptor_free"]
_PROCESS = ctypes.CDLL(None)
_HAS_GUARDS = hasattr(_PROCESS, "opvet_arena")


def checked_memory_environment(folder: Path, sanitizer_runtimes: Sequence[str] = ()) -> dict[str, str]:
    """What a process that starts in `folder` needs for guard pages or, without a compiler, for poison."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-O2", "-shared", "-fPIC", "-o", str(folder / GUARD_LIBRARY)]
    flags += _ABOVE_ASAN if sanitizer_runtimes else ["-Wl,--no-undefined"]
    try:
        source = str(Path(__file__).with_name("guard.c"))
        subprocess.run([*compiler, *flags, source, "-ldl"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return _added_to("GLIBC_TUNABLES", NO_THREAD_CACHE) | _added_to("LD_PRELOAD", *sanitizer_runtimes)
    # A relative path, since the loader would split one with a space in it.
    return _added_to("LD_PRELOAD", f"./{GUARD_LIBRARY}", *sanitizer_runtimes)


def _added_to(variable: str, *entries: str) -> dict[str, str]:
    return {variable: ":".join(filter(None, [os.environ.get(variable), *entries]))}


def can_poison() -> bool:
    return hasattr(_PROCESS, "mallopt")


def fill_fresh_memory(filler: int) -> None:
    if can_poison():
        _PROCESS.mallopt(_M_PERTURB, filler)


def check_canaries() -> None:
    """Abort if something has written just before a guarded tensor."""
    if _HAS_GUARDS:
        _PROCESS.opvet_check_canaries()


def use_guard_pages(side: Side | None) -> range:
    """Gives the addresses that guarded tensors get; none where guard.c is not loaded."""
    if not _HAS_GUARDS:
        return range(0)
    ctypes.c_int.in_dll(_PROCESS, "opvet_guarded_side").value = (None, "end", "start").index(side)
    start = ctypes.c_size_t.in_dll(_PROCESS, "opvet_arena").value
    size = ctypes.c_size_t.in_dll(_PROCESS, "opvet_arena_size").value
    return range(start, start + size) if start else range(0)  # a limit on address space may have refused it


@dataclass
class Footprint:
    resident_bytes: int = 0  # added at the peak
    seconds: float = 0  # on the processor


@contextlib.contextmanager
def measured(footprint: Footprint) -> Iterator[None]:
    """Fill in what the block costs. Needs `can_measure`."""
    # Large blocks must come from the system; reusing the heap's resident pages would hide them.
    _PROCESS.mallopt(_M_MMAP_THRESHOLD, 1 << 17)
    _PROCESS.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _status("VmHWM"), time.process_time()
    yield
    footprint.resident_bytes, footprint.seconds = _status("VmHWM") - before, time.process_time() - start


def can_measure() -> bool:
    return can_poison() and os.access("/proc/self/clear_refs", os.W_OK)


@contextlib.contextmanager
def address_space_capped() -> Iterator[None]:
    """Make an allocation of gigabytes fail at once."""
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
