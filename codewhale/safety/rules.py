"""Allow and deny rules. Deny wins, and casts the wider net."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from codewhale.config.settings import Permissions, parse_rule
from codewhale.safety.commands import Parsed, disguises

READERS = ("read", "grep", "glob")
WRITERS = ("write", "edit")


class RuleSet:
    def __init__(self, rules: Iterable[str], any_case: bool = False) -> None:
        self._rules = {rule: parse_rule(rule) for rule in rules}
        self._fold: Callable[[str], str] = str.lower if any_case else str

    def add(self, rule: str) -> None:
        self._rules[rule] = parse_rule(rule)

    def for_tool(self, tool: str) -> str | None:
        """The rule that covers every call of this tool. `mcp__docs` covers all of that server's."""
        for rule, (name, pattern) in self._rules.items():
            if not pattern and (fnmatchcase(tool, name) or tool.startswith(f"{name}__")):
                return rule
        return None

    def patterns(self, *tools: str) -> list[tuple[str, str]]:
        return [(rule, pattern) for rule, (name, pattern) in self._rules.items() if pattern and name in tools]

    def for_path(self, tools: tuple[str, ...], path: Path | str, root: Path) -> str | None:
        """Patterns are as in .gitignore, from the repository's root, or absolute."""
        for rule, pattern in self.patterns(*tools):
            pattern, subject = os.path.expanduser(pattern), str(path)
            if not pattern.startswith("/"):
                subject = subject.removeprefix(f"{root}/")
                if subject.startswith("/") and self._fold is str:  # an allow rule stays inside
                    continue
            if _path_pattern(self._fold(pattern))(self._fold(subject)):
                return rule
        return None

    def for_words(self, words: list[str]) -> str | None:
        line = shlex.join(words)
        for rule, pattern in self.patterns("shell"):
            pattern = re.sub(r":\*$", " *", pattern)  # as Claude Code writes it
            if fnmatchcase(line, pattern) or line == pattern.removesuffix(" *") or words == _split(pattern):
                return rule
        return None

    def for_url(self, url: str, host: str) -> str | None:
        for rule, pattern in self.patterns("fetch"):
            if fnmatchcase(url, pattern) if "://" in pattern else fnmatchcase(host, pattern.lower()):
                return rule
        return None


class Rules:
    def __init__(self, permissions: Permissions) -> None:
        self.allow = RuleSet(permissions.allow)
        self.deny = RuleSet(permissions.deny, any_case=True)  # macOS opens .ENV as .env

    def denies_command(self, parsed: Parsed) -> str | None:
        if not self.deny.patterns("shell"):
            return None
        return next(filter(None, map(self.deny.for_words, disguises(parsed))), None)


def rule_for_words(words: list[str]) -> str:
    return f"shell({glob.escape(shlex.join(words))})"


def rule_for_path(tool: str, path: Path, root: Path) -> str:
    inside = f"./{path.relative_to(root)}" if path.is_relative_to(root) else str(path)
    return "{}({})".format(tool, re.sub(r"[][*?\\]", r"\\\g<0>", inside))


def _split(pattern: str) -> list[str] | None:
    try:
        return shlex.split(pattern)
    except ValueError:
        return None


@cache
def _path_pattern(pattern: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines([re.sub(r"^\./", "/", pattern)]).match_file
