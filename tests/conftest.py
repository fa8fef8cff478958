import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["OPVET_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def one_worker_beside_other_tests():
    """xdist already fills the cores, and each more worker imports Paddle. The command still uses them all."""
    with pytest.MonkeyPatch.context() as patch:
        if "PYTEST_XDIST_WORKER" in os.environ:
            patch.setattr("opvet.probe.run.usable_cores", lambda: 1)
        yield


@pytest.fixture(scope="session")
def paddle_python():
    """Maps a Paddle version to an interpreter that has that wheel."""

    def find(version):
        if version == "3.3.1":
            return Path(sys.executable)
        python = ROOT / ".venvs" / f"paddle-{version}" / "bin" / "python"
        if not python.exists():
            pytest.skip(f"Paddle {version} is not installed; `make test` installs it")
        return python

    return find


@pytest.fixture
def opvet(tmp_path):
    """Runs the real command, by default in the test's own folder."""

    def run(*arguments, cwd=tmp_path, **options):
        command = [sys.executable, "-m", "opvet", *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)

    return run
