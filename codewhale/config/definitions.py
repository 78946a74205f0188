"""Markdown files with front matter, as skills, roles and commands are written."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from codewhale.config.files import MAX_FILE_BYTES, read_text
from codewhale.config.report import Report
from codewhale.core.errors import UsageError
from codewhale.core.messages import Json

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_YAML_WORDS = ("true", "false", "yes", "no", "on", "off", "null")


def markdown_files(folders: Iterable[Path], pattern: str = "**/*.[mM][dD]") -> Iterator[Path]:
    for folder in dict.fromkeys(folders):
        yield from sorted(folder.glob(pattern))


def read_definition(path: Path, report: Report, limit: int = MAX_FILE_BYTES) -> tuple[Json, str]:
    """The front matter, with its keys in lower case, and the text below it."""
    check_inside(path, report)
    text = read_text(path, limit)
    if match := _FRONT_MATTER.match(text):
        return _front_matter(match[1], path), text[match.end() :].strip()
    if text.lstrip().startswith("---"):
        raise UsageError(f"{path}: the front matter has no closing `---`.")
    return {}, text.strip()


def check_inside(path: Path, report: Report) -> None:
    """A cloned repository must not link its way to the user's private files."""
    if report.is_projects(path) and not path.resolve().is_relative_to(report.root):
        raise UsageError(f"{path} links outside the repository.")


def as_name(text: object) -> str:
    return "-".join(str(text).lower().split())


def _plain_lines(text: str) -> Json | None:
    """Most front matter is lines of `key: some words`. Reading those here spares the start the YAML parser."""
    fields = {}
    for line in filter(str.strip, text.split("\n")):
        if not (match := re.fullmatch(r"([A-Za-z][\w-]*): +([A-Za-z].*?) *", line)):
            return None
        key, value = match[1].lower(), match[2]
        is_special = value.lower() in _YAML_WORDS or ":" in value or "#" in value or "\t" in value
        if is_special and key not in ("description", "argument-hint"):
            return None
        fields[key] = value
    return fields


def _front_matter(text: str, path: Path) -> Json:
    if plain := _plain_lines(text):
        return plain
    import yaml

    # Descriptions often hold an unquoted ": ", which other agents accept and YAML does not.
    text = re.sub(
        r"^(description|argument-hint):[ \t]+(?![\"'>|])(?=\S)",
        r"\1: >-\n ",
        text,
        flags=re.MULTILINE | re.IGNORECASE,
    )
    # So is a pattern of paths that begins with a star, which YAML takes for an alias.
    text = re.sub(r"(?im)^(paths:[ \t]+|[ \t]*-[ \t]+)(\*[*./][^'\n]*?)[ \t]*$", r"\1'\2'", text)
    try:
        fields = yaml.safe_load(text) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path}: the front matter is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise UsageError(f"{path}: the front matter must be `key: value` lines.")
    return {str(key).lower(): value for key, value in fields.items() if value is not None}
