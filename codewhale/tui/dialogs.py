"""The screens that the user opens over the main one: a list, a question, a text."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import anyio
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from codewhale.core.text import printable
from codewhale.tui.bars import buttons
from codewhale.tui.chat import Block
from codewhale.tui.completion import best_matches
from codewhale.tui.drawing import Painter
from codewhale.tui.transcript_view import TranscriptView

MAX_LISTED = 300

T = TypeVar("T")


class Dialog(ModalScreen[T | None]):
    BINDINGS = [Binding("escape", "dismiss")]

    def __init__(self, title: str) -> None:
        super().__init__()
        self.heading = Static(Content(printable(title)), classes="title")

    async def ask(self, app: App[Any]) -> T | None:
        """The answer, or None if the user backs out."""
        answers: list[T | None] = []
        answered = anyio.Event()

        def take(answer: T | None) -> None:
            answers.append(answer)
            answered.set()

        app.call_next(app.push_screen, self, take)
        await answered.wait()
        return answers[0]


class Picker(Dialog[str]):
    BINDINGS = [Binding(key, f"move('{action}')") for key, action in (
        ("up", "cursor_up"), ("down", "cursor_down"), ("pageup", "page_up"), ("pagedown", "page_down"),
    )]  # fmt: skip

    def __init__(
        self,
        title: str,
        choices: Mapping[str, str],
        current: str | None = None,
        preview: Callable[[str], None] = lambda _: None,
        free: bool = False,
    ) -> None:
        """`choices` map each value to its line. With `free`, a text that matches none is the answer."""
        super().__init__(title)
        self._choices, self._current, self._preview, self._free = choices, current, preview, free
        self._list = OptionList(compact=True)
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        hint = "Type to search, or type a name that is not listed" if self._free else "Type to search"
        yield Vertical(self.heading, Input(placeholder=hint, compact=True), self._list)

    def on_mount(self) -> None:
        self._fill("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._fill(event.value.strip())

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if option := self._list.highlighted_option:
            self.dismiss(option.id)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option.id)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        self._preview(str(event.option.id))

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def _fill(self, typed: str) -> None:
        lines = {line: value for value, line in self._choices.items()}
        matching = best_matches(typed, lines, MAX_LISTED) if typed else list(lines)[:MAX_LISTED]
        shown = {lines[line]: line for line in matching}
        if self._free and typed and typed not in shown:
            shown[typed] = f"Use “{typed}”"
        self._list.set_options(Option(Content(printable(line)), id=value) for value, line in shown.items())
        if self._current in shown and not typed:
            self._list.highlighted = list(shown).index(self._current)
        else:
            self._list.highlighted = 0


class Menu(Dialog[str]):
    """A few choices, each with its key. Enter takes the highlighted one."""

    BINDINGS = [Binding("ctrl+c", "ctrl_c", priority=True)]

    def __init__(self, title: str, choices: Mapping[str, str], on_ctrl_c: str | None = None) -> None:
        super().__init__(title)
        self._choices, self._on_ctrl_c = choices, on_ctrl_c

    def compose(self) -> ComposeResult:
        options = [Option(Content(f" {key}    {label}"), id=key) for key, label in self._choices.items()]
        yield Vertical(self.heading, OptionList(*options, Option(" Esc  Stay here"), compact=True))

    def on_key(self, event: events.Key) -> None:
        if event.key.lower() in self._choices and self.is_current:
            self.dismiss(event.key.lower())

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option.id)

    def action_ctrl_c(self) -> None:
        self.dismiss(self._on_ctrl_c)


class Question(Dialog[str]):
    def __init__(self, title: str, placeholder: str = "", secret: bool = False) -> None:
        super().__init__(title)
        self._input = Input(placeholder=placeholder, password=secret, compact=True)

    def compose(self) -> ComposeResult:
        yield Vertical(self.heading, self._input)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip() or None)


class Viewer(Dialog[bool]):
    BINDINGS = [
        Binding("up", "scroll(-1)", priority=True),
        Binding("down", "scroll(1)", priority=True),
        Binding("pageup", "scroll(-15)"),
        Binding("pagedown,space", "scroll(15)", priority=True),
        Binding("enter", "confirm", priority=True),
        Binding("q", "dismiss"),
    ]

    def __init__(self, title: str, block: Block, painter: Painter, confirm: str = "") -> None:
        """With `confirm`, Enter answers True."""
        super().__init__(title)
        self._confirm = confirm
        # The text is cut into pieces, so that only the part in view is drawn.
        lines = block.text.split("\n")
        blocks = [Block(block.kind, "\n".join(lines[at : at + 200])) for at in range(0, len(lines), 200)]
        self._text = TranscriptView(painter, blocks, follow=False)
        self._text.spaced = False

    def compose(self) -> ComposeResult:
        keys = [("Esc", "close", "screen.dismiss")]
        if self._confirm:
            keys.insert(0, ("Enter", self._confirm, "screen.confirm"))
        yield Vertical(self.heading, self._text, Static(buttons(keys)))

    def on_mount(self) -> None:
        """Make the dialog as tall as its text, as far as the screen allows."""
        width, text = min(120, self.app.size.width * 9 // 10) - 6, self._text
        lines = sum(len(text.painter.lines(block, width, False)) for block in text.blocks[:2])
        self.query_one(Vertical).styles.height = lines + 6 + self.heading.visual.get_height({}, width) - 1

    def action_scroll(self, lines: int) -> None:
        self._text.scroll_by(lines)

    def action_confirm(self) -> None:
        self.dismiss(bool(self._confirm))
