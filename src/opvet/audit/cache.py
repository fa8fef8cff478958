"""Results of earlier runs, by a digest of all that they depend on. A broken cache only costs time."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import opvet
from opvet.files import cache_dir
from opvet.source.files import walk

_KEPT_DAYS = 30


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


@cache
def code_digest() -> str:
    """Changes with opvet's own rules and data, released or not."""
    package = Path(opvet.__file__).parent
    parts = ("audit", "source", "registry")
    names = sorted(
        name
        for part in parts
        for name in walk(package / part, (".py", ".toml"), gitignore=False, strict=False)
    )
    return digest(
        opvet.__version__, hashlib.sha256(b"".join(Path(name).read_bytes() for name in names)).digest()
    )


def state(path: str) -> str:
    """Changes when a file does, or any file below a folder."""
    names = sorted(walk(Path(path), ("",), gitignore=False, strict=False)) if os.path.isdir(path) else [path]  # noqa: PTH112
    stamps = []
    for name in names:
        with suppress(OSError):
            status = os.stat(name)  # noqa: PTH116
            stamps.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(stamps)


def load(keys: Iterable[str]) -> dict[str, str]:
    found = {}
    with _database() as database:
        for key in keys if database else ():
            if database and (
                row := database.execute("SELECT result FROM results WHERE key = ?", (key,)).fetchone()
            ):
                found[key] = row[0]
    return found


def store(results: Mapping[str, str]) -> None:
    today = int(time.time() // 86400)
    with _database() as database:
        if database:
            database.execute("DELETE FROM results WHERE day < ?", (today - _KEPT_DAYS,))
            rows = ((key, today, result) for key, result in results.items())
            database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)
            database.commit()


@contextmanager
def _database() -> Iterator[sqlite3.Connection | None]:
    path = cache_dir() / "audit-1.sqlite"
    opened = False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=10)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, day INTEGER, result TEXT)"
            )
            database.execute("CREATE INDEX IF NOT EXISTS by_day ON results (day)")
            opened = True
            yield database
    except (OSError, sqlite3.OperationalError):
        pass
    except sqlite3.DatabaseError:
        with suppress(OSError):
            path.unlink()
    if not opened:
        yield None
