"""A worker's main loop. Usage: serve REQUEST_FD REPLY_FD NOTE_FD SETTINGS

This process only forks and waits. Its child answers requests until it is retired or dies, and then the
next child starts from the same clean state. On the CPU, Paddle is imported once, before the fork. For any
other device each child imports it, since the import alone can create a context that a fork would break.
"""

from __future__ import annotations

import importlib
import os
import resource
import select
import signal
import sys
import time
import traceback
from typing import Any

from opvet.probe.model.codec import Storable, loads
from opvet.probe.model.requests import Abandoned, Answer, Ended, Finished, Ready
from opvet.probe.model.settings import Settings
from opvet.probe.worker import continuity, survival  # noqa: F401 - a request may hold their cases
from opvet.probe.worker.checks import checks_by_name
from opvet.probe.worker.notes import Notes
from opvet.probe.worker.peer.line import PeerLine
from opvet.target.messages import DeviceFault

_HOLD_SECONDS = 0.01


def main() -> None:
    requests, replies, notes = map(int, sys.argv[1:4])
    settings = loads(sys.argv[4])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    checks_by_name()
    peer = PeerLine(settings.peer) if settings.peer else None  # it outlasts the children
    preloaded = _load(settings) if settings.device == "cpu" else None
    while True:
        alive, held_by_child = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                _answer(requests, replies, Notes(notes), preloaded or _load(settings), settings, peer)
            except BaseException:
                traceback.print_exc(sys.maxsize)
                os._exit(1)
            os._exit(0)
        os.close(held_by_child)
        _wait(alive, requests)
        os.close(alive)
        # A leading newline ends any line that the child left half written.
        _send(replies, Ended(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])), "\n")


def _load(settings: Settings) -> Any:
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


def _answer(
    requests: int, replies: int, notes: Notes, module: Any, settings: Settings, peer: PeerLine | None
) -> None:
    outbox = _Outbox(replies)
    tasks = module.Tasks(settings, notes, outbox.add, peer)
    _send(replies, Ready(os.getpid(), tasks.guarded))
    try:
        for line in os.fdopen(requests, "rb", closefd=False):
            if (request := loads(line)) is None:
                return
            outbox.add(Answer(tasks.answer(request)))
    except DeviceFault as fault:
        _send(replies, Abandoned(str(fault), by_device=True))
    except OSError as error:
        _send(replies, Abandoned(str(error), by_device=False))
    except Exception:
        notes.announce()  # opvet's own mistake must not be blamed on the last program
        raise


class _Outbox:
    """Cases that pass go out together, to spare a switch of process for each. A death only reruns them."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._held: list[str] = []
        self._sent_at = 0.0

    def add(self, message: Storable) -> None:
        can_wait = isinstance(message, Finished) and message.outcome.failure is None
        if can_wait and time.monotonic() < self._sent_at + _HOLD_SECONDS:
            self._held.append(f"{message.text}\n")
            return
        _send(self._descriptor, message, "".join(self._held))
        self._held, self._sent_at = [], time.monotonic()


def _send(descriptor: int, message: Storable, lead: str = "") -> None:
    unsent = memoryview(f"{lead}{message.text}\n".encode())
    while unsent:
        unsent = unsent[os.write(descriptor, unsent) :]


if __name__ == "__main__":
    main()
