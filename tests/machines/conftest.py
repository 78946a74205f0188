import pytest

from tests.machines.far import Far
from tests.safety.conftest import kind, tmp_path  # noqa: F401


@pytest.fixture
def far(home):
    home.put("sums.py", "def add(a, b):\n    return a - b\n")
    home.put(".gitignore", "build/\n*.local\n")
    home.commit()
    machine = Far(home)
    yield machine
    machine.kill()
