"""Plant a defect in every function body of a tree, and see that the audit finds it or lists its line.

The bodies come from a tree-sitter parse of each whole file, which shares nothing with opvet's outline.
For a tree of your own, run `python tests/source/planted.py TREE`.
"""

import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import tree_sitter_cuda
from tree_sitter import Language, Parser, Query, QueryCursor

from opvet.audit import audit
from opvet.source.files import find_sources
from opvet.source.function import Scopes
from opvet.source.tree import SourceTree

LANGUAGE = Language(tree_sitter_cuda.language())
BODIES = Query(
    LANGUAGE,
    """(function_definition body: (compound_statement) @body)
    (lambda_expression body: (compound_statement) @body)""",
)


class Tally(NamedTuple):
    found: int
    excused: int  # parsed and not reported, as below a check that the tensors are small
    listed: int
    silent: list[str]


def defect(number):
    return f" int planted_{number} = input_{number}.numel(); Use(planted_{number}); "


def bodies(content):
    """The offset after each body's `{`."""
    root = Parser(LANGUAGE).parse(content).root_node
    for _, captures in QueryCursor(BODIES).matches(root):
        [body] = captures["body"]
        if body.text.startswith(b"{") and not is_misread(body.parent) and not is_under_if_0(body):
            yield body.start_byte + 1


def is_misread(definition):
    """The parser takes `class EXPORT Name {...}` and `MACRO namespace a {...}` for functions."""
    head = definition.text.partition(b"{")[0]
    return definition.type == "function_definition" and re.search(
        rb"\b(struct|class|union|namespace)\s", head.partition(b"(")[0]
    )


def is_under_if_0(node):
    while parent := node.parent:
        condition = parent.child_by_field_name("condition") if parent.type == "preproc_if" else None
        if condition and condition.text == b"0" and node != parent.child_by_field_name("alternative"):
            return True
        node = parent
    return False


def plant(content):
    for number, offset in enumerate(sorted(set(bodies(content)), reverse=True)):
        content = content[:offset] + defect(number).encode() + content[offset:]
    return content


def tally(folder):
    """What becomes of the defects that are planted in a folder's files."""
    report = audit([folder], rules=["int32-narrowing"], cache=False, jobs=1)
    accounted = defaultdict(set)
    for finding in report.findings:
        for place in finding.locations:
            accounted[Path(place.path).resolve(), "found"].add(place.line)
    for part in report.summary["unparsed"]:
        accounted[Path(part["path"]).resolve(), "listed"].update(range(part["line"], part["end_line"] + 1))
    skipped = {Path(each["path"]).resolve() for each in report.summary["skipped"]}
    found, excused, listed, silent = 0, 0, 0, []
    root = Path(folder).resolve()
    scopes = Scopes(SourceTree(root))
    for path in find_sources([root]).files:
        for number, line in enumerate(path.read_bytes().decode("latin-1").split("\n"), 1):
            for name in re.findall(r"int (planted_\d+)", line):
                if number in accounted[path, "found"]:
                    found += 1
                elif number in accounted[path, "listed"] or path in skipped:
                    listed += 1
                elif is_parsed(scopes.scope(str(path)), name):
                    excused += 1
                else:
                    silent.append(f"{path.relative_to(root)}:{number}")
    return Tally(found, excused, listed, silent)


def is_parsed(scope, variable):
    return any(
        node.kind == "decl" and node.text == variable for each in scope.functions for node in each.nodes
    )


def planted_copy(files, root, folder):
    for path in files:
        copy = folder / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(plant(path.read_bytes()))
    return folder


if __name__ == "__main__":
    tree = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        result = tally(planted_copy(find_sources([tree]).files, tree, Path(scratch)))
    print(result)
