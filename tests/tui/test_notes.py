import time

from tests.support.calls import spawn
from tests.support.home import ask, eventually
from tests.support.screen import on_screen
from tests.support.server import HANG


async def test_a_note_stays_before_later_rows_when_the_screen_has_fallen_behind(home, model, monkeypatch):
    model.plan("root", "The first answer.", "The second answer.")
    async with on_screen(home) as user:
        with monkeypatch.context() as patch:
            patch.setattr(user.app.main, "update_soon", lambda *_: None)  # No frame is drawn meanwhile.
            await ask(user.session, "first prompt")
            await user.submit("/mcp")
            await eventually(lambda: user.app.main.chat._notes or "No MCP server" in user.screen)
            noted_at = time.time()
            await eventually(lambda: time.time() > noted_at + 0.002)  # Rows are timed in milliseconds.
            await ask(user.session, "second prompt")
        user.app.main.update_soon()
        in_order = ["The first answer.", "No MCP server", "second prompt", "The second answer."]
        await user.sees(*in_order)
        assert sorted(in_order, key=user.screen.index) == in_order


async def test_the_answer_to_a_followup_comes_after_the_stop_that_it_ends(home, model):
    model.plan("root", [spawn("kid")])
    model.plan("kid", lambda asked: "Finished now." if "go on" in asked.told else HANG)
    async with on_screen(home) as user:
        await user.submit("start")
        await eventually(lambda: model.of("kid"))
        await user.submit("/agents kid")
        await user.submit("/interrupt kid")
        await user.sees("is interrupted.")
        await user.submit("/followup kid go on")
        await user.sees("Finished now.", "Resumed kid from")
        await user.press("escape")
        await user.submit("/agents kid")  # Its rows and notes are now put in order all at once.
        in_order = ["is interrupted.", "‖ interrupted: stopped", "Resumed kid from"]
        await user.sees("Esc back to the root", *in_order)
        assert sorted(in_order, key=user.screen.index) == in_order
