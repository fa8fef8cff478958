"""A run, as a SQLite file. Results are committed as they arrive, a few at a time."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from opvet.errors import OpvetError
from opvet.probe.engine.events import Evidence, JobDone, Reached, Result
from opvet.probe.engine.migration import failure_of_format_1, is_format_1
from opvet.probe.model.codec import dumps, loads
from opvet.probe.model.failure import Failure
from opvet.probe.model.recording import ScriptLine
from opvet.probe.worker import continuity, survival  # noqa: F401 - a stored failure may hold their cases
from opvet.probe.worker.checks import checks_by_name

FORMAT_VERSION = 2  # format 1 has the same tables, and failures that migration.py reads
_COMMIT_SECONDS = 0.2  # a commit for each result would cost as much as its case
_APPLICATION_ID = 0x6F707674  # "opvt"
_REACHED = {False: "reached plain", True: "reached swapped"}  # how the facts about single kernels are named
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
        self._commit_at = 0.0
        checks_by_name()  # the codec knows a check's questions once its file is imported

    @classmethod
    def create(cls, folder: Path, facts: dict[str, Any]) -> Self:
        earlier = run_files(folder)
        path = folder / "runs" / f"{int(earlier[-1].stem) + 1 if earlier else 1}.sqlite"
        path.parent.mkdir(parents=True, exist_ok=True)
        run = cls(path, _connect(path))
        try:
            with run._closed_on_error():
                run._db.executescript(_SCHEMA)
                for name, value in facts.items():
                    run.set_fact(name, value)
        except BaseException:
            path.unlink()  # or it would stand as the folder's newest run
            raise
        return run

    @classmethod
    def open(cls, place: str | os.PathLike[str]) -> Self:
        """A run's file, or an output folder for its newest run."""
        path = Path(place)
        if path.is_dir() and run_files(path):
            path = run_files(path)[-1]
        if not path.is_file():
            raise OpvetError(f"no run at {place}; give the --out folder of a probe, or a file in its runs/")
        run = cls(path, _connect(path))
        with run._closed_on_error():
            try:
                owner, version = (
                    run.query(f"PRAGMA {n}").fetchone()[0] for n in ("application_id", "user_version")
                )
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                    raise
                owner, version = 0, 0
            if owner != _APPLICATION_ID:
                raise OpvetError(f"{path} is not an opvet run; give the --out folder of a probe")
            if version > FORMAT_VERSION:
                raise OpvetError(
                    f"{path} has run format {version}, from a newer opvet; upgrade opvet to open it"
                )
        return run

    @classmethod
    def open_finished(cls, place: str | os.PathLike[str]) -> Self:
        run = cls.open(place)
        with run._closed_on_error():
            run.require_intact()
            if not run.fact("finished"):
                raise OpvetError(f"the run {run.path} was interrupted; repeat its probe command to finish it")
            if any(run.fact(name) is None for name in ("settings", "build", "selection")):
                raise run._damaged("it does not say what was probed")
        return run

    def require_intact(self) -> None:
        (verdict,) = self.query("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise self._damaged(verdict.splitlines()[-1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, _: object) -> None:
        with contextlib.suppress(sqlite3.Error):  # what is lost here runs again
            self._db.commit()
        self._db.close()
        if not isinstance(error, sqlite3.Error):
            return
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            advice = "the disk may be full. Free some space, and the same command resumes the run"
            raise OpvetError(f"cannot write the run {self.path}: {error}; {advice}") from error
        if code.startswith(("SQLITE_BUSY", "SQLITE_READONLY", "SQLITE_CANTOPEN")):
            raise OpvetError(f"cannot use the run {self.path}: {error}") from error
        raise self._damaged(str(error)) from error

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self)
            yield
            stack.pop_all()

    def _damaged(self, how: str) -> OpvetError:
        return OpvetError(f"the run {self.path} is damaged ({how}); restore a copy, or probe again")

    def decoded(self, text: str) -> Any:
        try:
            return failure_of_format_1(text) if is_format_1(text) else loads(text)
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(f"an entry cannot be read: {error}") from error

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
        return self.decoded(row[0]) if row else None

    @property
    def has_released_ids(self) -> bool:
        """Whether its findings are grouped as in format 1. A merge of such shards is too, in a newer file."""
        return "guarded" not in self.fact("build")

    def set_fact(self, name: str, value: Any) -> None:
        self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, dumps(value)))
        self._db.commit()

    def record(self, event: Result | Reached | JobDone | Evidence) -> None:
        if not self._db.in_transaction:
            self._db.execute("BEGIN")
            self._commit_at = time.monotonic() + _COMMIT_SECONDS
        self._insert(event)
        if isinstance(event, Evidence) or time.monotonic() > self._commit_at:
            self._db.commit()

    def _insert(self, event: Result | Reached | JobDone | Evidence) -> None:
        if isinstance(event, Evidence):
            self._db.execute(
                "REPLACE INTO evidence VALUES (?, ?, ?)", (event.cause, _text(event.failure), event.script)
            )
        elif isinstance(event, Reached):
            name = f"{_REACHED[event.swapped]} {event.kernel}"
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, dumps(event.kernel)))
        elif isinstance(event, JobDone):
            job = (event.key, event.names[0], dumps(event.names), event.problem)
            self._db.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?)", job)
            if event.origins:
                self._db.execute(
                    "REPLACE INTO facts VALUES (?, ?)", (f"origins {event.key}", dumps(event.origins))
                )
        else:
            outcome = event.outcome
            case = (event.key, event.job, event.api, event.check, outcome.status, outcome.reason)
            cause = (event.cause, _text(outcome.failure) if event.is_example else None)
            self._db.execute("REPLACE INTO cases VALUES (?, ?, ?, ?, ?, ?, ?, ?)", case + cause)

    def has_job(self, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM jobs WHERE key = ?", (key,)).fetchone() is not None

    def finished_cases(self, job: str) -> frozenset[str]:
        return frozenset(key for (key,) in self._db.execute("SELECT key FROM cases WHERE job = ?", (job,)))

    def reached(self, *, swapped: bool) -> set[str]:
        rows = self.query("SELECT value FROM facts WHERE name LIKE ?", f"{_REACHED[swapped]} %")
        return {self.decoded(value) for (value,) in rows}

    def causes_without_evidence(self) -> list[str]:
        query = "SELECT cause FROM cases WHERE cause NOT NULL EXCEPT SELECT cause FROM evidence"
        return sorted(cause for (cause,) in self._db.execute(query))

    def example_failures(self, cause: str) -> dict[str, Failure]:
        """By the key of the case."""
        query = "SELECT key, failure FROM cases WHERE cause = ? AND failure NOT NULL ORDER BY key LIMIT 500"
        return {key: self.decoded(text) for key, text in self.query(query, cause)}

    def origins(self, cause: str) -> list[ScriptLine]:
        """The lines of a script whose calls have failed for this cause."""
        query = """SELECT value FROM facts WHERE name IN (SELECT 'origins ' || job FROM cases WHERE cause = ?)
            ORDER BY length(name), name"""
        return [origin for (text,) in self.query(query, cause) for origin in self.decoded(text)]

    def evidence(self) -> Iterator[Evidence]:
        for cause, text, script in self.query("SELECT * FROM evidence ORDER BY cause"):
            yield Evidence(cause, self.decoded(text) if text else None, script)

    def query(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self._db.execute(sql, values)

    def absorb(self, other: "Run") -> None:
        """Add another run's results. A case that both have counts once."""
        self._db.commit()
        self._db.execute("ATTACH ? AS other", (str(other.path),))
        for table in ("jobs", "cases"):
            self._db.execute(f"INSERT OR IGNORE INTO {table} SELECT * FROM other.{table}")
        for start in ("reached %", "origins %"):
            self._db.execute(
                "INSERT OR IGNORE INTO facts SELECT * FROM other.facts WHERE name LIKE ?", (start,)
            )
        self._db.execute("DETACH other")


def _connect(path: Path) -> sqlite3.Connection:
    try:
        # The pool lets one thread at a time use it.
        return sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise OpvetError(f"cannot open the run {path}: {error}") from error


def _text(failure: Failure | None) -> str | None:
    return failure.text if failure else None
