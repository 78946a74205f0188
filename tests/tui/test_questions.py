import threading

from tests.support.calls import spawn
from tests.support.home import eventually, until
from tests.support.screen import on_screen
from tests.support.server import Say

QUESTION = ("ask_user", {"question": "Which store?", "options": ["sqlite", "postgres"]})


async def test_a_number_chooses_and_any_other_line_is_the_answer(home, model):
    theirs = {
        "questions": [{"question": "Why?", "header": "x", "options": [{"label": "a", "description": "b"}]}]
    }
    model.plan("root", [QUESTION, ("AskUserQuestion", theirs), QUESTION])
    async with on_screen(home) as user:
        await user.submit("go")
        await user.sees("2. postgres", "Answer root…", but_not=["allow once"])
        await user.answer("ctrl+y")
        await user.submit("2")
        await user.sees("1. a: b", "→ postgres")
        await user.submit("7")
        await user.sees("2. postgres")
        await user.answer("ctrl+n")
        await user.sees("root is done.")
    assert model.last().results == [
        "The user answered: postgres",
        "The user answered: 7",
        "The user did not answer.",
    ]


async def test_a_draft_that_was_begun_before_a_childs_question_goes_to_the_root(home, model):
    model.plan("root", [spawn("kid")])
    model.plan("kid", Say(calls=[QUESTION], pause=(asks := threading.Event())))
    async with on_screen(home) as user:
        await user.submit("go")
        await user.sees("root is done.")
        await user.type("for the root")
        asks.set()
        await user.sees("Which store?", "^N")
        await user.answer("enter")
        await user.sees("Answer kid…")
        await user.submit("for the kid")
        await eventually(lambda: model.last("kid").results == ["The user answered: for the kid"])
        await eventually(lambda: "for the root" in model.last().told)


def test_a_question_waits_without_a_terminal_and_is_asked_again_after_a_crash(home, model):
    def waiting():
        return [request for status in home.ps() for request in status["requests"]]

    model.plan("root", [QUESTION])
    home.cli("exec", "--detach", "go")
    (first,) = until(waiting)
    (owner,) = home.owners()
    owner.kill()
    until(lambda: not waiting())
    home.cli("exec", "--detach", "--continue")
    (again,) = until(waiting)
    assert again["text"] == first["text"] and f"/answer {again['id']} TEXT" in home.cli("ps").stdout
    assert "is a question" in home.cli("send", f"/allow {again['id']}", code=2).stderr
    home.cli("send", f"/answer {again['id']} 1")
    until(lambda: model.last().results == ["The user answered: sqlite"])


async def test_it_is_not_offered_where_nobody_can_answer(home, model):
    assert "not available" in (await home.results(QUESTION))[0] and "ask_user" not in model.last().tools
