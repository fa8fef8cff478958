"""Run a user's script as Python would, and record its calls. Usage: script_host FOLDER SCRIPT [ARGUMENT]...

The request is in FOLDER, and the recording and any traceback go there. Paddle, and NumPy too, are left for
the script to import, since it may set their environment variables first.
"""

from __future__ import annotations

import faulthandler
import importlib.abc
import importlib.machinery
import importlib.util
import os
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

REQUEST, RECORDING, TRACEBACK = "request.json", "recording.json", "traceback.txt"
_OPVET = str(Path(__file__).parents[2]) + os.sep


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
        os._exit(0)

    def start_recording() -> None:
        from opvet.probe.model.codec import loads
        from opvet.probe.worker.recorder import Recorder

        faulthandler.enable()  # after Paddle's own handler, so that both report a crash
        recorders.append(Recorder(loads((folder / REQUEST).read_bytes()), stop))

    sys.meta_path.insert(0, _AfterImport("paddle", start_recording))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        (folder / TRACEBACK).write_text(_traceback_of(error), "utf-8", "backslashreplace")
        raise SystemExit(1) from None
    finally:
        if recorders and os.getpid() == process:
            (folder / RECORDING).write_text(recorders[0].recording().text)


def _traceback_of(error: BaseException) -> str:
    """As Python would print it without opvet."""
    whole = traceback.TracebackException.from_exception(error)
    parts = [whole]
    while parts:
        part = parts.pop()
        part.stack[:] = [
            frame
            for frame in part.stack
            if not (frame.filename.startswith(_OPVET) or frame.filename in (runpy.__file__, "<frozen runpy>"))
        ]
        parts += filter(None, [part.__cause__, part.__context__])
    return "".join(whole.format())


if __name__ == "__main__":
    main()
