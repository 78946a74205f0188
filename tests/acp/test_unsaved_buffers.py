"""Files that the user has changed in the editor and has not saved."""

import os
from pathlib import Path

import acp
from acp import schema

from tests.acp.test_editor import Editor, begin, connected, say
from tests.support.calls import edit, read, write


class BufferEditor(Editor):
    """A buffer that is a list gives one text after another. `on_question` is what the user does before answering."""

    def __init__(self, buffers, *answers, on_question=lambda: None):
        super().__init__(*answers)
        self.buffers, self.asked_for, self._on_question = buffers, [], on_question

    async def read_text_file(self, session_id, path, **_):
        self.last_request = (session_id, path)
        self.asked_for.append(name := Path(path).name)
        if name not in self.buffers:
            raise acp.RequestError.resource_not_found(path)
        buffer = self.buffers[name]
        return schema.ReadTextFileResponse(content=buffer.pop(0) if isinstance(buffer, list) else buffer)

    async def request_permission(self, **question):
        self._on_question()
        return await super().request_permission(**question)


def put_long_ago(home, name, content):
    os.utime(home.put(name, content), (1, 1))


async def results(home, model, editor, *calls, mode="edit", offers=True):
    model.plan("root", *[[call] for call in calls])
    async with connected(editor, fs=schema.FileSystemCapabilities(read_text_file=offers)) as agent:
        session_id = await begin(agent, home)
        await agent.set_session_mode(session_id=session_id, mode_id=mode)
        await say(agent, session_id, "go")
    return model.last().results


async def test_the_agent_reads_what_the_user_sees_unless_a_rule_forbids_it(home, model):
    home.settings('[permissions]\ndeny = ["read(denied)"]\nask = ["read(asks)"]')
    for name in ("open", "closed", "denied", "asks"):
        put_long_ago(home, name, "saved\n")
    editor = BufferEditor(dict.fromkeys(["open", "new", "denied", "asks"], "saved\ntyped\n"), "reject_once")
    calls = read("open", offset=2), read("new"), read("closed"), read("denied"), read("asks")
    opened, new, closed, *refused = await results(home, model, editor, *calls)
    assert opened.startswith("2\ttyped\n[This is the text in the user's editor") and "typed" in new
    assert closed == "1\tsaved" and all(result.startswith("denied") for result in refused)
    assert editor.asked_for == ["open", "new", "closed"]


async def test_a_buffer_is_asked_for_under_the_editors_name_for_the_folder(home, model):
    (link := home.folder / "link").symlink_to(home.repo)
    model.plan("root", [read("f")])
    editor = BufferEditor({"f": "typed"})
    async with connected(editor, fs=schema.FileSystemCapabilities(read_text_file=True)) as agent:
        await say(agent, session_id := (await agent.new_session(cwd=str(link))).session_id, "go")
    assert editor.last_request == (session_id, str(link / "f"))


async def test_an_editor_that_offers_no_buffers_is_not_asked(home, model):
    put_long_ago(home, "f", "saved\n")
    assert await results(home, model, BufferEditor({"f": "typed\n"}), read("f"), offers=False) == ["1\tsaved"]


async def test_a_write_waits_until_the_user_has_saved_and_keeps_the_files_line_endings(home, model):
    put_long_ago(home, "f", "one\r\n")
    editor = BufferEditor(
        {"f": "one\ntyped\n"}, "allow_once", on_question=lambda: home.put("f", "one\r\ntyped\r\n")
    )
    await results(home, model, editor, read("f"), write("f", "ONE\ntyped\n"))
    assert (home.repo / "f").read_bytes() == b"ONE\r\ntyped\r\n"
    assert "once you have saved" in editor.questions[0].title


async def test_nothing_is_changed_while_a_buffer_is_unsaved_even_in_full_mode(home, model):
    put_long_ago(home, "f", "one\non disk only\n")
    patch = "*** Begin Patch\n*** Add File: other\n+x\n*** Delete File: f\n*** End Patch"
    editor = BufferEditor({"f": "one\ntyped\n", "new": "typed"}, "allow_once", "allow_once", "reject_once")
    calls = edit("f", "one", "ONE"), ("apply_patch", {"input": patch}), write("new")
    for result in await results(home, model, editor, *calls, mode="full"):
        assert "editor has unsaved changes" in result
    assert home.text("f") == "one\non disk only\n" and not home.has("other") and not home.has("new")


async def test_what_is_typed_while_an_approval_waits_stops_the_edit(home, model):
    put_long_ago(home, "f", "one\n")
    buffers = {"f": "one\n"}
    editor = BufferEditor(buffers, "allow_once", on_question=lambda: buffers.update(f="one\ntyped\n"))
    (result,) = await results(home, model, editor, edit("f", "one", "ONE"), mode="ask")
    assert "unsaved changes" in result and home.text("f") == "one\n"


async def test_an_editor_that_lags_or_hides_line_endings_has_nothing_unsaved(home, model):
    put_long_ago(home, "f", b"\xef\xbb\xbfone\r\ntwo\r\n")
    put_long_ago(home, "latin", b"caf\xe9 one\n")
    editor = BufferEditor({"f": "one\ntwo", "latin": "café one\n", "built": ["old\n", "new\n"]})

    def build(_):
        home.put("built", "new\n")
        return [read("built")]

    model.first = [build]
    calls = None, edit("f", "one", "ONE"), edit("f", "two", "TWO"), read("f"), edit("latin", "one", "ONE")
    built, _, _, shown, _ = await results(home, model, editor, *calls)
    assert (built, shown) == ("1\tnew", "1\tONE\n2\tTWO") and not editor.questions
    assert (home.repo / "f").read_bytes() == b"\xef\xbb\xbfONE\r\nTWO\r\n"
    assert (home.repo / "latin").read_bytes() == b"caf\xe9 ONE\n"
