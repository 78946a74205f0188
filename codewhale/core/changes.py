"""A change to a file, kept as the bytes that differ, so that it can be taken back."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass


def content_hash(content: bytes | None) -> str | None:
    """None stands for a file that does not exist."""
    return None if content is None else hashlib.sha256(content).hexdigest()[:32]


@dataclass(frozen=True)
class Change:
    path: str
    before: str | None
    after: str | None
    start: int
    removed: bytes
    added: bytes

    @classmethod
    def between(cls, path: str, before: bytes | None, after: bytes | None) -> "Change":
        old, new = before or b"", after or b""
        shorter = min(len(old), len(new))
        start = _longest(shorter, lambda length: old[:length] == new[:length])
        end = _longest(shorter - start, lambda length: old[-length:] == new[-length:])
        return cls(
            path,
            content_hash(before),
            content_hash(after),
            start,
            old[start : len(old) - end],
            new[start : len(new) - end],
        )

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before, self.start, self.added, self.removed)

    def apply(self, content: bytes | None) -> bytes | None:
        """`content` has to be what the digest `before` describes."""
        if self.after is None:
            return None
        old = content or b""
        return old[: self.start] + self.added + old[self.start + len(self.removed) :]


def _longest(most: int, matches: Callable[[int], bool]) -> int:
    least = 0
    while least < most:
        middle = (least + most + 1) // 2
        least, most = (middle, most) if matches(middle) else (least, middle - 1)
    return least
