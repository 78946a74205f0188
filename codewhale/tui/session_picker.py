"""Choosing a session: one that runs or was cut off, in any folder, or one that is saved in this folder."""

import time
from pathlib import Path

from codewhale.core.text import one_line
from codewhale.session import saved
from codewhale.session.listing import open_or_cut_off, short_folder
from codewhale.tui.dialogs import Picker
from codewhale.tui.themes import ThemedApp


def session_labels(folder: Path, current_id: str | None = None) -> dict[str, str]:
    """By id. Those that need the user come first."""
    labels = {}
    for status in open_or_cut_off():
        if status["id"] != current_id:
            state, title = status["state"].replace("_", " "), one_line(status["title"], 60)
            labels[status["id"]] = f"{state:12}  {status['id'][:6]}  {title or '(nothing said yet)'}"
            if status["folder"] != str(folder):
                labels[status["id"]] += f"  in {short_folder(status)}"
    for summary in saved.summaries(folder):
        when = time.strftime("%b %d %H:%M", time.localtime(summary.used_at))
        labels.setdefault(summary.id, f"{when}  {summary.id[:6]}  {one_line(summary.title, 60)}")
    if current_id in labels:
        labels[current_id] += "  (this one)"
    return labels


class SessionPickerApp(ThemedApp[str]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [("ctrl+c", "quit")]

    def __init__(self, labels: dict[str, str]) -> None:
        super().__init__()
        self._labels = labels
        self.use_theme("dark")

    def on_mount(self) -> None:
        self.push_screen(Picker("Attach to which session?", self._labels), self.exit)
