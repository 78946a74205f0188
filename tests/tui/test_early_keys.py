"""What is typed while the screen still loads."""

import os
import signal
import sys
import termios

import pytest

from tests.support.home import until
from tests.support.terminal import Terminal

# The program stops where it is about to load Textual, until something is written to the pipe.
SLOW_TO_LOAD = (
    "import sys; sys.addaudithook(lambda event, of: event == 'import' and of[0] == 'textual' and open('../pipe').read())\n"
    "from codewhale.cli import main; main()"
)


@pytest.fixture
def loading(home):
    os.mkfifo(home.folder / "pipe")
    home.program = [sys.executable, "-c", SLOW_TO_LOAD]
    terminal = Terminal(home)
    terminal.sees("› ")
    return terminal


def finish_loading(home):
    (home.folder / "pipe").write_text("")


def test_keys_show_at_once_and_the_screen_acts_on_them(home, model, loading):
    loading.type("fix thx\x7fe 鯨\x1b[D")
    loading.sees("› fix the 鯨")
    loading.type("big \rand then")
    loading.sees("and then")
    finish_loading(home)
    loading.sees("root is done.")
    assert model.last().told == "fix the big 鯨"
    loading.type(" more\r")
    until(lambda: len(model.asked) == 2)
    assert model.last().texts("user")[-1] == "and then more"
    loading.process.terminate()
    assert loading.exit_code() == 143
    assert termios.tcgetattr(loading.slave) == loading.modes


def test_a_paste_that_the_screen_cuts_in_two_is_one_prompt(home, model, loading):
    loading.type("\x1b[200~one\rtwo")
    loading.sees("› one two")
    finish_loading(home)
    loading.sees("Ask for a change")
    loading.type("\rthree\x1b[201~\r")
    until(lambda: model.asked)
    assert model.last().told == "one\ntwo\nthree"


@pytest.mark.parametrize("code", [2, 130])
def test_a_start_that_fails_or_is_stopped_leaves_the_words_and_restores_the_terminal(home, loading, code):
    loading.type("my words")
    loading.sees("› my words")
    if code == 130:
        loading.process.send_signal(signal.SIGINT)
    else:
        home.settings(top="mode = 3")
        finish_loading(home)
    assert loading.exit_code() == code
    loading.sees("› my words\x1b[?2004l\r")
    assert termios.tcgetattr(loading.slave) == loading.modes
