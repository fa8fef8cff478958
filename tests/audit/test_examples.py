"""Each rule's documented examples are its tests.

In a rule's docstring, a line that starts "Reported" or "Not reported" opens an example. The code blocks after
it are its files. A block's first line may name its file in a comment, and findings are marked as in marks.py.
"""

import re

import pytest
from audit.marks import MARK, assert_marks
from registry.trees import write

from opvet.audit import rule_docs

HEADING = re.compile(r"^(Reported|Not reported)\b.*:$", re.MULTILINE)
BLOCK = re.compile(r"^```\w+\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?://|#) ([\w/]+\.\w+)\n")


def examples(rule, kind):
    """The files of each example of one kind."""
    introduction, *parts = HEADING.split(rule_docs()[rule])
    assert not BLOCK.search(introduction), "this code is in no example, so nothing would run it"
    return [files_of(text) for heading, text in zip(parts[::2], parts[1::2], strict=True) if heading == kind]


def files_of(example):
    blocks = BLOCK.findall(example)
    files = {named[1] if (named := FILE_NAME.match(code)) else "kernel.cu": code for code in blocks}
    assert len(files) == len(blocks) > 0, "an example needs code, and a name for each further file"
    return files


@pytest.mark.parametrize("kind", ["Reported", "Not reported"])
@pytest.mark.parametrize("rule", rule_docs())
def test_the_documented_examples(tmp_path, rule, kind):
    found = examples(rule, kind)
    assert found, f'the docstring of {rule} has no "{kind}:" example'
    for number, files in enumerate(found):
        marked = {name for code in files.values() for _, name in MARK.findall(code)}
        assert marked == ({rule} if kind == "Reported" else set())
        # A suppression is judged only when the rule that it names is run.
        selected = "*" if rule == "unused-suppression" else rule
        report = assert_marks(write(tmp_path / str(number), files), selected)
        assert not [note for note in report.summary["not_run"] if note.startswith(rule)]
