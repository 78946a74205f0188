"""Replacing text while every other byte stays as it was. The model sees LF, no BOM, and U+FFFD for odd bytes."""

import difflib
import re
from bisect import bisect_left
from collections import defaultdict, deque
from itertools import accumulate

from codewhale.core.errors import ToolError
from codewhale.core.text import clean, clip

BOM = "\ufeff"
MAX_DIFF_BYTES = 20_000
MAX_DIFFED_LINES = 2000

_ODD_BYTE = re.compile("[\udc80-\udcff]")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_ENDING = re.compile(r"\r\n|\r|\n")

_Span = tuple[int, int, str]  # where, in the text as the model sees it, and what goes there


def edited(content: bytes, old: str, new: str, replace_all: bool) -> bytes:
    bom, text = _decoded(content)
    view, old, new = as_seen(text), as_seen(old.removeprefix(BOM)), as_seen(new.removeprefix(BOM))
    if not old:
        raise ToolError("old_string is empty. To create or replace a whole file, use write.")
    spans = [(match.start(), match.end(), new) for match in re.finditer(re.escape(old), view)]
    overlaps = len(spans) == 1 and view.find(old, spans[0][0] + 1) >= 0
    spans = spans or _loose_matches(view, old, new)
    if not spans:
        raise ToolError(f"old_string was not found.{_nearest(view, old)}")
    if (len(spans) > 1 or overlaps) and not replace_all:
        lines = ", ".join(str(view.count("\n", 0, start) + 1) for start, _, _ in spans[:10])
        raise ToolError(
            f"old_string matches more than once (lines {lines}). Add context, or set replace_all."
        )

    crlfs = [match.start() - number for number, match in enumerate(re.finditer("\r\n", text))]
    endings = list(_ENDING.finditer(text))
    is_utf8, pieces, done = not _ODD_BYTE.search(text), [bom], 0
    for start, end, replacement in spans:
        start, end = (place + bisect_left(crlfs, place) for place in (start, end))
        nearby = (
            endings[min(bisect_left(endings, start, key=re.Match.start), len(endings) - 1)]
            if endings
            else None
        )
        pieces += [
            text[done:start],
            _fitted(text[start:end], replacement, nearby[0] if nearby else "\n", is_utf8),
        ]
        done = end
    return "".join([*pieces, text[done:]]).encode(errors="surrogateescape")


def rewritten(content: bytes | None, new: str) -> bytes:
    """A whole new text, in the manner of the file that it replaces, unless it has line endings of its own."""
    new = clean(new)
    if not content or b"\0" in content:
        return new.encode()
    bom, text = _decoded(content)
    new = new.removeprefix(bom)
    if "\r" not in new:
        new = _fitted(text, new, "\n", is_utf8=not _ODD_BYTE.search(text))
    return (bom + new).encode(errors="surrogateescape")


def as_seen(text: str) -> str:
    return clean(text).replace("\r\n", "\n").replace("\r", "\n")


def diff(name: str, before: bytes | None, after: bytes | None) -> str:
    old, new = (as_seen(_decoded(each or b"")[1]).splitlines() for each in (before, after))
    shorter = min(len(old), len(new))
    start = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    end = next((at for at in range(shorter - start) if old[-1 - at] != new[-1 - at]), shorter - start)
    start, end = max(0, start - 3), max(0, end - 3)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > MAX_DIFFED_LINES:  # matching lines up takes quadratic time
        lines = [
            f"@@ -1,{len(old)} +1,{len(new)} @@",
            *(f"-{each}" for each in old),
            *(f"+{each}" for each in new),
        ]
    else:
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]

    def renumbered(line: str) -> str:
        return (
            re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + start), line) if line.startswith("@@") else line
        )

    return "\n".join([f"--- {name}", f"+++ {name}", *map(renumbered, lines)])


def diff_counts(unified: str) -> str:
    signs = [line[:1] for line in unified.split("\n")[2:]]
    return f"+{signs.count('+')} −{signs.count('-')}"


def _decoded(content: bytes) -> tuple[str, str]:
    text = content.decode(errors="surrogateescape")
    return (BOM, text[1:]) if text.startswith(BOM) else ("", text)


def _fitted(original: str, new: str, ending: str, is_utf8: bool) -> str:
    """`new` with the bytes of the lines that it keeps, and the line endings of those that it replaces."""
    old_lines, new_lines = _LINE.findall(original), _LINE.findall(new)
    unused: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, line in enumerate(old_lines):
        unused[as_seen(line)].append(place)
    kept = [unused[line].popleft() if unused[line] else None for line in new_lines]
    replaced = "".join(old_lines[place] for place in sorted(set(range(len(old_lines))) - set(kept)))
    odd = deque(re.findall("[\udc80-\udcff\ufffd]", replaced))
    fresh = "".join(line for line, place in zip(new_lines, kept, strict=True) if place is None)
    if not is_utf8 and (
        fresh.count("\ufffd") not in (0, len(odd))
        or any(each > "\x7f" for each in set(fresh) - set(clean(replaced)))
    ):
        raise ToolError(
            "This file is not UTF-8, so only ASCII can be added. Leave each \ufffd as it is, or convert it."
        )
    lines, position = [], 0
    for line, old_place in zip(new_lines, kept, strict=True):
        position = position if old_place is None else old_place
        if position < len(old_lines) and (own := _ENDING.search(old_lines[position])):
            ending = own[0]
        if old_place is None:
            line = re.sub("\ufffd", lambda _: odd.popleft() if odd else "\ufffd", line).replace("\n", ending)
        lines.append(line if old_place is None else old_lines[old_place])
        position += 1
    return "".join(lines)


def _loose_matches(view: str, old: str, new: str) -> list[_Span]:
    """Whole lines that differ from `old` only in whitespace. They keep the file's indentation."""
    if not old.strip():
        return []
    lines, wanted = view.split("\n"), old.strip("\n").split("\n")
    squeezed = ["".join(line.split()) for line in lines]
    haystack, needle = "\n".join(["", *squeezed, ""]), "\n".join("".join(line.split()) for line in wanted)
    line_at = {
        offset: at for at, offset in enumerate(accumulate((len(each) + 1 for each in squeezed), initial=1))
    }
    offsets = list(accumulate((len(line) + 1 for line in lines), initial=0))
    spans = []
    for match in re.finditer(f"(?<=\n){re.escape(needle)}(?=\n)", haystack):
        first = line_at[match.start()]
        found = lines[first : first + len(wanted)]
        body = new.removeprefix("\n" * (len(old) - len(old.lstrip("\n"))))
        body = body.removesuffix("\n" * (len(old) - len(old.rstrip("\n"))))
        end = offsets[first + len(wanted)] - (0 if not new and old.endswith("\n") else 1)
        spans.append((offsets[first], min(end, len(view)), _reindented(body, wanted, found)))
    return spans


def _reindented(new: str, theirs: list[str], ours: list[str]) -> str:
    def indent(line: str) -> str:
        return line[: len(line) - len(line.lstrip())]

    pairs = list(zip(theirs, ours, strict=True))
    unchanged, levels = dict(pairs), {indent(their): indent(our) for their, our in pairs if our.strip()}
    steps = sorted(levels.items(), key=lambda level: len(level[0]))
    if len(steps) > 1:  # one level of theirs, and the same level of ours
        their_step, our_step = (deep.removeprefix(shallow) for shallow, deep in zip(*steps[:2], strict=True))
    else:
        their_step, our_step = steps[0] if "\t" in steps[0][1] and "\t" not in steps[0][0] else ("", "")
        their_step, our_step = their_step[: len(their_step) // len(our_step or " ")], our_step[:1]

    def reindent(line: str) -> str:
        if line in unchanged or not line.strip():
            return unchanged.get(line, line)
        own = indent(line)
        base = max((level for level in levels if own.startswith(level)), key=len, default=None)
        if base is None:  # less deep than anything matched
            fewer = (len(steps[0][0]) - len(own)) * len(our_step or " ") // len(their_step or " ")
            return steps[0][1][: max(0, len(steps[0][1]) - fewer)] + line.lstrip()
        deeper = own[len(base) :]
        return (
            levels[base]
            + (deeper.replace(their_step, our_step) if their_step and our_step else deeper)
            + line.lstrip()
        )

    return "\n".join(map(reindent, new.split("\n")))


def _nearest(view: str, old: str) -> str:
    lines, wanted = view.split("\n"), old.split("\n")
    longest = max(range(len(wanted)), key=lambda at: len(wanted[at].strip()))
    words = set(re.findall(r"\w+", wanted[longest]))
    likely = sorted(
        range(len(lines)), key=lambda at: -len(words.intersection(re.findall(r"\w+", lines[at][:300])))
    )

    def likeness(at: int) -> float:
        return difflib.SequenceMatcher(None, wanted[longest].strip()[:300], lines[at].strip()[:300]).ratio()

    if likeness(best := max(likely[:200], key=likeness)) < 0.5:
        return " Read the file again."
    first = max(0, best - longest)
    shown = "\n".join(f"{at + 1}\t{lines[at]}" for at in range(first, min(len(lines), first + len(wanted))))
    return f" The nearest text is:\n{clip(shown, 3000)}"
