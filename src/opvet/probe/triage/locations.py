"""The place in the source of each failure's cause."""

import os
from collections.abc import Sequence
from pathlib import Path

from opvet.errors import OpvetError
from opvet.findings import Location
from opvet.probe.model.failure import Failure, Place
from opvet.probe.triage.culprits import culprits
from opvet.registry.atlas import Atlas, Spot
from opvet.registry.folders import paddle_root
from opvet.registry.python_functions import python_spot
from opvet.registry.tree import existing

_MOST_LOCATIONS = 6


def source_tree(source: str | os.PathLike[str]) -> Path:
    """The root of the Paddle tree that `source` is, or lies in."""
    if (root := paddle_root(existing(source))) is None:
        raise OpvetError(f"--source {source} is not a Paddle tree; give the folder that holds paddle/phi")
    return root


def locations_of(failures: Sequence[Failure], tree: Path | None, device: str) -> list[tuple[Location, ...]]:
    """For each failure, the primary one first."""
    atlas = Atlas(tree, device.partition(":")[0].upper()) if tree and failures else None
    located = []
    for failure in failures:
        spots = [_spot(failure, place, tree) for place in failure.places]
        spots += culprits(atlas, failure) if atlas else []
        # The first line that is given for a function is the most telling.
        by_function: dict[tuple[Path, str], Spot] = {}
        for spot in spots:
            by_function.setdefault((spot.path, spot.label), spot)
        kept = list(by_function.values())[:_MOST_LOCATIONS]
        located.append(tuple(Location(os.path.relpath(at.path), at.line, at.label, at.source) for at in kept))
    return located


def _spot(failure: Failure, place: Place, tree: Path | None) -> Spot:
    """A line of the installed Paddle's Python moves to the tree, if that has its function."""
    is_paddles = not failure.is_custom and place.seen_by != "sanitizer"
    moved = python_spot(tree, place.path, place.function, place.source) if tree and is_paddles else None
    return moved or Spot(Path(place.path), place.line, place.function, place.source)
