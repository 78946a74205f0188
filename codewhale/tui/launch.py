"""Sessions around the app, so that agents are saved however the screen ends."""

import sys
from dataclasses import replace
from typing import TypeVar

import anyio
from textual.app import App

from codewhale.core.text import count
from codewhale.protocol.view import SessionView
from codewhale.session import saved
from codewhale.session.local_client import open_client
from codewhale.session.options import NoModelError, Options
from codewhale.session.signals import Signals
from codewhale.tui.app import WhaleApp

T = TypeVar("T")


def launch(options: Options, prompt: str | None = None, tour_first: bool = False) -> int:
    async def run() -> int:
        with Signals() as signals:
            if tour_first and not await _run_tour(signals):
                return signals.exit_code
            return await _run_sessions(options, prompt, signals) or signals.exit_code

    return anyio.run(run)


async def _run_sessions(options: Options, prompt: str | None, signals: Signals) -> int:
    """Run one session after another, for as long as the user leaves for another."""
    while True:
        try:
            app = await _run_session(options, prompt, signals)
        except NoModelError:
            if not await _set_up(options, signals):
                return 0
            continue
        if not app.return_value or signals.exit_code:
            _say_goodbye(app.view)
            return signals.exit_code or app.return_code or 0
        prompt = None
        if app.return_value.id:  # A saved session has its own model and mode.
            options = replace(options, resume=app.return_value.id, model=None, mode=None)
        else:
            options = replace(options, resume=None, model=app.view.tree.root.spec.model)


async def _run_session(options: Options, prompt: str | None, signals: Signals) -> WhaleApp:
    app: WhaleApp | None = None

    def why_closed() -> str | None:
        return signals.describe() or ("the screen crashed" if app and app.return_code else None)

    async with open_client(options, why_closed=why_closed) as client:
        app = await WhaleApp.create(client, prompt=prompt)
        await _run_app(app, signals)
    return app


async def _set_up(options: Options, signals: Signals) -> bool:
    """Whether the user wants a session afterwards."""
    from codewhale.tui.setup import SetupApp

    choice = await _run_app(SetupApp(options.workspace), signals)
    return await _run_tour(signals) if choice == "tour" else choice == "ready"


async def _run_tour(signals: Signals) -> bool:
    """Whether the user has left it for a real session."""
    from codewhale.session.tour import OPENING_PROMPT, open_tour

    async with open_tour() as client:
        next_session = await _run_app(await WhaleApp.create(client, draft=OPENING_PROMPT), signals)
    return bool(next_session) and not signals.exit_code


async def _run_app(app: App[T], signals: Signals) -> T | None:
    async def exit_on_signal() -> None:
        await signals.arrived.wait()
        app.exit()

    async with anyio.create_task_group() as group:
        group.start_soon(exit_on_signal)
        result = await app.run_async()
        group.cancel_scope.cancel()
    return result


def _say_goodbye(view: SessionView) -> None:
    """The view is as the screen last showed it, and what was live then has been stopped since."""
    if not sys.stdout.isatty() or not saved.is_saved(view.facts.folder, view.facts.id):
        return
    if stopped := len(view.live) + len(view.tree.cut_off()):
        print(f"{count(stopped, 'agent')} stopped, with nothing lost. ", end="")
    print(f"To come back: codewhale --resume {view.facts.id}")
