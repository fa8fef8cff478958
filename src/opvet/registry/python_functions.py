"""Where a tree has a function of an installed Paddle's Python."""

import ast
import re
import warnings
from pathlib import Path

from opvet.files import read_text
from opvet.registry.atlas import Spot


def python_spot(root: Path, installed: str, function: str, source: str) -> Spot | None:
    """The line of the function that reads as `source`, or else its `def`. None unless one function fits."""
    parts = Path(installed).parts
    tails = (parts[at:] for at in reversed(range(len(parts))) if parts[at] == "paddle")
    path = next(filter(Path.is_file, (root.joinpath("python", *tail) for tail in tails)), None)
    if path is None:
        return None
    text = read_text(path)
    found = _definitions(text, function)
    if len(found) != 1:
        return None
    lines, first, last = re.split(r"\r\n?|\n", text), found[0].lineno, found[0].end_lineno or 0
    alike = [number for number in range(first, last + 1) if lines[number - 1].strip() == source.strip()]
    line = alike[0] if len(alike) == 1 else first
    return Spot(path, line, function, lines[line - 1].rstrip())


def _definitions(text: str, name: str) -> list[ast.FunctionDef]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes in its docstrings
            nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return []
    named = (node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == name)
    return [node for node in named if not any("overload" in ast.unparse(d) for d in node.decorator_list)]
