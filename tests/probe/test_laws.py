from hypothesis import given
from hypothesis import strategies as st

from opvet.probe.worker.laws import extrapolate, extrapolate_shapes


@given(st.integers(-9, 9), st.integers(-99, 99), st.integers(0, 2**40))
def test_a_line_is_followed_exactly(slope, start, size):
    assert extrapolate([2, 4, 10], [start + slope * n for n in (2, 4, 10)], size) == start + slope * size


def test_no_law_comes_from_a_curve_a_change_of_rank_or_an_unknown_extent():
    assert extrapolate([1, 2, 3], [1, 4, 9], 4) is None
    assert extrapolate_shapes([1, 2, 3], [[[]], [[2]], [[3]]], 4) is None
    assert extrapolate_shapes([1, 2, 3], [[[-1]]] * 3, 4) is None
