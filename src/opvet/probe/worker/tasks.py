"""What the controller can ask of a worker."""

from __future__ import annotations

import ctypes
import gc
import runpy
import sys
import warnings
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import paddle

from opvet.probe.worker import examples, inventory
from opvet.probe.worker.binding import load_file
from opvet.probe.worker.case import Call, Case, Operator, digest_text, dumps, loads
from opvet.probe.worker.discover import Discovery
from opvet.probe.worker.kit import poison_memory
from opvet.probe.worker.observe import Observer
from opvet.probe.worker.runner import POISON, Announce, check_module, kernels_of, run_case
from opvet.probe.worker.trial import error_summary
from opvet.probe.worker.warmup import warm_up


def load(settings: dict[str, Any]) -> None:
    """Do once what every case would otherwise repeat. Selects no device, so forking stays safe."""
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    np.set_printoptions(precision=5, linewidth=200)
    for path in settings["files"]:
        load_file(path)
    for check in settings["checks"]:
        check_module(check)
    if settings["device"] == "cpu":
        warm_up(settings["checks"])


def enter(settings: dict[str, Any]) -> None:
    """Start a process that runs cases."""
    paddle.set_device(settings["device"])
    poison_memory(POISON)
    gc.set_threshold(20_000)  # most objects here die by their reference count
    sys.tracebacklimit = 1  # Paddle formats the Python stack for each op of a static program


_parsed = lru_cache(maxsize=1)(loads)


class Tasks:
    def __init__(self, settings: dict[str, Any], announce: Announce) -> None:
        self._settings = settings
        self._announce = announce

    def describe_build(self, extra: list[str], replayable: list[str]) -> dict[str, Any]:
        return {
            "version": paddle.__version__,
            "commit": paddle.version.commit,
            "callables": inventory.inventory(extra),
            "replayable": inventory.functions_in(replayable),
            "poisons": hasattr(ctypes.CDLL(None), "mallopt"),
        }

    def record(self, api: str, names: list[str]) -> list[Call]:
        poison_memory(0)  # some examples allocate gigabytes that they never touch
        return examples.record(api, names)

    def discover(
        self,
        operator: Operator,
        hints: dict[str, Any],
        fatal: list[str],
        recorded: list[Call],
        supplied: list[Call],
    ) -> Operator:
        return Discovery(operator, hints, Observer(fatal, self._announce)).run(recorded, supplied)

    def plan(self, check: str, operator: str) -> dict[str, str]:
        """Cases by key, as text, since the controller has no need to look into most."""
        planned = check_module(check).plan(_parsed(operator), self._settings)
        texts = [dumps(Case(check, replace(call, seed=self._settings["seed"]), p)) for call, p in planned]
        return {digest_text(text): text for text in texts}

    def run(self, case: str) -> dict[str, Any]:
        return run_case(loads(case), self._announce)

    def kernels(self, call: Call) -> list[str]:
        return kernels_of(call)

    def has_results(self, call: Call) -> bool:
        return Observer((), self._announce).has_results(call)

    def script(self, path: str, huge: bool) -> str:
        """The error that a repro script ends with, if any."""
        self._announce({"huge": huge})
        poison_memory(0)
        try:
            runpy.run_path(path, run_name="__main__")
        except Exception as error:
            return error_summary(error)
        return ""
