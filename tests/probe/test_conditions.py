"""Conditions combine: the checks' cases cover every pair of them."""

import itertools
import sys

import pytest

from opvet.probe.engine.catalog import describe_build
from opvet.probe.engine.operators import operator_for
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.settings import Settings
from opvet.probe.worker.checks import checks_by_name

CONDITIONS = ("empty", "view", "dtype", "frozen", "scalar tensor")


def conditions_of(case):
    tensors, check = case.program.call.tensors, case.check
    present = {
        "empty": check.name == "empty" and check.axes,
        "view": case.program.views or (check.name == "strided" and check.viewed),
        "dtype": tensors[0].dtype not in ("float32", "float64"),
        "frozen": case.program.frozen,
        "scalar tensor": any(spec.name == "value" and spec.size == 1 for spec in tensors),
    }
    return [name for name in CONDITIONS if present[name]]


@pytest.fixture(scope="module")
def combinations():
    settings = Settings(sys.executable)
    with Worker(settings) as worker:
        operator = operator_for(worker, describe_build(worker), ["paddle.masked_fill"])
    return [
        conditions_of(case) for check in checks_by_name().values() for case in check.plan(operator, settings)
    ]


@pytest.mark.parametrize("pair", list(itertools.combinations(CONDITIONS, 2)), ids=" and ".join)
def test_a_pair_is_covered(combinations, pair):
    assert any(set(pair) <= set(present) for present in combinations)


def test_the_whole_product_is_not(combinations):
    assert max(map(len, combinations)) < len(CONDITIONS) - 1
