"""Count a run's cases and APIs."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from opvet.findings import Finding, Gap, GapKind, Severity
from opvet.findings.phrases import plural
from opvet.probe.engine.store import Run
from opvet.probe.model.call import is_custom, short_name
from opvet.probe.model.failure import STATUSES
from opvet.probe.model.settings import NEEDS_PEER, REPLAY
from opvet.probe.triage.origins import script_gaps, script_lines
from opvet.registry.roles import named_backward

_REASONS_SHOWN, _OWN_REASONS_SHOWN = 4, 12
_REASONS_KEPT = 50
_UNSHOWN = "it failed, but not again in a script of its own"
_BAD_LINE = re.compile(r"(.*?):(\d+): (.*)", re.DOTALL)
_STATUS = """CASE WHEN status = 'failed' AND cause NOT IN (SELECT cause FROM evidence WHERE failure NOT NULL)
    THEN 'not_run' ELSE status END"""


def summary_of(run: Run, findings: tuple[Finding, ...]) -> dict[str, Any]:
    settings, build = run.fact("settings"), run.fact("build")
    cases: Counter[str] = Counter()
    reasons: dict[str, Counter[str]] = {"refused": Counter(), "not_run": Counter()}
    cells: dict[str, dict[str, dict[str, Any]]] = {}
    skipped: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    query = f"""SELECT api, rule, {_STATUS} AS shown, status, min(reason), count(*) FROM cases
        WHERE status != 'not_applicable' GROUP BY api, rule, shown, status, substr(reason, 1, 60)"""
    for api, check, status, stored, reason, count in run.query(query):
        reason = reason if status == stored else _UNSHOWN
        cases[status] += count
        if status in reasons:
            reasons[status][_general(status, reason)] += count
        cell = cells.setdefault(api, {}).setdefault(check, _cell(status, reason))
        if _weight(status) > _weight(cell["status"]):
            cell.update(status=status, reason=reason)
        cell["cases"] += count
        if status == "not_run":
            skipped[api, check][reason] += count
        else:
            cell["ran"] += count
    problems = dict(run.query("SELECT api, min(problem) FROM jobs GROUP BY api ORDER BY api").fetchall())
    matrix = {api: _row(cells.get(api, {}), settings["checks"], problem) for api, problem in problems.items()}
    apis = Counter(max((cell["status"] for cell in row.values()), key=_weight) for row in matrix.values())
    return {
        "paddle": build["version"],
        "commit": build["commit"],
        "device": settings["device"],
        "seed": settings["seed"],
        "checks": list(settings["checks"]),
        "run": str(run.path),
        "findings": {severity.value: sum(f.severity is severity for f in findings) for severity in Severity},
        "apis": {status: apis[status] for status in (*STATUSES, "not_applicable")},
        "cases": {status: cases[status] for status in STATUSES},
        "reasons": {status: dict(counts.most_common(_REASONS_KEPT)) for status, counts in reasons.items()},
        "uncovered": {api: problem for api, problem in problems.items() if problem},
        "mostly_not_run": [
            {
                "api": api,
                "check": check,
                "reason": why.most_common(1)[0][0],
                "cases": cell["cases"],
                "ran": cell["ran"],
            }
            for (api, check), why in skipped.items()
            if is_custom(api) and (cell := cells[api][check])["ran"] < why.total()
        ],
        "bad_lines": run.fact("bad_lines") or {"count": 0, "first": []},
        "memory_poisoned": build["poisons"] and settings["device"] == "cpu",
        "guard_pages": build.get("guarded", False),
        "matrix": matrix,
        **_reach(run),
        **({"script": script} if (script := run.fact("script")) else {}),
    }


def _reach(run: Run) -> dict[str, Any]:
    """A run about certain kernels counts those instead, and one of an earlier release has not counted."""
    registered = run.fact("registered")
    if not registered or run.fact("focus"):
        return {}
    reached = run.reached(swapped=False).intersection(registered)
    forward = {name for name in registered if not named_backward(name)}
    return {
        "kernels": {
            "registered": len(registered),
            "reached": len(reached),
            "unreached": sorted(set(registered) - reached),
            "forward": {"registered": len(forward), "reached": len(forward & reached)},
        }
    }


def gaps_of(run: Run, summary: dict[str, Any]) -> tuple[Gap, ...]:
    """The lines that could not be read, the APIs that had no case, and the cases that did not run."""
    bad = summary["bad_lines"]
    places = filter(None, map(_BAD_LINE.fullmatch, bad["first"]))
    gaps = [Gap(GapKind.UNPARSED, at[3], os.path.relpath(at[1]), int(at[2]), int(at[2])) for at in places]
    if more := bad["count"] - len(gaps):
        gaps.append(Gap(GapKind.UNPARSED, f"{plural(more, 'more line')} could not be read"))
    # A call that Paddle refuses leaves the other checks with no case. For a replay alone, that is a result.
    if summary["checks"] != [REPLAY]:
        gaps += [Gap(GapKind.NOT_RUN, problem, api=api) for api, problem in summary["uncovered"].items()]
    query = f"""SELECT api, rule, status, min(reason) FROM cases WHERE {_STATUS} = 'not_run'
        GROUP BY api, rule, status, substr(reason, 1, 60) ORDER BY api, rule"""
    for api, check, stored, reason in run.query(query):
        gaps.append(Gap(GapKind.NOT_RUN, reason if stored == "not_run" else _UNSHOWN, rule=check, api=api))
    if script := summary.get("script"):
        gaps += script_gaps(script, summary["device"])
    return tuple(gaps)


def ran_no_case(summary: Mapping[str, Any]) -> bool:
    """Whether nothing ran, or Paddle refused every line of a call file, so that no other check had a case."""
    cases = summary["cases"]
    if cases["passed"] or cases["failed"]:
        return False
    needs_working_line = REPLAY in summary["checks"] and summary["checks"] != [REPLAY]
    return needs_working_line or not cases["refused"]


def _row(cells: dict[str, dict[str, Any]], checks: list[str], problem: str) -> dict[str, dict[str, Any]]:
    blank = _cell("not_run" if problem else "not_applicable", problem)
    return {check: cells.get(check, blank) for check in checks}


def _cell(status: str, reason: str) -> dict[str, Any]:
    return {"status": status, "reason": reason, "cases": 0, "ran": 0}


def _weight(status: str) -> int:
    """The status that speaks for several cases is the heaviest among them."""
    return ("not_applicable", "not_run", "refused", "passed", "failed").index(status)


def _general(status: str, reason: str) -> str:
    """A refusal's wording is particular to its call; its kind is not."""
    if status != "refused":
        return reason
    kind = re.match(r"(\w+): (\(\w+\))?", reason)
    return " ".join(filter(None, kind.groups())) if kind else reason


def mostly_not_run(summary: Mapping[str, Any]) -> list[str]:
    """A line for each check that has left out most of its cases for a custom op."""
    return [
        f"{each['check']} ran {each['ran']} of {plural(each['cases'], 'case')} "
        f"for {short_name(each['api'])}: {each['reason']}"
        for each in summary["mostly_not_run"]
    ]


def summary_lines(summary: dict[str, Any]) -> Iterable[str]:
    def counts(numbers: dict[str, int]) -> str:
        return ", ".join(f"{numbers[status]} {status.replace('_', ' ')}" for status in STATUSES)

    found = [plural(count, name) for name, count in summary["findings"].items() if count]
    yield f"Paddle {summary['paddle']} on {summary['device']}: {', '.join(found) or 'no findings'}"
    idle = summary["apis"]["not_applicable"]
    yield f"  APIs   {counts(summary['apis'])}" + (f"; the checks do not apply to {idle}" if idle else "")
    yield f"  cases  {counts(summary['cases'])}"
    uncovered = Counter(reason.partition(":")[0] for reason in summary["uncovered"].values())
    said_below = {each["reason"] for each in summary["mostly_not_run"]}
    # An author can act on most of the reasons for an op of their own.
    shown = _OWN_REASONS_SHOWN if any(map(is_custom, summary["matrix"])) else _REASONS_SHOWN
    for label, counted in {**summary["reasons"], "APIs with no case": dict(uncovered.most_common())}.items():
        reasons = {reason: count for reason, count in counted.items() if reason not in said_below}
        for reason, count in list(reasons.items())[:shown]:
            yield f"    {count:>6} {label.replace('_', ' ')}: {reason}"
        if len(reasons) > shown:
            yield f"           and {len(reasons) - shown} more reasons, which --format json lists"
    yield from (f"  {line}" for line in mostly_not_run(summary))
    if kernels := summary.get("kernels"):
        forward = f"{kernels['forward']['reached']} of the {kernels['forward']['registered']} forward ones"
        launched = f"{kernels['reached']} of {kernels['registered']} launched, {forward}"
        yield f"  kernels  {launched}; --format json lists the others"
    if summary["bad_lines"]["count"]:
        yield f"  {plural(summary['bad_lines']['count'], 'line')} could not be read"
        yield from (f"    {line}" for line in summary["bad_lines"]["first"])
    if NEEDS_PEER in summary["reasons"]["not_run"]:
        yield f"  most of the peer check did not run: {NEEDS_PEER}"
    if not summary["memory_poisoned"]:
        yield "  memory could not be poisoned here, so uninitialised values may go unseen"
    if not summary["guard_pages"]:
        cure = (
            "; they need glibc, a C compiler (cc, or $CC) and no other allocator"
            if summary["device"] == "cpu"
            else ""
        )
        yield f"  tensors had no guard pages, so a read or a write past their end may go unseen{cure}"
    if script := summary.get("script"):
        yield from (f"  {line}" for line in script_lines(script, summary["device"]))
    yield f"  run    {summary['run']}"
