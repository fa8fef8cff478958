"""A script in the report: the lines and layers that meet a finding, and what was recorded."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opvet.findings import Finding, Gap, GapKind, Location
from opvet.findings.phrases import listing, plural
from opvet.probe.model.recording import ScriptLine

_MOST_LINES, _MOST_LAYERS = 6, 6


def with_origins(finding: Finding, origins: Sequence[ScriptLine]) -> Finding:
    """The user's own lines come before Paddle's, and those that call before those that make a layer."""
    by_line: dict[tuple[str, int], Location] = {}
    for origin in sorted(origins, key=lambda origin: origin.makes_layer):
        label = f"makes {origin.layer}" if origin.makes_layer else origin.layer
        location = Location(os.path.relpath(origin.path), origin.line, label, origin.source)
        by_line.setdefault((origin.path, origin.line), location)
    layers = listing(list(dict.fromkeys(origin.layer for origin in origins if origin.layer)), _MOST_LAYERS)
    details = list(finding.details.items())
    details[1:1] = [("layer", layers)] if layers else []
    locations = (*list(by_line.values())[:_MOST_LINES], *finding.locations)
    return replace(finding, locations=locations, details=dict(details))


def script_gaps(script: Mapping[str, Any], device: str) -> Iterator[Gap]:
    for each in script["left_out"]:
        yield Gap(GapKind.NOT_RUN, f"not recorded: {each['reason']}", api=each["api"])
    if script["death"]:
        yield Gap(GapKind.NOT_RUN, "the script has died, so its later calls were not recorded")
    if warning := _other_device(script, device):
        yield Gap(GapKind.NOT_RUN, warning)


def script_lines(script: Mapping[str, Any], device: str) -> Iterator[str]:
    if script["death"]:
        yield f"script  {script['path']} died after {plural(script['distinct'], 'distinct call')}"
        yield f"  only those were checked; its output and its stack are in {script['log']}"
    else:
        made = plural(script["calls"], "call")
        yield f"script  {script['path']} made {made}, {script['distinct']} distinct"
    if stop := script["stopped_at"]:
        place = f" at {stop['path']}:{stop['line']}" if stop["line"] else ""
        idle = plural(script["patience"], "call")
        yield f"  it was stopped{place}, after {idle} with nothing new; a higher --patience records more"
    yield from (
        f"  not recorded: {each['api']}: {each['reason']}" for each in script["left_out"][:_MOST_LINES]
    )
    if len(script["left_out"]) > _MOST_LINES:
        yield f"  and {len(script['left_out']) - _MOST_LINES} more, which --format json lists"
    yield from (f"  {line}" for line in filter(None, [_other_device(script, device)]))
    yield f"  --calls {shlex.quote(script['recording'])} checks the same calls on another build"


def _other_device(script: Mapping[str, Any], device: str) -> str:
    others = [name for name in script["devices"] if name not in ("cpu", device.partition(":")[0])]
    return (
        f"it ran on {others[0]}, and its calls were checked on {device}; give --device {others[0]}"
        if others
        else ""
    )
