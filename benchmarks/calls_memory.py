"""Peak memory of `opvet probe --calls`, on a file of call lines and on one ten times as long.

Usage: python benchmarks/calls_memory.py [LINES]   (default 100,000)
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TEMPLATES = (
    'paddle.add(Tensor([{a}, {b}],"float32"), Tensor([{b}],"float32"), name="line {n}", )',
    'paddle.gather(Tensor([{a}, {b}],"float32"), Tensor([3],"int64"), axis=1, name="line {n}", )',
    'paddle.concat(list[Tensor([{a}],"float64"),Tensor([{b}],"float64"),], name="line {n}", )',
)
BAD_LINE_EVERY = 1000


def write_lines(path: Path, count: int) -> None:
    """No two lines are alike, so that nothing can be saved by noticing repeats."""
    with path.open("w") as file:
        for n in range(count):
            template = TEMPLATES[n % len(TEMPLATES)] if n % BAD_LINE_EVERY else "paddle.abs({n}"
            print(template.format(n=n, a=1 + n % 7, b=1 + n % 11), file=file)


def replay(folder: Path, count: int) -> tuple[float, float]:
    """The peak resident megabytes of the controller, and of the largest process that it starts."""
    write_lines(folder / "calls.txt", count)
    command = [sys.executable, "-m", "opvet", "probe", "--calls", "calls.txt", "--check", "replay"]
    options = ["--jobs", "1", "--out", f"out-{count}", "--format", "json"]
    controller = worker = 0
    with (folder / "report.json").open("w") as report:
        process = psutil.Popen([*command, *options], cwd=folder, stdout=report, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                controller = max(controller, process.memory_info().rss)
                worker = max([worker, *(child.memory_info().rss for child in process.children(True))])
            time.sleep(0.1)
    summary = json.loads((folder / "report.json").read_text())["summary"]
    assert summary["cases"]["passed"] + summary["bad_lines"]["count"] == count, summary["cases"]
    return controller / 1e6, worker / 1e6


def main() -> None:
    lines = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (lines, 10 * lines):
            start = time.perf_counter()
            peaks.append(replay(Path(folder), count))
            rate = count / (time.perf_counter() - start)
            sizes = "controller {:.0f} MB, worker {:.0f} MB".format(*peaks[-1])
            print(f"{count:>9,} lines: {sizes}, {rate:,.0f} lines a second", flush=True)
    ratios = [large / small for small, large in zip(*peaks, strict=True)]
    print("ten times the lines: controller {:.2f}x, worker {:.2f}x".format(*ratios))


if __name__ == "__main__":
    main()
