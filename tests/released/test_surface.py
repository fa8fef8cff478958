"""What docs/library.md calls stable may grow, and may not break.

A surface maps each public thing to facts that a caller can rely on, such as "seed by name" or "seed = 0".
Every released fact must still hold. A fact that starts with "needs" binds the caller, so none may be added.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import shutil
import sys
import typing
from pathlib import Path

import pytest
import typer

from opvet.cli.main import build_app

FIXTURES = Path(__file__).parent / "fixtures"
PACKAGES = (
    "opvet",
    "opvet.probe",
    "opvet.audit",
    "opvet.registry",
    "opvet.prune",
    "opvet.findings",
    "opvet.reference",
)


def breaks(released, today):
    found = [f"{thing} is gone" for thing in released if thing not in today]
    for thing in filter(today.__contains__, released):
        old, new = released[thing], today[thing]
        found += [
            f"{thing} lost: {fact}" for fact in old if fact not in new and not fact.startswith("needs ")
        ]
        found += [f"{thing} now {fact}" for fact in new if fact not in old and fact.startswith("needs ")]
    return found


def parameters(function):
    for position, (name, each) in enumerate(inspect.signature(function).parameters.items()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"*args at {position}" if each.kind is each.VAR_POSITIONAL else "**kwargs"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} at {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} by name"
        yield f"needs {name}" if each.default is each.empty else f"{name} = {each.default!r}"


def describe(name, value):
    if inspect.isclass(value):
        return describe_class(name, value)
    if callable(value):
        return {name: list(parameters(value))}
    if isinstance(value, tuple):
        return {name: [f"{item!r} at {position}" for position, item in enumerate(value)]}
    return {name: [] if name.endswith(".__version__") else [f"is {value!r}"]}


def describe_class(name, cls):
    own = [base for base in cls.__mro__ if base.__module__ not in sys.stdlib_module_names]
    facts = [f"subclass of {base.__name__}" for base in (Exception, str, tuple) if issubclass(cls, base)]
    if issubclass(cls, enum.Enum):
        facts += [f"{each.name} = {each.value!r} at {position}" for position, each in enumerate(cls)]
    elif not issubclass(cls, Exception):
        facts += parameters(cls)
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    members = sorted(key for key in set(fields).union(*map(vars, own)) if not key.startswith("_"))
    methods = {key: method for key in members if callable(method := getattr(cls, key, None))}
    facts += [f"has {key}" for key in members if key not in methods]
    return {name: facts} | {f"{name}.{key}": list(parameters(method)) for key, method in methods.items()}


def library():
    surface = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            surface |= describe(f"{package.__name__}.{name}", getattr(package, name))
    return surface


def choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices(inner)]


def flags(command):
    annotations = typing.get_type_hints(command.callback)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            # A user never types an argument's name, so only its position counts.
            yield (name := f"argument {arguments.index(each)}")
        else:
            name = max(each.opts, key=len)
            yield from (flag if each.is_flag else f"{flag} VALUE" for flag in each.opts + each.secondary_opts)
        if each.required:
            yield f"needs {name}"
        if each.multiple or each.nargs == -1:
            yield f"{name} repeats"
        if each.default is not None:
            yield f"{name} = {each.default}"
        yield from (f"{name} takes {choice}" for choice in choices(annotations[each.name]))


def commands(app):
    root = typer.main.get_command(app)
    named = {"opvet": root} | {f"opvet {name}": command for name, command in root.commands.items()}
    return {name: list(flags(command)) for name, command in named.items()}


def keys(data, path=""):
    if isinstance(data, list):
        for item in data:
            yield from keys(item, f"{path}[]")
    elif isinstance(data, dict):
        for name, value in data.items():
            yield f"{path}.{name}"
            yield from keys(value, f"{path}.{name}")


def printed(opvet, folder):
    shutil.copytree(FIXTURES / "audit" / "kernels", folder / "kernels")
    runs = {
        "probe": ["--api", "paddle.unstack", "--check", "unused-output", "--jobs", 1],
        "compare": ["opvet-out", "opvet-out"],
        "audit": ["kernels", "--jobs", 1],
        "kernels": ["kernels"],
        "prune": ["kernels", "--verify"],
    }
    surface = {}
    for command, arguments in runs.items():
        done = opvet(command, *arguments, "--format", "json")
        assert done.returncode in (0, 1), done.stderr
        surface[f"opvet {command} --format json"] = sorted(set(keys(json.loads(done.stdout))))
    return surface


@pytest.fixture(params=["0.1.0"])
def released(request):
    return json.loads((FIXTURES / f"surface-{request.param}.json").read_text())


def test_the_library_keeps_its_names(released):
    assert breaks(released["library"], library()) == []


def test_the_commands_keep_their_flags(released):
    assert breaks(released["commands"], commands(build_app([]))) == []


def test_the_json_keeps_its_keys(released, opvet, tmp_path):
    assert breaks(released["printed"], printed(opvet, tmp_path)) == []


def record(*fields):
    return dataclasses.make_dataclass("Record", fields, namespace={"__module__": __name__})


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (lambda a, *, b=1: 0, lambda a=0, c=2, *, d=3, b=1: 0, []),
        (lambda a, *, b=1: 0, lambda a: 0, ["x lost: b by name", "x lost: b = 1"]),
        (lambda a: 0, lambda b: 0, ["x lost: a at 0", "x lost: a by name", "x now needs b"]),
        (lambda a, b: 0, lambda b, a: 0, ["x lost: a at 0", "x lost: b at 1"]),
        (lambda a: 0, lambda *, a: 0, ["x lost: a at 0"]),
        (lambda a=1: 0, lambda a=2: 0, ["x lost: a = 1"]),
        (lambda a=1: 0, lambda a: 0, ["x lost: a = 1", "x now needs a"]),
        (record("a"), record("a", ("b", int, 0)), []),
        (record("a"), record("a", "b"), ["x now needs b"]),
        (record("a", "b"), record("b", "a"), ["x lost: a at 0", "x lost: b at 1"]),
        (type("C", (), {"run": lambda self: 0}), type("C", (), {}), ["x.run is gone"]),
        (enum.StrEnum("E", "A"), enum.StrEnum("E", "A B"), []),
        (enum.StrEnum("E", "A"), enum.StrEnum("E", {"A": "b"}), ["x lost: A = 'a' at 0"]),
        (("a",), ("a", "b"), []),
        (("a",), ("b", "a"), ["x lost: 'a' at 0"]),
    ],
)
def test_growth_of_the_library_passes_and_a_break_is_named(old, new, expected):
    assert breaks(describe("x", old), describe("x", new)) == expected


def test_growth_of_a_command_passes_and_a_break_is_named():
    def surface(command):
        app = typer.Typer(add_completion=False)
        app.callback()(lambda: None)
        app.command("run")(command)
        return commands(app)

    def old(tree: str, seed: int = 0): ...
    def grown(folder: str, fast: bool = False, seed: int = 0): ...
    def broken(tree: str, model: str, salt: int = 0): ...

    assert breaks(surface(old), surface(grown)) == []
    assert breaks(surface(old), surface(broken)) == [
        "opvet run lost: --seed VALUE",
        "opvet run lost: --seed = 0",
        "opvet run now needs argument 1",
    ]
