"""A child's question, in a session that has no terminal."""

from tests.support.calls import spawn
from tests.support.home import until

QUESTION = ("ask_user", {"question": "Which store?", "options": ["sqlite", "postgres"]})


def test_it_outlives_a_crash_and_a_line_for_the_root_does_not_answer_it(home, model):
    def waiting():
        return [request for status in home.ps() for request in status["requests"]]

    model.plan("root", [spawn("kid", type="scout")])
    model.plan("kid", [QUESTION])
    home.cli("exec", "--detach", "go")
    (first,) = until(waiting)
    (owner,) = home.owners()
    owner.kill()
    until(lambda: not waiting())
    home.cli("exec", "--detach", "--continue")
    (again,) = until(waiting)
    home.cli("send", "for the root")
    until(lambda: "for the root" in model.last().told)
    assert "Nothing was answered" in home.cli("send", f"/answer {first['id']} 1", code=2).stderr
    assert again["agent"] == "kid" and waiting() == [again]
    home.cli("send", f"/answer {again['id']} 2")
    until(lambda: model.last("kid").results == ["The user answered: postgres"])
