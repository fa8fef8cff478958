from pathlib import Path

import pytest

from opvet.probe import CHECKS, CustomOp, assert_sound

LEAKY = CustomOp(Path(__file__).with_name("leaky_op.py"), "leaky(float32[3, 40], 0.1)")


@pytest.mark.parametrize("check", CHECKS)
def test_leaky(check):
    assert_sound(LEAKY, check)
