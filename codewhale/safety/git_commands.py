"""What a git command needs beyond the workspace, judged by its verb. A wrong guess fails in the sandbox."""

from enum import IntEnum

from codewhale.safety.commands import after_git_options
from codewhale.safety.read_only import is_read_only


class GitUse(IntEnum):
    NONE = 0
    WRITES = 1  # it writes to .git
    REMOTE = 2  # it does that too, and needs the user's network and credentials


# Setting config fails in the sandbox whatever the answer, so it is no use asking about it.
_LEAVES_GIT_ALONE = {
    "", "archive", "blame", "cat-file", "check-attr", "check-ignore", "cherry", "clean", "clone", "config",
    "count-objects", "describe", "diff", "diff-files", "diff-index", "diff-tree", "for-each-ref", "format-patch",
    "grep", "help", "init", "log", "ls-files", "ls-remote", "ls-tree", "merge-base", "name-rev", "range-diff",
    "remote", "rev-list", "rev-parse", "shortlog", "show", "show-branch", "show-ref", "status", "var", "version",
}  # fmt: skip
# With one of these words first, or with none where "" is listed, the verb only lists.
_LISTS_WITH = {
    "branch": {"", "-a", "-r", "-v", "-vv", "-l", "--all", "--list", "--remotes", "--show-current", "--contains",
               "--merged", "--no-merged", "--sort", "--format"},
    "lfs": {"ls-files", "status"},
    "reflog": {"", "show"},
    "stash": {"list", "show"},
    "submodule": {"", "status"},
    "tag": {"", "-l", "-n", "--list", "--contains", "--points-at", "--sort"},
    "worktree": {"list"},
}  # fmt: skip
_TREE_WIDE = {"checkout", "clean", "pull", "rebase", "reset", "restore", "stash", "switch"}


def git_use(words: list[str]) -> GitUse:
    if words[:1] != ["git"]:
        return GitUse.NONE
    verb, *arguments = after_git_options(words[1:]) or [""]
    first = arguments[0].partition("=")[0] if arguments else ""
    if verb in _LEAVES_GIT_ALONE or first in _LISTS_WITH.get(verb, ()) or first == "--help":
        return GitUse.NONE
    if verb == "apply" and {"--index", "--cached", "--3way", "-3"}.isdisjoint(arguments):
        return GitUse.NONE
    return GitUse.REMOTE if verb in ("fetch", "pull", "push") else GitUse.WRITES


def sweeps_the_tree(words: list[str]) -> bool:
    """Whether it is a git command that can take away other agents' uncommitted work."""
    verb = after_git_options(words[1:])[:1]
    return words[:1] == ["git"] and not _TREE_WIDE.isdisjoint(verb) and not is_read_only(words)
