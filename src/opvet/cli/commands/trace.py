"""`opvet trace`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from opvet.cli.model_options import (
    InputsOption,
    NewIrOption,
    OptimizeOption,
    ParamsOption,
    ShapesOption,
    TimeoutOption,
    input_files,
    input_shapes,
)
from opvet.errors import OpvetError
from opvet.files import open_text, write_atomically
from opvet.prune.tracer.kernel_list import kernel_list_option
from opvet.prune.tracer.library import Trace, trace


class TraceFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    KERNEL_LIST = "kernel-list"


class Device(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


def command(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="A saved program, its prefix or its folder."),
    ],
    python: Annotated[str | None, typer.Option(help="The Python that has the Paddle to trace on.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the keep-list to this file.")] = None,
    output_format: Annotated[
        TraceFormat,
        typer.Option("--format", help="json is the keep-list; kernel-list is CMake's KERNEL_LIST."),
    ] = TraceFormat.TEXT,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run again with every other kernel erased, and compare outputs.")
    ] = False,
    keep: Annotated[
        Path | None, typer.Option(help="Verify this keep-list in place of the traced one.")
    ] = None,
    parameters: ParamsOption = None,
    inputs: InputsOption = None,
    shapes: ShapesOption = None,
    device: Annotated[Device, typer.Option(help="Where the models run.")] = Device.CPU,
    onednn: Annotated[bool | None, typer.Option(help="Use oneDNN. By default, as Paddle does.")] = None,
    optimize: OptimizeOption = True,
    new_ir: NewIrOption = False,
    tree: Annotated[
        Path | None, typer.Option(help="Paddle's sources, to tell exactly what KERNEL_LIST cannot see.")
    ] = None,
    timeout: TimeoutOption = 600,
    exit_zero: Annotated[bool, typer.Option("--exit-zero", help="Exit 0 even if --verify fails.")] = False,
) -> None:
    """List the kernels that saved models need, for `opvet prune --keep`."""
    if tree and output_format is not TraceFormat.KERNEL_LIST:
        raise OpvetError("--tree goes with --format kernel-list")
    if out and out.is_file() and '"kernels"' not in _head(out) and out.stat().st_size:
        raise OpvetError(f"{out} exists and is not a traced keep-list; choose another --out")
    result = trace(
        models,
        python=python,
        parameters=parameters or (),
        inputs=input_files(inputs),
        shapes=input_shapes(shapes),
        device=device.value,
        onednn=onednn,
        optimize=optimize,
        new_ir=new_ir,
        verify=verify,
        keep=keep,
        timeout=timeout,
    )
    document = json.dumps(result.to_json(), indent=2)
    if out:
        write_atomically(out, f"{document}\n".encode())
    warnings = list(result.warnings)
    if output_format is TraceFormat.KERNEL_LIST:
        option = kernel_list_option(result.keep_list, tree)
        warnings += filter(None, [option.warning])
        print(option.value)
    else:
        print(document if output_format is TraceFormat.JSON else _table(result))
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if verification := result.verification:
        verdict = "verified" if verification.passed else "verification failed"
        print(f"{verdict}: {verification.message}", file=sys.stderr)
        raise typer.Exit(int(not verification.passed and not exit_zero))


def _head(path: Path) -> str:
    with open_text(path.open("rb")) as file:
        return file.read(200)


def _table(result: Trace) -> str:
    """All but the names is a comment, so this too is a keep-list."""
    kept = result.keep_list
    lines = [
        f"# {path} on {', '.join(f'{name}={array}' for name, array in inputs.items()) or 'no input'}"
        for path, inputs in result.models.items()
    ]
    lines.append(f"# {len(kept.names)} of the {result.registered} kernels of Paddle {kept.paddle}")
    rows = [(k.name, f"# {k.backend}", k.reason, " ".join(k.dtypes)) for k in kept.kernels]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)
