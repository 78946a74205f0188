import threading

from tests.support.calls import sh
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
