"""Write a failure's script: its call, its inputs, and the source of the oracle that judged it."""

import ast
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import opvet
from opvet.probe.knowledge import short_name
from opvet.probe.notation import call_source, literal, parse_python
from opvet.probe.outcome import Failure
from opvet.probe.worker.arrays import array_for
from opvet.probe.worker.case import MOST_LITERAL_VALUES, REPEATS_TO_DIE, Call, TensorSpec

_KIT = "opvet.probe.worker.kit"
_WIDTH = 110
_UNTIL_DEATH = f"""paddle.disable_signal_handler()  # it can hang on a damaged heap
for _ in range({REPEATS_TO_DIE}):  # and the damage may take a few rounds to kill
    with contextlib.suppress(Exception):
"""


@dataclass(frozen=True)
class _Definition:
    source: str
    uses: tuple[str, ...]


@dataclass(frozen=True)
class _Module:
    definitions: dict[str, _Definition]
    borrowed: dict[str, str]  # name -> the opvet module that it comes from
    imports: dict[str, str]  # name -> the statement that imports it


def write_script(failure: Failure) -> str:
    trial, call = failure.trial, failure.trial["call"]
    module, _, oracle = trial["oracle"].rpartition(".")
    functions = {name: value for name, value in trial["arguments"].items() if isinstance(value, Call)}
    named = {name: path.rpartition(".") for name, path in trial["helpers"].items()}
    roots = [(module, oracle), *((home, name) for home, _, name in named.values())]
    roots += [(_KIT, "poison_memory")] * (not trial["huge"])
    needed_by_inputs = [(_KIT, "bfloat16")] * any(spec.dtype == "bfloat16" for spec in call.tensors)
    imports, definitions = _gather(roots)
    arguments = [f"{k}={k if k in functions else literal(v)}" for k, v in trial["arguments"].items()]
    arguments += [f"{key}={name}" for key, (_, _, name) in named.items()]
    inputs = "".join(f"{_wrap(_array_source(spec, call.seed))},\n" for spec in call.tensors)
    if "np.random" in inputs:
        imports.add("import numpy.random")  # Paddle 2.6 crashes if this loads after it
    question = _wrap(f"{oracle}({', '.join(['call', 'inputs', *arguments])})").lstrip()
    ending = ["poison_memory(0xA5)"] * (not trial["huge"])
    if failure.may_be_heap_damage:
        imports.add("import contextlib")
        ending.append(_UNTIL_DEATH + textwrap.indent(question, " " * 8))
    ending.append(question)
    parts = [
        _heading(failure) + "\n" + _import_block(imports, [c.api for c in (call, *functions.values())]),
        *(_function(name, other) for name, other in {"call": call, **functions}.items()),
        *_gather(needed_by_inputs)[1],
        f"inputs = [\n{inputs}]",
        *definitions,
        "\n".join(ending),
    ]
    return "\n\n\n".join(parts) + "\n"


def _heading(failure: Failure) -> str:
    """Comments, not a docstring: no text from Paddle or the user can end a comment early."""
    lines = [failure.headline, f"Expected: {failure.expected}", "Exits 0 once that is fixed."]
    return "\n".join(f"# {piece}" for line in lines for piece in textwrap.wrap(line, _WIDTH - 2))


def _import_block(imports: set[str], apis: list[str]) -> str:
    lines = imports | {"import numpy as np", "import paddle"}
    ordered = sorted(lines, key=lambda line: ("numpy" in line or "paddle" in line, line[0] == "f", line))
    if ":" in apis[0]:
        path = Path(apis[0].rpartition(":")[0])
        ordered += ["import sys", "", f"sys.path.insert(0, {str(path.parent)!r})"]
        ordered += [
            f"{name} = __import__({path.stem!r}).{name}" for name in dict.fromkeys(map(short_name, apis))
        ]
    return "\n".join(ordered)


def _function(name: str, call: Call) -> str:
    body = textwrap.indent("\n".join(call_source(call)), "    ")
    return f"def {name}({', '.join(spec.name for spec in call.tensors)}):\n{body}"


def _wrap(code: str) -> str:
    """Indent, and break after commas. Only for code whose strings are opvet's own, and hold no comma."""
    pieces = code.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(pieces, _WIDTH - 8, break_long_words=False, break_on_hyphens=False)
    return "    " + "\n        ".join(lines).replace("\0", " ")


def _array_source(spec: TensorSpec, seed: int) -> str:
    dtype = "float32" if spec.dtype == "bfloat16" else spec.dtype
    if spec.size == 0:
        source = f"np.zeros({spec.shape}, {dtype!r})"
    elif spec.size <= MOST_LITERAL_VALUES:
        array = array_for(spec, seed)
        if spec.floating:  # through text, so that a float32 0.1 is not spelled 0.10000000149011612
            array = array.astype(str).astype(complex if array.dtype.kind == "c" else float)
        source = f"np.array({literal(array.tolist())}, {dtype!r})"
    elif spec.values:
        source = f"np.resize({literal(list(spec.values))}, {spec.shape}).astype({dtype!r})"
    else:
        low, high = (spec.low, spec.high) if spec.floating else (int(spec.low), int(spec.high) + 1)
        draw = "uniform" if spec.floating else "integers"
        source = f"np.random.default_rng({seed}).{draw}({low}, {high}, {spec.shape}).astype({dtype!r})"
    return f"bfloat16({source})" if spec.dtype == "bfloat16" else source


def _gather(roots: list[tuple[str, str]]) -> tuple[set[str], list[str]]:
    """The imports and the definitions that the roots reach, each definition after those it uses."""
    imports: set[str] = set()
    sources: list[str] = []
    seen: set[tuple[str, str]] = set()

    def visit(module_name: str, name: str) -> None:
        if (module_name, name) in seen:
            return
        seen.add((module_name, name))
        module = _read_module(module_name)
        if name in module.definitions:
            for used in module.definitions[name].uses:
                visit(module_name, used)
            sources.append(module.definitions[name].source)
        elif name in module.borrowed:
            visit(module.borrowed[name], name)
        elif name in module.imports:
            imports.add(module.imports[name])

    for root in reversed(roots):
        visit(*root)
    return imports, sources


@cache
def _read_module(name: str) -> _Module:
    text = Path(opvet.__file__).parent.joinpath(*name.split(".")[1:]).with_suffix(".py").read_text("utf-8")
    module = _Module({}, {}, {})
    for node in parse_python(text).body:
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    module.imports[alias.asname or alias.name] = f"import {ast.unparse(alias)}"
            case ast.ImportFrom(module=str(source), names=aliases) if source.startswith("opvet."):
                module.borrowed.update({alias.name: source for alias in aliases})
            case ast.ImportFrom(module=source, names=aliases):
                module.imports.update({a.name: f"from {source} import {a.name}" for a in aliases})
            case ast.FunctionDef(name=defined) | ast.ClassDef(name=defined) | ast.Assign([ast.Name(defined)]):
                module.definitions[defined] = _definition(node, text.splitlines())
    return module


def _definition(node: ast.stmt, lines: list[str]) -> _Definition:
    """The source as written, but for the annotations of a signature, whose names a script lacks."""
    source = lines[node.lineno - 1 : node.end_lineno]
    if isinstance(node, ast.FunctionDef):
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        node.returns = None
        header_end = next(i for i, line in enumerate(source) if line.endswith(":") and line[0] != " ")
        decorators = [f"@{ast.unparse(decorator)}" for decorator in node.decorator_list]
        source = [*decorators, f"def {node.name}({ast.unparse(node.args)}):", *source[header_end + 1 :]]
    names = [child for child in ast.walk(node) if isinstance(child, ast.Name)]
    local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    local |= {argument.arg for argument in ast.walk(node) if isinstance(argument, ast.arg)}
    uses = dict.fromkeys(name.id for name in names if name.id not in local)
    return _Definition("\n".join(source), tuple(uses))
