"""A plan as a person reads it."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from opvet.prune.plan import Plan
from opvet.prune.selection import FORWARD, LISTED, TEST_CODE


def plan_lines(plan: Plan) -> Iterator[str]:
    removed = defaultdict(set)
    for kernel in plan.removed:
        removed[kernel.backend].add(kernel.name)
    for backend, names in sorted(removed.items()):
        yield f"Remove from {backend}:"
        yield from textwrap.wrap(", ".join(sorted(names)), 110, initial_indent="  ", subsequent_indent="  ")
    narrowed = [kept for kept in plan.kept if kept.dropped_dtypes]
    yield from _section(
        "Narrow:", {f"{k.kernel.name} ({k.kernel.backend}) to {', '.join(k.kernel.dtypes)}" for k in narrowed}
    )
    reasons = defaultdict(list)
    for kept in plan.kept:
        if kept.reason not in (FORWARD, LISTED, TEST_CODE):
            reasons[kept.kernel.name, kept.reason].append(kept.kernel.backend)
    yield from _section(
        "Keep for a reason:",
        {f"{name} ({', '.join(sorted(set(backends)))}): {why}" for (name, why), backends in reasons.items()},
    )
    yield from _section(
        "Still compiled, though no kernel is left in them:",
        {f"{file.name}: {file.still_compiled}" for file in plan.files if file.still_compiled},
    )
    yield from summary_lines(plan)


def summary_lines(plan: Plan) -> Iterator[str]:
    yield from _section(
        "Not read, and left as they are:", {f"{u.path}:{u.line}: {u.reason}" for u in plan.unread}
    )
    yield from _section("Listed, and not in the tree:", set(plan.ignored))
    emptied = sum(file.is_emptied for file in plan.files)
    yield f"Kernels: {len(plan.kept) + len(plan.removed):,} -> {len(plan.kept):,}"
    yield f"Their sources: {plan.source_bytes:,} -> {plan.source_bytes_after:,} bytes"
    yield f"Files: {emptied:,} emptied, {len(plan.files) - emptied:,} edited"
    if verification := plan.verification:
        if build := verification.build:
            yield (
                f"Kept objects: {build.object_bytes:,} bytes, which link to {build.code_bytes:,} bytes "
                f"of code; the wheel's kernel library has {build.wheel_code_bytes:,}"
            )
        yield from (f"Verified: {line}" for line in verification.checked)
        yield from (f"Not verified: {line}" for line in verification.unchecked)
        yield from (f"FAILED: {line}" for line in verification.problems)


def _section(title: str, lines: set[str]) -> list[str]:
    return [title, *(f"  {line}" for line in sorted(lines))] if lines else []
