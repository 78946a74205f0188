"""The installed command, from outside the checkout. `.ci/run` also points this at a wheel."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.calls import edit, spawn
from tests.support.server import failure
from tests.support.terminal import Terminal

INSTALLED = os.environ.get("CODEWHALE_UNDER_TEST") or Path(sys.executable).with_name("codewhale")


@pytest.fixture(autouse=True)
def installed(home):
    home.program = [INSTALLED]


def test_the_tour(home):
    terminal = Terminal(home, "tour")
    for sign, keys in (
        ("Step 1", ""),
        ("Step 2", "/interrupt fixer"),
        ("Step 3", "/followup fixer also check the leap years"),
        ("The tests are green.", "/quit"),
    ):
        terminal.sees(sign)
        terminal.type(f"{keys} \r")
    assert terminal.process.wait(30) == 0


def test_the_main_job(home, model):
    home.put("sums.py", "a - b")
    model.plan("root", [spawn("fixer")])
    model.plan(
        "fixer", [edit("sums.py", "-", "+")], lambda asked: "fixed" if "again" in asked.told else failure(403)
    )
    home.cli("exec", "fix it", "--mode", "edit", code=3)
    assert (home.cli("followup", "fixer", "again").stdout, home.text("sums.py")) == ("fixed\n", "a + b")
