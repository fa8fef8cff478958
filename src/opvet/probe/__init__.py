"""Run a real Paddle build and find operators that crash or compute wrongly."""

from opvet.probe.comparison import Comparison, compare
from opvet.probe.custom import CustomOp
from opvet.probe.merging import merge
from opvet.probe.run import Progress, probe
from opvet.probe.settings import CHECKS, check_docs
from opvet.probe.testing import assert_sound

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
]
