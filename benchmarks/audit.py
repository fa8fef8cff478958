"""Time `opvet audit` against one ast-grep pattern on the same files, and at ten times the size.

    python benchmarks/audit.py PADDLE_TREE

It exits 1 if a ratio misses its target.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from opvet.source.files import SOURCE_SUFFIXES, find_sources

KERNELS = "paddle/phi/kernels"
PATTERN = "int $NAME = $TENSOR.numel();"
OPVET = [sys.executable, "-m", "opvet", "audit", "--format", "json", "--exit-zero"]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the whole process tree at its peak, shared pages counted once


def measure(command: list[str], cwd: Path, cache: Path) -> Cost:
    environment = {**os.environ, "OPVET_CACHE_DIR": str(cache)}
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
    sources = [path for path in find_sources([tree / KERNELS]) if path.suffix in (".cc", ".cu")][::5]
    headers = find_sources([tree / KERNELS], suffixes=(".h", ".cuh"))
    for number in range(count):
        for path in sources + headers:
            target = folder / f"copy{number}" / path.relative_to(tree)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tree", type=Path, help="a checkout of Paddle")
    parser.add_argument("--runs", type=int, default=3, help="keep the quickest of this many")
    parser.add_argument("--no-scaling", action="store_true", help="leave out the run at ten times the size")
    options = parser.parse_args()
    tree, missed = options.tree.resolve(), []

    def show(name: str, cost: Cost, base: Cost, most: float) -> None:
        ratio = cost.seconds / base.seconds
        missed.append(ratio > most or cost.megabytes > 1024)
        print(
            f"{name:<22}{cost.seconds:7.2f} s {cost.cpu_seconds:7.2f} CPU s {cost.megabytes:5.0f} MB"
            f"{ratio:7.2f}x ({cost.cpu_seconds / base.cpu_seconds:.2f}x CPU), at most {most}x",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print(f"{len(find_sources([tree / KERNELS])):,} files, {psutil.cpu_count()} cores")
        base = min(measure(ast_grep(scratch), tree, scratch) for _ in range(options.runs))
        show("ast-grep", base, base, 1)
        for title, rules in (("int32 rules", ["--rule", "int32-*"]), ("all rules", [])):
            command = [*OPVET, *rules, KERNELS]
            caches = [scratch / f"{title} {run}" for run in range(options.runs)]
            show(f"{title}, cold", min(measure(command, tree, cache) for cache in caches), base, 10)
            show(f"{title}, warm", min(measure(command, tree, cache) for cache in caches), base, 1.5)
        if not options.no_scaling:
            command = [*OPVET, "--rule", "int32-*", "--no-cache", "."]
            one, ten = (measure(command, copies(tree, scratch / f"{n}x", n), scratch) for n in (1, 10))
            show("one copy", one, one, 1)
            show("ten copies", ten._replace(megabytes=0), one, 12)
            print(f"ten copies took {ten.megabytes:.0f} MB")
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
