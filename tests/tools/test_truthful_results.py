"""Whatever a result leaves out, it says so, and how to get it."""

import re
from pathlib import Path

import pytest

from codewhale.core.terminal_text import as_shown
from tests.support.calls import read, sh, spawn


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("10%\r20%\r100%\ndone\n", "100%\ndone\n"),
        ("downloading\r\x1b[Kok\n", "ok\n"),
        ("abcdef\rXY", "XYcdef"),
        ("work |\b/\b-\bdone", "work done"),
        ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "a 2\nb 2\n"),
        ("\x1b[31m\x1b[Kred\x1b[m\r\n\x1b]0;title\x07plain ", "red\r\nplain "),
    ],
)
def test_output_is_as_a_terminal_would_show_it(output, shown):
    assert as_shown(output) == shown


async def test_a_progress_bar_costs_one_line_and_hides_no_other(home):
    bar = r"seq 40000 | sed 's/.*/step &/' | tr '\n' '\r'; echo"
    (said,) = await home.results(sh(f"{bar}; echo warning; {bar}"))
    *lines, note = said.split("\n")
    assert lines == ["step 40000", "warning", "step 40000"]
    assert b"step 17\r" in Path(re.search(r"read (.*)]", note)[1]).read_bytes()


@pytest.mark.parametrize("letter", ["x", "語", "🐋"])
async def test_following_the_hints_gives_all_of_a_long_line(home, model, letter):
    line, pieces = "".join(f"{number}{letter * 9}" for number in range(6000)), []
    home.settings(window=1_000_000)
    home.put("long.txt", f"first\n{line}\nlast\n")

    def go_on(asked):
        text, _, hint = re.search(r"(?m)^2\t(.*)", asked.results[-1])[1].partition("… [")
        pieces.append(text)
        return (
            [read("long.txt", offset=2, column=int(re.search(r"column (\d+)", hint)[1]))] if hint else "done"
        )

    model.plan("root", [read("long.txt")], then=go_on)
    await home.work()
    assert "".join(pieces) == line


async def test_a_search_names_what_it_passed_over(home, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/a.txt").write_text("needle\n")
    (home.repo / "linked").symlink_to(tmp_path / "shared")
    for name, text in {
        ".gitignore": "build/\n",
        "build/b.txt": "needle",
        "c.bin": "\0needle",
        "d.txt": "hay",
    }.items():
        home.put(name, text)
    nothing, through_link, hay = await home.results(
        ("grep", {"pattern": "needle"}),
        ("grep", {"pattern": "needle", "path": "linked"}),
        ("grep", {"pattern": "hay"}),
    )
    link_note = "[links were not followed; give one as path: linked]"
    assert nothing.split("\n") == [
        "No matches.",
        link_note,
        "[not searched because of .gitignore, unless given as path: build]",
        "[binary files were not searched: c.bin]",
    ]
    assert through_link.endswith("a.txt:1:needle") and hay == f"d.txt:1:hay\n{link_note}"


async def test_lines_around_matches_are_given_once_and_a_folder_is_read_in_pages(home):
    home.put("a", "1\nx\n3\nx\nx\n6\n7\n")
    home.put("b", "")
    assert await home.results(
        ("grep", {"pattern": "x", "context": 1}), read(".", limit=1), read(".", offset=2)
    ) == [
        "1-1\na:2:x\n3-3\na:4:x\na:5:x\n6-6",
        "a\n[The folder has 2 names: read from offset 2.]",
        "b",
    ]


async def test_an_edit_says_where_it_landed_and_matches_far_apart_are_set_apart(home):
    home.put("a", "".join(f"line {number}.\n" for number in range(1, 31)))
    edits = [{"old_string": "line 2.", "new_string": "x\ny"}, {"old_string": "line 20.", "new_string": "x"}]
    assert await home.results(
        ("edit", {"path": "a", "edits": edits}), ("grep", {"pattern": "x", "context": 1})
    ) == ["Changed a (+3 −2) at line 2, 21.", "1-line 1.\na:2:x\n3-y\n--\n20-line 19.\na:21:x\n22-line 21."]


def test_the_model_hears_of_the_projects_python_and_that_nobody_can_approve(home, model):
    home.put(".venv/bin/python", "")
    model.plan("root", [read("gone"), spawn("kid", type="scout")])
    progress = home.cli("exec", "--mode", "edit", "go").stderr
    assert "Run Python as .venv/bin/python" in model.last().system
    assert "whatever would ask is denied" in model.last().system
    assert "can only read" in model.last("kid").system and "can only read" not in model.last().system
    assert "✗ read gone: " in progress
