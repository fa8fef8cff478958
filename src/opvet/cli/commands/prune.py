"""`opvet prune`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from opvet import OpvetError, prune
from opvet.cli.model_options import (
    InputsOption,
    NewIrOption,
    OptimizeOption,
    ParamsOption,
    ShapesOption,
    TimeoutOption,
    input_files,
    input_shapes,
    model_option,
)
from opvet.prune.text import plan_lines, summary_lines


def _verifying(name: str, description: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=description, metavar=metavar, rich_help_panel="Verifying")


def command(
    tree: Annotated[Path, typer.Argument(help="The source tree, or a folder of it.")],
    keep: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep only these, and what they need.")
    ] = None,
    backend: Annotated[list[str] | None, typer.Option(help="Keep only these backends.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="Keep only these dtypes.")] = None,
    listed_dtypes: Annotated[
        bool, typer.Option("--listed-dtypes", help="Keep only the keep-list's dtypes.")
    ] = False,
    ignore_unknown: Annotated[
        bool, typer.Option("--ignore-unknown", help="Pass over listed names that the tree lacks.")
    ] = False,
    ops_yaml: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take roles from this Paddle tree's ops YAML.")
    ] = None,
    diff: Annotated[bool, typer.Option("--diff", help="Print a patch, to apply at the top of TREE.")] = False,
    write: Annotated[bool, typer.Option("--write", help="Change the tree.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the last --write.")] = False,
    verify: Annotated[
        bool, _verifying("--verify", "Check that the result registers what is planned.")
    ] = False,
    python: Annotated[
        str | None,
        _verifying("--python", "Also build the kept CPU kernels against this Python's Paddle.", "EXE"),
    ] = None,
    compile_commands: Annotated[
        Path | None, _verifying("--compile-commands", "Also compile with this compile_commands.json.", "FILE")
    ] = None,
    include_dirs: Annotated[
        list[Path] | None, _verifying("--include-dir", "Add an include folder. Repeatable.", "DIR")
    ] = None,
    compiler_flags: Annotated[
        list[str] | None, _verifying("--compiler-flag", "Add a compiler flag. Repeatable.", "FLAG")
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Compilers at a time. Default: one a core.")] = None,
    models: Annotated[
        list[Path] | None,
        model_option("--model", "Run this saved model on the built kernels alone. Repeatable.", "MODEL"),
    ] = None,
    parameters: ParamsOption = None,
    inputs: InputsOption = None,
    shapes: ShapesOption = None,
    optimize: OptimizeOption = True,
    new_ir: NewIrOption = False,
    timeout: TimeoutOption = 600,
    output_format: Annotated[
        Literal["text", "json"], typer.Option("--format", help="How to print the plan.")
    ] = "text",
    exit_zero: Annotated[
        bool, typer.Option("--exit-zero", help="Exit 0 even if verification fails.")
    ] = False,
) -> None:
    """Cut a source tree down to its forward kernels, or to those of a keep-list."""
    if diff + write + undo > 1 or (diff and output_format == "json"):
        raise OpvetError("give only one of --diff, --write and --undo, and not --diff with --format json")
    if undo:
        restored = prune.undo(tree)
        as_json = json.dumps({"version": 1, "restored": restored}, indent=2)
        print(as_json if output_format == "json" else f"Files restored: {len(restored):,}")
        return
    plan = prune.prune(
        tree,
        keep=keep,
        backends=backend or (),
        dtypes=dtype or (),
        listed_dtypes=listed_dtypes,
        ignore_unknown=ignore_unknown,
        ops_yaml=ops_yaml,
        write=write,
        verify=verify,
        compile_commands=compile_commands,
        jobs=jobs,
        python=python,
        include_dirs=include_dirs or (),
        compiler_flags=compiler_flags or (),
        models=models or (),
        parameters=parameters or (),
        inputs=input_files(inputs),
        shapes=input_shapes(shapes),
        optimize=optimize,
        new_ir=new_ir,
        timeout=timeout,
        progress=lambda step: print(step, file=sys.stderr),
    )
    if output_format == "json":
        print(json.dumps(plan.to_json(), indent=2))
    elif diff:
        sys.stdout.buffer.write(plan.diff())
        print("\n".join(summary_lines(plan)), file=sys.stderr)
    else:
        print("\n".join([*plan_lines(plan), _ending(plan, asked_to_write=write)]))
    for warning in plan.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    raise typer.Exit(int(bool(plan.verification and not plan.verification.passed and not exit_zero)))


def _ending(plan: prune.Plan, *, asked_to_write: bool) -> str:
    if plan.is_written:
        return "Written. Run CMake again before you build; --undo puts the files back."
    if not plan.files:
        return "There is nothing to prune."
    return (
        "Nothing was written."
        if asked_to_write
        else "This is a plan: --diff shows it, and --write applies it."
    )
