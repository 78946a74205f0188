"""What a paste becomes in the composer: itself, a label that stands for it, or the mention of an image."""

import os
import re
import shlex
from contextlib import suppress
from urllib.parse import unquote

from codewhale.core.mentions import mention_of
from codewhale.core.text import count, printable

LARGE_CHARACTERS = 2000
LARGE_LINES = 15

_LABEL = re.compile(r"\[pasted #\d+: [^]]+]")
_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class Pastes:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}  # by label

    def folded(self, text: str) -> str:
        if len(text) < LARGE_CHARACTERS and text.count("\n") < LARGE_LINES and printable(text) == text:
            return text
        label = f"[pasted #{len(self._texts) + 1}: {count(len(text.splitlines()), 'line')}]"
        self._texts[label] = text
        return label

    def unfolded(self, text: str) -> str:
        return _LABEL.sub(lambda label: self._texts.get(label[0], label[0]), text)

    def label_over(self, line: str, column: int) -> tuple[int, int] | None:
        """Where the label begins and ends that the character in this column belongs to."""
        spans = (label.span() for label in _LABEL.finditer(line) if label[0] in self._texts)
        return next(((start, end) for start, end in spans if start <= column < end), None)


def image_mention(pasted: str) -> str | None:
    """A terminal pastes a dropped file as its path: plain, quoted for a shell, or as a file:// address."""
    pasted = pasted.strip()
    if len(pasted) > 4096 or not pasted.strip("'\"").lower().endswith(_IMAGE_ENDINGS):
        return None
    spellings = [pasted, unquote(pasted.removeprefix("file://"))]
    with suppress(ValueError):
        (word,) = shlex.split(pasted)
        spellings.append(word)
    path = next((path for path in spellings if os.path.isfile(os.path.expanduser(path))), None)
    return mention_of(path) if path and printable(path) == path else None
