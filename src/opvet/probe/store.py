"""A run, as a SQLite file. Each result is committed as it arrives."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from opvet.errors import OpvetError
from opvet.probe.investigate import Evidence
from opvet.probe.outcome import Failure
from opvet.probe.sweep import JobDone, Result
from opvet.probe.worker.case import dumps, loads

FORMAT_VERSION = 1
_APPLICATION_ID = 0x6F707674  # "opvt"
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE jobs (key TEXT PRIMARY KEY, api TEXT NOT NULL, names TEXT NOT NULL, problem TEXT NOT NULL);
CREATE TABLE cases (
    key TEXT PRIMARY KEY, job TEXT NOT NULL, api TEXT NOT NULL, rule TEXT NOT NULL,
    status TEXT NOT NULL, reason TEXT NOT NULL, cause TEXT, failure TEXT
);
CREATE INDEX cases_by_job ON cases (job);
CREATE INDEX cases_by_cause ON cases (cause) WHERE cause IS NOT NULL;
CREATE TABLE evidence (cause TEXT PRIMARY KEY, failure TEXT, script TEXT NOT NULL);
COMMIT;
"""


def run_files(folder: Path) -> list[Path]:
    """The runs kept in an output folder, oldest first."""
    return sorted((p for p in folder.glob("runs/*.sqlite") if p.stem.isdecimal()), key=lambda p: int(p.stem))


class Run:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self._db = connection

    @classmethod
    def create(cls, folder: Path, facts: dict[str, Any]) -> Self:
        earlier = run_files(folder)
        path = folder / "runs" / f"{int(earlier[-1].stem) + 1 if earlier else 1}.sqlite"
        path.parent.mkdir(parents=True, exist_ok=True)
        run = cls(path, _connect(path))
        run._db.executescript(_SCHEMA)
        for name, value in facts.items():
            run.set_fact(name, value)
        return run

    @classmethod
    def open(cls, place: str | os.PathLike[str]) -> Self:
        """A run's file, or an output folder for its newest run."""
        path = Path(place)
        if path.is_dir() and run_files(path):
            path = run_files(path)[-1]
        if not path.is_file():
            raise OpvetError(f"no run at {place}; give the --out folder of a probe, or a file in its runs/")
        connection = _connect(path)
        try:
            marks = [
                connection.execute(f"PRAGMA {n}").fetchone()[0] for n in ("application_id", "user_version")
            ]
        except sqlite3.DatabaseError:
            marks = [0, 0]
        if marks[0] == _APPLICATION_ID and marks[1] <= FORMAT_VERSION:
            return cls(path, connection)
        connection.close()
        if marks[0] != _APPLICATION_ID:
            raise OpvetError(f"{path} is not an opvet run; give the --out folder of a probe")
        raise OpvetError(f"{path} has run format {marks[1]}, from a newer opvet; upgrade opvet to open it")

    @classmethod
    def open_finished(cls, place: str | os.PathLike[str]) -> Self:
        run = cls.open(place)
        if not run.fact("finished"):
            run._db.close()
            raise OpvetError(f"the run {run.path} was interrupted; repeat its probe command to finish it")
        return run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, _: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.Error):
            raise OpvetError(f"cannot use the run {self.path}: {error}") from error

    def start_writing(self) -> None:
        # A committed result survives the death of this process, at no fsync for each.
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")

    def finish(self) -> None:
        self.set_fact("finished", True)
        self._db.execute("PRAGMA wal_checkpoint")  # so that the one file can be copied alone
        with contextlib.suppress(sqlite3.OperationalError):  # someone else has it open
            self._db.execute("PRAGMA journal_mode = DELETE")

    def fact(self, name: str) -> Any:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return loads(row[0]) if row else None

    def set_fact(self, name: str, value: Any) -> None:
        self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, dumps(value)))

    def record(self, event: Result | JobDone | Evidence) -> None:
        if isinstance(event, Evidence):
            self._db.execute(
                "REPLACE INTO evidence VALUES (?, ?, ?)", (event.cause, _text(event.failure), event.script)
            )
        elif isinstance(event, JobDone):
            job = (event.key, event.names[0], dumps(event.names), event.problem)
            self._db.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?)", job)
        else:
            outcome, failure = event.outcome, event.outcome.failure
            case = (event.key, event.job, event.api, event.check, outcome.status, outcome.reason)
            cause = (failure.cause if failure else None, _text(failure) if event.confirmed else None)
            self._db.execute("REPLACE INTO cases VALUES (?, ?, ?, ?, ?, ?, ?, ?)", case + cause)

    def has_job(self, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM jobs WHERE key = ?", (key,)).fetchone() is not None

    def finished_cases(self, job: str) -> frozenset[str]:
        return frozenset(key for (key,) in self._db.execute("SELECT key FROM cases WHERE job = ?", (job,)))

    def causes_without_evidence(self) -> list[str]:
        query = "SELECT cause FROM cases WHERE cause NOT NULL EXCEPT SELECT cause FROM evidence"
        return sorted(cause for (cause,) in self._db.execute(query))

    def confirmed_failures(self, cause: str) -> list[Failure]:
        query = "SELECT failure FROM cases WHERE cause = ? AND failure NOT NULL ORDER BY key LIMIT 500"
        return [Failure(**loads(text)) for (text,) in self._db.execute(query, (cause,))]

    def evidence(self) -> Iterator[Evidence]:
        for cause, text, script in self.query("SELECT * FROM evidence ORDER BY cause"):
            yield Evidence(cause, Failure(**loads(text)) if text else None, script)

    def query(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self._db.execute(sql, values)

    def absorb(self, other: "Run") -> None:
        """Add another run's results. A case that both have counts once."""
        self._db.execute("ATTACH ? AS other", (str(other.path),))
        for table in ("jobs", "cases"):
            self._db.execute(f"INSERT OR IGNORE INTO {table} SELECT * FROM other.{table}")
        self._db.execute("DETACH other")


def _connect(path: Path) -> sqlite3.Connection:
    try:
        # The pool lets one thread at a time use it.
        return sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise OpvetError(f"cannot open the run {path}: {error}") from error


def _text(failure: Failure | None) -> str | None:
    return dumps(vars(failure)) if failure else None
