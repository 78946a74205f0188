"""No agent can drive a session, its own or another: it could raise its mode, or approve itself."""

import os

import pytest

from codewhale.config.paths import sockets_folder
from codewhale.store.address import Address
from tests.support.calls import read, sh
from tests.support.home import ask
from tests.support.sandboxes import both


@both
@pytest.mark.parametrize("mode", ["plan", "edit"])
async def test_a_sandboxed_command_cannot_read_the_token(home, model, kind, mode):
    home.settings(f'[sandbox]\nreadable = ["{sockets_folder().parent}"]')
    async with home.session(mode) as session:
        token_file = Address(session.id, os.getpid()).token_file
        home.put("look.sh", f"cat '{token_file}'; echo it ran")
        model.plan("root", [sh("sh look.sh")])
        await ask(session)
        assert "it ran" in model.last().results[0] and token_file.read_text() not in model.last().results[0]


async def test_no_tool_reads_the_token_in_any_mode(home, model):
    async with home.session("full") as session:
        token_file = Address(session.id, os.getpid()).token_file
        (home.repo / "link").symlink_to(token_file)
        search = ("grep", {"pattern": "^[0-9a-f]{64}$", "path": str(sockets_folder().parent)})
        model.plan("root", [read(token_file), read("link"), search])
        await ask(session)
        assert token_file.read_text() not in "".join(model.last().results)
    assert all("control of a session" in result for result in model.last().results[:2])
