"""What a worker finds out about a failure, on the real wheel."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from failures import failure, program
from probing import FIXTURES

from opvet.probe.engine.catalog import describe_build
from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.call import Call, TensorSpec
from opvet.probe.model.case import Case
from opvet.probe.model.failure import Place
from opvet.probe.model.program import Program, Static
from opvet.probe.model.settings import Settings
from opvet.probe.triage.blame import blamed
from opvet.probe.worker.checks.composite import Composite
from opvet.probe.worker.checks.inplace import InPlace

MATRIX = TensorSpec((3, 2), "float32")
RAISES = {"kind": "raises", "stage": "forward"}
VIEWED = {"views": ((0, "transposed"),)}


@pytest.fixture(scope="module")
def worker():
    with Worker(Settings(sys.executable)) as started:
        yield started


@pytest.fixture(scope="module")
def blame(worker):
    build = describe_build(worker)
    return lambda failed: blamed(worker, build, failed)


def only_place(failed):
    (place,) = failed.places
    assert Path(place.path).read_text().split("\n")[place.line - 1].rstrip() == place.source
    return place


def test_the_line_of_python_that_raised(blame):
    place = only_place(blame(failure(program("paddle.nn.functional.dropout", MATRIX, 2.0), **RAISES)))
    assert (place.function, place.seen_by) == ("dropout", "traceback")
    assert place.source.strip().startswith("raise ValueError")


def test_an_error_of_cpp_has_its_stack_and_no_python_line(blame):
    found = blame(failure(program("paddle.add", MATRIX, TensorSpec((4,), "float32")), **RAISES))
    assert (found.places, found.stack[0]) == ((), "phi::ElementwiseRawInferMeta")


def test_a_crash_has_its_stack(blame):
    frozen = program("paddle.meshgrid", *[TensorSpec((2,), "float32")] * 2, wrt=(0,))
    found = blame(failure(frozen, kind="signal", stage="backward", happened="SIGSEGV"))
    assert (found.guilty, found.stack) == (("meshgrid_grad",), ("phi::MeshgridGradInferMeta",))


def test_a_thin_wrapper_is_not_the_place_of_its_kernels_defect(blame):
    found = blame(failure(program("paddle.nn.functional.elu", MATRIX, **VIEWED)))
    assert (found.guilty, found.places) == (("elu",), ())


def test_a_function_of_several_kernels_is_and_comes_after_a_sanitizers_line(blame):
    line = Place("/tmp/patched.cc", 7, "Patched", "sanitizer")
    found = blame(failure(program("paddle.hypot", MATRIX, MATRIX), places=(line,)))
    assert found.places[0] == line
    assert only_place(replace(found, places=found.places[1:])).source.startswith("def hypot(")
    assert {"pow", "sqrt"} <= set(found.guilty)


def test_a_function_that_takes_a_shortcut_past_its_kernel_is(blame):
    on_empty = program("paddle.unique", TensorSpec((0, 2), "float32"))
    assert only_place(blame(failure(on_empty, launched=("unique",)))).function == "unique"
    assert not blame(failure(program("paddle.unique", MATRIX), launched=("unique",))).places


def test_a_function_that_kills_while_its_program_is_built_is(blame):
    dynamic = program("paddle.unstack", MATRIX, static=Static(dynamic=True))
    dies = {"kind": "signal", "happened": "SIGABRT"}
    assert only_place(blame(failure(dynamic, stage="forward", **dies))).function == "unstack"
    assert not blame(failure(dynamic, stage="run", **dies)).places


def test_a_function_that_only_forwards_gives_way(blame):
    assert (
        only_place(blame(failure(program("paddle.nanquantile", MATRIX, 0.5)))).function == "_compute_quantile"
    )


def test_a_function_that_works_out_strides_is_at_fault_on_a_view(blame):
    narrowed = program("paddle.narrow", MATRIX, 0, 1, 1)
    assert only_place(blame(failure(replace(narrowed, **VIEWED)))).function == "narrow"
    assert not blame(failure(narrowed)).places


def test_a_decorator_that_diverts_the_call_is_at_fault(worker, blame):
    case = Case(InPlace("to_static"), Program(Call("paddle.i0_", (MATRIX,), on_copy=True)))
    assert Path(only_place(blame(run_case(worker, case).failure)).path).name == "inplace_utils.py"


def test_a_method_with_no_kernel_names_its_binding(blame):
    found = blame(failure(program("paddle.Tensor.item", MATRIX, 1)))
    assert (found.method, found.places) == ("_getitem_from_offset", ())


def test_a_shape_is_misinferred_only_if_a_static_program_declares_it(blame):
    assert blame(failure(program("paddle.tril", MATRIX), happened="shape [3, 2]")).misinferred
    assert not blame(failure(program("paddle.nonzero", MATRIX), happened="shape [6, 2]")).misinferred


def test_only_the_faulty_rule_of_several_is_guilty(worker, blame):
    vector = TensorSpec((2,), "complex128")
    lead = program("paddle.linalg.vecdot", vector, vector, wrt=(0, 1))
    assert blame(run_case(worker, Case(Composite("static", lead), lead)).failure).guilty == ("multiply_grad",)


def test_a_users_op_gets_its_function_even_where_it_dies(blame):
    dying = program(f"{FIXTURES / 'python_ops.py'}:always_crashes")
    place = only_place(blame(failure(dying, kind="signal", stage="forward", happened="SIGSEGV")))
    assert place.source == "def always_crashes(x):"
