"""However the program ends, the terminal and the agents are left in order."""

import re
import signal
import sys
import termios

import pytest

from tests.support.calls import sh, spawn
from tests.support.home import until
from tests.support.server import HANG
from tests.support.terminal import Terminal

CRASHING = (
    "from codewhale.tui.screen import MainScreen; MainScreen.action_unfold = lambda self: 1 / 0\n"
    "from codewhale.cli import main; main()"
)


@pytest.mark.parametrize(
    ("ending", "code"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129), ("/quit \r", 0), ("\x0f", 1)]
)
def test_every_exit_saves_the_agents_and_restores_the_terminal(home, model, ending, code):
    model.plan("root", [spawn("kid")])
    model.plan("kid", HANG)
    home.program = [sys.executable, "-c", CRASHING]
    terminal = Terminal(home, "go")
    until(lambda: model.of("kid"))
    terminal.sees("local/big")
    if isinstance(ending, str):
        terminal.type(ending)
        if code == 0:
            terminal.sees("Stop them")
            terminal.type("s")
    else:
        terminal.process.send_signal(ending)
    assert terminal.process.wait(30) == code
    terminal.sees("codewhale --resume")
    assert termios.tcgetattr(terminal.slave) == terminal.modes
    assert all(
        terminal.output.rfind(mode + b"l") > terminal.output.rfind(mode + b"h")
        for mode in (b"?1049", b"?1000")
    )
    (kid,) = home.agents()
    assert kid["status"] == "interrupted" and kid["reason"] != "its process died"


def test_new_starts_another_session_and_no_color_is_honoured(home, model, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLORTERM", "truecolor")
    terminal = Terminal(home, "first")
    terminal.sees("root is done.")
    terminal.type("/new \r")
    terminal.sees("Ask for a change")
    terminal.type("second\r")
    until(lambda: len(model.asked) == 2)
    assert model.last().told == "second"
    assert all(
        red == green == blue
        for red, green, blue in re.findall(rb"[34]8;2;(\d+);(\d+);(\d+)", terminal.output)
    )


def test_new_leaves_the_tour_for_a_real_session(home, model):
    terminal = Terminal(home, "tour")
    terminal.sees("Step 1")
    terminal.type("\x15/new \r")
    terminal.sees("Ask for a change")
    terminal.type("for real\r")
    terminal.sees("root is done.")
    assert model.last().told == "for real"


def test_agents_go_on_while_the_editor_is_open(home, model, monkeypatch):
    monkeypatch.setenv("EDITOR", "touch editing; until [ -e enough ]; do sleep 0.01; done; echo EDITED >")
    model.plan(
        "root",
        [sh("until [ -e editing ]; do sleep 0.01; done")],
        *[[sh("sleep 0.05")]] * 40,
        [sh("touch enough")],
    )
    terminal = Terminal(home, "go", "--mode", "full")
    terminal.sees("running")
    terminal.type("\x07")
    terminal.sees("EDITED")
    assert home.has("enough")
