"""Run a user's script as Python would, and record its calls. Usage: script_host FOLDER SCRIPT [ARGUMENT]...

The request is in FOLDER, and the recording and any traceback go there. Paddle, and NumPy too, are left for
the script to import, since it may set their environment variables first.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib.abc
import importlib.machinery
import importlib.util
import multiprocessing
import os
import runpy
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

REQUEST, RECORDING, TRACEBACK = "request.json", "recording.json", "traceback.txt"
JOURNAL = "journal.jsonl"  # each new call as it is about to be made, in case the script dies
OPVET_FOLDER = str(Path(__file__).parents[2]) + os.sep


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls back once a package has been imported."""

    def __init__(self, package: str, callback: Callable[[], None]) -> None:
        self._package, self._callback, self._is_searching = package, callback, False

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self._package or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        execute = spec.loader.exec_module

        def execute_and_call_back(module: Any) -> None:
            execute(module)
            self._callback()

        spec.loader.exec_module = execute_and_call_back
        return spec  # type: ignore[no-any-return]


def main() -> None:
    folder, process = Path(sys.argv[1]), os.getpid()
    sys.argv[:] = sys.argv[2:]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    recorders = []

    def stop(recording: Any) -> None:
        """At once: a `finally` of the script could save a half-trained model over a good one."""
        (folder / RECORDING).write_text(recording.text)
        sys.stdout.flush()
        _free_unread_batches()
        os._exit(0)

    def start_recording() -> None:
        from opvet.probe.model.codec import dumps, loads
        from opvet.probe.worker.recorder import Recorder
        from opvet.target.process import die_quietly

        def announce(*call_and_usage: Any) -> None:
            with (folder / JOURNAL).open("a") as journal:
                print(dumps(call_and_usage), file=journal)

        die_quietly()  # Paddle's own handler hangs on a damaged heap
        faulthandler.enable()
        recorders.append(Recorder(loads((folder / REQUEST).read_bytes()), announce, stop))

    sys.meta_path.insert(0, _AfterImport("paddle", start_recording))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        (folder / TRACEBACK).write_text(_traceback_of(error), "utf-8", "backslashreplace")
        raise SystemExit(1) from None
    finally:
        if recorders and os.getpid() == process:
            (folder / RECORDING).write_text(recorders[0].recording().text)


def _free_unread_batches() -> None:
    """A data loader's processes hand them over as files in shared memory, which outlast them."""
    for pid in filter(None, (child.pid for child in multiprocessing.active_children())):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP)  # the loader would raise if it saw one end
            for path in Path("/dev/shm").glob(f"paddle_{pid}_*"):
                path.unlink()


def _traceback_of(error: BaseException) -> str:
    """As Python would print it without opvet."""
    whole = traceback.TracebackException.from_exception(error)
    parts = [whole]
    while parts:
        part = parts.pop()
        part.stack[:] = [
            frame
            for frame in part.stack
            if not (
                frame.filename.startswith(OPVET_FOLDER)
                or frame.filename in (runpy.__file__, "<frozen runpy>")
            )
        ]
        parts += filter(None, [part.__cause__, part.__context__])
    return "".join(whole.format())


if __name__ == "__main__":
    main()
