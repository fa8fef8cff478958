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
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import psutil

from opvet.errors import OpvetError
from opvet.probe.engine.peer import own_peer
from opvet.probe.model.codec import Storable, dumps, loads
from opvet.probe.model.death import DeathKind, Milestone
from opvet.probe.model.requests import Abandoned, Answer, Ended, Note, Ready, WorkerRequest
from opvet.probe.model.settings import Settings
from opvet.target.interpreter import Interpreter
from opvet.target.memory import checked_memory_environment
from opvet.target.messages import END_OF_LAUNCHES, kernels_in_log
from opvet.target.sanitizer import read_report, sanitizer_environment
from opvet.target.swapped import swapped_in_log

Reply = TypeVar("Reply")
Verdict = tuple[DeathKind, str]

_START_SECONDS = 300
_MOST_REQUESTS = 10_000  # for one process, which grows by some 200 bytes with each call
_YOUNG_REQUESTS = 15  # an API takes two
_POLL_SECONDS = 0.02
_LOG_TAIL_BYTES = 1 << 20
_DEADLOCK_SECONDS = 0.5
_HUGE_TRIAL_FACTOR = 6
_HURRIED_TRIAL_FACTOR = 0.05
_SPOILED_TRIAL_FACTOR = 0.2  # many wrong counts and extreme values loop for ever
_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)


@dataclass
class Death(Exception):
    """The process that had the request is gone."""

    kind: DeathKind | Literal["killed"]  # the last is from outside
    detail: str
    note: Note  # the last thing that it announced,
    step: Milestone = field(default_factory=Milestone)  # and how far it came with that
    log: str = ""

    @property
    def last_words(self) -> str:
        return self.log.rpartition(END_OF_LAUNCHES)[2].strip().rpartition("\n")[2] or self.detail


@dataclass
class Launches:
    """The kernels that a worker's processes have said they run."""

    chosen: set[str] = field(default_factory=set)
    swapped: set[str] = field(default_factory=set)  # of `Settings.library`, each told once a process


class Stopped(Exception):
    """The worker was closed from another thread."""


class Worker:
    """One worker's process group. Requests go to its current child, until `refresh` asks for a new one."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.guarded = range(0)  # the addresses of guarded tensors
        interpreter = Interpreter(settings.python)
        self._command = interpreter.command("opvet.probe.worker.serve")
        self._variables = sanitizer_environment(interpreter.paddle_dir) if settings.sanitizer_runtimes else {}
        self._process: subprocess.Popen[bytes] | None = None
        self._child: psutil.Process | None = None
        self._child_requests = 0
        self._overdue_at: float | None = None  # the child's processor time when its allowance ran out
        self._launches = Launches()
        self._log_searched = 0  # bytes
        self._stopped = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, request: WorkerRequest[Reply]) -> Reply:
        """Raises `Death` where there is no reply."""
        *_, answer = self._exchange(request)
        reply: Reply = answer.value
        return reply

    def stream(self, request: WorkerRequest[None]) -> Iterator[Any]:
        """The items that come before the reply. Read them all before the next request."""
        return (item for item in self._exchange(request) if not isinstance(item, Answer))

    def refresh(self, *, spare_young: bool = False) -> None:
        """Discard whatever state, or heap damage, the requests so far have left."""
        if self._child is not None and self._child_requests > (_YOUNG_REQUESTS if spare_young else 0):
            self._send(None)
            with contextlib.suppress(Death):
                list(self._await_answer())

    def read_log(self) -> str:
        """What the current child has printed."""
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, size - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")

    def take_launches(self) -> Launches:
        """Those since the last call."""
        if self._child is not None:
            self._search_log()
        launches, self._launches = self._launches, Launches()
        return launches

    def _search_log(self) -> None:
        while chunk := os.pread(self._log.fileno(), _LOG_TAIL_BYTES, self._log_searched):
            whole_lines = chunk[: chunk.rfind(b"\n") + 1] or chunk
            self._log_searched += len(whole_lines)
            text = whole_lines.decode(errors="replace")
            self._launches.chosen.update(kernels_in_log(text))
            if self.settings.library:
                self._launches.swapped.update(swapped_in_log(text))

    def _exchange(self, request: WorkerRequest[Any]) -> Iterator[Any]:
        if self._child_requests >= _MOST_REQUESTS:
            self.refresh()
        if self._child is None:
            self._await_child()
        self._child_requests += 1
        self._send(request)
        return self._await_answer()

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
                [*self._command, *map(str, theirs), dumps(_with_peer(self.settings))],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=theirs,
                cwd=self._scratch.name,
                env=_environment(self.settings, Path(self._scratch.name)) | self._variables,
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
            message = self._receive(_START_SECONDS)
            if isinstance(message, Ready):
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._child, self._child_requests = psutil.Process(message.pid), 0
                    self.guarded = message.guarded
                    self._log.truncate(0)
                    self._log_searched = 0
                    self._notes.truncate(0)
                    return
            log = self.read_log()
            self._release()
            if "Traceback" in log or message is None:
                break
        reason = "\n".join(log.strip().splitlines()[-6:]) or "it gave no answer"
        step = f"import {' and '.join(self.settings.files)}" if self.settings.files else "start"
        raise OpvetError(
            f"a worker could not {step} in {self._command[0]} on device {self.settings.device}:\n{reason}"
        )

    def _await_answer(self) -> Iterator[Any]:
        note, verdict, self._overdue_at = Note(-1), None, None
        heard = time.monotonic()
        while True:
            message = self._receive(_POLL_SECONDS)
            if message is None:
                if (latest := self._read_note(unless=note)) is not None:
                    note, heard, self._overdue_at = latest[0], time.monotonic(), None
                allowance = self.settings.timeout * _share_of_timeout(note)
                verdict = verdict or self._enforce_limits(allowance, time.monotonic() - heard)
            elif isinstance(message, Ended):
                raise self._death(message.code, verdict)
            elif isinstance(message, Abandoned):
                if not message.by_device:
                    raise OpvetError(f"a worker cannot go on: {message.reason}")
                verdict = "device", message.reason
            elif verdict is None:
                yield message
                if isinstance(message, Answer):
                    return

    def _read_note(self, unless: Note | None = None) -> tuple[Note, Milestone] | None:
        """What the child last said that it was about to do. None if that is `unless`, or is being written."""
        text = os.pread(self._notes.fileno(), os.fstat(self._notes.fileno()).st_size, 0)
        if unless is not None and text.startswith(unless.text.encode()):
            return None
        try:
            note, step = map(loads, text.split(b"\n")[:2])
        except ValueError:
            return None
        return note, step

    def _enforce_limits(self, allowance: float, silent_for: float) -> Verdict | None:
        assert self._child is not None
        verdict: Verdict | None = None
        with contextlib.suppress(psutil.Error):
            if self._child.memory_info().rss > self.settings.max_memory:
                verdict = "memory", f"over {self.settings.max_memory / 2**30:.3g} GB resident"
            elif silent_for > allowance and self._is_stuck(allowance, silent_for):
                verdict = "hang", "no answer within the time limit"
            elif silent_for > _DEADLOCK_SECONDS and self._child.status() == psutil.STATUS_SLEEPING:
                # Paddle's signal handler allocates, so a crash inside malloc waits for malloc's own lock.
                fatal = _signal_being_handled(self._child.pid)
                verdict = ("signal", fatal.name) if fatal else None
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

    def _death(self, code: int, verdict: Verdict | None) -> Death:
        self._search_log()
        log, self._child = self.read_log(), None
        note, step = self._read_note() or (Note(-1), Milestone())
        if self.settings.sanitizer_runtimes and (report := read_report(log)):
            return Death("memory" if report.is_out_of_memory else "signal", report.fault, note, step, log)
        if verdict:
            return Death(*verdict, note, step, log)
        if code >= 0:
            return Death("exit", f"exit code {code}", note, step, log)
        if code in (-signal.SIGKILL, -signal.SIGTERM):
            self._release()  # a request may be left half read
            return Death("killed", signal.Signals(-code).name, note, step, log)
        return Death("signal", signal.Signals(-code).name, note, step, log)

    def _send(self, request: WorkerRequest[Any] | None) -> None:
        unsent = memoryview(f"{dumps(request)}\n".encode())
        with contextlib.suppress(BrokenPipeError):  # reading the reply finds the death
            while unsent:
                unsent = unsent[os.write(self._requests, unsent) :]

    def _receive(self, seconds: float) -> Storable | None:
        """The next message, or None where none came in time."""
        while True:
            while (end := self._unread.find(b"\n")) >= 0:
                line = bytes(self._unread[:end])
                del self._unread[: end + 1]
                with contextlib.suppress(ValueError):  # blank, or cut short by a death
                    message: Storable = loads(line)
                    return message
            waiting = select.poll()
            waiting.register(self._replies, select.POLLIN)
            if not waiting.poll(seconds * 1000):
                return None
            chunk = os.read(self._replies, 1 << 20)
            if self._stopped:
                raise Stopped
            if not chunk:
                return Ended(-signal.SIGKILL)
            self._unread += chunk


def _signal_being_handled(pid: int) -> signal.Signals | None:
    """Linux blocks a signal while its handler runs."""
    with contextlib.suppress(OSError):
        if mask := re.search(r"SigBlk:\s*(\w+)", Path(f"/proc/{pid}/status").read_text()):
            return next((number for number in _FATAL_SIGNALS if int(mask[1], 16) >> (number - 1) & 1), None)
    return None


def _share_of_timeout(note: Note) -> float:
    if note.trial is not None and (note.trial.may_exhaust or note.trial.condition == "bad count"):
        return _SPOILED_TRIAL_FACTOR
    if note.trial is None or not note.trial.program.huge:
        return 1
    return _HURRIED_TRIAL_FACTOR if note.trial.hurried else _HUGE_TRIAL_FACTOR


def _with_peer(settings: Settings) -> Settings:
    """Found here and not by the run, since in a cluster each machine has its own."""
    return replace(settings, peer=(settings.peer or own_peer()) if "peer" in settings.checks else "")


def _environment(settings: Settings, scratch: Path) -> dict[str, str]:
    # One thread each: there is a worker for each core, and thread pools do not survive a fork.
    chosen = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    chosen.update(PYTHONHASHSEED="0", GLOG_minloglevel="2")
    chosen.update(
        GLOG_vmodule="*api*=0"
    )  # glog can change the level only of modules that it knew at the start
    if settings.device == "cpu":
        chosen.update(checked_memory_environment(scratch, settings.sanitizer_runtimes))
        chosen.update(FLAGS_new_executor_serial_run="1")  # or each static program starts a dozen threads
        chosen.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="", XPU_VISIBLE_DEVICES="")
    return {**os.environ, **chosen}
