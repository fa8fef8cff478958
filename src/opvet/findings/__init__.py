"""The finding, and the report that holds a run's findings."""

from opvet.findings.model import Finding, KernelRef, Location, Report, Severity

__all__ = ["Finding", "KernelRef", "Location", "Report", "Severity"]
