"""The paths that decide what runs with the user's rights: git's data, our own settings, and other agents'."""

import os
from collections.abc import Iterable
from pathlib import Path

from codewhale.config import paths
from codewhale.config.others import places as others
from codewhale.safety import git_folders
from codewhale.safety.sandbox.places import config_home

SETTINGS_NAMES = (".codewhale", paths.PROJECT_FILE, paths.MCP_FILE, *others.PROJECT_NAMES)
GUARDED_NAMES = (".git", *SETTINGS_NAMES)
_MAX_LINKS = 40  # as many as the kernel follows


def guarded_paths(root: Path, folders: Iterable[Path] = ()) -> list[Path]:
    """As they are spelled, so some are links. They count from `root`, and from any further `folders`."""
    ends = {root, *folders}
    # Other agents' settings are read in every folder on the way down, too.
    places = ends.union(*(others.downward(root, folder) for folder in ends))
    found = [folder / name for folder in places for name in GUARDED_NAMES]
    found += [folder / ".git" for folder in git_folders.submodules(root)]
    found += git_folders.config_files(root, config_home())
    found += [paths.config_folder(), paths.config_file(), paths.keys_file()]
    found += others.deciding_paths(list(places))
    if folder := git_folders.git_folder(root):
        found.append(folder)
    return [path for path in found if os.path.lexists(path)]


def has_guarded_name(path: Path) -> bool:
    return any(part.lower() in GUARDED_NAMES for part in path.parts)  # macOS opens .GIT as .git


def links_on_the_way(path: Path) -> list[Path]:
    """Every link that opening this path goes through. Replacing any of them would lead it elsewhere."""
    if os.path.realpath(path) == str(path):
        return []
    links: list[Path] = []
    waiting = [path]
    while waiting and len(links) < _MAX_LINKS:
        name = waiting.pop()
        for part in filter(Path.is_symlink, (name, *name.parents)):
            if (link := Path(os.path.realpath(part.parent), part.name)) not in links:
                links.append(link)
                waiting.append(link.parent / os.readlink(link))
    return links
