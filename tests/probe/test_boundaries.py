"""What may run where."""

import ast
import subprocess
import sys
from pathlib import Path

import opvet
from opvet.probe.settings import Settings
from opvet.probe.supervisor import Worker

PACKAGE = Path(opvet.__file__).parent


def test_the_controller_never_imports_paddle(tmp_path):
    program = (
        "import sys; from opvet.cli.main import build_app; from opvet.probe import probe; build_app([]);"
        "assert probe(['paddle.argmax'], checks=['empty']).findings; sys.exit('paddle' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


def test_worker_code_is_python_3_9_with_numpy_and_paddle_alone():
    files = [
        *PACKAGE.glob("**/worker/**/*.py"),
        *PACKAGE.glob("reference/*.py"),
        *PACKAGE.glob("target/*.py"),
    ]
    imported = set()
    for path in files:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"numpy", "opvet", "paddle"}


def test_a_process_is_replaced_after_so_many_requests(tmp_path, monkeypatch):
    monkeypatch.setattr("opvet.probe.supervisor._MOST_REQUESTS", 2)
    (tmp_path / "who.py").write_text("import os; raise ValueError(os.getpid())")
    with Worker(Settings(sys.executable, checks=())) as worker:
        first, second, third = (
            worker.ask("script", path=str(tmp_path / "who.py"), huge=False) for _ in "123"
        )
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
        (call,) = worker.ask("record", api=f"{tmp_path}/documented.py:f", names=[])
    assert call.tensors[0].shape == (2,)
    assert not (tmp_path / "litter").exists()
