"""Where opvet keeps its cache, how it reads a text file, and how it writes a file safely."""

import io
import json
import os
import shutil
import uuid
from pathlib import Path


def cache_dir() -> Path:
    """The folder for results that can be computed again. It may not exist yet."""
    if chosen := os.environ.get("OPVET_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opvet"


def open_text(binary: io.BufferedReader, errors: str = "replace") -> io.TextIOWrapper:
    """The one reader of text that is not C++: UTF-8, -16 or -32, with any line ending.

    `json.loads` decodes by the same call, which goes by the first four bytes and guesses nothing.
    Names are ASCII, so by default a comment in another encoding is garbled and does not stop the run.
    """
    return io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)), errors)


def decode_text(content: bytes, errors: str = "replace") -> str:
    return open_text(io.BufferedReader(io.BytesIO(content)), errors).read()


def read_text(path: Path, errors: str = "replace") -> str:
    return decode_text(path.read_bytes(), errors)


def copy_ownership(original: Path, copy: Path) -> None:
    """The owner, group and mode. Raises PermissionError if this user may not give them."""
    old, new = original.stat(), copy.stat()
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.chown(copy, old.st_uid, old.st_gid, follow_symlinks=False)
    shutil.copymode(original, copy)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a reader or a kill never sees half a file.

    It keeps its owner, group and mode. If this user cannot give those to a new file, it is overwritten.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".opvet-{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        try:
            if path.exists():
                copy_ownership(path, draft)
        except PermissionError:
            draft.unlink()
            path.write_bytes(content)
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
