"""Time `opvet kernels` and `opvet prune` against one ast-grep pattern on the same Paddle tree.

Usage: python benchmarks/registry.py PADDLE_TREE [--keep FILE] [--runs N]
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

AST_GREP = shutil.which("ast-grep", path=Path(sys.executable).parent) or "ast-grep"
TARGETS = {"opvet kernels": 3, "opvet prune": 10, "opvet prune --keep": 10}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str], allowed: tuple[int, ...]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), cpu_seconds()
    done = subprocess.run(command, stdout=subprocess.DEVNULL)
    if done.returncode not in allowed:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - wall, cpu_seconds() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree")
    parser.add_argument("--keep", help="also time a plan for this keep-list")
    parser.add_argument("--runs", type=int, default=3, help="the best run counts")
    options = parser.parse_args()
    opvet = [sys.executable, "-m", "opvet"]
    commands = {
        "ast-grep": [AST_GREP, "run", "--lang", "cpp", "--pattern", "int $X = $Y.numel();", options.tree],
        "opvet kernels": [*opvet, "kernels", options.tree, "--format", "json"],
        "opvet prune": [*opvet, "prune", options.tree, "--format", "json"],
    }
    if options.keep:
        commands["opvet prune --keep"] = [
            *commands["opvet prune"],
            "--keep",
            options.keep,
            "--ignore-unknown",
        ]
    # In turns, so that a busy spell slows all alike. ast-grep exits 1 when nothing matches.
    rounds = [
        {name: measure(command, (0, 1) if name == "ast-grep" else (0,)) for name, command in commands.items()}
        for _ in range(options.runs)
    ]
    best = {name: [min(run[name][kind] for run in rounds) for kind in (0, 1)] for name in commands}
    print(f"{'':20}{'wall s':>8}{'ratio':>7}{'CPU s':>8}{'ratio':>7}{'target':>8}")
    for name, (wall, cpu) in best.items():
        ratios = wall / best["ast-grep"][0], cpu / best["ast-grep"][1]
        print(f"{name:20}{wall:8.2f}{ratios[0]:7.2f}{cpu:8.2f}{ratios[1]:7.2f}{TARGETS.get(name, ''):>8}")


if __name__ == "__main__":
    main()
