"""Run a user's script, and keep the calls that it makes as a call file."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import write_atomically
from opvet.findings import Impact, Report
from opvet.probe.apis import table
from opvet.probe.calls.recorded import format_recorded
from opvet.probe.engine import catalog
from opvet.probe.engine.catalog import Build
from opvet.probe.model.call import Call
from opvet.probe.model.codec import loads
from opvet.probe.model.recording import CallUsage, Recording, Watch
from opvet.probe.worker import script_host
from opvet.target.interpreter import launch_command

DEFAULT_PATIENCE = 1000
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_LOG_TAIL_BYTES, _LOG_LINES_SHOWN = 1 << 14, 40
# In Python's report of a crash.
_NOISE = re.compile(rf'Extension modules:|  File "(<frozen |{re.escape(script_host.OPVET_FOLDER)})')


@dataclass(frozen=True)
class UserScript:
    path: Path
    arguments: Sequence[str] = ()
    patience: int = DEFAULT_PATIENCE

    def __post_init__(self) -> None:
        if not self.path.is_file():
            raise OpvetError(f"--script {self.path} is not a file")
        if self.patience < 1:
            raise OpvetError("--patience must be positive")

    def call_file(self, out: Path) -> Path:
        return out / "recordings" / f"{self.path.stem}.txt"

    def record(self, python: str, build: Build, out: Path) -> dict[str, Any]:
        """Write the call file, and give the facts for the run's summary."""
        call_file = self.call_file(out)
        log = call_file.with_suffix(".log")
        log.parent.mkdir(parents=True, exist_ok=True)
        recording = self._run(python, Watch(_watched(build), self.patience), log)
        lines, left_out = [], list(recording.left_out)
        for call, usage in recording.calls:
            try:
                lines.append(format_recorded(call, usage))
            except OpvetError as reason:
                left_out.append((call.api, str(reason)))
        if not lines:
            why = "".join(f"\n  {api}: {reason}" for api, reason in left_out[:5])
            raise OpvetError(
                f"{self.path} made no call of an operator in eager mode that could be recorded{why}"
            )
        write_atomically(call_file, "".join(f"{line}\n" for line in lines).encode())
        stop = recording.stopped_at
        return {
            "path": str(self.path),
            "recording": str(call_file),
            "log": str(log),
            "calls": recording.made,
            "distinct": len(lines),
            "patience": self.patience,
            "stopped_at": stop and {"path": os.path.relpath(stop.path), "line": stop.line},
            "death": recording.death or None,
            "devices": recording.devices,
            "left_out": [{"api": api, "reason": reason} for api, reason in dict.fromkeys(left_out)],
        }

    def _run(self, python: str, request: Watch, log: Path) -> Recording:
        with tempfile.TemporaryDirectory(prefix="opvet-") as name:
            folder = Path(name)
            (folder / script_host.REQUEST).write_text(request.text)
            arguments = (name, str(self.path.absolute()), *self.arguments)
            code = _run_to_end(launch_command(python, script_host.__name__, *arguments), log)
            if -code in _CRASHES and (calls := _journalled(folder / script_host.JOURNAL)):
                return Recording(calls, len(calls), [], death=self._failure(code, folder, log))
            if code:
                raise OpvetError(self._failure(code, folder, log))
            if not (folder / script_host.RECORDING).exists():
                raise OpvetError(
                    f"{self.path} never imported Paddle, or left by os._exit; nothing was recorded"
                )
            recording: Recording = loads((folder / script_host.RECORDING).read_bytes())
            return recording

    def _failure(self, code: int, folder: Path, log: Path) -> str:
        if (traceback := folder / script_host.TRACEBACK).exists():
            how, words = "raised an error", traceback.read_text("utf-8")
        else:
            how = f"exited with code {code}" if code > 0 else f"died ({signal.Signals(-code).name})"
            words = _last_lines(log)
        return f"the script {self.path} itself {how}; its output is in {log}\n{words}".rstrip()


def require_death_explained(report: Report) -> None:
    """An operator may have killed the script. If no finding says so, the failure is the script's own."""
    death = report.summary.get("script", {}).get("death")
    if death and not any(each.impact in (Impact.CRASH, Impact.MEMORY) for each in report.findings):
        raise OpvetError(f"{death}\nNone of the calls that it had made dies alone.")


def _journalled(path: Path) -> list[tuple[Call, CallUsage]]:
    """A death may have cut the last line short."""
    return [loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def _watched(build: Build) -> list[str]:
    """Whatever a call file may name, the public names first."""
    names = [*(name for names in build.callables for name in names), *build.described.replayable]
    return [
        api for api in dict.fromkeys(names) if catalog.is_operator(build, api) and table.suits_call_line(api)
    ]


def _run_to_end(command: list[str], log: Path) -> int:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        return process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # its data loader's processes too
        process.wait()


def _last_lines(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    return "\n".join([line for line in lines if not _NOISE.match(line)][-_LOG_LINES_SHOWN:])
