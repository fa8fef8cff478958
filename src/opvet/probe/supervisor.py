"""Start a worker, put requests to it, and survive whatever happens to it."""

import contextlib
import os
import re
import select
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from typing import Any, Self

import psutil

from opvet.errors import OpvetError
from opvet.probe.settings import Settings
from opvet.probe.worker.case import dumps, loads
from opvet.target.interpreter import Interpreter

_START_SECONDS = 300
_MOST_REQUESTS = 10_000  # for one process, which grows by some 200 bytes with each call
_POLL_SECONDS = 0.02
_LOG_TAIL_BYTES = 64_000
_DEADLOCK_SECONDS = 0.5
_HUGE_TRIAL_FACTOR = 6
_HURRIED_TRIAL_FACTOR = 0.4
_SIGNALS = {"Segmentation fault": "SIGSEGV", "Aborted": "SIGABRT", "Bus error": "SIGBUS"}


@dataclass
class Death(Exception):
    """The process that had the request is gone."""

    kind: str  # "signal", "exit", "hang", "memory", or "killed" from outside
    detail: str
    note: Any = None  # the last thing that it announced
    log: str = ""


class Stopped(Exception):
    """The worker was closed from another thread."""


class Worker:
    """One worker's process group. Requests go to its current child, until `refresh` asks for a new one."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._command = Interpreter(settings.python).command("opvet.probe.worker.serve")
        self._process: subprocess.Popen[bytes] | None = None
        self._child: psutil.Process | None = None
        self._child_requests = 0
        self._overdue_at: float | None = None  # the child's processor time when its allowance ran out
        self._stopped = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, task: str, **arguments: Any) -> Any:
        """The task's reply. Raises `Death` where there is none."""
        if self._child_requests >= _MOST_REQUESTS:
            self.refresh()
        if self._child is None:
            self._await_child()
        self._child_requests += 1
        self._send({"task": task, **arguments})
        return self._await_reply()

    def refresh(self) -> None:
        """Discard whatever state, or heap damage, the requests so far have left."""
        if self._child is not None and self._child_requests:
            self._send(None)
            with contextlib.suppress(Death):
                self._await_reply()

    def interrupt(self) -> None:
        """Safe from any thread. The thread that is asking gets `Stopped`."""
        with self._lock:
            self._stopped = True
            self._kill_group()

    def close(self) -> None:
        self.interrupt()
        self._release()

    def _start(self) -> None:
        with self._lock:
            if self._stopped:
                raise Stopped
            self._scratch = tempfile.TemporaryDirectory(prefix="opvet-", ignore_cleanup_errors=True)
            self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the process
            self._notes = tempfile.TemporaryFile()  # noqa: SIM115
            their_requests, self._requests = os.pipe()
            self._replies, their_replies = os.pipe()
            theirs = (their_requests, their_replies, self._notes.fileno())
            self._unread = bytearray()
            self._process = subprocess.Popen(
                [*self._command, *map(str, theirs), dumps(vars(self.settings))],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=theirs,
                cwd=self._scratch.name,
                env=_environment(self.settings.device),
                start_new_session=True,  # Ctrl-C goes to the controller alone, which then ends the group
            )
            os.close(their_requests)
            os.close(their_replies)

    def _kill_group(self) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _release(self) -> None:
        with self._lock:
            self._kill_group()
            process, self._process, self._child = self._process, None, None
        if process is not None:
            process.wait()
            os.close(self._requests)
            os.close(self._replies)
            self._log.close()
            self._notes.close()
            self._scratch.cleanup()

    def _await_child(self) -> None:
        for _ in range(3):  # a worker that someone kills as it starts deserves another try
            if self._process is None:
                self._start()
            message = self._receive(_START_SECONDS) or {"ended": None}
            if "ready" in message:
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._child, self._child_requests = psutil.Process(message["ready"]), 0
                    self._log.truncate(0)
                    return
            log = self._read_log()
            self._release()
            if "Traceback" in log or message.get("ended", 0) is None:
                break
        reason = "\n".join(log.strip().splitlines()[-6:]) or "it gave no answer"
        raise OpvetError(
            f"a worker could not start in {self._command[0]} on device {self.settings.device}:\n{reason}"
        )

    def _await_reply(self) -> Any:
        number, verdict, self._overdue_at = None, None, None
        heard = time.monotonic()
        while True:
            message = self._receive(_POLL_SECONDS)
            if message is None:
                latest, note = self._read_note()
                if latest != number:
                    number, heard, self._overdue_at = latest, time.monotonic(), None
                allowance = self.settings.timeout * _share_of_timeout(note)
                verdict = verdict or self._enforce_limits(allowance, time.monotonic() - heard)
            elif "reply" in message and verdict is None:
                return message["reply"]
            elif "ended" in message:
                raise self._death(message["ended"], verdict, self._read_note()[1])

    def _read_note(self) -> tuple[int | None, Any]:
        """What the child last said that it was about to do, and that note's number."""
        text = os.pread(self._notes.fileno(), os.fstat(self._notes.fileno()).st_size, 0)
        try:
            number, note = loads(text.partition(b"\n")[0])
        except (ValueError, KeyError, TypeError):  # it is being written
            return None, None
        return number, note

    def _enforce_limits(self, allowance: float, silent_for: float) -> tuple[str, str] | None:
        assert self._child is not None
        verdict = None
        with contextlib.suppress(psutil.Error):
            if self._child.memory_info().rss > self.settings.max_memory:
                verdict = "memory", f"over {self.settings.max_memory / 2**30:.3g} GB resident"
            elif silent_for > allowance and self._is_stuck(allowance, silent_for):
                verdict = "hang", "no answer within the time limit"
            elif silent_for > _DEADLOCK_SECONDS and self._child.status() == psutil.STATUS_SLEEPING:
                # Paddle's signal handler allocates, so a crash inside malloc waits for malloc's own lock.
                fatal = re.search(r"^Fatal Python error: (.+)$", self._read_log(), re.MULTILINE)
                verdict = ("signal", _SIGNALS.get(fatal[1], fatal[1])) if fatal else None
            if verdict:
                self._child.kill()
        return verdict

    def _is_stuck(self, allowance: float, silent_for: float) -> bool:
        """On a busy machine a sound case can wait long for a core, so that time is not held against it."""
        assert self._child is not None
        used = sum(self._child.cpu_times()[:2])
        if self._overdue_at is None:
            self._overdue_at = used
        return used - self._overdue_at > allowance / 4 or silent_for > allowance * 4

    def _death(self, code: int, verdict: tuple[str, str] | None, note: Any) -> Death:
        log, self._child = self._read_log(), None
        if verdict:
            return Death(*verdict, note, log)
        if code >= 0:
            return Death("exit", f"exit code {code}", note, log)
        if code in (-signal.SIGKILL, -signal.SIGTERM):
            self._release()  # a request may be left half read
            return Death("killed", signal.Signals(-code).name, note, log)
        return Death("signal", signal.Signals(-code).name, note, log)

    def _send(self, request: Any) -> None:
        unsent = memoryview(f"{dumps(request)}\n".encode())
        with contextlib.suppress(BrokenPipeError):  # reading the reply finds the death
            while unsent:
                unsent = unsent[os.write(self._requests, unsent) :]

    def _receive(self, seconds: float) -> dict[str, Any] | None:
        """The next message, or None where none came in time."""
        while True:
            while (end := self._unread.find(b"\n")) >= 0:
                line = bytes(self._unread[:end])
                del self._unread[: end + 1]
                with contextlib.suppress(ValueError):  # blank, or cut short by a death
                    return dict(loads(line))
            waiting = select.poll()
            waiting.register(self._replies, select.POLLIN)
            if not waiting.poll(seconds * 1000):
                return None
            chunk = os.read(self._replies, 1 << 20)
            if self._stopped:
                raise Stopped
            if not chunk:
                return {"ended": -signal.SIGKILL}
            self._unread += chunk

    def _read_log(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, size - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")


def _share_of_timeout(note: Any) -> float:
    if not isinstance(note, dict) or not note["huge"]:
        return 1
    return _HURRIED_TRIAL_FACTOR if note.get("hurried") else _HUGE_TRIAL_FACTOR


def _environment(device: str) -> dict[str, str]:
    # One thread each: there is a worker for each core, and thread pools do not survive a fork.
    chosen = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    chosen.update(PYTHONHASHSEED="0", GLOG_minloglevel="2")
    if device == "cpu":
        chosen.update(FLAGS_new_executor_serial_run="1")  # or each static program starts a dozen threads
        chosen.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="", XPU_VISIBLE_DEVICES="")
    return {**os.environ, **chosen}
