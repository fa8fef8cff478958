"""Fixtures mark each line where a finding belongs with a comment: `// error: int32-loop`.

Every other line must stay silent. One line may hold several marks.
"""

import re
from pathlib import Path

from opvet.audit import audit
from opvet.audit.api import TEST_CODE

FIXTURES = Path(__file__).parent / "fixtures"
MARK = re.compile(r"\b(error|warning|note): ([a-z0-9]+(?:-[a-z0-9]+)+)")


def assert_marks(path, rule):
    """Audit a file or folder with the rules that a glob names, and compare the findings with the marks."""
    report = audit([path], rules=[rule], cache=False)
    reasons = {part["reason"] for part in report.summary["unparsed"]}
    assert not [reason for reason in reasons - {TEST_CODE} if "#if" not in reason]
    files = [file for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file()]
    marked = [
        (file.name, number, severity, name)
        for file in files
        for number, line in enumerate(file.read_text(errors="replace").split("\n"), 1)
        for severity, name in MARK.findall(line)
        if name in report.summary["rules"]
    ]
    found = [
        (Path(f.locations[0].path).name, f.locations[0].line, f.severity.value, f.rule)
        for f in report.findings
    ]
    unexpected, missed = sorted(set(found) - set(marked)), sorted(set(marked) - set(found))
    assert sorted(found) == sorted(marked), f"unexpected: {unexpected}; missed: {missed}"
    return report
