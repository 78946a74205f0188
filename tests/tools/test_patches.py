"""Several changes at once, all or none: `apply_patch`, and `edit` with `edits`."""

import difflib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codewhale.core.patches import patched, read_patch
from tests.support.calls import edit, read, sh, spawn, write
from tests.support.home import ask, enter, eventually


def patch(*lines):
    return "apply_patch", {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}


EVERY_KIND = patch(
    *("*** Add File: new/a.txt", "+hello", "*** Delete File: gone.txt"),
    *("*** Update File: old.sh", "*** Move to: moved.sh", "@@ second()", "-  same", "+  changed"),
)
OLD = b"\xef\xbb\xbffirst()\r\n  same\r\nsecond()\r\n  same\r\nend"


def files(home):
    return {path.name: path.read_bytes() for path in home.repo.rglob("*") if path.is_file()}


async def test_a_patch_is_one_approval_and_one_undo_and_keeps_every_other_byte(home, model):
    home.put("gone.txt", "bye\n")
    home.put("old.sh", OLD).chmod(0o755)
    before = files(home)
    model.plan("root", [EVERY_KIND])
    async with home.session("ask", interactive=True) as session:
        await session.manager.followup("root", "go")
        (request,) = await eventually(lambda: session.approvals.pending)
        assert (
            request.title == "delete gone.txt, old.sh and edit new/a.txt, moved.sh"
            and "-bye" in request.detail
        )
        await session.allow(request.id)
        await ask(session, "")
        assert files(home) == {
            "a.txt": b"hello\n",
            "moved.sh": OLD.replace(b"same\r\nend", b"changed\r\nend"),
        }
        assert (home.repo / "moved.sh").stat().st_mode & 0o111
        await enter(session, "/undo")
    assert files(home) == before


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["*** Update File: a.txt", "-other", "+x"], "were not found:\nother"),
        (["*** Update File: missing.txt", "+x"], "no such file"),
        (["*** Add File: a.txt", "+x"], "you have not read it"),
        (["*** Update File: b.txt", "*** Move to: a.txt"], "you have not read it"),
        (["*** Update File: b.txt", "*** Move to: denied.txt"], "the rule edit(denied.txt)"),
        (["*** Delete File: link"], "is a link"),
        (["*** Add File: a.txt/below", "+x"], "is not a folder"),
        (["*** Update File: a.txt", "no sign"], "Line 5 of the patch"),
        (["*** Add File: hooked.txt", "+x"], "blocked by a hook"),
    ],
)
async def test_one_bad_part_leaves_every_file_as_it_was(home, lines, why):
    hook = """[[hooks]]\nevent = "before_tool"\ntools = ["edit"]\ncommand = "! grep -q 'path...hooked' || exit 2"\n"""
    home.settings(hook + '[permissions]\ndeny = ["edit(denied.txt)"]')
    home.put("b.txt", "b\n")
    (home.repo / "link").symlink_to(home.put("a.txt", "a\n"))
    before = files(home)
    (said,) = await home.results(patch("*** Add File: new.txt", "+x", *lines))
    assert why in said and files(home) == before


async def test_it_takes_the_place_of_edit_for_models_trained_on_it_and_roles_hold(home, model):
    text = patch("*** Add File: made.txt", "+x")[1]["input"]
    model.plan(
        "root", [spawn("kid", type="verifier", model="local/gpt-5.2"), spawn("twin", model="local/gpt-5.2")]
    )
    model.plan("kid", [patch("*** Add File: kid.txt", "+x")])
    model.plan("twin", [sh(f"apply_patch <<'EOF'\n{text}\nEOF"), edit("made.txt", "x", "y")])
    await home.work()
    offered = [{"edit", "apply_patch"} & set(model.last(job).tools) for job in ("root", "kid", "twin")]
    assert offered == [{"edit"}, set(), {"apply_patch"}] and files(home) == {"made.txt": b"y\n"}


LINES = st.lists(
    st.sampled_from(["a", " b", "", "@@ c", "*** End Patch", "*** Add File: d", "-e"]), max_size=8
)


@given(LINES, LINES)
def test_a_patch_made_from_two_texts_turns_one_into_the_other(old, new):
    if hunk := list(difflib.unified_diff(old, new, n=9, lineterm=""))[2:]:
        (file,) = read_patch(patch("*** Update File: a", *hunk)[1]["input"])
        assert patched("".join(f"{line}\n" for line in old), file.hunks) == "".join(
            f"{line}\n" for line in new
        )


async def test_several_edits_apply_in_order_or_not_at_all(home):
    home.put("a.txt", "one two\r\n")
    edits = [{"old_string": "one", "new_string": "1"}, {"oldString": "1 two", "newString": "1 2"}]
    failed, _ = await home.results(
        ("edit", {"path": "a.txt", "edits": [*edits, edits[0]]}),
        ("MultiEdit", {"file_path": "a.txt", "edits": json.dumps(edits)}),
    )
    assert "number 3 of 3 failed" in failed and files(home) == {"a.txt": b"1 2\r\n"}


async def test_write_replaces_only_what_the_agent_has_read_or_made(home):
    home.put("theirs", "precious")
    refused, kept, *_ = await home.results(
        write("theirs"), read("theirs"), write("theirs", "new"), write("own", "1"), write("own", "2")
    )
    assert "you have not read it" in refused and "precious" in kept
    assert files(home) == {"theirs": b"new", "own": b"2"}


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.py", "def f(a):\n    return '\\d'\n", "):", ")"),
        ("a.JSON", '{"a": 1}', "1", "1,"),
        ("a.toml", 'a = "b"\n', 'b"', "b"),
        ("a.yml", "a: [1]\nb: ${{ x }}\n", "]", ""),
        ("a.js", "function f() { return <a/>; }\n", "; }", ";"),
        ("a.ts", "const a: number = f(1);\n", "1)", "1"),
        ("a.go", "package a\nfunc f() {}\n", "{}", "{"),
        ("a.rs", "fn f() { g(); }\n", "g()", "g("),
    ],
)
async def test_only_the_edit_that_breaks_the_syntax_is_told_so(home, name, text, old, new):
    home.put(name, b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    results = await home.results(
        read(name), write(name, text + "\n"), edit(name, old, new), write(name, text.replace(old, new))
    )
    assert ["syntax error" in said for said in results] == [False, False, True, False], results
