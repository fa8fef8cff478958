"""The probe's speed ratios, each measured in one run.

python benchmarks/probe.py throughput   # cases a second, against one process for each case
python benchmarks/probe.py sweep        # a first full sweep on two cores, against `import paddle`
python benchmarks/probe.py trial --with FILE [--sanitize]   # a patch's trial, against `import paddle`
python benchmarks/probe.py models       # `--script` on two models, against `import paddle`
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from opvet.probe import probe
from opvet.probe.engine.catalog import describe_build
from opvet.probe.engine.operators import operator_for
from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.settings import DEFAULT_MAX_MEMORY, Settings
from opvet.probe.worker.checks import checks_by_name

CHECKS = ("empty", "strided", "unused-output", "grad-dtype")
MODELS = (["resnet18.py", "--", "8", "224"], ["transformer.py"])
SAMPLED_APIS = 40
SAMPLED_CASES = 10


def throughput(python, out):
    """One worker on both sides. The probe's time includes its start, discovery, crashes and repro scripts."""
    settings = Settings(python, checks=CHECKS)
    chance = random.Random(0)
    with Worker(settings) as worker:
        build = describe_build(worker)
    sample = chance.sample(build.callables, SAMPLED_APIS)
    start = time.perf_counter()
    report = probe([names[0] for names in sample], checks=CHECKS, python=python, jobs=1, out=out)
    supervised = sum(report.summary["cases"].values()) / (time.perf_counter() - start)
    with Worker(settings) as worker:
        operators = [operator_for(worker, build, names) for names in sample]
    cases = [
        case for op in operators for name in CHECKS for case in checks_by_name()[name].plan(op, settings)
    ]
    start = time.perf_counter()
    for case in chance.sample(cases, SAMPLED_CASES):
        with Worker(settings) as worker:
            run_case(worker, case)
    alone = SAMPLED_CASES / (time.perf_counter() - start)
    print(f"{len(cases)} cases of {SAMPLED_APIS} APIs: {supervised:.0f} a second")
    print(
        f"one process for each: {alone:.2f} a second\nratio {supervised / alone:.0f} (target: at least 100)"
    )


def import_seconds(python):
    start = time.perf_counter()
    subprocess.run([python, "-W", "ignore", "-c", "import paddle"], check=True)
    return time.perf_counter() - start


def trial(python, out, files, sanitize):
    """The whole command, with every cache cold. Give --out with an earlier run in it, to see the verdicts."""
    command = [sys.executable, "-m", "opvet", "probe", "--exit-zero", "--python", python, "--out", out]
    command += [f"--with={file}" for file in files] + (["--sanitize"] if sanitize else [])
    imports = [import_seconds(python) for _ in range(3)]
    start = time.perf_counter()
    subprocess.run(command, check=True)
    seconds = time.perf_counter() - start
    unit = statistics.median(imports + [import_seconds(python) for _ in range(2)])
    print(f"import paddle: {unit:.2f} s\ntrial: {seconds:.0f} s")
    print(f"ratio {seconds / unit:.0f} (target: at most 40)")


def largest_process(parent):
    """The resident bytes of the largest one, the script's own included."""
    sizes = [0]
    with contextlib.suppress(psutil.Error):
        for process in [parent, *parent.children(recursive=True)]:
            sizes.append(process.memory_info().rss)
    return max(sizes)


def models(python, out):
    """The whole command, with every cache cold: the script's own steps, and then every check."""
    for script, *arguments in MODELS:
        imports = [import_seconds(python) for _ in range(3)]
        report, peak = Path(out, "report.json"), 0
        command = [sys.executable, "-m", "opvet", "probe", "--python", python, "--out", out, "--jobs", "2"]
        command += ["--report", report, "--script", Path(__file__).parent / "models" / script, *arguments]
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as cache:
            process = psutil.Popen(
                command, stdout=subprocess.DEVNULL, env=os.environ | {"OPVET_CACHE_DIR": cache}
            )
            while process.poll() is None:
                peak = max(peak, largest_process(process))
                time.sleep(0.05)
        seconds = time.perf_counter() - start
        unit = statistics.median(imports + [import_seconds(python) for _ in range(2)])
        found = json.loads(report.read_text())
        summary = found["summary"]
        print(f"{script}: {summary['script']['distinct']} calls, {len(found['findings'])} findings")
        print(f"  cases: {summary['cases']}")
        print(f"  {seconds:.0f} s against {unit:.2f} s: ratio {seconds / unit:.0f} (target: at most 60)")
        print(f"  largest process: {peak / 2**30:.2f} GB of {DEFAULT_MAX_MEMORY >> 30}")


def sweep(python, out):
    imports = [import_seconds(python) for _ in range(5)]
    start = time.perf_counter()
    report = probe(python=python, jobs=2, out=out)
    seconds = time.perf_counter() - start
    cases = sum(report.summary["cases"].values())
    unit = statistics.median(imports + [import_seconds(python) for _ in range(4)])
    forward = report.summary["kernels"]["forward"]
    print(f"forward kernels launched: {forward['reached']} of {forward['registered']}")
    print(f"import paddle: {unit:.2f} s\nsweep of {cases} cases: {seconds:.0f} s")
    print(f"ratio {seconds / unit:.0f} (target: at most 450)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("which", choices=["throughput", "sweep", "trial", "models"])
    parser.add_argument("--with", dest="files", action="append", default=[], metavar="FILE")
    parser.add_argument("--sanitize", action="store_true")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--out", help="a folder to keep the run in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cold_cache, tempfile.TemporaryDirectory() as scratch:
        os.environ["OPVET_CACHE_DIR"] = cold_cache
        chosen_trial = partial(trial, files=arguments.files, sanitize=arguments.sanitize)
        {"throughput": throughput, "sweep": sweep, "trial": chosen_trial, "models": models}[arguments.which](
            arguments.python, arguments.out or scratch
        )
