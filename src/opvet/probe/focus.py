"""The kernels that a probe is about: by name, by a diff, or because a patch replaces them."""

import fnmatch
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.engine.catalog import Build
from opvet.probe.engine.launchers import launchers_of
from opvet.probe.engine.pool import Pool
from opvet.registry.changes import Changes, changed_kernels
from opvet.registry.folders import paddle_root
from opvet.registry.suggest import did_you_mean

# What an eager call on each device may run, besides ALL_BACKEND. Any other device is a plugin's.
_BACKENDS = {"cpu": {"CPU"}, "gpu": {"GPU", "GPUDNN", "KPS"}, "xpu": {"XPU", "KPS"}}


@dataclass(frozen=True)
class Focus:
    apis: frozenset[str] | None  # those to keep, of what else was selected; None for all of it
    fact: dict[str, Any]  # what a run keeps of it


class KernelChoice:
    """The diff is read at once, so that a bad revision is refused before Paddle starts."""

    def __init__(self, patterns: Sequence[str], revision: str | None, tree: Path | None, device: str) -> None:
        self._patterns, self._revision, self._device = patterns, revision, device
        self._changes = None if revision is None else _changes_since(revision, tree)

    @property
    def is_explicit(self) -> bool:
        return bool(self._patterns) or self._changes is not None

    @property
    def changed_sources(self) -> tuple[Path, ...]:
        return self._changes.sources if self._changes else ()

    def focus(self, pool: Pool, plain: Build, build: Build, apis: Sequence[str], *, has_calls: bool) -> Focus:
        """`pool` runs the `plain` build. `build` is the one to probe, and may have swapped kernels."""
        chosen = self._matching(build)
        changed, account = self._sorted(self._changes, build) if self._changes is not None else (set(), None)
        swapped = {kernel.name for kernel in build.described.swapped}
        fact = {"selected": sorted(chosen | changed | swapped), "changed": account}
        if not self.is_explicit and (apis or has_calls):
            return Focus(None, {**fact, "unlaunched": [], "apis_left_out": []})
        # A call file may use any API, so none is left out for being far from the kernels.
        found = launchers_of(
            pool, plain, chosen | changed or swapped, apis, all_of_them=bool(apis or has_calls)
        )
        return Focus(
            found.apis, {**fact, "unlaunched": list(found.unlaunched), "apis_left_out": list(found.left_out)}
        )

    def _matching(self, build: Build) -> set[str]:
        live, found = build.described.kernels, set()
        for pattern in self._patterns:
            if not (names := fnmatch.filter(live, pattern)):
                advice = did_you_mean(pattern, live) or "; `opvet kernels --python EXE` lists them"
                raise OpvetError(f"no kernel of Paddle {build.described.version} matches {pattern!r}{advice}")
            found.update(names)
        return found

    def _sorted(self, changes: Changes, build: Build) -> tuple[set[str], dict[str, Any]]:
        """The changed kernels that this build has for the device, and an account of all the changes."""
        backends = {"ALL_BACKEND", *_BACKENDS.get(self._device.partition(":")[0], {"Custom"})}
        here = {name for name, changed in changes.kernels.items() if changed & backends}
        return here & set(build.described.kernels), {
            "since": self._revision,
            "kernels": sorted(changes.kernels),
            "not_in_build": sorted(here - set(build.described.kernels)),
            "other_device": {
                name: sorted(changes.kernels[name]) for name in sorted(changes.kernels.keys() - here)
            },
            "unexplained": list(changes.unexplained),
        }


def _changes_since(revision: str, tree: Path | None) -> Changes:
    """With its files named from the working directory."""
    here = Path.cwd()
    if (root := tree or next(filter(None, map(paddle_root, (here, *here.parents))), None)) is None:
        raise OpvetError("--changed needs a Paddle tree; run it in one, or give one with --source")
    changes = changed_kernels(root, revision)
    return replace(changes, unexplained=tuple(os.path.relpath(root / name) for name in changes.unexplained))
