"""A worker's main loop. Usage: serve REQUEST_FD REPLY_FD NOTE_FD SETTINGS

This process only forks and waits. Its child answers requests until it is retired or dies, and then the
next child starts from the same clean state. On the CPU, Paddle is imported once, before the fork. For any
other device each child imports it, since the import alone can create a context that a fork would break.
"""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import itertools
import os
import resource
import select
import signal
import sys
import traceback
from typing import Any

from opvet.probe.worker.case import dumps, loads

_SS_DISABLE = 2


def main() -> None:
    requests, replies, notes = map(int, sys.argv[1:4])
    settings = loads(sys.argv[4])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    preloaded = _load(settings) if settings["device"] == "cpu" else None
    while True:
        alive, held_by_child = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                _answer(requests, replies, notes, preloaded or _load(settings), settings)
            except BaseException:
                traceback.print_exc(sys.maxsize)
                os._exit(1)
            os._exit(0)
        os.close(held_by_child)
        _wait(alive, requests)
        os.close(alive)
        # A leading newline ends any line that the child left half written.
        _send(replies, {"ended": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}, "\n")


def _load(settings: dict[str, Any]) -> Any:
    tasks = importlib.import_module("opvet.probe.worker.tasks")
    tasks.load(settings)
    return tasks


def _wait(alive: int, requests: int) -> None:
    """Return when the child ends. If the controller goes first, however it went, take the child along."""
    watched = select.poll()
    watched.register(alive, select.POLLHUP)
    watched.register(requests, select.POLLHUP)
    if any(descriptor == requests for descriptor, _ in watched.poll()):
        os.killpg(0, signal.SIGKILL)


def _print_stacks_on_a_crash() -> None:
    """Python's stack, then Paddle prints the C++ one."""
    faulthandler.enable(all_threads=False)
    if sys.platform == "linux":
        # That sets a signal stack of 18 KB. Paddle's handler needs 25, and would write over the heap.
        no_signal_stack = (ctypes.c_size_t * 3)(0, _SS_DISABLE, 0)
        ctypes.pythonapi.sigaltstack(no_signal_stack, None)


def _answer(requests: int, replies: int, notes: int, module: Any, settings: dict[str, Any]) -> None:
    _print_stacks_on_a_crash()
    module.enter(settings)
    numbers = itertools.count()

    def announce(note: Any) -> None:
        """Into a file, which the controller reads only when this process is slow or dead."""
        os.pwrite(notes, f"{dumps([next(numbers), note])}\n".encode(), 0)

    tasks = module.Tasks(settings, announce)
    _send(replies, {"ready": os.getpid()})
    for line in os.fdopen(requests, "rb", closefd=False):
        request = loads(line)
        if request is None:
            return
        announce(None)
        _send(replies, {"reply": getattr(tasks, request.pop("task"))(**request)})


def _send(descriptor: int, message: dict[str, Any], lead: str = "") -> None:
    unsent = memoryview(f"{lead}{dumps(message)}\n".encode())
    while unsent:
        unsent = unsent[os.write(descriptor, unsent) :]


if __name__ == "__main__":
    main()
