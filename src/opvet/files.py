"""Where opvet keeps its cache, and how it writes a file safely."""

import os
import shutil
import uuid
from pathlib import Path


def cache_dir() -> Path:
    """The folder for results that can be computed again. It may not exist yet."""
    if chosen := os.environ.get("OPVET_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opvet"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step, keeping its mode, so that a reader or a kill never sees half a file."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".opvet-{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
