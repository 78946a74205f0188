import os
from contextlib import suppress

import psutil
import pytest
from hypothesis import HealthCheck, settings

from tests.support.home import KEY, Home
from tests.support.server import ModelServer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def nobodys_environment(tmp_path, monkeypatch):
    """No test sees the developer's settings, keys, proxies or clipboard."""
    for name in set(os.environ) - {"PATH", "TMPDIR", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    for name, value in {"HOME": tmp_path / "home", "LANG": "C.UTF-8", "TEST_KEY": KEY}.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def model():
    server = ModelServer()
    yield server
    server.stop()
    assert server.faults == []


@pytest.fixture
def home(tmp_path, model, monkeypatch):
    machine = Home(tmp_path, model)
    monkeypatch.chdir(machine.repo)
    yield machine
    for process in machine.processes:
        process.kill()
        process.communicate()
    for owner in machine.owners():  # Those that have detached are not our children.
        if owner.pid != os.getpid():
            with suppress(psutil.NoSuchProcess):
                owner.kill()
