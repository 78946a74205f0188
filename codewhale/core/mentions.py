"""How a prompt names a file: `@src/dates.py`, or `@"my notes.md"` if the name has a space."""

import re

_QUOTED = r'"((?:[^"\\\n]|\\.)*)'
_PLAIN = r'((?:[^\s\\"]|\\.)(?:[^\s\\]|\\.)*)'
_START = r"(?<![^\s(\[`])@"  # An address such as ada@example.com is no mention.
_MENTION = re.compile(rf'{_START}(?:{_QUOTED}"|{_PLAIN})')
_BEING_TYPED = re.compile(rf"{_START}(?:{_QUOTED}|{_PLAIN})?\Z")
_PUNCTUATION = ".,:;!?)]`'\""


def mention_of(name: str, is_closed: bool = True) -> str:
    """A mention that is not closed can be typed on, as that of a folder."""
    if not re.search(r'[\s"\\]', name):
        return f"@{name}"
    escaped = re.sub(r'["\\]', r"\\\g<0>", name)
    return f'@"{escaped}"' if is_closed else f'@"{escaped}'


def mentioned(text: str) -> list[list[str]]:
    """For each mention, the names that it may stand for: as written, and without the sentence's punctuation."""
    names = map(_name_in, _MENTION.finditer(text))
    return [list(dict.fromkeys(filter(None, [name, name.rstrip(_PUNCTUATION)]))) for name in names]


def mention_being_typed(before_cursor: str) -> tuple[str, str] | None:
    """The mention that ends at the cursor, as it is written, and the name in it so far."""
    match = _BEING_TYPED.search(before_cursor)
    return (match[0], _name_in(match)) if match else None


def _name_in(match: re.Match[str]) -> str:
    return re.sub(r"\\(.)", r"\1", match[1] or match[2] or "")
