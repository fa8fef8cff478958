"""Turn a stored run into a report, and write its repro scripts."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import write_atomically
from opvet.findings import Finding, KernelRef, Report, Scope, Severity
from opvet.probe.calls import format_call
from opvet.probe.engine.cause import released_ids
from opvet.probe.engine.events import Evidence
from opvet.probe.engine.store import Run
from opvet.probe.model.call import short_name
from opvet.probe.model.failure import Failure
from opvet.probe.model.source import describe, describe_steps
from opvet.probe.triage.locations import locations_of
from opvet.probe.triage.summary import gaps_of, summary_lines, summary_of
from opvet.probe.worker.checks import check_docs

_NAMES_SHOWN = 6
_NO_SCRIPT = "none that was tried shows it alone"


def report_of(run: Run, out: Path, source: Path | None = None) -> Report:
    """Also writes the findings' scripts under `out`."""
    for path, evidence, _ in _scripts(run, out):
        if evidence.script:
            write_atomically(path, evidence.script.encode())
    write_atomically(
        out / "calls.txt", "".join(f"{line}\n" for line in sorted(set(_call_lines(run)))).encode()
    )
    findings = findings_of(run, out, source)
    summary = summary_of(run, findings)
    selection = run.fact("selection")
    whole = not selection["calls"] and not selection["shard"]
    return Report(
        findings,
        summary,
        tuple(summary_lines(summary)),
        rules={check: check_docs()[check] for check in summary["checks"]},
        scope=Scope.of_matrix(summary["matrix"]) if whole else Scope(),
        gaps=gaps_of(run, summary),
    )


def findings_of(run: Run, out: Path, source: Path | None = None) -> tuple[Finding, ...]:
    """A finding has a repro if its script is under `out`, where a later run may have replaced it."""
    aliases, findings = aliases_of(run), []
    scripts = list(_scripts(run, out))
    places = locations_of([failure for _, _, failure in scripts], source, run.fact("settings")["device"])
    for (path, evidence, failure), locations in zip(scripts, places, strict=True):
        intact = bool(evidence.script) and path.is_file() and path.read_bytes() == evidence.script.encode()
        repro = os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
        finding = _finding(run, evidence, failure, aliases, repro if intact else None)
        findings.append(replace(finding, locations=locations))
    order = list(check_docs())
    return tuple(sorted(findings, key=lambda f: (f.severity.rank, order.index(f.rule), f.message, f.id)))


def _call_lines(run: Run) -> Iterator[str]:
    """Each finding's call, in PaddleAPITest's line format, where that can hold it."""
    for evidence in run.evidence():
        if evidence.failure and evidence.failure.api.startswith("paddle."):
            with contextlib.suppress(OpvetError):
                yield format_call(replace(evidence.failure.trial.program.call, api=evidence.failure.api))


def _scripts(run: Run, out: Path) -> Iterator[tuple[Path, Evidence, Failure]]:
    shown = [(evidence, evidence.failure) for evidence in run.evidence() if evidence.failure]
    stems = Counter(_stem(failure) for _, failure in shown)
    for evidence, failure in shown:
        suffix = f"-{evidence.cause[:6]}" if stems[_stem(failure)] > 1 else ""
        yield out / "repros" / f"{_stem(failure)}{suffix}.py", evidence, failure


def _stem(failure: Failure) -> str:
    # A script named random.py or copy.py would shadow that module for every script beside it.
    name = short_name(failure.api).strip("_")
    shadows = name in {*sys.stdlib_module_names, "numpy", "paddle"}
    return f"{failure.case.check.rule}/{name}{'-op' if shadows else ''}"


def _finding(
    run: Run, evidence: Evidence, failure: Failure, aliases: dict[str, Any], repro: str | None
) -> Finding:
    rows = run.query("SELECT DISTINCT api FROM cases WHERE cause = ? ORDER BY api", evidence.cause)
    callables = dict.fromkeys([failure.api, *(api for (api,) in rows)])
    apis = tuple(dict.fromkeys(name for api in callables for name in aliases.get(api, [api])))
    backend = run.fact("settings")["device"].partition(":")[0].upper()
    examples = [failure, *run.example_failures(evidence.cause).values()]
    return Finding(
        id=evidence.cause,
        rule=failure.case.check.rule,
        severity=Severity(failure.severity),
        message=failure.headline,
        apis=apis,
        checks=(failure.case.check.rule,),
        kernels=tuple(KernelRef(name, backend) for name in failure.guilty),
        repro=repro,
        details=details_of(failure, list(callables)) | ({} if evidence.script else {"script": _NO_SCRIPT}),
        former_ids=tuple(sorted({old for example in examples for old in released_ids(example)})),
    )


def details_of(failure: Failure, apis: list[str]) -> dict[str, str]:
    program = failure.trial.program
    details = {
        "call": ", ".join(filter(None, [describe(program.call), failure.steps or describe_steps(program)])),
        "happened": " ".join(filter(None, [failure.happened, _place(failure)])),
        "expected": failure.expected,
        "also": _listing([api for api in apis if api != failure.api]),
    }
    return {label: text for label, text in details.items() if text}


def _place(failure: Failure) -> str:
    """Where it died, or which value is wrong where there are several."""
    if failure.is_death:
        frame = f"in {failure.frame}" if failure.frame else ""
        return f"{frame} (out of a tensor's bounds)".lstrip() if failure.overrun else frame
    if failure.severity == "note" or not failure.trial.expect:
        return ""
    subject, program = failure.trial.expect[0].subject, failure.trial.program
    if subject.kind == "result":
        return f"in output {subject.index}" if len(program.outputs) > 1 else ""
    name = program.call.tensors[subject.index].name
    return {"gradient": f"in {name}.grad", "input": f"in {name}", "base": f"in the tensor that {name} views"}[
        subject.kind
    ]


def aliases_of(run: Run) -> dict[str, tuple[str, ...]]:
    return {api: run.decoded(names) for api, names in run.query("SELECT DISTINCT api, names FROM jobs")}


def _listing(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
