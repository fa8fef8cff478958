"""Lists of names in one of Paddle's Python files, read without running it."""

import ast
import warnings
from pathlib import Path

from opvet.errors import OpvetError
from opvet.files import read_text

Names = dict[str, int]  # each name with its line


def read_lists(path: Path) -> dict[str, Names]:
    """The module's variables that are lists or sets of strings, or sums of such variables."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(read_text(path))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise OpvetError(f"{path} is not valid Python: {error}") from error
    lists: dict[str, Names] = {}
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                lists[name] = _names(value, lists)
            case ast.AugAssign(ast.Name(name), ast.Add() | ast.BitOr(), value):
                lists[name] = lists.get(name, {}) | _names(value, lists)
    return lists


def _names(node: ast.expr, known: dict[str, Names]) -> Names:
    match node:
        case ast.Constant(str(name)):
            return {name: node.lineno}
        case ast.Name(name):
            return known.get(name, {})
        case ast.Starred(value) | ast.Call(ast.Name("set" | "list" | "frozenset" | "sorted"), [value]):
            return _names(value, known)
        case ast.List(items) | ast.Set(items) | ast.Tuple(items):
            return {name: line for item in items for name, line in _names(item, known).items()}
        case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
            return _names(left, known) | _names(right, known)
        case ast.BinOp(left, ast.Sub(), right):
            removed = _names(right, known)
            return {name: line for name, line in _names(left, known).items() if name not in removed}
    return {}
