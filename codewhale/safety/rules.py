"""Allow, ask and deny rules. Deny wins over ask, and ask over allow. Both cast a wider net than allow."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from codewhale.config.settings import parse_rule
from codewhale.safety.commands import Wildcard, spelled
from codewhale.safety.patterns import alternatives, compiled

READERS = ("read", "grep", "glob")
WRITERS = ("write", "edit")


class RuleSet:
    def __init__(self, rules: Iterable[str], restricts: bool = False) -> None:
        self._rules = {rule: parse_rule(rule) for rule in rules}
        self._restricts = restricts

    def for_tool(self, tool: str) -> str | None:
        """The rule that covers every call of this tool. `mcp__docs` covers all of that server's."""
        for rule, (name, pattern) in self._rules.items():
            if not pattern and (fnmatchcase(tool, name) or tool.startswith(f"{name}__")):
                return rule
        return None

    def patterns(self, *tools: str) -> list[tuple[str, str]]:
        return [(rule, pattern) for rule, (name, pattern) in self._rules.items() if pattern and name in tools]

    def for_path(self, tools: tuple[str, ...], path: Path | str, root: Path) -> str | None:
        return self.path_test(tools, root)(str(path))

    def path_test(self, tools: tuple[str, ...], root: Path) -> Callable[[str], str | None]:
        """From a path to the rule that covers it. Patterns are as in .gitignore, from `root`, or absolute."""
        fold = str.lower if self._restricts else str  # macOS opens .ENV as .env
        patterns = [(rule, os.path.expanduser(pattern)) for rule, pattern in self.patterns(*tools)]
        tests = [
            (rule, pattern.startswith("/"), _path_pattern(fold(pattern)).match) for rule, pattern in patterns
        ]
        prefix = os.path.join(root, "")

        def covers(path: str) -> str | None:
            inside = path.startswith(prefix)
            for rule, absolute, matches in tests:
                start = len(prefix) if inside and not absolute else 1
                if (inside or absolute or self._restricts) and matches(fold(path[start:])):
                    return rule
            return None

        return covers

    def for_words(self, words: list[str]) -> str | None:
        lines = [spelled(words)]
        if self._restricts:
            lines.append(" ".join(words))
        literal = self._restricts or not any(isinstance(word, Wildcard) for word in words)
        for rule, pattern in self.patterns("shell"):
            pattern = re.sub(r":\*$", " *", pattern)  # as Claude Code writes it
            forms = (pattern, pattern.removesuffix(" *"))
            if any(fnmatchcase(line, form) for line in lines for form in forms) or (
                literal and words == _split(pattern)
            ):
                return rule
        return None

    def for_url(self, url: str, host: str) -> str | None:
        """A `*` in the host never reaches into the path."""
        parts, host = urlsplit(url), host.rstrip(".")
        origin = f"{parts.scheme}://{host}{f':{parts.port}' if parts.port else ''}"
        path = re.sub("/+", "/", unquote(parts.path)).removeprefix("/")
        if parts.query:
            path += f"?{parts.query}"
        for rule, pattern in self.patterns("fetch"):
            if whole := re.fullmatch(r"(.*?://[^/]*)(?:/(.*))?", pattern):
                stays_below = self._restricts or ".." not in path.split("/")
                if (
                    fnmatchcase(origin, whole[1].lower())
                    and fnmatchcase(path, whole[2] or "*")
                    and stays_below
                ):
                    return rule
            elif any(fnmatchcase(name, pattern.lower()) for name in (host, origin.partition("://")[2])):
                return rule
        return None


def rule_for_words(words: list[str]) -> str:
    return f"shell({glob.escape(spelled(words))})"


def rule_for_path(tool: str, path: Path, root: Path) -> str:
    inside = f"./{path.relative_to(root)}" if path.is_relative_to(root) else str(path)
    return "{}({})".format(tool, re.sub(r"[][*?{\\]", r"\\\g<0>", inside))


def _split(pattern: str) -> list[str] | None:
    try:
        return shlex.split(pattern)
    except ValueError:
        return None


@cache
def _path_pattern(pattern: str) -> re.Pattern[str]:
    return compiled(alternatives(re.sub(r"^\./", "/", pattern)))
