"""The place in the source of each failure's cause."""

import os
from collections.abc import Sequence
from pathlib import Path

from opvet.errors import OpvetError
from opvet.findings import Location
from opvet.probe.model.failure import Failure
from opvet.registry.folders import paddle_root
from opvet.registry.tree import existing


def source_tree(source: str | os.PathLike[str]) -> Path:
    """The root of the Paddle tree that `source` is, or lies in."""
    if (root := paddle_root(existing(source))) is None:
        raise OpvetError(f"--source {source} is not a Paddle tree; give the folder that holds paddle/phi")
    return root


def locations_of(failures: Sequence[Failure], tree: Path | None, device: str) -> list[tuple[Location, ...]]:
    """For each failure, the primary one first."""
    return [
        tuple(Location(os.path.relpath(at.path), at.line, at.function, at.source) for at in failure.places)
        for failure in failures
    ]
