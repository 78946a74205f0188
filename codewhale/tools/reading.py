"""What a model is shown of a path: for `read`, and for a file that the user attaches."""

import base64
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from codewhale.core.changes import content_hash
from codewhale.core.errors import ToolError
from codewhale.core.messages import Image
from codewhale.core.text import clean, count, nearest, size
from codewhale.safety.rights import Rights
from codewhale.workspace.file_states import MAX_EDITED_BYTES

DEFAULT_LINES = 2000
MAX_LINE = 2000
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, which is Anthropic's limit
# By content: a provider refuses a whole conversation over one image that is not what its name says.
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.S
)


@dataclass(frozen=True)
class Reading:
    text: str
    summary: str  # what it is, for the user
    image: Image | None = None
    seen: str | None = None  # the hash of a text file


def read_path(
    rights: Rights, path: Path, name: str, room: int, first: int = 1, most: int = DEFAULT_LINES
) -> Reading:
    """It blocks. `path` has been cleared for reading, `name` is what it was called, and `room` is in bytes."""
    if path.is_dir():
        entries = [entry for entry in sorted(path.iterdir()) if not rights.hidden(entry)]
        listing = "\n".join(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)
        return Reading(listing or "(empty folder)", f"a list of {count(len(entries), 'name')}")
    if not path.exists():
        beside = [
            entry.name for entry in itertools.islice(path.parent.glob("*"), 2000) if not rights.hidden(entry)
        ]
        raise ToolError(f"There is no file {name}.{nearest(path.name, beside)}")
    if not path.is_file():
        raise ToolError(f"{name} is not a regular file.")
    with path.open("rb") as raw:
        start = raw.read(8192)
    signature = _IMAGE.match(start)
    length, kind = path.stat().st_size, signature and signature.lastgroup
    if kind and length <= MAX_IMAGE_BYTES:
        image = Image(media_type=f"image/{kind}", data=base64.b64encode(path.read_bytes()).decode())
        return Reading(f"The image {name} ({length:,} bytes).", "an image", image)
    if kind or b"\0" in start:
        what = "an image too large to show" if kind else "binary or UTF-16"
        raise ToolError(f"{name} is {what} ({length:,} bytes), so it is not shown.")
    # The hash comes before the text: should the file change in between, a later write is refused, not let through.
    seen = content_hash(path.read_bytes()) if length <= MAX_EDITED_BYTES else None
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:  # as `edit` sees it
        text, summary = _page(file, first, most, room)
    return Reading(text, summary, seen=seen)


def _page(file: TextIO, first: int, most: int, room: int) -> tuple[str, str]:
    """The numbered lines, and how many they are in words."""
    shown: list[str] = []
    number = 0
    for number, line in enumerate(_lines(file), 1):
        if number >= first:
            room -= size(line) + 8
            if shown and (len(shown) == most or room < 0):
                text = "\n".join([*shown, f"[The file goes on: read from offset {number}.]"])
                return text, f"only its first {count(len(shown), 'line')}"
            shown.append(f"{number}\t{line}")
    if not shown:
        return f"(The file has only {count(number, 'line')}.)" if number else "(empty file)", "empty"
    return "\n".join(shown), count(len(shown), "line")


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        skipped, rest = 0, line
        while rest and not rest.endswith("\n"):
            skipped += len((rest := file.readline(1 << 20)).rstrip("\n"))
        yield clean(line.rstrip("\n")) + (f"… [{skipped:,} more characters]" if skipped else "")
