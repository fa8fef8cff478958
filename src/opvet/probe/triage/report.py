"""Turn a stored run into a report, and write its repro scripts."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import write_atomically
from opvet.findings import Finding, KernelRef, Location, Report, Scope, Severity
from opvet.findings.phrases import listing, run_option
from opvet.probe.calls import format_call
from opvet.probe.engine.cause import released_ids
from opvet.probe.engine.events import Evidence
from opvet.probe.engine.store import Run, run_files
from opvet.probe.model.call import short_name
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import RESIZED
from opvet.probe.model.recording import ScriptLine
from opvet.probe.model.source import describe, describe_steps
from opvet.probe.model.titles import title_of
from opvet.probe.triage.harm import family_of, harm, impact_of
from opvet.probe.triage.locations import locations_of
from opvet.probe.triage.origins import with_origins
from opvet.probe.triage.ranking import Defect, ranked_defects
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
    report = read_report(run, out, source)
    return replace(report, findings=located(report.findings, run, source))


def read_report(run: Run, out: Path, source: Path | None) -> Report:
    """Its findings have no places yet, since finding those in a tree takes time."""
    failures, by_cause = failures_of(run), {finding.id: finding for finding in findings_of(run, out)}
    callables = {cause: _callables(run, cause, failure) for cause, failure in failures.items()}
    others = {
        cause: run.example_failures(cause).values() if f.trial.cause else () for cause, f in failures.items()
    }
    is_newest = run_files(out)[-1:] == [run.path]
    option = run_option(out if is_newest else run.path)
    findings = tuple(
        _joined(defect, by_cause, callables, failures[defect.causes[0]], option)
        for defect in ranked_defects(failures, others, callables)
    )
    summary = summary_of(run, findings)
    summary["out"] = str(out) if is_newest else None
    summary["source"] = str(source) if source else None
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


def _joined(
    defect: Defect, by_cause: dict[str, Finding], callables: dict[str, list[str]], shown: Failure, option: str
) -> Finding:
    lead, *others = parts = [by_cause[cause] for cause in defect.causes]
    details = details_of(shown, list(dict.fromkeys(api for part in parts for api in callables[part.id])))
    details = {**lead.details, **details}
    # Parts that read alike are one line.
    unlike = {(part.rule, part.message): part for part in reversed(parts)}.values()
    if seen_as := [f"{part.short_id} [{part.rule}] {part.message}" for part in others if part in unlike]:
        details["seen as"] = listing(seen_as, _NAMES_SHOWN, "\n")
    if shown.trial.aids:
        details["next"] = f"opvet show {lead.short_id}{option} --as test"
    # A part with several kernels is only above the faulty one.
    kernels = [*lead.kernels, *(part.kernels[0] for part in others if len(part.kernels) == 1)]
    return replace(
        lead,
        message=defect.title,
        apis=tuple(dict.fromkeys(api for part in parts for api in part.apis)),
        kernels=tuple(dict.fromkeys(kernels)),
        checks=tuple(dict.fromkeys(part.rule for part in parts)),
        details=details,
        parts=tuple(parts) if others else (),
    )


def _callables(run: Run, cause: str, failure: Failure) -> list[str]:
    rows = run.query("SELECT DISTINCT api FROM cases WHERE cause = ? ORDER BY api", cause)
    return list(dict.fromkeys([*failure.case.program.call.apis, *(api for (api,) in rows)]))


def failures_of(run: Run) -> dict[str, Failure]:
    """The one that shows each cause."""
    return {evidence.cause: evidence.failure for evidence in run.evidence() if evidence.failure}


def findings_of(run: Run, out: Path) -> tuple[Finding, ...]:
    """One for each cause. It has a repro if its script is under `out`, where a later run may replace it."""
    aliases, findings = aliases_of(run), []
    for path, evidence, failure in sorted(_scripts(run, out), key=lambda shown: harm(shown[2])):
        intact = bool(evidence.script) and path.is_file() and path.read_bytes() == evidence.script.encode()
        repro = os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
        findings.append(_finding(run, evidence, failure, aliases, repro if intact else None))
    return tuple(findings)


def located(findings: Sequence[Finding], run: Run, source: Path | None) -> tuple[Finding, ...]:
    """A part whose own kernel is at fault adds that kernel's function to the places of its finding."""
    failures = failures_of(run)
    shown = {finding.id: _own_causes(finding, failures) for finding in findings}
    causes = [cause for own in shown.values() for cause in own]
    found = locations_of([failures[cause] for cause in causes], source, run.fact("settings")["device"])
    places = dict(zip(causes, found, strict=True))

    def locations(finding: Finding) -> tuple[Location, ...]:
        lead, *others = shown[finding.id]
        listed = [*places[lead], *(place for cause in others for place in places[cause][:1])]
        return tuple({(place.path, place.line): place for place in listed}.values())

    def origins(finding: Finding) -> list[ScriptLine]:
        return [origin for part in finding.parts or [finding] for origin in run.origins(part.id)]

    return tuple(with_origins(replace(each, locations=locations(each)), origins(each)) for each in findings)


def _own_causes(finding: Finding, failures: dict[str, Failure]) -> list[str]:
    """A wrong size comes first, since an empty input that has joined it is only one more."""
    resized = [part.id for part in finding.parts if failures[part.id].trial.when == RESIZED]
    sole = {part.kernels: part.id for part in reversed(finding.parts) if len(part.kernels) == 1}
    return list(dict.fromkeys([*resized[:1], finding.id, *reversed(sole.values())]))


def _call_lines(run: Run) -> Iterator[str]:
    """Each finding's call, in PaddleAPITest's line format, where that can hold it."""
    for evidence in run.evidence():
        if evidence.failure and not evidence.failure.is_custom:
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
    callables = _callables(run, evidence.cause, failure)
    apis = tuple(dict.fromkeys(name for api in callables for name in aliases.get(api, [api])))
    backend = run.fact("settings")["device"].partition(":")[0].upper()
    examples = [failure, *run.example_failures(evidence.cause).values()]
    return Finding(
        id=evidence.cause,
        rule=failure.case.check.rule,
        severity=Severity(failure.severity),
        message=title_of(failure),
        impact=impact_of(failure),
        family=family_of(failure),
        apis=apis,
        checks=(failure.case.check.rule,),
        kernels=tuple(KernelRef(name, backend) for name in failure.guilty),
        repro=repro,
        details=details_of(failure, callables) | ({} if evidence.script else {"script": _NO_SCRIPT}),
        former_ids=tuple(sorted({old for example in examples for old in released_ids(example)})),
    )


def details_of(failure: Failure, apis: list[str]) -> dict[str, str]:
    program = failure.trial.program
    details = {
        "call": ", ".join(filter(None, [describe(program.call), failure.steps or describe_steps(program)])),
        "happened": " ".join(filter(None, [failure.happened, _place(failure)])),
        "error": failure.thrown,
        "expected": failure.expected,
        "also": listing([api for api in apis if api != failure.api], _NAMES_SHOWN),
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
