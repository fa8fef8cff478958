"""What may run where."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import opvet
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.call import Call
from opvet.probe.model.case import Trial
from opvet.probe.model.program import Program
from opvet.probe.model.requests import RunExamples, RunScript
from opvet.probe.model.settings import Settings

PACKAGE = Path(opvet.__file__).parent
PEER_FILES = {PACKAGE / "probe/worker/peer/runner.py", *PACKAGE.glob("reference/pytorch/*.py")}


def test_the_controller_never_imports_paddle_or_pytorch(tmp_path):
    program = (
        "import sys; from opvet.cli.main import build_app; from opvet.probe import probe; build_app([]);"
        "assert probe(['paddle.argmax'], checks=['empty', 'peer'], jobs=1).findings;"
        "sys.exit('paddle' in sys.modules or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


def packages_imported_by(files):
    imported = set()
    for path in files:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    return imported - sys.stdlib_module_names


def test_worker_code_is_python_3_9_with_numpy_and_paddle_alone():
    files = {
        *PACKAGE.glob("**/worker/**/*.py"),
        *PACKAGE.glob("probe/model/*.py"),
        *PACKAGE.glob("reference/*.py"),
        *PACKAGE.glob("target/*.py"),
    }
    assert packages_imported_by(files - PEER_FILES) == {"numpy", "opvet", "paddle"}


def test_the_peers_code_is_python_3_9_with_numpy_and_pytorch_alone():
    assert packages_imported_by(PEER_FILES) == {"numpy", "opvet", "torch"}


def test_a_process_is_replaced_after_so_many_requests(tmp_path, monkeypatch):
    monkeypatch.setattr("opvet.probe.engine.supervisor._MOST_REQUESTS", 2)
    (tmp_path / "who.py").write_text("import os; raise ValueError(os.getpid())")
    request = RunScript(str(tmp_path / "who.py"), Trial(Program(Call(""))), guarded_side=None)
    with Worker(Settings(sys.executable, checks=())) as worker:
        first, second, third = (worker.ask(request) for _ in "123")
    assert first == second != third


def test_examples_run_in_a_scratch_folder_with_no_sockets(tmp_path, monkeypatch):
    (tmp_path / "documented.py").write_text('''
def f(x):
    """
    >>> import socket
    >>> from documented import f
    >>> open("litter", "w").close()
    >>> size = 2
    >>> size = socket.socket() and 5
    >>> f(paddle.ones([size]))
    """
''')
    monkeypatch.chdir(tmp_path)
    with Worker(Settings(sys.executable, checks=())) as worker:
        (call,) = worker.stream(RunExamples(f"{tmp_path}/documented.py:f", []))
    assert call.tensors[0].shape == (2,)
    assert not (tmp_path / "litter").exists()


NEW_CHECK = '''
"""An operator gives a negative number."""

from dataclasses import dataclass

from opvet.probe.model.case import Case, Check, Trial
from opvet.probe.model.expectations import same_results


@dataclass(frozen=True)
class NotNegative(Check):
    name = "not-negative"
    rank = 999

    @classmethod
    def plan(cls, operator, settings):
        yield Case(cls(), operator.variants[0].program.forward)

    def examine(self, program, lab):
        wanted = [abs(array) for array in lab.reference(program).results]
        lab.hold(Trial(program, same_results("goes below zero", wanted)))
'''


def test_a_new_check_is_one_new_file(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "src" / "opvet")
    (tmp_path / "src/opvet/probe/worker/checks/not_negative.py").write_text(NEW_CHECK)
    arguments = [
        "probe",
        "--check",
        "not-negative",
        "--api",
        "paddle.neg",
        "--api",
        "paddle.abs",
        "--jobs",
        "1",
    ]
    ran = subprocess.run(
        [sys.executable, "-m", "opvet", *arguments, "--format", "json"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "src")},
        capture_output=True,
    )
    (finding,) = json.loads(ran.stdout)["findings"]
    assert (finding["rule"], finding["message"]) == ("not-negative", "paddle.neg goes below zero")
    assert "assert_allclose" in (tmp_path / finding["repro"]).read_text()
