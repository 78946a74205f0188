"""A command's output as a terminal would show it in the end: no colours, and one frame of each progress bar."""

import re

MAX_COLUMN = 1000  # that a code can move the cursor to

_MOVES = re.compile(r"(\r(?!\n)|\x08|\x1b\[\d{0,4}[A-GJK])")
_OTHER_CODES = re.compile(r"\x1b\[(?!\d{0,4}[A-GJK])[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")


def rewrites_itself(output: str) -> bool:
    # Programs that colour words put that code after each.
    return bool(_MOVES.search(output.replace("\x1b[K", "")))


def as_shown(output: str) -> str:
    output = _OTHER_CODES.sub("", output)
    if not rewrites_itself(output):
        return output.replace("\x1b[K", "")
    screen = _Screen()
    for at, piece in enumerate(_MOVES.split(output)):
        if at % 2:
            screen.move(piece)
        else:
            screen.write(piece.replace("\r\n", "\n"))
    return "\n".join("".join(line).rstrip() for line in screen.lines)


class _Screen:
    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = self._column = 0

    def write(self, text: str) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                self._row, self._column = self._row + 1, 0
            if self._row == len(self.lines):
                self.lines.append([])
            if part:
                line = self.lines[self._row]
                line.extend(" " * (self._column - len(line)))
                line[self._column : self._column + len(part)] = part
                self._column += len(part)

    def move(self, code: str) -> None:
        number = int(code[2:-1] or 0)
        steps = min(max(1, number), MAX_COLUMN)
        match code[-1]:
            case "\r":
                self._column = 0
            case "\x08" | "D":
                self._column = max(0, self._column - steps)
            case "C":
                self._column = max(self._column, min(self._column + steps, MAX_COLUMN))
            case "G":
                self._column = steps - 1
            case "A" | "F":
                self._row = max(0, self._row - steps)
            case "B" | "E":
                self._row = min(self._row + steps, len(self.lines) - 1)
            case "K" if number:
                self.lines[self._row] = self.lines[self._row][self._column :] if number == 1 else []
            case "K":
                del self.lines[self._row][self._column :]
            # Clearing the whole screen is passed over, since a terminal can scroll back.
            case "J" if not number:
                del self.lines[self._row][self._column :]
                del self.lines[self._row + 1 :]
        if code[-1] in "EF":
            self._column = 0
