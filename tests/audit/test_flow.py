"""The int32 and the empty analysis share their control flow, so each case runs through both."""

from typing import NamedTuple

import pytest

from opvet.audit import audit


class Analysis(NamedTuple):
    rule: str
    fault: str  # stands for FAULT in a case
    risky: str  # stands for RISKY: the condition under which the fault shows


ANALYSES = [
    Analysis("int32-narrowing", "int n = x.numel(); Use(n);", "x.numel() > INT_MAX"),
    Analysis("missing-empty-guard", "Use(100 / x.numel());", "x.numel() == 0"),
]


def unguarded(statements):
    """A case in which only the path through these statements lacks a guard."""
    return f"if (flag) {{ if (RISKY) return; }} else {{ {statements} }} FAULT"


REACHED = [
    "FAULT",
    # Calls that come back.
    "HANDLE_ERROR(cudaFree(p)); FAULT",
    "CUDA_ERROR(status); FAULT",
    "EXPECT_NO_THROW(Run()); FAULT",
    "Profiler::exit(); FAULT",
    unguarded("HANDLE_ERROR(cudaFree(p));"),
    unguarded("CUDA_ERROR(status);"),
    unguarded("EXPECT_NO_THROW(Run());"),
    unguarded("CUDNN_CALL_NONFATAL(Run());"),
    unguarded("THROW_UNLESS(other);"),
    unguarded('PRINT_ERROR("odd");'),
    unguarded("Profiler::exit(1);"),
    unguarded("comm.abort();"),
    # A name is only a guess, and a statement after the call refutes it.
    'MY_THROW("no"); FAULT',
    "abort(); FAULT",
    'do { MY_ERROR("no"); } while (0); FAULT',
    'if (flag) return; else MY_ERROR("no"); FAULT',
    unguarded('MY_ERROR("no"); Recover();'),
    '{\n#ifdef A\nMY_THROW("a");\n#else\nMY_THROW("b");\n#endif\nRun(); } FAULT',
    # Some build gets past the exits.
    '#ifdef A\nPADDLE_THROW("no");\n#else\nFAULT\n#endif',
    '#ifdef A\nRun();\n#else\nthrow Error("no");\n#endif\nFAULT',
    "#ifdef A\nreturn;\n#endif\n#ifndef B\nreturn;\n#endif\nFAULT",
    "{\n#ifdef A\nreturn;\n#endif\n#ifndef B\nreturn;\n#endif\n} FAULT",
    "{\n#if A\nreturn;\n#elif B\nreturn;\n#endif\n} FAULT",
    "start:\n#ifdef A\nreturn;\n#endif\nFAULT",
    # Labels.
    "goto work; return; work: Run(); FAULT",
    "goto work; { Run(); work: Run(); FAULT }",
    "if (flag) goto work; return; if (other) { return; work: Run(); FAULT }",
    "goto test; if (other) { work: Run(); FAULT } test: if (flag) goto work;",
    "if (flag) goto work; if (RISKY) return; work: Run(); FAULT",
    "if (flag) goto work; if (RISKY) return; return; work: Run(); FAULT",
    "switch (mode) { case 0: { break; case 1: Run(); FAULT } }",
]

NOT_REACHED = [
    "return; FAULT",
    'throw Error("no"); FAULT',
    'PADDLE_THROW("no"); FAULT',
    "std::abort(); FAULT",
    "if (RISKY) abort(); FAULT",
    unguarded("abort();"),
    unguarded("Report(); exit(1);"),
    unguarded('LOG(FATAL) << "no";'),
    unguarded("AT_ERROR(message);"),
    unguarded('MY_ERROR("no");'),
    unguarded("MY_THROW(message);"),
    unguarded("MY_THROW(message); return;"),
    unguarded("\n#ifdef A\nabort();\n#else\nreturn;\n#endif\n"),
    "{\n#ifdef A\nreturn;\n#endif\n#ifndef A\nreturn;\n#endif\n} FAULT",
    "#ifdef A\nreturn;\nFAULT\n#endif",
    "goto done; { FAULT } done: return;",
    "if (RISKY) goto done; { FAULT } done: return;",
    "if (RISKY) goto done; goto work; done: return; work: Run(); FAULT",
    "return; switch (mode) { case 0: Run(); FAULT }",
]


@pytest.fixture(params=ANALYSES, ids=lambda analysis: analysis.rule)
def count_findings(request, tmp_path):
    rule, fault, risky = request.param

    def count(case):
        body = case.replace("FAULT", fault).replace("RISKY", risky)
        path = tmp_path / "case.cu"
        path.write_text(
            f"void CaseKernel(const DenseTensor& x, bool flag, bool other, int mode) {{\n{body}\n}}\n"
        )
        report = audit([path], rules=[rule], cache=False)
        assert not report.gaps
        return len(report.findings)

    return count


@pytest.mark.parametrize("case", REACHED)
def test_a_fault_that_some_path_reaches_is_reported(count_findings, case):
    assert count_findings(case) == 1


@pytest.mark.parametrize("case", NOT_REACHED)
def test_a_fault_that_no_path_reaches_is_not(count_findings, case):
    assert count_findings(case) == 0
