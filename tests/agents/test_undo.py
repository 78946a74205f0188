from tests.support.calls import edit, sh, spawn, write
from tests.support.home import ask, enter
from tests.support.project import turn


async def undo(session, record=None):
    return (await enter(session, f"/undo {record.id}" if record else "/undo")).text


async def redo(session):
    return (await enter(session, "/redo")).text


async def test_turns_are_undone_and_redone_byte_for_byte_even_after_a_restart(home, model):
    original = b"\xef\xbb\xbfcaf\xe9\r\none"
    path = home.put("f", original)
    async with home.session() as session:
        await turn(session, model, edit("f", "one", "two"), edit("f", "two", "three"), write("new"))
        await turn(session, model, edit("f", "three", "four"))
    async with home.session(resume=True) as session:
        assert "-four" in (await enter(session, "/undo", confirm=False)).document.text
        for step, word in (
            (undo, b"three"),
            (undo, b"one"),
            (undo, b"one"),
            (redo, b"three"),
            (redo, b"four"),
        ):
            await step(session)
            assert (path.read_bytes(), home.has("new")) == (original.replace(b"one", word), word != b"one")
        await ask(session)
    assert "The user undid changes to" in model.last().told


async def test_files_that_changed_since_are_skipped_and_named(home, model):
    async with home.session() as session:
        await turn(session, model, *map(write, ("kept", "early", "late", "linked")), sh("touch by-shell"))
        home.put("early", "the user's")
        (home.repo / "linked").unlink()
        (home.repo / "linked").symlink_to(home.put("target", "x"))
        said = await undo(session)
    assert said == "Undid the changes to 3 files. Skipped, as changed since: early, linked."
    assert sorted(path.name for path in home.repo.iterdir()) == ["early", "linked", "target"]


async def test_a_child_is_undone_with_its_descendants_and_nobody_else(home, model):
    model.plan("root", [write("roots"), spawn("kid"), spawn("other")])
    model.plan("kid", [write("kids"), spawn("grandkid")])
    model.plan("grandkid", [write("grandkids")])
    model.plan("other", [write("others")])
    async with home.session() as session:
        await ask(session)
        await undo(session, session.tree.resolve("kid"))
        assert sorted(path.name for path in home.repo.iterdir()) == ["others", "roots"]
        await undo(session)
    assert list(home.repo.iterdir()) == []


async def test_a_redo_that_is_wholly_skipped_does_not_block_the_next(home, model):
    async with home.session() as session:
        await turn(session, model, write("a"))
        await turn(session, model, write("b"))
        await undo(session)
        await undo(session)
        home.put("a", "the user's")
        assert "Skipped" in await redo(session)
    assert (home.text("a"), home.text("b")) == ("the user's", "x")
