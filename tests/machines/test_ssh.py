"""A machine behind a real sshd, and what the user is told when it cannot be reached."""

import pytest

from tests.machines.far import program_after, results_of_kid
from tests.support.calls import edit, read, sh, spawn
from tests.support.sandboxes import under


async def why_it_is_unusable(home):
    home.model.plan("root", [spawn("kid", machine="far")])
    kid = (await home.work()).resolve("kid")
    assert (kid.status, kid.cause) == ("interrupted", "machine")
    return kid.reason


@under("bubblewrap")
async def test_a_child_works_there_in_a_sandbox_without_our_environment(home, sshd, kind, monkeypatch):
    monkeypatch.setenv("MINE", "CANARY")
    calls = [read("sums.py"), edit("sums.py", "a - b", "a + b"), sh("echo $USER$MINE$TEST_KEY > who")]
    results = await results_of_kid(home, [*calls, sh(f"touch {home.folder}/outside")], mode="edit")
    home.cli("send", "/merge kid")
    assert "a + b" in home.text("sums.py") and home.text("who") == "builder\n"
    assert "[exit code" in results[-1] and not home.has("../outside")


async def test_children_at_work_together_share_one_connection(home, far, sshd, model):
    model.plan("root", [spawn("a", machine="far"), spawn("b", machine="far")])
    model.plan("*", [sh("echo >> ~/here; until [ $(wc -l < ~/here) = 2 ]; do sleep 0.02; done; echo met")])
    await home.work()
    assert model.last("a").results == model.last("b").results == ["met"]
    assert sshd.log().count("Accepted publickey") == 1 and not sshd.clients()


async def test_a_login_banner_is_passed_over_and_named(home, far, sshd):
    (sshd.folder / "banner").write_text("Never share your password")
    (far.folder / ".bashrc").write_text("echo Welcome to the box; sleep 2.5")
    assert await results_of_kid(home, [sh("echo $PLACE")]) == ["far"]
    assert any("login banner" in notice and "Welcome to the box" in notice for notice in home.notices)


def test_doctor_tries_it(home, sshd):
    assert "far: codewhale" in home.start("doctor").communicate()[0]
    sshd.know(None)
    assert "host key" in home.start("doctor").communicate()[0]


async def test_a_missing_program(home, sshd):
    sshd.settings(program=["codewhale-is-not-here"])
    why = await why_it_is_unusable(home)
    assert "not found there" in why and "codewhale-is-not-here" in why


async def test_a_password(home, sshd):
    sshd.settings("-o", "PubkeyAuthentication=no")
    why = await why_it_is_unusable(home)
    assert "wants a password" in why and "Set up a key" in why


async def test_a_prompt_that_waits_for_an_answer(home, far, sshd):
    (far.folder / ".bashrc").write_text("printf '[sudo] password for builder: ' >&2; read")
    assert "[sudo] password for builder" in await why_it_is_unusable(home)


@pytest.mark.parametrize(("key", "cause"), [(None, "is not known"), ("stranger", "has changed")])
async def test_a_host_key(home, sshd, key, cause):
    sshd.know(key)
    why = await why_it_is_unusable(home)
    assert f"its host key {cause}" in why and "password" not in why


async def test_another_version(home, sshd):
    sshd.settings(program=program_after("import codewhale; codewhale.__version__ = '0.0.7'"))
    assert "it has version 0.0.7" in await why_it_is_unusable(home)


async def test_a_terminal(home, sshd):
    sshd.settings("-tt")
    assert "Leave out -t" in await why_it_is_unusable(home)


async def test_a_host_that_is_down(home, sshd):
    sshd.settings("-p", "2223")
    assert "Connection refused" in await why_it_is_unusable(home)
