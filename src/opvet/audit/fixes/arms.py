"""Ask the preprocessor whether it reads the `#if` arms that hold changed lines."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from opvet.source.file import SourceFile
from opvet.source.patch import changed_lines
from opvet.target.command import CompileCommand
from opvet.target.compiler import Compiler


class ChangedArm(NamedTuple):
    path: str
    opening: int  # the offset at which its `#if` or `#else` line ends
    line: int  # of that directive
    directive: str


def changed_arms(path: str, before: bytes, after: bytes) -> set[ChangedArm]:
    """The innermost arm around each changed line of `after`."""
    file = SourceFile(path, after)
    starts = [0, *(match.end() for match in re.finditer(rb"\n", after)), len(after)]
    arms = set()
    for lines in changed_lines(before, after):
        for line in lines or [lines.start]:
            if branches := file.branches_at(starts[line - 1]):
                start, end, _, _ = file.conditionals.groups[branches[-1].group].lines[branches[-1].arm]
                arms.add(ChangedArm(path, end, file.line_of(start), " ".join(file.code[start:end].split())))
    return arms


def arms_read(
    compiler: Compiler, command: CompileCommand, overlay: Mapping[str, bytes], arms: Iterable[ChangedArm]
) -> set[ChangedArm]:
    """Each arm defines a macro, and the end of its file then includes a mark, which the compiler lists.

    The arm cannot include the mark itself, since it may lie inside a macro's arguments.
    """
    marked, marks = dict(overlay), {}
    with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
        # From the last to the first, so that the offsets hold.
        for number, arm in enumerate(sorted(arms, reverse=True)):
            (mark := Path(scratch, f"opvet_arm_{number}.h").resolve()).write_text(f"// {number}\n")
            marks[str(mark)] = arm
            macro, content = b"OPVET_ARM_%d" % number, marked[arm.path]
            head, tail = content[: arm.opening], content[arm.opening :]
            test = b"#ifdef %b\n#include <%b>\n#endif\n" % (macro, mark.name.encode())
            marked[arm.path] = b"%b\n#define %b\n%b\n\n%b" % (head, macro, tail, test)
        read = compiler.scan(command.with_flags("-I", scratch), marked).read
    return {arm for mark, arm in marks.items() if mark in read}
