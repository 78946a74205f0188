import shutil
from pathlib import Path

import pytest

from codewhale.core.errors import UsageError
from codewhale.session.pruning import prune
from codewhale.session.saved import summaries
from tests.support.calls import control, edit, sh, spawn, write
from tests.support.home import ask, enter

LINES = "one\n2\n3\n4\n5\nsix\n"


@pytest.fixture(autouse=True)
def committed(home):
    home.put("f", LINES)
    home.commit()


async def worked(session, model, *calls, later=()):
    """The worktree of a child that has made these calls, and makes `later` ones on a followup."""
    model.plan("root", [spawn("kid", worktree=True)])
    model.plan("kid", list(calls), "Done.", list(later) or "Nothing more.")
    await ask(session)
    return Path(session.tree.resolve("kid").spec.worktree.path)


async def merge(session):
    return (await enter(session, "/merge kid")).text


def users_git(home):
    refs = [line for line in home.git("for-each-ref").splitlines() if "refs/heads/codewhale/" not in line]
    return (home.repo / ".git/index").read_bytes(), home.git("stash", "list"), refs


def pruned(home):
    (summary,) = summaries(home.repo)
    return prune(summary, even_resumable=False) is None


async def test_work_starts_from_head_and_merges_into_a_dirty_checkout_leaving_git_alone(home, model):
    home.git("checkout", "-qb", "feature")
    home.put("feature", "")
    home.commit()
    home.put("f", "stashed")
    home.git("stash", "-q")
    home.put("f", LINES.replace("six", "staged"))
    home.git("add", "f")
    before = users_git(home)
    async with home.session() as session:
        new = sh(r"printf 'a\0b\r\n' > 'new é'; chmod +x 'new é'; rm feature")
        path = await worked(session, model, edit("f", "one", "1"), new)
        assert "Uncommitted changes" in model.last().results[0] and "six" in (path / "f").read_text()
        assert "+1\n" in (await enter(session, "/diff kid")).text and home.has("feature")
        assert "Merged 3 files" in await merge(session)
        assert "Nothing to merge" in await merge(session)
    assert home.text("f") == "1\n2\n3\n4\n5\nstaged\n" and not home.has("feature")
    assert (home.repo / "new é").read_bytes() == b"a\0b\r\n" and (home.repo / "new é").stat().st_mode & 0o100
    assert users_git(home) == before


async def test_a_conflict_changes_no_file(home, model):
    async with home.session() as session:
        await worked(session, model, edit("f", "one", "theirs"), write("new"))
        home.put("f", "ours")
        with pytest.raises(UsageError, match=r"conflicts with .* in f\."):
            await merge(session)
    assert home.text("f") == "ours" and not home.has("new") and not pruned(home)


@pytest.mark.parametrize(
    ("later", "text", "has_new"),
    [(edit("f", "first", "second"), "second", True), (sh("rm new"), "first", False)],
)
async def test_a_second_merge_brings_what_a_successor_changed_or_took_back(home, model, later, text, has_new):
    async with home.session() as session:
        await worked(session, model, edit("f", "one", "first"), write("new"), later=[later])
        await merge(session)
    async with home.session(resume=True) as session:
        await ask(session, "more", "kid")
        await merge(session)
    assert (home.text("f"), home.has("new")) == (LINES.replace("one", text), has_new)


async def test_a_merge_can_be_undone_and_made_again(home, model):
    async with home.session() as session:
        await worked(session, model, edit("f", "one", "1"), write("new"))
        await merge(session)
        await enter(session, "/undo")
        assert home.git("status", "--porcelain") == ""
        assert "Merged 2 files" in await merge(session)


async def test_a_worktree_that_has_gone_comes_back_from_its_branch(home, model):
    commit = sh("git -c user.name=a -c user.email=a@example.com commit -qam work")
    async with home.session() as session:
        path = await worked(
            session, model, edit("f", "one", "1"), commit, write("new"), later=[write("later")]
        )
        await merge(session)
        shutil.rmtree(path)
        assert "+1\n" in (await enter(session, "/diff kid")).text
        await ask(session, "more", "kid")
        assert (path / "later").exists() and not home.has("later")
        await merge(session)
    assert home.has("new") and home.has("later")


async def test_a_successor_never_falls_back_to_the_main_checkout(home, model):
    async with home.session() as session:
        shutil.rmtree(await worked(session, model, write("new"), later=[write("later")]))
        home.git("update-ref", "-d", f"refs/heads/{session.tree.resolve('kid').spec.worktree.branch}")
        with pytest.raises(UsageError, match="cannot be made again"):
            await ask(session, "more", "kid")
    assert not home.has("later")


@pytest.mark.parametrize(("name", "said"), [("new", "Merged 1 file"), ("codewhale.toml", "needs approval")])
async def test_a_parent_merges_with_its_own_rights(home, model, name, said):
    async with home.session() as session:
        await worked(session, model, write(name, "# note"))
        await session.set_mode("edit")
        model.first = [[control("merge", "kid")]]
        await ask(session, "merge it")
    assert said in model.last().results[-1] and home.has(name) == (name == "new")


async def test_pruning_spares_untracked_work_until_it_is_merged(home, model):
    async with home.session() as session:
        path = await worked(session, model, write("new"))
    assert "unmerged work" in home.cli("sessions", "--prune", "0").stdout and (path / "new").exists()
    async with home.session(resume=True) as session:
        await merge(session)
    assert pruned(home) and not path.exists()
    assert home.git("branch") == "* main\n" and home.git("worktree", "list").count("\n") == 1


async def test_pruning_keeps_on_the_branch_what_was_merged_and_then_overwritten(home, model):
    async with home.session() as session:
        await worked(session, model, write("f", "theirs"))
        await merge(session)
    home.put("f", "ours")
    assert pruned(home)
    assert home.git("show", f"{session.tree.resolve('kid').spec.worktree.branch}:f") == "theirs"


async def test_a_worktree_needs_a_repository(home):
    shutil.rmtree(home.repo / ".git")
    assert "needs a git repository" in (await home.results(spawn("kid", worktree=True)))[0]
