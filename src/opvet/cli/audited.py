"""Join the probe and the audit, which do not import each other."""

from opvet.findings import Report


def with_audit(report: Report) -> Report:
    """A probe's report with what the audit finds in its findings' functions, if it has a source tree."""
    if (tree := report.summary["source"]) is None:
        return report
    from opvet.audit import attach  # slow to import

    return attach(report, tree)
