"""Completing commands, agent names and files."""

import heapq
import re
from collections.abc import Iterable

from codewhale.core.data import frozen

MAX_SHOWN = 8


@frozen
class Completion:
    text: str  # replaces the word before the cursor
    hint: str = ""
    goes_on: bool = False  # It is a folder, so no space follows it.


def best_matches(typed: str, names: Iterable[str], most: int = MAX_SHOWN) -> list[str]:
    """Those that hold the letters in order: first where they start the name or its last part, or stand together."""
    typed = typed.lower()
    # Each step can match in only one way, so that this never backtracks.
    letters = re.compile("".join(f"[^{re.escape(letter)}]*+{re.escape(letter)}" for letter in typed))

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        lower = name.lower()
        last = lower.rstrip("/").rpartition("/")[2]
        return (
            not (last.startswith(typed) or lower.startswith(typed)),
            typed not in last,
            typed not in lower,
            len(name),
            name,
        )

    return heapq.nsmallest(most, (name for name in names if letters.match(name.lower())), key=rank)
