"""Results of earlier runs, by a digest of all that they depend on. A broken cache only costs time."""

import hashlib
import os
import sqlite3
import time
import zlib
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
        for name in walk(
            package / part, lambda name: name.endswith((".py", ".toml")), gitignore=False, strict=False
        )
    )
    return digest(
        opvet.__version__, hashlib.sha256(b"".join(Path(name).read_bytes() for name in names)).digest()
    )


def state(path: str) -> str:
    """Changes when a file does, or any file below a folder."""
    names = sorted(walk(Path(path), bool, gitignore=False, strict=False)) if os.path.isdir(path) else [path]  # noqa: PTH112
    return stamps(names)


def stamps(paths: Iterable[str]) -> str:
    """Changes when one of the files does."""
    found = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            found.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(found)


def load(keys: Iterable[str]) -> dict[str, str]:
    """The entries that are there and intact. The caller makes the others again."""
    found = {}
    with _forgiving(), _database() as database:
        for key in keys:
            row = database.execute(
                "SELECT CAST(result AS BLOB) FROM results WHERE key = ?", (key,)
            ).fetchone()
            checksum, _, result = (row[0] if row and row[0] else b"").partition(b" ")
            if checksum == _checksum(key, result).encode():
                found[key] = result.decode()
    return found


def store(results: Mapping[str, str]) -> None:
    today = int(time.time() // 86400)
    rows = ((key, today, f"{_checksum(key, result.encode())} {result}") for key, result in results.items())
    with _forgiving(), _database() as database:
        database.execute("DELETE FROM results WHERE day < ?", (today - _KEPT_DAYS,))
        database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)
        database.commit()


def _checksum(key: str, result: bytes) -> str:
    """SQLite checks no content, and a damaged result can still be valid JSON that hides a finding."""
    return f"{zlib.crc32(key.encode() + result):08x}"


def _path() -> Path:
    return cache_dir() / "audit-1.sqlite"


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    _path().parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(_path(), timeout=10)) as database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, day INTEGER, result TEXT)"
        )
        database.execute("CREATE INDEX IF NOT EXISTS by_day ON results (day)")
        yield database


@contextmanager
def _forgiving() -> Iterator[None]:
    """Go on without a database that cannot be used, and delete one that is damaged."""
    try:
        yield
    except OSError:
        pass
    # SQLite's message can quote damaged bytes, which Python then fails to decode.
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if not getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            with suppress(OSError):
                _path().unlink()
