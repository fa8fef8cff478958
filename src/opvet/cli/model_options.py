"""The options that say how a saved model is run, which trace and prune share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from opvet.errors import OpvetError


def model_option(name: str, description: str, metavar: str | None = None, **limits: Any) -> Any:
    return typer.Option(name, help=description, metavar=metavar, rich_help_panel="Running a model", **limits)


ParamsOption = Annotated[
    list[Path] | None,
    model_option("--params", "The weights, if they are not found. Once for each model.", "FILE"),
]
InputsOption = Annotated[
    list[str] | None, model_option("--input", "A sample input. Repeatable.", "NAME=FILE.npy")
]
ShapesOption = Annotated[
    list[str] | None, model_option("--shape", "A made-up input's shape. Repeatable.", "NAME=1,3,224,224")
]
OptimizeOption = Annotated[bool, model_option("--optimize/--no-optimize", "Run Paddle's optimising passes.")]
NewIrOption = Annotated[bool, model_option("--new-ir", "Run a .pdmodel through PIR.")]
TimeoutOption = Annotated[
    float, model_option("--timeout", "Seconds for one run of all the models.", min=0.001)
]


def input_files(options: list[str] | None) -> dict[str, str]:
    return _pairs(options, "--input", "image=sample.npy")


def input_shapes(options: list[str] | None) -> dict[str, list[int]]:
    return {name: _shape(text) for name, text in _pairs(options, "--shape", "image=1,3,224,224").items()}


def _pairs(options: list[str] | None, flag: str, example: str) -> dict[str, str]:
    pairs = {}
    for option in options or ():
        name, equals, value = option.partition("=")
        if not (name and equals and value):
            raise OpvetError(f"{flag} {option}: name the input too, as in {flag} {example}")
        pairs[name] = value
    return pairs


def _shape(text: str) -> list[int]:
    sizes = re.split(r"\s*[,x]\s*", text.strip("[]() ,"))
    if not all(size.isdecimal() for size in sizes):
        raise OpvetError(f"--shape: {text} is not a list of sizes, such as 1,3,224,224")
    return list(map(int, sizes))
