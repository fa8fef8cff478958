"""What a report adds when its run was about certain kernels, or tried a patch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.findings import Gap, GapKind, Report
from opvet.findings.phrases import listing, one_line, plural
from opvet.probe.engine.store import Run

_NAMES_SHOWN = 8
_UNCHANGED_SHOWN = 5
_VERDICTS = {"fixed": "fixed", "broke": "broken", "undecided": "undecided", "unchanged": "unchanged"}


def with_focus(report: Report, run: Run) -> Report:
    """With `summary.kernels` and `summary.patch`, their lines and their gaps, where the run has them."""
    if (focus := run.fact("focus")) is None:
        return report
    summary = {**report.summary, "kernels": _kernels(run, focus)}
    lines = list(_kernel_lines(summary["kernels"]))
    if (patch := run.fact("patch")) is None and summary["kernels"].get("changed", {}).get("kernels"):
        lines.append("  the build was probed as it is installed; if it lacks these changes, add --with FILE")
    if patch:
        summary["patch"] = {**patch, "ran": sorted(run.reached(swapped=True)), **(run.fact("verdicts") or {})}
        summary["guard_pages"] &= not patch["sanitized"]
        lines += _patch_lines(summary["patch"], has_findings=bool(report.findings))
    return replace(
        report,
        summary=summary,
        summary_lines=(*report.summary_lines, *map(one_line, lines)),
        gaps=(*_gaps(summary), *report.gaps),
    )


def build_name(run: Run) -> str:
    """Its version of Paddle, with the files of its patch."""
    patched = ", ".join(Path(file).name for file in (run.fact("patch") or {}).get("files", ()))
    return " with ".join(filter(None, [run.fact("build")["version"], patched]))


def touches_no_kernel(summary: Mapping[str, Any]) -> bool:
    """Whether all that was asked for is a diff with no kernel in it, which leaves nothing undone."""
    kernels = summary.get("kernels", {})
    return "changed" in kernels and not (kernels["changed"]["kernels"] or kernels["registered"])


def require_kernels(report: Report) -> None:
    """Raise if the run was about kernels, and reached none of them or none that a patch swapped in."""
    if "selected" not in report.summary.get("kernels", {}):
        return
    kernels, patch = report.summary["kernels"], report.summary.get("patch")
    if patch and not patch["ran"]:
        headline = (
            f"the patch was not tried: no case ran the swapped {listing(patch['kernels'], _NAMES_SHOWN)}"
        )
        raise OpvetError("\n".join([headline, *_not_replaced(patch)]))
    if not kernels["reached"]:
        raise OpvetError("\n".join(["no kernel that was asked for could be probed:", *_shortfalls(kernels)]))


def _kernels(run: Run, focus: dict[str, Any]) -> dict[str, Any]:
    selected = set(focus["selected"])
    swapped = set((run.fact("patch") or {}).get("kernels", ()))
    reached = selected & ((run.reached(swapped=False) - swapped) | run.reached(swapped=True))
    # What one shard has not reached may be another's to reach.
    unreached = set(focus["unlaunched"]) - reached if run.fact("selection")["shard"] else selected - reached
    return {
        "registered": len(selected),
        "reached": len(reached),
        "unreached": sorted(unreached),
        "selected": sorted(selected),
        "apis_left_out": focus["apis_left_out"],
        **({"changed": focus["changed"]} if focus["changed"] else {}),
    }


def _gaps(summary: dict[str, Any]) -> Iterator[Gap]:
    kernels, patch = summary["kernels"], summary.get("patch", {})
    for name in kernels["unreached"]:
        reason = (
            f"the swapped kernel {name} did not run"
            if name in patch.get("kernels", ())
            else f"no case reaches the kernel {name}"
        )
        yield Gap(GapKind.NOT_RUN, reason)
    if changed := kernels.get("changed"):
        for name in changed["not_in_build"]:
            yield Gap(GapKind.NOT_RUN, f"the changed kernel {name} is not in this build")
        for name, backends in changed["other_device"].items():
            yield Gap(GapKind.NOT_RUN, f"the kernel {name} changed only for {', '.join(backends)}")
        for path in changed["unexplained"]:
            yield Gap(GapKind.SKIPPED, "its change was not traced to a kernel", path)
    for path in patch.get("changed_but_left_out", ()):
        yield Gap(GapKind.SKIPPED, "it has changed, but was not compiled for this trial", path)
    for finding in patch.get("undecided", ()):
        yield Gap(GapKind.NOT_RUN, f"the patch's effect on {finding['id'][:8]} is undecided")


def _kernel_lines(kernels: dict[str, Any]) -> Iterator[str]:
    changed = kernels.get("changed")
    if changed and not changed["kernels"]:
        doubt = " that could be traced" if changed["unexplained"] else ""
        yield f"the changes since {changed['since']} touch no kernel{doubt}"
    if kernels["registered"]:
        yield f"kernels: {kernels['reached']} of {kernels['registered']} reached"
    yield from _shortfalls(kernels)
    if others := kernels["apis_left_out"]:
        yield f"  left out, as further from the kernels: {listing(others, 3)}"
        yield "  --kernel together with --api '*' leaves no API out"


def _shortfalls(kernels: dict[str, Any]) -> Iterator[str]:
    lists = {"no case reaches": kernels["unreached"]}
    if changed := kernels.get("changed"):
        lists["changed, but not in this build"] = changed["not_in_build"]
        lists["changed only for another device"] = [
            f"{name} ({', '.join(backends)})" for name, backends in changed["other_device"].items()
        ]
        lists["changed, but not traced to a kernel"] = changed["unexplained"]
    yield from (f"  {label}: {', '.join(names)}" for label, names in lists.items() if names)


def _not_replaced(patch: dict[str, Any]) -> Iterator[str]:
    for name, kept in patch["not_replaced"].items():
        yield f"  {name} is still the build's own for {', '.join(kept)}"


def _patch_lines(patch: dict[str, Any], *, has_findings: bool) -> Iterator[str]:
    tools = ", under ASan and UBSan" if patch["sanitized"] else ""
    yield f"with {', '.join(Path(file).name for file in patch['files'])}{tools}"
    yield f"  swapped in, and seen to run: {listing(patch['ran'], _NAMES_SHOWN) or 'nothing'}"
    yield from _not_replaced(patch)
    if files := patch["changed_but_left_out"]:
        yield f"  changed, but not in this trial unless given with --with: {', '.join(files)}"
    if headers := patch["headers_passed_over"]:
        names = listing([Path(header).name for header in headers], 3)
        yield f"  the build's headers stood in for the tree's {names}; give --with any that you edited"
    if has_findings:
        yield "  repro scripts do not load the patch"
    if "earlier" not in patch:
        return
    for verdict in _VERDICTS:
        shown = patch[verdict][: _UNCHANGED_SHOWN if verdict == "unchanged" else None]
        for finding in shown:
            yield f"  {verdict:<9} {finding['id'][:8]}  {finding['message']}"
            for side in ("with the patch", "without the patch"):
                if finding["details"].get(side, "passed") != "passed":
                    yield f"{'':22}{side}: {finding['details'][side]}"
        if more := len(patch[verdict]) - len(shown):
            yield f"{'':12}and {plural(more, 'other')}"
    for reason, count in patch["newly_not_run"].items():
        yield f"  {plural(count, 'case')} not run for a new reason: {reason}"
    counts = ", ".join(
        f"{len(patch[verdict])} {word}" for verdict, word in _VERDICTS.items() if patch[verdict]
    )
    if patch["earlier"]:
        yield f"  against {', '.join(patch['earlier'])}: {counts or 'no findings before or after'}"
    else:
        yield "  no earlier run has these APIs; to see what a patch mends, probe with --kernel first"
