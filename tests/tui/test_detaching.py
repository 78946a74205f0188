"""Screens come and go, and the agents stay."""

import signal
import termios

import psutil
import pytest

from tests.support.calls import gated, read, sh, spawn, write
from tests.support.home import alive, until
from tests.support.server import HANG, Say
from tests.support.terminal import Terminal


def working_team(home, model, **options):
    model.plan("root", [spawn("kid")])
    model.plan("kid", [gated()])
    terminal = Terminal(home, "go", "--mode", "full", **options)
    until(lambda: home.has("began"))
    terminal.sees("root is done.")
    return terminal


def is_idle(terminal):
    """A reply is shown while its agent is still live, so only the window's title tells that it has ended."""
    title = terminal.output.rpartition(b"\x1b]2;")[2]
    return not title.startswith(("●".encode(), b"? needs you"))


def finishes_uncut(home, model):
    owners = home.owners()
    home.put("go", "")
    until(lambda: not alive(owners))
    assert [agent["status"] for agent in home.agents()] == ["completed"]
    assert "through the gate" in model.last("kid").results[0] and home.text("began") == "once\n"


@pytest.mark.parametrize("keys", ["/detach \r", "/quit \r", "\x03\x03", "\x11"])
def test_detaching_gives_the_terminal_back_and_cuts_nothing(home, model, keys):
    terminal = working_team(home, model, controlling=True)
    terminal.type(keys)
    if "detach" not in keys:
        terminal.sees("1 agent is live.")
        terminal.type("d")
    assert terminal.exit_code() == 0
    terminal.sees("1 agent left running. To come back: codewhale attach")
    assert termios.tcgetattr(terminal.master) == terminal.modes
    terminal.close()
    finishes_uncut(home, model)


def test_the_user_can_stay(home, model):
    terminal = working_team(home, model)
    terminal.type("/quit \r")
    terminal.sees("Go back")
    terminal.type("\x1b[B\x1b[B\r")
    home.put("go", "")
    terminal.sees("kid is done.")
    assert terminal.process.poll() is None


@pytest.mark.parametrize("controlling", [True, False])
@pytest.mark.parametrize("on_hangup", ["stop", "detach"])
def test_a_closed_terminal_does_what_the_setting_says(home, model, on_hangup, controlling):
    home.settings(top=f'on_hangup = "{on_hangup}"')
    terminal = working_team(home, model, controlling=controlling)
    owners = home.owners()
    terminal.close()
    assert terminal.exit_code() == 129
    if on_hangup == "detach":
        finishes_uncut(home, model)
    else:
        assert not alive(owners) and home.agents()[0]["reason"] == "its process got SIGHUP"


def test_a_session_that_has_detached_outlives_its_viewers_however_they_end(home, model):
    model.plan("root", [spawn("kid")])
    model.plan("kid", [gated()])
    home.cli("exec", "--detach", "go", "--mode", "full")
    until(lambda: home.has("began"))
    closed, killed, frozen = viewers = [
        Terminal(home, way, controlling=True) for way in ("attach", "--continue", "attach")
    ]
    for viewer in viewers:
        viewer.sees("root is done.")
    closed.close()
    psutil.Process(killed.process.pid).children()[0].kill()
    assert (closed.exit_code(), killed.exit_code()) == (129, 137)
    killed.sees("codewhale was killed")
    assert termios.tcgetattr(killed.master) == killed.modes
    (screen,) = psutil.Process(frozen.process.pid).children()
    screen.suspend()
    home.put("go", "")
    until(lambda: "kid is done." in model.last().told)
    screen.resume()
    frozen.sees("kid is done.")
    frozen.type("/quit \r")
    finishes_uncut(home, model)


def test_a_frozen_terminal_does_not_hold_up_the_agents_of_its_own_process(home, model):
    lines = [[f"line {number} of step {step}. " * 6 for number in range(40)] for step in range(50)]
    steps = [Say("\n\n".join(text), [sh("sleep 0.06")]) for text in lines]
    model.plan("root", [gated()], *steps, "The very end.")
    terminal = Terminal(home, "go", "--mode", "full")
    terminal.sees("running")
    terminal.freeze()
    home.put("go", "")
    until(lambda: len(model.asked) == 52)
    terminal.thaw()
    terminal.sees("The very end.")


def test_a_second_screen_answers_and_keeps_the_session_when_the_first_quits(home, model):
    model.plan("root", [write("f")], "written", [read("f")], "read again")
    first = Terminal(home, "go")
    first.sees("asks to write f")
    second = Terminal(home, "attach")
    second.sees("asks to write f")
    until(lambda: second.type("\x19") or home.has("f"))
    first.sees("written")
    until(lambda: is_idle(first))
    first.type("/quit \r")
    assert first.exit_code() == 0
    owners = home.owners()
    second.type("more\r")
    second.sees("read again")
    until(lambda: is_idle(second))
    second.type("/quit \r")
    until(lambda: not alive(owners))


def test_a_screen_whose_owner_dies_says_so_and_takes_over_with_its_draft(home, model):
    model.plan("root", [gated()])
    home.cli("exec", "--detach", "go", "--mode", "full")
    terminal = Terminal(home, "attach")
    terminal.sees("running")
    terminal.type("my draft")
    terminal.sees("my draft")
    (owner,) = home.owners()
    owner.kill()
    terminal.sees(f"Process {owner.pid}, which ran this session, is gone.")
    terminal.sees("Take over")
    terminal.type("t")
    terminal.sees("/followup --all")
    terminal.type("\r")
    terminal.sees("root is done.")
    assert model.last().told.endswith("my draft") and home.text("began") == "once\n"


def test_stop_closes_the_owners_screen_and_an_attached_screen_can_stop_it_too(home, model):
    first = working_team(home, model)
    second = Terminal(home, "attach")
    second.sees("root is done.")
    second.type("/quit \r")
    second.sees("Stop them")
    second.type("s")
    assert (first.exit_code(), second.exit_code()) == (0, 0)
    first.sees("1 agent stopped")
    assert [session["state"] for session in home.ps()] == ["cut_off"]


def test_a_session_that_is_left_for_another_goes_on_and_can_be_returned_to(home, model):
    terminal = working_team(home, model)
    terminal.type("/new \r")
    terminal.sees("leave them running")
    terminal.type("d")
    terminal.sees("Ask for a change")
    (left,) = [session for session in home.ps() if session["state"] == "working"]
    terminal.output = b""
    terminal.type(f"/sessions {left['id']} \r")
    terminal.sees("root is done.")
    terminal.type("/detach \r")
    assert terminal.exit_code() == 0
    finishes_uncut(home, model)


def test_attach_offers_a_choice_when_several_run_and_says_when_none_does(home, model):
    nothing = Terminal(home, "attach")
    assert nothing.exit_code() == 2
    nothing.sees("No session is running")
    model.plan("*", HANG)
    model.plan("lexer", Say("Reading the lexer", pause=model.over))
    for title in ("JOB lexer", "JOB docs"):
        home.cli("exec", "--detach", title)
    terminal = Terminal(home, "attach")
    terminal.sees("JOB docs")
    terminal.type("lexer\r")
    terminal.sees("Reading the lexer")


def test_the_users_own_command_and_a_job_go_on_after_detaching(home, model):
    model.plan("root", [sh("until [ -e enough ]; do sleep 0.02; done", background=True)])
    terminal = Terminal(home, "go", "--mode", "full")
    terminal.sees("root is done.")
    terminal.type("!touch began; until [ -e go ]; do sleep 0.02; done; touch finished\r")
    until(lambda: home.has("began"))
    terminal.type("/detach \r")
    assert terminal.exit_code() == 0
    home.put("go", "")
    until(lambda: home.has("finished"))
    assert [session["state"] for session in home.ps()] == ["idle"]
    home.put("enough", "")
    until(lambda: not home.owners())


def test_killing_the_waiting_parent_counts_as_a_closed_terminal(home, model):
    terminal = working_team(home, model)
    owners = home.owners()
    terminal.process.send_signal(signal.SIGKILL)
    until(lambda: not alive(owners))
    assert home.agents()[0]["reason"] == "its process got SIGHUP"
