"""Join the runs of a sharded probe."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.findings import Report
from opvet.findings.phrases import DEFAULT_OUT
from opvet.probe.engine.events import Evidence
from opvet.probe.engine.store import Run
from opvet.probe.folder import locked, plain_disk_errors
from opvet.probe.run import StrPath, conclude
from opvet.probe.triage.evidence import plainness


def merge(runs: Sequence[StrPath], *, out: StrPath = DEFAULT_OUT) -> Report:
    """Make one run under `out` from every shard of a probe. The shards are left as they are."""
    with plain_disk_errors(), contextlib.ExitStack() as stack:
        shards = [stack.enter_context(Run.open_finished(place)) for place in runs]
        _require_one_whole_probe(shards)
        facts = {
            name: shards[0].fact(name)
            for name in ("settings", "build", "bad_lines", "focus", "patch", "verdicts", "registered")
        }
        facts["selection"] = {**shards[0].fact("selection"), "shard": None}
        stack.enter_context(locked(Path(out)))
        merged = stack.enter_context(Run.create(Path(out), facts))
        merged.start_writing()
        by_cause: dict[str, list[Evidence]] = {}
        for shard in shards:
            merged.absorb(shard)
            for evidence in shard.evidence():
                by_cause.setdefault(evidence.cause, []).append(evidence)
        for candidates in by_cause.values():
            merged.record(
                min(candidates, key=lambda e: (not e.script, plainness(e.failure)) if e.failure else (2,))
            )
        return conclude(merged, Path(out))


def _require_one_whole_probe(shards: list[Run]) -> None:
    if not shards:
        raise OpvetError("give the runs to merge")
    first = _shared_facts(shards[0])
    for shard in shards:
        for name, value in _shared_facts(shard).items():
            if value != first[name]:
                raise OpvetError(
                    f"{shard.path} and {shards[0].path} are not shards of one probe: "
                    f"their {name} is {value} and {first[name]}"
                )
    present = {(shard.fact("selection")["shard"] or (1, 1))[0] for shard in shards}
    if missing := sorted(set(range(1, first["number of shards"] + 1)) - present):
        named = ", ".join(f"{index}/{first['number of shards']}" for index in missing)
        raise OpvetError(f"shard {named} is missing; give its run too")


def _shared_facts(run: Run) -> dict[str, Any]:
    settings, build, selection = (run.fact(name) for name in ("settings", "build", "selection"))
    return {
        "Paddle": f"{build['version']} ({build['commit']})",
        **{name: settings[name] for name in ("checks", "device", "seed")},
        "run format": 1 if run.has_released_ids else 2,
        "--api": selection["apis"],
        "kernels": (run.fact("focus") or {}).get("selected"),
        "--with": settings.get("library") or None,
        "--calls": [Path(path).name for path in selection["calls"]],
        "number of shards": (selection["shard"] or (1, 1))[1],
    }
