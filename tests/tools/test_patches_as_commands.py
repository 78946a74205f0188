"""Codex's other ways to send a patch: as a command, in a folder, and as bare text."""

import json

import pytest

from tests.support.calls import sh
from tests.support.patches import patch_text

LINES = ("*** Update File: old", "*** Move to: new", " *** Add File: kept", "-a", "+it's $HOME")
TEXT = patch_text(*LINES)
HEREDOC = f"apply_patch <<'EOF'\n{TEXT}\nEOF"


@pytest.mark.parametrize(
    "call",
    [
        ("shell", {"command": ["apply_patch", TEXT], "workdir": "my pkg/sub"}),
        ("shell", {"command": json.dumps(["apply_patch", TEXT]), "workdir": "my pkg/sub/"}),
        (
            "shell",
            {
                "command": ["bash", "-lc", HEREDOC],
                "workdir": "my pkg/sub",
                "with_escalated_permissions": False,
            },
        ),
        ("exec_command", {"cmd": f"cd sub && {HEREDOC}\n", "workdir": "my pkg"}),
        sh(f"cd 'my pkg/sub' && {HEREDOC}"),
        ("apply_patch", TEXT.replace(": old", ": my pkg/sub/old").replace(": new", ": my pkg/sub/new")),
    ],
)
async def test_it_is_applied_in_its_folder(home, call):
    for name in ("old", "my pkg/sub/old"):
        home.put(name, "*** Add File: kept\na\n")
    await home.results(call)
    assert home.text("my pkg/sub/new") == "*** Add File: kept\nit's $HOME\n"
    assert home.has("old") and not home.has("my pkg/sub/old")


async def test_rules_judge_the_files_in_that_folder(home):
    home.settings('[permissions]\ndeny = ["edit(pkg/new)"]')
    home.put("pkg/old", "*** Add File: kept\na\n")
    (said,) = await home.results(sh(HEREDOC, cwd=str(home.repo / "pkg")))
    assert "the rule edit(pkg/new)" in said and home.has("pkg/old")
