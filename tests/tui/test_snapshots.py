"""The main screens, cell for cell. After a change on purpose: `uv run pytest -n0 tests/tui --snapshot-update`."""

import re

import pytest

from tests.support.calls import control, edit, sh, spawn
from tests.support.home import eventually
from tests.support.screen import NARROW, WIDE, on_screen
from tests.support.server import HANG, Say, failure

ANSWER = "## Done\n\nThe **fix** is in `dates.py`:\n\n"
ANSWER += "```python\ndef is_leap(year):\n    return year % 4 == 0\n```\n\n- one\n- two"


async def steady(user):
    """Ids, times and counts of tokens differ from run to run, and with them the room after them."""
    user.app.main.update()
    await user.pilot.pause()
    screen = user.screen
    screen = re.sub(r"\b(agent_)?[0-9a-f]{8}\b", lambda match: f"{match[1] or ''}########", screen)
    screen = re.sub(r"(?m)(?<=\w) · (\d+ steps?) ·.*$", r" · \1 · (time and tokens)", screen)
    return re.sub(r"[\d.]+k( tokens, \d+% from cache)?.*|context \d+%", "(tokens)", screen)


@pytest.mark.parametrize("size", [NARROW, WIDE], ids=["80x24", "140x40"])
async def test_the_main_screens(home, model, snapshot, size):
    home.put("dates.py", "def is_leap(year):\n    return False\n")
    team = [
        spawn("map-api", type="scout"),
        control("wait", "map-api"),
        spawn("fix-dates", type="builder"),
        control("wait", "fix-dates"),
    ]
    model.plan("root", Say("I'll split it.", team, reasoning="Two parts."), ANSWER, then=HANG)
    model.plan("fix-dates", lambda asked: HANG if "RESUMED" in asked.told else failure(402, "no credit"))
    async with home.session() as session:
        await session.manager.followup("root", "Fix the leap years.")
        await session.supervisor.wait_idle()
    model.plan("fix-dates", [edit("dates.py", "False", "year % 4 == 0"), sh("pytest")])
    async with on_screen(home, "ask", size, resume=True) as user:
        await user.sees("Message root…", "Agents ^T")
        assert await steady(user) == snapshot(name="transcript")
        await user.submit("/help")
        await user.sees("Commands and keys")
        assert await steady(user) == snapshot(name="help")
        await user.press("escape", "alt+down")
        await user.sees("Follow up with fix-dates…")
        await user.submit("also cover 1900")
        await user.sees("asks to edit dates.py")
        assert await steady(user) == snapshot(name="approval")
        await user.press("ctrl+t")
        await eventually(lambda: "→ actions" in user.screen)
        assert await steady(user) == snapshot(name="panel")
        await user.answer("ctrl+l")
        await user.sees("1 request waits")
        assert await steady(user) == snapshot(name="requests")
        await user.press("escape")
        await user.answer("ctrl+y")
        await user.sees("asks to run a command")
        await user.submit("/diff")
        await user.sees("File 1 of 1")
        assert await steady(user) == snapshot(name="diff")
