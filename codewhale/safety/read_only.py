"""Which commands only read, judged by their arguments as well as their names."""

import re

_ALWAYS = {
    "basename", "cat", "cd", "cmp", "column", "comm", "cut", "df", "diff", "dirname", "du", "echo", "egrep",
    "false", "fgrep", "fold", "grep", "head", "id", "jq", "ls", "md5sum", "nl", "od", "paste", "pwd", "readlink",
    "realpath", "rev", "seq", "sha1sum", "sha256sum", "sleep", "stat", "tac", "tail", "tr", "true", "uname",
    "wc", "which", "whoami",
}  # fmt: skip
# The arguments with which a reader writes a file or runs a program. Long options may be abbreviated.
_UNLESS = {
    "find": r"-(delete|exec|execdir|ok|okdir|fls|fprint.*)",
    "rg": r"--(pre|hostname-bin|search-zip).*|-[^-]*z.*",
    "sort": r"--(o|co|te).*|-[^-]*[oT].*",
    "tree": r"-[^-]*[oR].*",
    "file": r"--(co|p|un).*|-[^-]*[CpzZ].*",
    "date": r"[^+-].*|--s.*|-[^-]*s.*",
    "printf": r"-v.*",
}
_GIT_READERS = {
    "blame", "cat-file", "describe", "diff", "grep", "log", "ls-files", "ls-tree", "merge-base", "rev-list",
    "rev-parse", "shortlog", "show", "show-ref", "status",
}  # fmt: skip
_GIT_UNSAFE = r"--(ou|ext|textc|op|filters).*|-[^-]*O.*"
_GIT_LISTINGS = {
    "branch": {"-a", "-r", "-v", "-vv", "--all", "--list", "--remotes", "--show-current"},
    "tag": {"-l", "--list"},
    "remote": {"-v"},
}
_GIT_TREE_WIDE = {"checkout", "clean", "pull", "rebase", "reset", "restore", "stash", "switch"}


def is_read_only(words: list[str]) -> bool:
    name, *arguments = words or [""]
    if name in _UNLESS:
        return not any(re.fullmatch(_UNLESS[name], each, re.DOTALL) for each in arguments)
    if name == "sed":
        printing = arguments[:1] == ["-n"] and re.fullmatch(r"([\d$,]+p;?)+", "".join(arguments[1:2]))
        return bool(printing) and not any(each.startswith("-") for each in arguments[2:])
    if name == "uniq":  # a second file is its output
        return all(re.fullmatch("-[cdui]+", each) for each in arguments)
    return _git_reads(arguments) if name == "git" else name in _ALWAYS


def _git_reads(arguments: list[str]) -> bool:
    verb, *rest = arguments[arguments[:1] == ["--no-pager"] :] or [""]
    if verb in _GIT_LISTINGS:
        return set(rest) <= _GIT_LISTINGS[verb]
    if verb in ("stash", "worktree"):
        return rest == ["list"]
    return verb in _GIT_READERS and not any(re.fullmatch(_GIT_UNSAFE, each, re.DOTALL) for each in rest)


def sweeps_the_tree(words: list[str]) -> bool:
    """Whether it is a git command that can take away other agents' uncommitted work."""
    return words[:1] == ["git"] and not _GIT_TREE_WIDE.isdisjoint(words[1:6]) and not is_read_only(words)
