"""Turn a stored run into a report, and write its repro scripts."""

import contextlib
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import write_atomically
from opvet.findings import Finding, KernelRef, Report, Scope, Severity
from opvet.probe.calls import format_call
from opvet.probe.investigate import Evidence
from opvet.probe.knowledge import short_name
from opvet.probe.notation import describe
from opvet.probe.outcome import STATUSES, Failure
from opvet.probe.settings import CHECKS, REPLAY, check_docs
from opvet.probe.store import Run
from opvet.probe.worker.case import loads

_NAMES_SHOWN = 6
_REASONS_SHOWN = 4
_REASONS_KEPT = 50
_UNSHOWN = "it failed, but not again in a script of its own"
_STATUS = """CASE WHEN status = 'failed' AND cause NOT IN (SELECT cause FROM evidence WHERE failure NOT NULL)
    THEN 'not_run' ELSE status END"""


def report_of(run: Run, out: Path) -> Report:
    """Also writes the findings' scripts under `out`."""
    for path, evidence, _ in _scripts(run, out):
        write_atomically(path, evidence.script.encode())
    write_atomically(
        out / "calls.txt", "".join(f"{line}\n" for line in sorted(set(_call_lines(run)))).encode()
    )
    findings = findings_of(run, out)
    summary = _summary(run, findings)
    selection = run.fact("selection")
    whole = not selection["calls"] and not selection["shard"]
    return Report(
        findings,
        summary,
        tuple(_summary_lines(summary)),
        rules={check: check_docs()[check] for check in summary["checks"]},
        scope=Scope.of_matrix(summary["matrix"]) if whole else Scope(),
    )


def findings_of(run: Run, out: Path) -> tuple[Finding, ...]:
    """A finding has a repro if its script is under `out`, where a later run may have replaced it."""
    aliases, findings = aliases_of(run), []
    for path, evidence, failure in _scripts(run, out):
        intact = path.is_file() and path.read_bytes() == evidence.script.encode()
        repro = os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
        findings.append(_finding(run, evidence, failure, aliases, repro if intact else None))
    order = [REPLAY, *CHECKS]
    return tuple(sorted(findings, key=lambda f: (f.severity.rank, order.index(f.rule), f.message, f.id)))


def _call_lines(run: Run) -> Iterator[str]:
    """Each finding's call, in PaddleAPITest's line format, where that can hold it."""
    for evidence in run.evidence():
        if evidence.failure and evidence.failure.case.call.api.startswith("paddle."):
            with contextlib.suppress(OpvetError):
                yield format_call(replace(evidence.failure.trial["call"], api=evidence.failure.case.call.api))


def _scripts(run: Run, out: Path) -> Iterator[tuple[Path, Evidence, Failure]]:
    shown = [(evidence, evidence.failure) for evidence in run.evidence() if evidence.failure]
    stems = Counter(_stem(failure) for _, failure in shown)
    for evidence, failure in shown:
        suffix = f"-{evidence.cause[:6]}" if stems[_stem(failure)] > 1 else ""
        yield out / "repros" / f"{_stem(failure)}{suffix}.py", evidence, failure


def _stem(failure: Failure) -> str:
    # A script named random.py or copy.py would shadow that module for every script beside it.
    name = short_name(failure.case.call.api).strip("_")
    shadows = name in {*sys.stdlib_module_names, "numpy", "paddle"}
    return f"{failure.case.check}/{name}{'-op' if shadows else ''}"


def _finding(
    run: Run, evidence: Evidence, failure: Failure, aliases: dict[str, Any], repro: str | None
) -> Finding:
    rows = run.query("SELECT DISTINCT api FROM cases WHERE cause = ? ORDER BY api", evidence.cause)
    callables = dict.fromkeys([failure.case.call.api, *(api for (api,) in rows)])
    apis = tuple(dict.fromkeys(name for api in callables for name in aliases.get(api, [api])))
    backend = run.fact("settings")["device"].partition(":")[0].upper()
    return Finding(
        id=evidence.cause,
        rule=failure.case.check,
        severity=Severity(failure.severity),
        message=failure.headline,
        apis=apis,
        kernels=tuple(KernelRef(name, backend) for name in failure.kernels),
        repro=repro,
        details=details_of(failure, list(callables)),
    )


def details_of(failure: Failure, apis: list[str]) -> dict[str, str]:
    details = {
        "call": ", ".join(filter(None, [describe(failure.trial["call"]), failure.trial["how"]])),
        "happened": failure.happened + (f" in {failure.frame}" if failure.frame else ""),
        "expected": failure.expected,
        "also": _listing([api for api in apis if api != failure.case.call.api]),
    }
    return {label: text for label, text in details.items() if text}


def aliases_of(run: Run) -> dict[str, tuple[str, ...]]:
    return {api: loads(names) for api, names in run.query("SELECT DISTINCT api, names FROM jobs")}


def _listing(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _summary(run: Run, findings: tuple[Finding, ...]) -> dict[str, Any]:
    settings, build = run.fact("settings"), run.fact("build")
    cases: Counter[str] = Counter()
    reasons: dict[str, Counter[str]] = {"refused": Counter(), "not_run": Counter()}
    cells: dict[str, dict[str, dict[str, str]]] = {}
    query = f"""SELECT api, rule, {_STATUS} AS shown, status, min(reason), count(*) FROM cases
        WHERE status != 'not_applicable' GROUP BY api, rule, shown, status, substr(reason, 1, 60)"""
    for api, check, status, stored, reason, count in run.query(query):
        reason = reason if status == stored else _UNSHOWN
        cases[status] += count
        if status in reasons:
            reasons[status][_general(status, reason)] += count
        cell = cells.setdefault(api, {}).get(check)
        if cell is None or _weight(status) > _weight(cell["status"]):
            cells[api][check] = {"status": status, "reason": reason}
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
        "bad_lines": run.fact("bad_lines") or {"count": 0, "first": []},
        "memory_poisoned": build["poisons"] and settings["device"] == "cpu",
        "matrix": matrix,
    }


def _row(cells: dict[str, dict[str, str]], checks: list[str], problem: str) -> dict[str, dict[str, str]]:
    blank = {"status": "not_run" if problem else "not_applicable", "reason": problem}
    return {check: cells.get(check, blank) for check in checks}


def _weight(status: str) -> int:
    """The status that speaks for several cases is the heaviest among them."""
    return ("not_applicable", "not_run", "refused", "passed", "failed").index(status)


def _general(status: str, reason: str) -> str:
    """A refusal's wording is particular to its call; its kind is not."""
    if status != "refused":
        return reason
    kind = re.match(r"(\w+): (\(\w+\))?", reason)
    return " ".join(filter(None, kind.groups())) if kind else reason


def _summary_lines(summary: dict[str, Any]) -> Iterable[str]:
    def counts(numbers: dict[str, int]) -> str:
        return ", ".join(f"{numbers[status]} {status.replace('_', ' ')}" for status in STATUSES)

    found = [f"{n} {name}{'s' * (n != 1)}" for name, n in summary["findings"].items() if n]
    yield f"Paddle {summary['paddle']} on {summary['device']}: {', '.join(found) or 'no findings'}"
    idle = summary["apis"]["not_applicable"]
    yield f"  APIs   {counts(summary['apis'])}" + (f"; the checks do not apply to {idle}" if idle else "")
    yield f"  cases  {counts(summary['cases'])}"
    uncovered = Counter(reason.partition(":")[0] for reason in summary["uncovered"].values())
    for label, reasons in {**summary["reasons"], "APIs with no case": dict(uncovered.most_common())}.items():
        for reason, count in list(reasons.items())[:_REASONS_SHOWN]:
            yield f"    {count:>6} {label.replace('_', ' ')}: {reason}"
        if len(reasons) > _REASONS_SHOWN:
            yield f"           and {len(reasons) - _REASONS_SHOWN} more reasons, which --format json lists"
    if summary["bad_lines"]["count"]:
        yield f"  {summary['bad_lines']['count']} lines could not be read"
        yield from (f"    {line}" for line in summary["bad_lines"]["first"])
    if not summary["memory_poisoned"]:
        yield "  memory could not be poisoned here, so uninitialised values may go unseen"
    yield f"  run    {summary['run']}"
