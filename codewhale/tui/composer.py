"""Where the user types."""

import re
from collections.abc import Awaitable, Callable

import anyio
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.widgets import Static, TextArea

from codewhale.core.text import count, one_line, printable
from codewhale.tui.completion import Completion

LARGE_PASTE = 2000  # A paste of so many characters, or of 15 lines, is folded into a label.
CATCH_UP_SECONDS = 5  # The wait has a limit, because a composer that has crashed never answers.

Completer = Callable[[str], Awaitable[list[Completion]]]  # takes the text before the cursor


class Composer(TextArea):
    BINDINGS = [Binding("ctrl+shift+z", "redo")]

    def __init__(
        self, completer: Completer, popup: Static, history: list[str], submit: Callable[[str], None]
    ) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False  # An idle screen then costs no CPU.
        self._completer, self._popup, self._hand_over = completer, popup, submit
        self._offers: list[Completion] = []
        self._chosen, self._offered_for = 0, ""
        self._history, self._back, self._draft = history, 0, ""
        self._pastes: dict[str, str] = {}

    @property
    def whole_text(self) -> str:
        return re.sub(r"\[pasted #\d+: [^]]+]", lambda match: self._pastes.get(match[0], match[0]), self.text)

    def set_text(self, text: str) -> None:
        """Replace the text in one edit, which can be undone."""
        self.replace(self._fold_if_large(text), (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    async def catch_up(self) -> None:
        """Waits for the keys in its queue, which a key with priority has overtaken."""
        done = anyio.Event()
        self.call_later(done.set)
        with anyio.move_on_after(CATCH_UP_SECONDS):
            await done.wait()

    def close_popup(self) -> bool:
        was_open = bool(self._offers)
        self._show_offers([])
        return was_open

    async def _on_key(self, event: events.Key) -> None:
        row = self.wrapped_document.location_to_offset(self.cursor_location).y
        # The keys may have come faster than the offers, which are then for an older text.
        if event.key in ("enter", "tab") and self._offered_for != self._text_before_cursor():
            self._show_offers([])
            if event.key == "tab" and self._wants_completion():
                await self._complete()
        match event.key:
            case "enter" if self._word_is_incomplete():
                self._accept()
            case "enter":
                self._submit()
            case "ctrl+j" | "shift+enter" | "alt+enter":
                self.insert("\n")
            case "tab" if self._offers:
                self._accept()
            case "up" | "down" if self._offers and not self._back:
                step = 1 if event.key == "down" else -1
                self._show_offers(self._offers, (self._chosen + step) % len(self._offers))
            case "up" if row == 0:
                self._recall(1)
            case "down" if row == self.wrapped_document.height - 1:
                self._recall(-1)
            case key if (
                not event.is_printable
                and (bound := self.screen.active_bindings.get(key))
                and bound.node is self
            ):
                # Left to bubble, a backspace would act after the letters that came with it, as from an IME.
                await self.run_action(bound.binding.action)
            case _:
                return
        event.stop()
        event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
        event.text = self._fold_if_large(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        event.stop()

    def on_text_area_changed(self) -> None:
        if self._wants_completion():
            self.run_worker(self._complete, exclusive=True)  # type: ignore[arg-type]
        elif self._offers:
            self._show_offers([])

    async def _complete(self) -> None:
        offers = await self._completer(before := self._text_before_cursor())
        if before == self._text_before_cursor():
            self._offered_for = before
            self._show_offers(offers)

    def _text_before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)[-2000:]

    def _wants_completion(self) -> bool:
        return bool(re.search(r"^/|(^|\s)@\S*$", self._text_before_cursor()))

    def _fold_if_large(self, text: str) -> str:
        if len(text) < LARGE_PASTE and text.count("\n") < 15 and printable(text) == text:
            return text
        label = f"[pasted #{len(self._pastes) + 1}: {count(len(text.splitlines()), 'line')}]"
        self._pastes[label] = text
        return label

    def _word_at_cursor(self) -> str:
        row, column = self.cursor_location
        return self.document.get_line(row)[:column].rpartition(" ")[2]

    def _word_is_incomplete(self) -> bool:
        """Whether there are offers for the word at the cursor, and it is not yet one of them."""
        word = self._word_at_cursor()
        return bool(self._offers and word) and all(offer.text != word for offer in self._offers)

    def _accept(self) -> None:
        row, column = self.cursor_location
        start = (row, column - len(self._word_at_cursor()))
        self.replace(f"{printable(self._offers[self._chosen].text)} ", start, (row, column))
        self._show_offers([])

    def _show_offers(self, offers: list[Completion], chosen: int = 0) -> None:
        self._offers, self._chosen, self._popup.display = offers, chosen, bool(offers)
        column = max((len(offer.text) for offer in offers), default=0)
        lines = [
            Text.assemble(
                (f" {one_line(offer.text, 200):{column}} ", "reverse bold" if at == chosen else ""),
                (f" {one_line(offer.hint, 120)}", "dim"),
            )
            for at, offer in enumerate(offers)
        ]
        self._popup.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines))

    def _submit(self) -> None:
        if text := self.whole_text.strip():
            if self._history[-1:] != [text]:
                self._history.append(text)
            self._back = 0
            self.clear()
            self._show_offers([])
            self._hand_over(text)

    def _recall(self, step: int) -> None:
        if 0 <= self._back + step <= len(self._history):
            self._draft = self._draft if self._back else self.whole_text
            self._back += step
            self.set_text(self._history[-self._back] if self._back else self._draft)
