"""`// opvet: ignore[rule] reason` comments."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from opvet.audit.api import Diagnostic, Rule, Severity, Site, all_rules
from opvet.audit.config import suggestion
from opvet.source.files import is_source
from opvet.source.lexer import lex

_MARK = re.compile(rb"opvet:[ \t]*ignore\b(?:[ \t]*\[([^\]\n]*)\])?")
_HASH_COMMENT = re.compile(rb"#[^\n]*")


@dataclass
class Suppression:
    site: Site
    rules: tuple[str, ...]  # globs
    used: set[str] = field(default_factory=set)

    def covers(self, rule: str) -> bool:
        matching = [glob for glob in self.rules if fnmatchcase(rule, glob)]
        self.used.update(matching)
        return bool(matching)


def suppressions_by_line(path: str, content: bytes) -> dict[int, list[Suppression]]:
    """Each comment under the line that it covers: its own or, if it stands alone, the next line of code."""
    if b"opvet:" not in content:
        return {}
    if is_source(path):
        comments = lex(content.decode("latin-1")).comments
    else:
        comments = [match.span() for match in _HASH_COMMENT.finditer(content)]
    code = bytearray(content)
    for start, end in comments:
        code[start:end] = re.sub(rb"[^\n]", b" ", content[start:end])
    lines = code.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    code_lines = [number for number, line in enumerate(lines, 1) if line.strip(b" \t\r\\")]
    line_ends = [match.start() for match in re.finditer(rb"\n", content)]
    found: dict[int, list[Suppression]] = {}
    for start, end in comments:
        for mark in _MARK.finditer(content, start, end):
            line = bisect_right(line_ends, mark.start()) + 1
            following = bisect_left(code_lines, line)
            target = code_lines[following] if following < len(code_lines) else line
            rules = (mark[1] or b"").decode(errors="replace").replace(",", " ").split()
            found.setdefault(target, []).append(Suppression(Site(path, line), tuple(rules)))
    return found


def _unused(subject: tuple[Suppression, Collection[str]]) -> Iterator[Diagnostic]:
    """An `opvet: ignore` comment silences nothing.

    The finding has been fixed or has moved, or the comment names no rule. Left there, it would hide the next
    defect on that line.

    Reported:

    ```cpp
    void ClearKernel(const DenseTensor& x, float* out) {
      int64_t n = x.numel();  // opvet: ignore[int32-narrowing] x is small  // warning: unused-suppression
      std::fill_n(out, n, 0);
    }
    ```

    Remove the comment, or move it to the first location of the finding. A comment is judged only when
    the rules that it names were run.

    Not reported:

    ```cpp
    void ClearKernel(const DenseTensor& x, float* out) {
      int n = x.numel();  // opvet: ignore[int32-narrowing] x is small
      std::fill_n(out, n, 0);
    }
    ```
    """
    suppression, judged = subject
    if not suppression.rules:
        yield Diagnostic(suppression.site, "this comment names no rule; write `opvet: ignore[rule] reason`")
    for glob in suppression.rules:
        named = [name for name in all_rules() if fnmatchcase(name, glob)]
        if not named:
            message = f"there is no rule {glob}; {suggestion(glob, all_rules())}"
            yield Diagnostic(suppression.site, message, identity=(glob,))
        elif glob not in suppression.used and all(name in judged for name in named):
            yield Diagnostic(suppression.site, f"there is no {glob} finding to ignore here", identity=(glob,))


UNUSED_SUPPRESSION = Rule("unused-suppression", Severity.WARNING, "comment", _unused)
