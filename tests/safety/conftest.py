import os
import shutil

import pytest

from codewhale.safety import sandbox


@pytest.fixture
def kind(request, tmp_path, monkeypatch):
    """The machine has this sandbox, or with None it has none."""
    if request.param is None:
        monkeypatch.setattr(sandbox, "available", lambda: None)
        yield None
        return
    if request.param == "landlock":
        (programs := tmp_path / "programs").mkdir()
        for name in ("bash", "cat", "git", "grep", "mkdir", "sleep", "touch"):
            os.symlink(shutil.which(name), programs / name)
        monkeypatch.setenv("PATH", str(programs))
    sandbox.available.cache_clear()
    found = sandbox.available()
    sandbox.available.cache_clear()
    if found != request.param:
        pytest.skip(f"{request.param} does not work here")
    yield found
    sandbox.available.cache_clear()
