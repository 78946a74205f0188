import os

import pytest

from tests.support.calls import edit, read, sh, spawn, write
from tests.support.home import ask, eventually, idle


async def test_read_numbers_and_pages(home):
    home.put("f", "\ufeff" + "".join(f"line {n}\r\n" for n in range(1, 6)))
    home.put("wide", "x" * 50_000 + "\nnext")
    first, last, past, wide = await home.results(
        read("f", limit=2), read("f", offset=5), read("f", offset=9), read("wide")
    )
    assert first == "1\tline 1\n2\tline 2\n[The file goes on: read from offset 3.]"
    assert (last, past) == ("5\tline 5", "(The file has only 5 lines.)")
    assert wide.endswith("x… [48,000 more characters: read with offset 1, column 2001]\n2\tnext")


async def test_read_says_what_it_cannot_show(home):
    home.put("blob", b"a\0b")
    home.put("pointer.png", "version 1")
    home.put("picture", b"\x89PNG\r\n\x1a\n\0")
    os.mkfifo(home.repo / "pipe")
    with home.put("huge", "text\n" * 2000).open("r+b") as huge:
        huge.truncate(1 << 33)
    expected = {
        "blob": "binary",
        "pointer.png": "1\tversion 1",
        "picture": "The image",
        "pipe": "not a regular file",
        "huge": "read from offset 2",
        "blop": "Did you mean 'blob'",
    }
    results = await home.results(*(read(name, limit=1) for name in expected))
    for words, result in zip(expected.values(), results, strict=True):
        assert words in result


@pytest.mark.parametrize("encoding", ["cp1252", "shift_jis", "gbk"])
async def test_what_read_shows_of_a_legacy_file_can_be_edited(home, model, encoding):
    comment = "é€ à" if encoding == "cp1252" else "薔薇 蜘蛛 鰯"
    path = home.put("f", f"x = 1 # {comment}\r\n".encode(encoding))

    def quoting(asked):
        line = asked.results[0].removeprefix("1\t")
        return [edit("f", line, line.replace("1", "2", 1))]

    model.plan("root", [read("f")], quoting)
    await home.work()
    assert path.read_bytes() == f"x = 2 # {comment}\r\n".encode(encoding)


@pytest.mark.parametrize("link", [os.symlink, os.link])
async def test_changes_keep_the_mode_and_links(home, link):
    real = home.put("real", "one\n")
    real.chmod(0o751)
    os.utime(real, (1, 1))
    link(real, home.repo / "link")
    await home.results(read("link"), write("link", "two\nlong\n"), edit("link", "long\n", ""))
    assert (home.text("real"), real.stat().st_mode & 0o777) == ("two\n", 0o751)
    assert real.samefile(home.repo / "link") and real.stat().st_mtime > 1
    assert sorted(os.listdir(home.repo)) == ["link", "real"]


async def test_write_refuses_what_changed_since_it_was_read(home):
    home.put("f", "one\n")
    results = await home.results(
        read("f"),
        sh("echo two >> f"),
        write("f"),
        edit("f", "one", "1"),
        write("f"),
        read("f"),
        write("f", "new"),
    )
    assert ["changed since" in each for each in results] == [False, False, True, False, True, False, False]
    assert home.text("f") == "new"


async def test_agents_editing_one_file_under_two_names_lose_no_update(home, model):
    names = [f"k{letter}" for letter in "abcdefgh"]
    os.link(home.put("f0", "\n".join(names)), home.repo / "f1")
    model.plan("root", [spawn(name) for name in names])
    for number, name in enumerate(names):
        model.plan(name, [edit(f"f{number % 2}", name, name.upper())])
    await home.work()
    assert home.text("f0") == "\n".join(names).upper()


async def test_an_approval_is_void_if_the_path_has_come_to_lead_elsewhere(home, model):
    (home.folder / "elsewhere").mkdir()
    model.plan("root", [write("sub/f")])
    async with home.session("ask", interactive=True) as session:
        await session.manager.followup("root", "go")
        (approval,) = await eventually(lambda: session.approvals.pending)
        (home.repo / "sub").symlink_to(home.folder / "elsewhere")
        await session.allow(approval.id)
        await idle(session)
    assert "another file" in model.last().results[0] and not home.has("sub/f")


async def test_each_agent_has_its_own_todo_list(home, model):
    items = [{"text": "Look", "status": "done"}, {"text": "Mend", "status": "doing"}]
    model.plan("root", [("todo", {"items": items}), spawn("kid")])
    model.plan("kid", [("todo", {"items": []})])
    async with home.session() as session:
        await ask(session)
    assert (model.last().results[0], model.last("kid").results) == ("1 of 2 done.", ["0 of 0 done."])


@pytest.mark.parametrize("mode", ["edit", "full"])
async def test_a_nul_in_a_path_or_a_command_is_refused_by_name(home, mode):
    calls = [
        read("a\0b"),
        write("a\0b", "text"),
        edit("a\0b", "old", "new"),
        ("glob", {"pattern": "*", "path": "a\0b"}),
        ("grep", {"pattern": "x", "path": "a\0b"}),
        ("apply_patch", {"input": "*** Begin Patch\n*** Add File: a\0b\n+text\n*** End Patch"}),
        ("shell", {"command": "touch ran", "cwd": "a\0b"}),
        sh("touch ran; echo a\0b"),
    ]
    results = await home.results(*calls, mode=mode)
    assert [result for result in results if "NUL character" not in result] == []
    assert not (home.repo / "ran").exists()
