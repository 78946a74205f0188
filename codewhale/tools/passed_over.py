"""What a search did not look at, and how the model can get at it."""

import os
from dataclasses import field
from pathlib import Path

from codewhale.core.data import mutable
from codewhale.core.text import count, names_in_short
from codewhale.safety.rights import Rights

MAX_NAMED = 5


@mutable
class PassedOver:
    links: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)
    large: list[str] = field(default_factory=list)
    closed: int = 0  # by rules, or as credentials
    has_shortened_lines: bool = False

    def notes(self, rights: Rights, place: Path, found_nothing: bool) -> list[str]:
        """What every search passes over is named only when it may be why nothing was found."""

        def named(paths: list[str]) -> str:
            return names_in_short([rights.show(Path(path)) for path in paths], MAX_NAMED)

        notes = []
        if self.has_shortened_lines:
            notes.append("long lines are shortened; read has them whole")
        # What a link within the place leads to has been searched under its own name.
        if links := [
            link
            for link in self.links
            if found_nothing or not Path(os.path.realpath(link)).is_relative_to(place)
        ]:
            notes.append(f"links were not followed; give one as path: {named(links)}")
        if self.large:
            notes.append(f"only the start was searched of {named(self.large)}; shell can search all")
        if found_nothing and self.ignored:
            shallowest_first = sorted(self.ignored, key=lambda path: (path.rstrip("/").count(os.sep), path))
            notes.append(
                f"not searched because of .gitignore, unless given as path: {named(shallowest_first)}"
            )
        if found_nothing and self.binary:
            notes.append(f"binary files were not searched: {named(self.binary)}")
        if found_nothing and self.closed:
            notes.append(
                f"the user's rules or credentials kept {count(self.closed, 'file')} out of the search"
            )
        return [f"[{note}]" for note in notes]
