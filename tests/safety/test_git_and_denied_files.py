"""Git never takes the sandbox's mask over a denied file for a change, and never gets at the file itself."""

import subprocess

import pytest

from codewhale.config.paths import data_folder
from tests.support.calls import sh, spawn
from tests.support.sandboxes import under

pytestmark = under("bubblewrap")
COMMIT = sh("git add -A && git commit -qm Done")


@pytest.fixture(autouse=True)
def repository(home):
    home.settings('[permissions]\ndeny = ["read(.env*)", "read(secrets)"]\nallow = ["shell"]')
    for name in ("f", ".env.example", "secrets/prod.enc", "secrets/deep er/run"):
        home.put(name, "committed\n")
    (home.repo / "secrets/deep er/run").chmod(0o755)
    (home.repo / "secrets/link").symlink_to("prod.enc")
    home.put("secrets/.gitkeep", "")
    home.commit()
    home.put("f", "changed\n")


def last_commit(home, *where):
    return home.git(*where, "show", "--name-status", "--format=").splitlines()


@pytest.mark.parametrize(
    "line",
    [
        "git add -A && git commit -qm Done",
        "git commit -qam Done",
        "git stash -qu && git stash pop -q >/dev/null && git commit -qam Done",
    ],
)
async def test_a_commit_records_nothing_of_denied_files(home, kind, line):
    private = [".env", "a b/.env [x]", ".env.example", "secrets/prod.enc", "secrets/new"]
    for name in private:
        home.put(name, "CANARY\n")
    exclude = home.text(".git/info/exclude")
    assert await home.results(sh(line), mode="edit") == ["(no output)"]
    assert last_commit(home) == ["M\tf"] and {home.text(name) for name in private} == {"CANARY\n"}
    assert " M .env.example" in home.git("status", "-s") and home.text(".git/info/exclude") == exclude
    assert not list(data_folder().rglob("stand-ins-*"))


async def test_such_a_command_reads_only_what_the_index_holds(home, kind):
    for name in (".env", ".env.example", "secrets/prod.enc", "secrets/new"):
        home.put(name, "CANARY\n")
    (home.repo / ".git/info/exclude").unlink()
    (home.repo / ".git/info/exclude").symlink_to("../../.env")
    line = "git add f; cat .env* secrets/* .git/info/exclude; echo x > secrets/prod.enc"
    (result,) = await home.results(sh(line), mode="edit")
    assert "CANARY" not in result and "committed" in result and "Read-only" in result


async def test_a_filter_does_not_change_a_denied_file_and_reading_the_index_runs_nothing(home, kind):
    home.git("config", "filter.crypt.clean", "tr a-z n-za-m")
    home.put(".gitattributes", "*.enc filter=crypt")
    home.put("secrets/prod.enc", "plain words\n")
    home.commit()
    home.put("f", "again\n")
    home.git("config", "core.fsmonitor", "touch monitored; false")
    await home.results(sh("git -c core.fsmonitor=false commit -qam Done"), mode="edit")
    assert not home.has("monitored") and last_commit(home) == ["M\tf"]


async def test_a_denied_file_whose_content_is_not_in_the_index_is_not_committed_empty(home, kind):
    home.put("secrets/new", "CANARY\n")
    home.git("add", "-N", "secrets/new")
    (result,) = await home.results(COMMIT, mode="edit")
    assert "exit code" in result and "Done" not in home.git("log")


async def test_a_conflict_in_a_denied_file_is_not_resolved_by_the_mask(home, kind):
    home.put("secrets/prod.enc", "one\n")
    home.git("stash", "-q")
    home.put("secrets/prod.enc", "two\n")
    home.commit()
    subprocess.run(["git", "stash", "pop"], cwd=home.repo, capture_output=True)
    (result,) = await home.results(COMMIT, mode="edit")
    assert "exit code" in result and "UU secrets/prod.enc" in home.git("status", "-s")


async def test_a_hard_reset_works_once_git_has_looked_at_the_stand_ins(home, kind):
    (result,) = await home.results(sh("git status -s && git reset -q --hard"), mode="edit")
    assert result.strip() == "M f" and home.git("status", "-s") == ""


async def test_a_submodule_keeps_its_denied_files(home, kind):
    home.git("clone", "-q", ".", "../library")
    home.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", "../library", "lib")
    home.put("lib/f", "changed\n")
    await home.results(sh("git -C lib commit -qam Done"), mode="edit")
    assert last_commit(home, "-C", "lib") == ["M\tf"]


async def test_a_worktree_keeps_its_denied_files(home, model, kind):
    model.plan(
        "kid", [sh("echo kid > f && git add -A && git commit -qm Kids && git show --name-status --format=")]
    )
    await home.results(spawn("kid", worktree=True), mode="edit")
    assert model.last("kid").results == ["M\tf"]
