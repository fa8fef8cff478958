"""What a patch does and does not do, for people and for JSON."""

import os
from collections import defaultdict
from textwrap import indent
from typing import Any

from opvet.audit.fixes.patch import Patch
from opvet.findings import Gap, GapKind
from opvet.findings.phrases import plural

_FILES_NAMED = 5


def describe_patch(patch: Patch, verb: str, *, compiled: bool) -> list[str]:
    """`compiled` is whether a compiler was asked for."""
    lines = [
        f"Dropped the fix of {finding}, which does not compile:\n{indent(why, '  ')}"
        for finding, why in patch.dropped.items()
    ]
    by_reason = defaultdict(list)
    for path, why in patch.unverified.items():
        by_reason[why].append(os.path.relpath(path))
    for why, paths in by_reason.items():
        more = len(paths) - _FILES_NAMED
        named = ", ".join(paths[:_FILES_NAMED]) + (f" and {plural(more, 'more file')}" if more > 0 else "")
        lines.append(f"Unverified: {named}: {why}" + ("" if compiled else "; --verify compiles it"))
    total = f"{verb} {plural(patch.fixed, 'finding')} in {plural(len(patch.changes), 'file')}"
    if patch.dispatched:
        total += f", {patch.dispatched} of them by dispatch"
    if patch.left:
        total += f"; no safe fix for {plural(patch.left, 'more finding')}"
    lines += [*patch.notes, f"{total}."]
    if compiled and patch.changes:
        lines.append(f"Compiled {len(patch.verified)} of {plural(len(patch.changes), 'changed file')}.")
    return [line for text in lines for line in text.splitlines()]


def summary_of(patch: Patch) -> dict[str, Any]:
    return {
        "fixed": patch.fixed,
        "dispatched": patch.dispatched,
        "left": patch.left,
        "changed": [os.path.relpath(path) for path in patch.changes],
        "verified": [os.path.relpath(path) for path in patch.verified],
        "unverified": [
            {"path": os.path.relpath(path), "reason": why} for path, why in patch.unverified.items()
        ],
        "dropped": [{"finding": finding, "message": message} for finding, message in patch.dropped.items()],
    }


def unverified_gaps(patch: Patch) -> list[Gap]:
    return [
        Gap(GapKind.NOT_RUN, f"its fixes are unverified: {why}", os.path.relpath(path))
        for path, why in patch.unverified.items()
    ]
