import time

from tests.support.home import ask, eventually
from tests.support.screen import on_screen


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
