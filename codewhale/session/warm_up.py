"""Loading what the first request needs while the user still thinks."""

from importlib import import_module

import anyio


async def warm_up() -> None:
    for module in ("codewhale.providers.transport", "httpcore2._backends.anyio"):
        await anyio.to_thread.run_sync(import_module, module)
