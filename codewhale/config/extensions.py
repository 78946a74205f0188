"""Instructions, skills, roles and commands: Markdown files that the user or the project provides."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from codewhale.config.definitions import as_name, check_inside, markdown_files, read_definition
from codewhale.config.files import read_text, validate
from codewhale.config.hooks import UserHook
from codewhale.config.loading import Config
from codewhale.config.paths import config_folder
from codewhale.config.report import Report
from codewhale.config.roles import RoleFile, load_roles
from codewhale.core.errors import UsageError
from codewhale.core.messages import Frozen

MAX_INSTRUCTION_BYTES = 200_000


class Definition(Frozen):
    """A skill or a command."""

    path: Path
    name: str
    description: str = ""
    body: str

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
    report: Report
    instructions: dict[Path, str] = field(default_factory=dict)
    skills: dict[str, Definition] = field(default_factory=dict)
    roles: dict[str, RoleFile] = field(default_factory=dict)
    commands: dict[str, Definition] = field(default_factory=dict)

    def hooks_of_roles(self) -> list[UserHook]:
        return [hook for role in self.roles.values() for hook in role.hooks]


def load_extensions(config: Config) -> Extensions:
    """Later places win: the project's over the user's, and ours over `.claude`."""
    report, root, folder, home = config.new_report(), config.root, config.folder, Path.home()
    found = Extensions(report, roles=load_roles(config, report))
    downward = [place for place in (*reversed(folder.parents), folder) if place.is_relative_to(root)]
    for place in (config_folder(), *downward):
        if path := _find_file(place, "AGENTS.md") or _find_file(place, "CLAUDE.md"):
            try:
                check_inside(path, report)
                found.instructions[path] = read_text(path, MAX_INSTRUCTION_BYTES).strip()
            except UsageError as error:
                report.add(path, "broken", str(error))

    skill_homes = (home / ".claude", home / ".agents", config_folder(), root / ".claude", root / ".agents")
    homes = (home / ".claude", home / ".codewhale", config_folder(), root / ".claude", root / ".codewhale")
    for table, paths in (
        (
            found.skills,
            markdown_files((place / "skills" for place in skill_homes), "*/[sS][kK][iI][lL][lL].[mM][dD]"),
        ),
        (found.commands, markdown_files(place / "commands" for place in homes)),
    ):
        for path in paths:
            try:
                definition = _read(path, report, is_skill=table is found.skills)
                table[definition.name] = definition
            except UsageError as error:
                report.add(path, "broken", str(error))
    return found


def _find_file(folder: Path, name: str) -> Path | None:
    """The file of this name, in whatever letter case."""
    pattern = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in name)
    return min(folder.glob(pattern), default=None)


def _read(path: Path, report: Report, is_skill: bool) -> Definition:
    fields, body = read_definition(path, report)
    name = as_name(fields.get("name", path.parent.name if is_skill else path.stem))
    definition = validate(Definition, fields | {"path": path, "name": name, "body": body}, path)
    if is_skill and not definition.description:
        raise UsageError(f"{path}: a skill needs a description in its front matter.")
    return definition
