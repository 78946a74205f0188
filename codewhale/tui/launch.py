"""Sessions around the app, so that agents are saved however the screen ends."""

import sys
from dataclasses import replace
from typing import Any

import anyio
from textual.app import App

from codewhale.core.text import count
from codewhale.session.session import NoModelError, Options, Session
from codewhale.session.signals import Signals
from codewhale.tui.app import WhaleApp


def launch(options: Options, prompt: str | None = None, tour_first: bool = False) -> int:
    return anyio.run(_launch, options, prompt, tour_first)


async def _launch(options: Options, prompt: str | None, touring: bool) -> int:
    with Signals() as signals:
        while True:
            try:
                app = await (_run_tour(signals) if touring else _run_session(options, signals, prompt))
            except NoModelError:
                from codewhale.tui.setup import SetupApp

                if not (choice := await _run_app(SetupApp(options.workspace), signals)):
                    return signals.exit_code
                touring = choice != "ready"
                continue
            if not app.next_session or signals.exit_code:
                if not touring:
                    _say_goodbye(app.session)
                return signals.exit_code or app.return_code or 0
            if not touring:
                folder, prompt = app.next_session[0], None
                model = None if folder else app.session.tree.root.brief.model
                options = replace(options, resume=folder, model=model, mode=None if folder else options.mode)
            touring = False


async def _run_tour(signals: Signals) -> WhaleApp:
    from codewhale.session.tour import tour_options

    with tour_options() as options:
        return await _run_session(options, signals, is_tour=True)


async def _run_session(
    options: Options, signals: Signals, prompt: str | None = None, is_tour: bool = False
) -> WhaleApp:
    async with Session.open(options) as session:
        if is_tour:
            from codewhale.session import tour

            app = WhaleApp(session, draft=tour.OPENING_PROMPT)
            tour.guide(session)
        else:
            app = WhaleApp(session, prompt=prompt)
        await _run_app(app, signals)
        session.team.listeners.clear()
        if signals.received or app.return_code:
            session.stop_reason = (
                f"its process got {signals.received.name}" if signals.received else "the screen crashed"
            )
    return app


async def _run_app(app: App[Any], signals: Signals) -> Any:
    async def exit_on_signal() -> None:
        await signals.arrived.wait()
        app.exit()

    async with anyio.create_task_group() as group:
        group.start_soon(exit_on_signal)
        result = await app.run_async()
        group.cancel_scope.cancel()
    return result


def _say_goodbye(session: Session) -> None:
    if session.team.folder.used and sys.stdout.isatty():
        stopped = len(session.manager.cut_off())
        saved = f"{count(stopped, 'agent')} stopped, with nothing lost. " if stopped else ""
        print(f"{saved}To come back: codewhale --resume {session.id}")
