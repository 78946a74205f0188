import threading

from tests.support.calls import control, sh, spawn
from tests.support.home import eventually
from tests.support.screen import on_screen
from tests.support.server import Say


def box(user):
    return user.screen.rpartition("asks to")[2]


async def test_a_box_that_was_hidden_shows_the_new_request_and_not_the_old_one(home, model):
    box_has_gone = threading.Event()
    model.plan("root", [sh("touch harmless")], Say("Next.", [sh("rm -r docs")], pause=box_has_gone))
    async with on_screen(home, "ask") as user:
        await user.submit("go")
        await eventually(lambda: "touch harmless" in box(user))
        await user.answer("ctrl+y")
        await user.sees("Next.", but_not=["asks to"])
        box_has_gone.set()
        await user.sees("asks to")
        await eventually(lambda: user.app.main.approval_box.answerable)
        assert "rm -r docs" in box(user) and "touch harmless" not in box(user)


async def test_a_wider_rule_is_shown_granted_listed_and_revoked(home, model):
    model.plan("root", [sh("mkdir a")], [sh("mkdir b")], "Both made.", [sh("mkdir c")])
    async with on_screen(home, "ask") as user:
        await user.submit("go")
        await user.sees("^R always: shell(mkdir a)", "^S always: shell(mkdir *)")
        await user.answer("ctrl+s")
        await user.sees("Allowed, always: shell(mkdir *)", "Both made.")
        await user.submit("/permissions")
        await user.sees("1  always        shell(mkdir *)")
        await user.submit("/permissions revoke 1")
        await user.sees("Revoked shell(mkdir *)")
        await user.submit("again")
        await eventually(lambda: "mkdir c" in box(user))


async def test_the_full_view_answers_its_own_request_and_not_the_one_that_took_its_place(home, model):
    model.plan("root", [spawn("one")], [control("wait", "one")], [sh("touch second")])
    model.plan("one", [sh("touch first")])
    async with on_screen(home, "ask") as user:
        await user.submit("go")
        await user.answer("ctrl+l")
        await user.sees("Enter allow once")
        await user.session.manager.interrupt("one")
        await eventually(lambda: user.session.approvals.pending)
        await user.press("enter")
        await user.sees("no longer waits", "touch second")
    assert not home.has("first") and not home.has("second")
