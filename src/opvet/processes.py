"""Stopping what the controlling process has started."""

import contextlib

import psutil


def kill_with_children(pid: int) -> None:
    """A compiler's driver, for one, leaves the work to its children."""
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
