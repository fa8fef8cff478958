"""`opvet probe`."""

import contextlib
import re
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import rich.progress
import typer
from rich.console import Console

from opvet import OpvetError
from opvet.cli.audited import with_audit
from opvet.cli.output import SourceOption, probing_command
from opvet.findings import Report, save_report
from opvet.findings.phrases import DEFAULT_OUT
from opvet.probe import CHECKS, CustomOp, Progress, probe
from opvet.probe.model.settings import DEFAULT_MAX_MEMORY
from opvet.probe.recording import DEFAULT_PATIENCE
from opvet.probe.run import PAGE


@probing_command
def command(
    python: Annotated[
        str | None, typer.Option(metavar="EXE", help="The Python that has the Paddle under test.")
    ] = None,
    api: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Full names, such as 'paddle.*pool*'. Repeatable."),
    ] = None,
    check: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"Repeatable. One of {', '.join(CHECKS)}.")
    ] = None,
    calls: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="PaddleAPITest lines to use in place of docstring cases."),
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="As paddle.set_device takes it.")] = "cpu",
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Workers. Default: one a core.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the run, scripts and page.")] = Path(
        DEFAULT_OUT
    ),
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the tensors' values.")] = 0,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="A longer case is a hang. Default: 5 on the CPU, else 60."),
    ] = None,
    max_memory: Annotated[
        str, typer.Option(metavar="SIZE", help="Resident memory for one case, such as 900M or 16G.")
    ] = f"{DEFAULT_MAX_MEMORY >> 30}G",
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Do part I of N; `opvet merge` joins the runs.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    source: SourceOption = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Probe the APIs that launch these kernels. Repeatable."),
    ] = None,
    changed: Annotated[
        str | None,
        typer.Option(metavar="REV", help="Probe the kernels that changed since this git revision."),
    ] = None,
    patch: Annotated[
        list[Path] | None,
        typer.Option("--with", metavar="FILE", help="Compile this kernel source and swap it in. Repeatable."),
    ] = None,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Build the --with files with ASan and UBSan.")
    ] = False,
    include_dir: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="An include folder for --with. Repeatable.")
    ] = None,
    peer: Annotated[
        str | None, typer.Option(metavar="EXE", help="A Python that has PyTorch, for the peer check.")
    ] = None,
    op: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check your own op: the Python file that loads it.")
    ] = None,
    example: Annotated[
        list[str] | None,
        typer.Option(metavar="CALL", help="A call of --op, such as 'relu(float32[3, 40])'. Repeatable."),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The function that judges --op. Default: NAME_reference, if any."),
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="SHARE", help="The error that the reference allows, such as 0.01.", show_default=False
        ),
    ] = 0,
    script: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Run this Python script, and check the calls that it makes."),
    ] = None,
    patience: Annotated[
        int, typer.Option(metavar="N", help="Stop --script after this many calls with nothing new.")
    ] = DEFAULT_PATIENCE,
    script_args: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For --script.", show_default=False)
    ] = None,
) -> Report:
    """Run a Paddle build's operators, and report those that crash or compute wrongly."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _progress_bar() as progress:
            report = probe(
                api or (),
                checks=check or (),
                python=python,
                calls=calls or (),
                ops=_ops(op, example or [], reference),
                device=device,
                jobs=jobs,
                out=out,
                seed=seed,
                timeout=timeout,
                max_memory=_bytes(max_memory),
                shard=_shard(shard) if shard else None,
                scheduler=scheduler,
                progress=progress,
                source=source,
                kernels=kernel or (),
                changed=changed,
                with_files=patch or (),
                sanitize=sanitize,
                include_dirs=include_dir or (),
                peer=peer,
                tolerance=tolerance,
                script=script,
                script_args=script_args or (),
                patience=patience,
            )
    except KeyboardInterrupt:
        typer.echo("opvet: interrupted; the same command resumes the run", err=True)
        raise typer.Exit(130) from None
    audited = with_audit(report)
    if audited.findings != report.findings:
        save_report(audited, out / PAGE)
    return audited


def _ops(file: Path | None, examples: list[str], reference: str | None) -> list[CustomOp]:
    if file is None and (examples or reference):
        raise OpvetError("--example and --reference need --op FILE, the Python file that loads the op")
    return [CustomOp(file, *examples, reference=reference)] if file else []


def _bytes(text: str) -> int:
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(?:i?B)?", text.strip(), re.IGNORECASE)
    if size is None:
        raise OpvetError(f"--max-memory {text} is not a size; write it as 900M or 16G")
    return int(float(size[1]) * 1024 ** (1 + "KMGT".index(size[2].upper())))


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if parts is None:
        raise OpvetError(f"--shard {text} is not I/N; write it as 1/4")
    return int(parts[1]), int(parts[2])


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("starting Paddle", total=None)

        def show(state: Progress) -> None:
            label = f"{state.stage}: {state.cases} cases, {state.failed} failed"
            bar.update(task, description=label, completed=state.done, total=state.total)

        yield show
