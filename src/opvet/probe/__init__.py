"""Run a real Paddle build and find operators that crash or compute wrongly."""

from opvet.probe.comparison import Comparison, compare
from opvet.probe.custom import CustomOp
from opvet.probe.run import CHECKS, Progress, probe
from opvet.probe.shards import merge
from opvet.probe.stored import report, show
from opvet.probe.testing import assert_sound
from opvet.probe.worker.checks import check_docs

__all__ = [
    "CHECKS",
    "Comparison",
    "CustomOp",
    "Progress",
    "assert_sound",
    "check_docs",
    "compare",
    "merge",
    "probe",
    "report",
    "show",
]
