"""The brake looks at what a call does, and not at how it is written."""

import pytest

from tests.support.calls import sh


@pytest.mark.parametrize(
    ("step", "status"),
    [
        (lambda number: [("Bash", {"command": "false", "description": f"Try {number}"})], "interrupted"),
        (lambda number: [sh("false", description="No sleep 1 this time")], "interrupted"),
        (lambda number: [sh("true\nsleep 0\nfalse")], "completed"),
    ],
)
async def test_a_label_is_no_progress_and_a_sleep_on_any_line_is_polling(home, model, step, status):
    model.plan("root", *map(step, range(12)))
    assert (await home.work()).root.status == status
