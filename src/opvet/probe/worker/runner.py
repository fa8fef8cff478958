"""Run one case, and say how it ended."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import REPEATS_TO_DIE, Call, Case
from opvet.probe.worker.kit import Defect, poison_memory
from opvet.probe.worker.trial import NotApplicable, NotRun, Trial, baseline, error_summary
from opvet.target.compat import kernels_launched

POISON = 0xA5
_SLOW_CHECKS = ("composite", "amp")
_DECLARED_LIMIT = re.compile(r"Unimplemented|not (yet )?(implemented|support)|n't support|only support", re.I)
Announce = Callable[[Any], None]


def check_module(name: str) -> Any:
    return importlib.import_module(f"opvet.probe.worker.checks.{name.replace('-', '_')}")


def run_case(case: Case, announce: Announce) -> dict[str, Any]:
    """Each trial is announced before it runs, so that the controller knows what a death interrupted."""
    outcome, cleanup = {"status": "not_applicable", "reason": ""}, contextlib.ExitStack()
    try:
        for trial in cleanup.enter_context(contextlib.closing(check_module(case.check).trials(case))):
            announce(trial.as_data())
            result = _run_trial(trial)
            if result["status"] == "failed":
                if case.check not in _SLOW_CHECKS and not (trial.huge or trial.cause):
                    _flush_out_heap_damage(trial, announce)
                return {**result, "trial": trial.as_data(), "kernels": kernels_of(case.call)}
            announce(None)
            if outcome["status"] in ("not_applicable", "passed"):
                outcome = result
    except NotApplicable:
        pass
    except NotRun as reason:
        return {"status": "not_run", "reason": str(reason)}
    except Exception as error:
        return {"status": "not_run", "reason": f"the check itself raised {error_summary(error)}"}
    finally:
        cleanup.close()
        if not paddle.in_dynamic_mode():
            paddle.disable_static()
    return outcome


def _flush_out_heap_damage(trial: Trial, announce: Announce) -> None:
    """A trial that also writes out of bounds should die every time, and not as luck has it."""
    announce({**trial.as_data(), "repeated": True})
    for _ in range(REPEATS_TO_DIE):
        _run_trial(trial)


def _run_trial(trial: Trial) -> dict[str, Any]:
    poison_memory(0 if trial.huge else POISON)
    arguments = {name: bind(v) if isinstance(v, Call) else v for name, v in trial.arguments.items()}
    try:
        refusal = trial.oracle(bind(trial.call), arrays_for(trial.call), **arguments, **trial.helpers)
    except Defect as defect:
        return {"status": "failed", "kind": "wrong", "defect": defect.args}
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__, sys.maxsize)
        if not any(frame.name == "bound_call" or _is_paddle(frame.filename) for frame in frames):
            raise  # opvet's own mistake must not be blamed on Paddle
        if isinstance(error, MemoryError):
            raise NotRun("it ran out of memory") from error
        if _DECLARED_LIMIT.search(str(error)) and "is not registered" not in str(error):
            return {"status": "refused", "reason": error_summary(error)}
        stack = [frame.name for frame in frames]
        return {"status": "failed", "kind": "raises", "happened": error_summary(error), "stack": stack}
    finally:
        poison_memory(POISON)
    if refusal is None:
        return {"status": "passed", "reason": ""}
    return {"status": "refused", "reason": error_summary(refusal)}


def kernels_of(call: Call) -> list[str]:
    with kernels_launched() as kernels, contextlib.suppress(NotRun):
        baseline(call)
    return kernels


def _is_paddle(filename: str) -> bool:
    return Path(paddle.__file__).parent in Path(filename).parents
