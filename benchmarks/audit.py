"""Time `opvet audit` against one ast-grep pattern on the same files, and at ten times the size.

    python benchmarks/audit.py PADDLE_TREE [--against SRC_DIR] [--only PART]...

It exits 1 if a ratio misses its target.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from opvet.source.files import SOURCE_SUFFIXES, find_sources

KERNELS = "paddle/phi/kernels"
PATTERN = "int $NAME = $TENSOR.numel();"
PARTS = ("ast-grep", "scaling", "suppressions", "against")
OWN_SOURCES = Path(__file__).resolve().parents[1] / "src"
OPVET = [sys.executable, "-m", "opvet", "audit", "--format", "json", "--exit-zero"]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the whole process tree at its peak, shared pages counted once


def measure(command: list[str], cwd: Path, cache: Path, sources: Path = OWN_SOURCES) -> Cost:
    environment = {**os.environ, "OPVET_CACHE_DIR": str(cache), "PYTHONPATH": str(sources)}
    start, before, peak = time.perf_counter(), os.times(), 0
    process = psutil.Popen(command, cwd=cwd, env=environment, stdout=subprocess.DEVNULL)
    next_sample = start
    while process.poll() is None:
        if time.perf_counter() >= next_sample:
            peak, next_sample = max(peak, memory(process)), time.perf_counter() + 0.5
        time.sleep(0.005)
    seconds, after = time.perf_counter() - start, os.times()
    if process.returncode:
        sys.exit(f"{' '.join(command)} exited {process.returncode}")
    return Cost(seconds, sum(after[2:4]) - sum(before[2:4]), peak / 2**20)


def memory(process: psutil.Process) -> int:
    try:
        sizes = [each.memory_full_info() for each in (process, *process.children(recursive=True))]
    except psutil.Error:
        return 0
    return sum(getattr(size, "pss", size.rss) for size in sizes)


def ast_grep(scratch: Path) -> list[str]:
    """By itself it takes headers for C, and passes over them."""
    program = shutil.which("ast-grep", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not program:
        sys.exit("ast-grep is not installed; the dev extra has it")
    globs = ", ".join(f'"*{suffix}"' for suffix in SOURCE_SUFFIXES)
    (scratch / "sgconfig.yml").write_text(f"ruleDirs: []\nlanguageGlobs:\n  cpp: [{globs}]\n")
    return [
        program,
        "run",
        "--config",
        str(scratch / "sgconfig.yml"),
        "--lang",
        "cpp",
        "--pattern",
        PATTERN,
        KERNELS,
    ]


def copies(tree: Path, folder: Path, count: int) -> Path:
    """Copies of a fifth of the kernels, each with its own headers, so that no work is shared or cached."""
    sources = [path for path in find_sources([tree / KERNELS]).files if path.suffix in (".cc", ".cu")][::5]
    headers = [path for path in find_sources([tree / KERNELS]).files if path.suffix in (".h", ".cuh")]
    for number in range(count):
        for path in sources + headers:
            target = folder / f"copy{number}" / path.relative_to(tree)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    return folder


def suppressed(folder: Path, count: int) -> Path:
    """One file with `count` findings, each under a comment of its own."""
    line = "  int n = x.numel();  // opvet: ignore[int32-narrowing] x holds one value"
    folder.mkdir()
    (folder / "kernel.cc").write_text(
        "".join(f"void F{n}(const DenseTensor& x) {{\n{line}\n}}\n" for n in range(count))
    )
    return folder


def show(name: str, cost: Cost, base: Cost, most: float) -> bool:
    """Print a line, and tell whether it meets its target."""
    ratio = cost.seconds / base.seconds
    print(
        f"{name:<22}{cost.seconds:7.2f} s {cost.cpu_seconds:7.2f} CPU s {cost.megabytes:5.0f} MB"
        f"{ratio:7.2f}x ({cost.cpu_seconds / base.cpu_seconds:.2f}x CPU), at most {most}x",
        flush=True,
    )
    return ratio <= most and cost.megabytes <= 1024


def beside_ast_grep(tree: Path, scratch: Path, runs: int) -> Iterator[bool]:
    base = min(measure(ast_grep(scratch), tree, scratch) for _ in range(runs))
    yield show("ast-grep", base, base, 1)
    for title, rules in (("int32 rules", ["--rule", "int32-*"]), ("all rules", [])):
        command = [*OPVET, *rules, KERNELS]
        caches = [scratch / f"{title} {run}" for run in range(runs)]
        yield show(f"{title}, cold", min(measure(command, tree, cache) for cache in caches), base, 10)
        yield show(f"{title}, warm", min(measure(command, tree, cache) for cache in caches), base, 1.5)


def ten_times_the_source(tree: Path, scratch: Path) -> Iterator[bool]:
    command = [*OPVET, "--rule", "int32-*", "--no-cache", "."]
    one, ten = (measure(command, copies(tree, scratch / f"{n}x", n), scratch) for n in (1, 10))
    yield show("one copy", one, one, 1)
    yield show("ten copies", ten._replace(megabytes=0), one, 12)
    print(f"ten copies took {ten.megabytes:.0f} MB")


def ten_times_the_suppressions(scratch: Path, runs: int) -> Iterator[bool]:
    folders = [suppressed(scratch / f"{count} comments", count) for count in (1_000, 10_000)]
    rounds = [
        [measure([*OPVET, "--no-cache", "."], folder, scratch) for folder in folders] for _ in range(runs)
    ]
    few, many = map(min, zip(*rounds, strict=True))
    yield show("1,000 suppressions", few, few, 1)
    yield show("10,000 suppressions", many, few, 12)


def beside_other_checkout(tree: Path, scratch: Path, runs: int, other: Path) -> Iterator[bool]:
    """The two take turns, so that a change in the machine's load falls on both."""
    rounds = [
        [
            measure([*OPVET, KERNELS], tree, Path(tempfile.mkdtemp(dir=scratch)), sources)
            for sources in (other, OWN_SOURCES)
        ]
        for _ in range(runs)
    ]
    theirs, ours = map(min, zip(*rounds, strict=True))
    yield show("other checkout, cold", theirs, theirs, 1)
    yield show("this checkout, cold", ours, theirs, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tree", type=Path, help="a checkout of Paddle")
    parser.add_argument("--runs", type=int, default=3, help="keep the quickest of this many")
    parser.add_argument("--no-scaling", action="store_true", help="leave out the run at ten times the size")
    parser.add_argument(
        "--against", type=Path, metavar="SRC_DIR", help="the src folder of another opvet checkout"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="run only this part; repeatable")
    options = parser.parse_args()
    if options.against and not (options.against / "opvet" / "__main__.py").is_file():
        parser.error(f"--against: {options.against} does not hold the opvet package")
    if "against" in (options.only or ()) and not options.against:
        parser.error("--only against needs --against SRC_DIR")
    tree, parts = options.tree.resolve(), options.only or PARTS
    met: list[bool] = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print(f"{len(find_sources([tree / KERNELS]).files):,} files, {psutil.cpu_count()} cores")
        if "ast-grep" in parts:
            met += beside_ast_grep(tree, scratch, options.runs)
        if "scaling" in parts and not options.no_scaling:
            met += ten_times_the_source(tree, scratch)
        if "suppressions" in parts:
            met += ten_times_the_suppressions(scratch, options.runs)
        if "against" in parts and options.against:
            met += beside_other_checkout(tree, scratch, options.runs, options.against.resolve())
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
