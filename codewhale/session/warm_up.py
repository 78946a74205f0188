"""Loading what the first request or slash command needs while the user still thinks."""

from importlib import import_module

import anyio

_MODULES = (
    "codewhale.providers.transport",
    "httpcore2._backends.anyio",
    "codewhale.session.slash_handlers.table",
)


async def warm_up() -> None:
    for module in _MODULES:
        await anyio.to_thread.run_sync(import_module, module)
