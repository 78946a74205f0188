"""Patches in Codex's format: reading one, and applying its hunks to a text."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import field

from codewhale.core.data import mutable
from codewhale.core.errors import ToolError
from codewhale.core.text import clip, one_line

MAX_FILES = 500

_HEADER = re.compile(r"\s?\*\*\* (Add|Update|Delete) File: *(\S.*?)\s*")
_MOVE = re.compile(r"\*\*\* Move to: *(\S.*?)\s*")
_PATH_IN_HEADER = re.compile(
    r"^([^\S \n]?\*\*\* (?:(?:Add|Update|Delete) File|Move to):) *(\S.*)", re.MULTILINE
)
# The line numbers of a unified diff count only where a hunk has nothing else to place it by.
_ANCHOR = re.compile(r"@@(?: -(?P<line>\d{1,9})[\d,]* \+[\d,]+ @@.*)?(?P<text>.*)")
# Models often copy typographic quotes, dashes and spaces as their plain forms.
_PLAIN_FORMS = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014\u2212\u00a0", "''\"\"----- ")
_LIKENESSES: tuple[Callable[[str], str], ...] = (  # the strictest first
    str,
    str.rstrip,
    str.strip,
    lambda line: line.translate(_PLAIN_FORMS).strip(),
)


@mutable
class Hunk:
    anchors: list[str] = field(default_factory=list)  # lines that come before it in the file
    lines: list[str] = field(default_factory=list)  # each begins with a space, a minus or a plus
    is_at_end: bool = False
    line_number: int | None = None


@mutable
class FilePatch:
    action: str  # Add, Update or Delete
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def added_text(self) -> str:
        return "".join(f"{line[1:]}\n" for hunk in self.hunks for line in hunk.lines)


def read_patch(text: str) -> list[FilePatch]:
    lines = text.replace("\r\n", "\n").strip().split("\n")
    if len(lines) < 2 or (lines[0].strip(), lines[-1].strip()) != ("*** Begin Patch", "*** End Patch"):
        raise ToolError("A patch begins with the line `*** Begin Patch`, and ends with `*** End Patch`.")
    files: list[FilePatch] = []
    for number, line in enumerate(lines[1:-1], 2):
        # Inside a hunk, a header after a space is a line of the file.
        if (header := _HEADER.fullmatch(line)) and not (files and line.startswith(" ")):
            files.append(FilePatch(header[1], header[2]))
        elif not (files and _take_line(files[-1], line)) and line.strip():
            raise ToolError(
                f"Line {number} of the patch cannot be read: {one_line(line)!r}. After `*** Add File: PATH` each line "
                "begins with +, and after `*** Update File: PATH` with @@, a space, - or +."
            )
    if not 0 < len(files) <= MAX_FILES:
        raise ToolError(f"A patch has 1 to {MAX_FILES} files, and this one has {len(files)}.")
    for file in files:
        for hunk in file.hunks:
            while hunk.lines[-1:] == [""]:  # Bare empty lines at its end only set it off from what follows.
                hunk.lines.pop()
        file.hunks = [hunk for hunk in file.hunks if hunk.lines]
        if file.action == "Update" and not file.hunks and not file.move_to:
            raise ToolError(f"The patch has no change for {file.path}.")
    return files


def paths_in(text: str) -> list[str]:
    """All that a patch would touch. One that cannot be read touches none."""
    try:
        files = read_patch(text)
    except ToolError:
        return []
    return list(dict.fromkeys(path for file in files for path in (file.path, file.move_to) if path))


def in_folder(text: str, folder: str) -> str:
    """The same patch, with its relative paths taken to start in that folder."""

    def moved(header: re.Match[str]) -> str:
        return f"{header[1]} {posixpath.join(folder, header[2])}"

    # A patch's first header may have a space before it. Any later line that has one is a line of a file.
    return _PATH_IN_HEADER.sub(moved, re.sub(r"\A(\s*\*\*\* Begin Patch\s*\n) ", r"\1", text))


def patched(text: str, hunks: list[Hunk]) -> str:
    """Each hunk applies at the first place that fits after the hunk before it."""
    lines = text.removesuffix("\n").split("\n") if text else []
    result: list[str] = []
    done = 0
    earlier_anchors: list[str] = []
    for hunk in hunks:
        start = _place_of(hunk, lines, done, earlier_anchors)
        earlier_anchors = hunk.anchors or earlier_anchors
        result += lines[done:start]
        done = start
        for line in hunk.lines:
            if line.startswith("+"):
                result.append(line[1:])
                continue
            if not line.startswith("-"):
                result.append(lines[done])
            done += 1
    result += lines[done:]
    has_last_ending = not text or text.endswith("\n")
    return "\n".join(result) + ("\n" if result and has_last_ending else "")


def _take_line(file: FilePatch, line: str) -> bool:
    """Whether the line has a meaning here."""
    if file.action == "Delete" or (file.action == "Add" and line[:1] not in ("+", "")):
        return False
    if not file.hunks and (move := _MOVE.fullmatch(line)):
        file.move_to = move[1]
        return True
    anchor = _ANCHOR.fullmatch(line)
    if not file.hunks or (anchor and file.hunks[-1].lines):
        file.hunks.append(Hunk())
    if anchor:
        if anchor["line"]:
            file.hunks[-1].line_number = int(anchor["line"])
        if anchor["text"].strip():
            file.hunks[-1].anchors.append(anchor["text"].removeprefix(" "))
    elif line.rstrip() == "*** End of File":
        file.hunks[-1].is_at_end = True
    elif line[:1] in (" ", "-", "+", ""):
        file.hunks[-1].lines.append(line)
    else:
        return False
    return True


def _place_of(hunk: Hunk, lines: list[str], start: int, earlier_anchors: list[str]) -> int:
    old = [line[1:] for line in hunk.lines if not line.startswith("+")]
    for anchor in hunk.anchors:
        try:
            start = _find([anchor], lines, start)
        except ToolError:
            # Two hunks in one class or function both name it, and the first has gone past that line.
            if not old or anchor not in earlier_anchors:
                raise
    if not old and hunk.line_number is not None and not hunk.is_at_end:
        return min(max(start, hunk.line_number), len(lines))
    if not old:
        return start + 1 if hunk.anchors and not hunk.is_at_end else len(lines)
    return _find(old, lines, max(start, len(lines) - len(old)) if hunk.is_at_end else start)


def _find(wanted: list[str], lines: list[str], start: int) -> int:
    for likeness in _LIKENESSES:
        first, whole = likeness(wanted[0]), list(map(likeness, wanted))
        for at in range(start, len(lines) - len(wanted) + 1):
            if likeness(lines[at]) == first and all(
                likeness(lines[at + offset]) == line for offset, line in enumerate(whole)
            ):
                return at
    where = f" after line {start}" if start else ""
    raise ToolError(f"these lines were not found{where}:\n" + clip("\n".join(wanted), 1500))
