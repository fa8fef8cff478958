"""The finding, the report that holds a run's findings, baselines, and the output formats."""

from opvet.findings.baseline import Baseline
from opvet.findings.formats import Format, render, save_report
from opvet.findings.model import Finding, Gap, GapKind, Impact, KernelRef, Location, Report, Scope, Severity

__all__ = [
    "Baseline",
    "Finding",
    "Format",
    "Gap",
    "GapKind",
    "Impact",
    "KernelRef",
    "Location",
    "Report",
    "Scope",
    "Severity",
    "render",
    "save_report",
]
