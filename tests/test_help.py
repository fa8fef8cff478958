"""Every command starts, explains itself and refuses a wrong flag."""

import pkgutil

import pytest

from opvet.cli import commands


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(commands.__path__)])
def test_a_command_prints_its_help(opvet, name):
    done = opvet(name, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"opvet {name}" in done.stdout


def test_a_wrong_choice_is_refused_with_the_right_ones(opvet):
    done = opvet("kernels", "--format", "pdf")
    assert (done.returncode, "'json'" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
