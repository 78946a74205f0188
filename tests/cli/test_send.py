import pytest

from tests.support.calls import spawn, write
from tests.support.home import until
from tests.support.server import HANG, failure


def send(home, line, **options):
    return home.cli("send", line, **options).stdout


def test_a_prompt_and_the_users_own_command_get_their_answer_and_a_mode_lasts(home, model):
    home.put(".codewhale/commands/greet.md", "Greet $1.")
    model.plan("root", "first", [write("f")], "second", "third")
    home.cli("exec", "go", "--mode", "full")
    assert (send(home, "/MODE plan"), send(home, "write it"), send(home, "/greet Ada")) == (
        "",
        "second\n",
        "third\n",
    )
    assert not home.has("f") and model.last().told.endswith("Greet Ada.")


def test_a_preview_counts_as_confirmed_and_commands_ask_no_model(home, model):
    model.plan("root", [write("f", "text\n"), spawn("kid")])
    home.cli("exec", "go", "--mode", "full")
    asked = len(model.asked)
    assert (
        "+text" in send(home, "/diff")
        and "kid  worker" in send(home, "/agents")
        and "/merge" in send(home, "/help")
    )
    assert "* full" in send(home, "/mode") and send(home, "!echo hi") == "hi\n"
    assert home.events("send", "/undo")[-1]["text"] == "Undid the changes to 1 file."
    assert not home.has("f") and len(model.asked) == asked


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("/nope", "no command /nope"),
        ("/theme dark", "terminal UI"),
        ("/merge nobody", "no agent"),
        (" ", "empty"),
        ("!", "Give a"),
    ],
)
def test_a_refusal_exits_2(home, line, said):
    home.cli("exec", "go")
    assert said in home.cli("send", line, code=2).stderr


def test_it_runs_what_the_line_starts_and_resumes_nothing_else(home, model):
    model.plan("root", [spawn("one"), spawn("two")])
    model.plan("*", lambda asked: "resumed" if "again" in asked.told else failure(400))
    home.cli("exec", "go", code=3)
    assert send(home, "/followup one again") == "resumed\n" and "resumed" in model.last().told
    assert [agent["status"] for agent in home.agents()] == ["interrupted", "interrupted", "completed"]


def test_with_an_owner_a_prompt_is_handed_over_and_a_change_is_refused(home, model):
    model.plan("root", [spawn("kid")], "waiting")
    model.plan("kid", HANG)
    owner = home.start("exec", "go")
    until(lambda: len(model.asked) == 3)
    assert f"Process {owner.pid}" in send(home, "from outside") and "kid  worker" in send(home, "/agents")
    assert f"process {owner.pid}" in home.cli("send", "/undo", code=2).stderr
    until(lambda: "from outside" in model.last().told)
