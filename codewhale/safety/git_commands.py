"""What a git command needs beyond the workspace, judged by its verb. A wrong guess fails in the sandbox."""

import re
from enum import Enum

from codewhale.safety.commands import after_git_options
from codewhale.safety.read_only import is_read_only


class GitUse(Enum):
    WRITES = "it writes to .git"
    REMOTE = "it needs .git, and the user's network and credentials"
    SETTINGS = "it writes to .git, and also to the settings there that every sandbox keeps closed"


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

_BRANCH_SETTINGS = re.compile(r"-[fqv]*[mMcCu].*|--(move|copy|set-upstream-to|unset-upstream)(=.*)?")
_SETTINGS_WITH = {
    "submodule": {"absorbgitdirs", "add", "deinit", "init", "set-branch", "set-url", "sync", "update"},
    "worktree": {"add", "lock", "move", "prune", "remove", "repair", "unlock"},
}


def git_uses(parts: list[list[str]]) -> frozenset[GitUse]:
    """All of them, since a push must not hide the commit beside it."""
    return frozenset(filter(None, map(_git_use, parts)))


def _git_use(words: list[str]) -> GitUse | None:
    if words[:1] != ["git"]:
        return None
    verb, *arguments = after_git_options(words[1:]) or [""]
    first = arguments[0].partition("=")[0] if arguments else ""
    if _changes_settings(verb, arguments):
        return GitUse.SETTINGS
    if verb in _LEAVES_GIT_ALONE or first in _LISTS_WITH.get(verb, ()) or first == "--help":
        return None
    if verb == "apply" and {"--index", "--cached", "--3way", "-3"}.isdisjoint(arguments):
        return None
    return GitUse.REMOTE if verb in ("fetch", "pull", "push") else GitUse.WRITES


def _changes_settings(verb: str, arguments: list[str]) -> bool:
    if "--help" in arguments:
        return False
    if verb == "branch":
        return any(map(_BRANCH_SETTINGS.fullmatch, arguments))
    action = next((word for word in arguments if not word.startswith("-")), "")
    return action in _SETTINGS_WITH.get(verb, ())


def sweeps_the_tree(words: list[str]) -> bool:
    """Whether it is a git command that can take away other agents' uncommitted work."""
    verb = after_git_options(words[1:])[:1]
    return words[:1] == ["git"] and not _TREE_WIDE.isdisjoint(verb) and not is_read_only(words)
