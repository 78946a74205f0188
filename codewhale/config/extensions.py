"""Instructions, skills, roles and commands: Markdown files that the user or the project provides."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from codewhale.config.files import read_text, validate
from codewhale.config.paths import config_folder
from codewhale.core.errors import UsageError
from codewhale.core.messages import Frozen
from codewhale.core.spellings import tool_name

MAX_INSTRUCTION_BYTES = 200_000
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)


def _tool_names(value: Any) -> Any:
    names = value.split(",") if isinstance(value, str) else value
    return [tool_name(str(name)) for name in names if str(name).strip()] if isinstance(names, list) else names


class Definition(Frozen):
    """A skill, a role or a command."""

    path: Path
    name: str
    description: str = ""
    body: str
    model: str | None = None
    tools: Annotated[tuple[str, ...] | None, BeforeValidator(_tool_names)] = None
    disallowed_tools: Annotated[tuple[str, ...], BeforeValidator(_tool_names)] = ()

    def expand(self, arguments: str) -> str:
        """A command's prompt, with `$ARGUMENTS` and `$1` to `$9` filled in."""
        try:
            words = shlex.split(arguments)
        except ValueError:
            words = arguments.split()
        values = {"ARGUMENTS": arguments, **{str(place): word for place, word in enumerate(words, 1)}}
        prompt, used = re.subn(r"\$(ARGUMENTS|[1-9])\b", lambda match: values.get(match[1], ""), self.body)
        return prompt if used else f"{prompt}\n\n{arguments}".strip()


@dataclass
class Extensions:
    instructions: dict[Path, str] = field(default_factory=dict)
    skills: dict[str, Definition] = field(default_factory=dict)
    roles: dict[str, Definition] = field(default_factory=dict)
    commands: dict[str, Definition] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def load_extensions(root: Path, folder: Path) -> Extensions:
    """Later places win: the project's over the user's, and ours over `.claude`."""
    found, home = Extensions(), Path.home()
    downward = [place for place in (*reversed(folder.parents), folder) if place.is_relative_to(root)]
    for place in (config_folder(), *downward):
        if path := _find_file(place, "AGENTS.md") or _find_file(place, "CLAUDE.md"):
            try:
                _check_inside(path, place, root)
                found.instructions[path] = read_text(path, MAX_INSTRUCTION_BYTES).strip()
            except UsageError as error:
                found.problems.append(f"Skipped: {error}")

    skill_homes = (home / ".claude", home / ".agents", config_folder(), root / ".claude", root / ".agents")
    homes = (home / ".claude", home / ".codewhale", config_folder(), root / ".claude", root / ".codewhale")
    for table, places, name, pattern in (
        (found.skills, skill_homes, "skills", "*/*.[mM][dD]"),
        (found.roles, homes, "agents", "**/*.[mM][dD]"),
        (found.commands, homes, "commands", "**/*.[mM][dD]"),
    ):
        for place, path in _files(places, name, pattern):
            try:
                _check_inside(path, place, root)
                definition = _read_definition(path, is_skill=table is found.skills)
                table[definition.name] = definition
            except UsageError as error:
                found.problems.append(f"Skipped: {error}")
    return found


def _find_file(folder: Path, name: str) -> Path | None:
    """The file of this name, in whatever letter case."""
    pattern = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in name)
    return min(folder.glob(pattern), default=None)


def _files(places: tuple[Path, ...], name: str, pattern: str) -> Iterator[tuple[Path, Path]]:
    for place in dict.fromkeys(places):
        for path in sorted((place / name).glob(pattern)):
            if name != "skills" or path.name.upper() == "SKILL.MD":
                yield place, path


def _check_inside(path: Path, place: Path, root: Path) -> None:
    """A cloned repository must not link its way to the user's private files."""
    if place.is_relative_to(root) and root != Path.home() and not path.resolve().is_relative_to(root):
        raise UsageError(f"{path} links outside the repository.")


def _read_definition(path: Path, is_skill: bool) -> Definition:
    text, fields = read_text(path), {}
    if match := _FRONT_MATTER.match(text):
        text, fields = text[match.end() :], _front_matter(match[1], path)
    elif text.lstrip().startswith("---"):
        raise UsageError(f"{path}: the front matter has no closing `---`.")
    name = str(fields.get("name", path.parent.name if is_skill else path.stem))
    fields |= {"path": path, "name": "-".join(name.lower().split()), "body": text.strip()}
    fields.setdefault("disallowed_tools", fields.get("disallowedtools", ()))
    definition = validate(Definition, fields, path)
    if is_skill and not definition.description:
        raise UsageError(f"{path}: a skill needs a description in its front matter.")
    return definition


def _front_matter(text: str, path: Path) -> dict[str, Any]:
    import yaml

    # Descriptions often hold an unquoted ": ", which other agents accept and YAML does not.
    text = re.sub(
        r"^(description|argument-hint):[ \t]+(?![\"'>|])(?=\S)", r"\1: >-\n ", text, flags=re.MULTILINE
    )
    try:
        fields = yaml.safe_load(text) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path}: the front matter is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise UsageError(f"{path}: the front matter must be `key: value` lines.")
    return {str(key).lower(): value for key, value in fields.items() if value is not None}
