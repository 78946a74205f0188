"""One provider's server and its models: address, key, limits and prices."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import anyio

from codewhale import __version__
from codewhale.config.keys import Keys
from codewhale.config.settings import ProviderSettings, Retry
from codewhale.core.errors import ProviderError
from codewhale.core.messages import AssistantMessage, Json, Origin, Usage
from codewhale.providers import catalogue
from codewhale.providers.anthropic import DEFAULT_MAX_TOKENS
from codewhale.providers.destination import Destination
from codewhale.providers.errors import stated_window
from codewhale.providers.model import DEFAULT_WINDOW, Backoff, Limits, Model, OnDelta, Request
from codewhale.providers.presets import Preset

_WINDOW_KEYS = ("max_input_tokens", "context_length", "context_window", "max_context_length", "max_model_len")

_Send = Callable[[Request, Limits, OnDelta], Awaitable[AssistantMessage]]


class Endpoint:
    def __init__(
        self, name: str, preset: Preset, own: ProviderSettings, retry: Retry, keys: Keys, key_env: str | None
    ) -> None:
        self.name, self.preset, self.own = name, preset, own
        self.backoff = Backoff(retry.attempts, retry.first_delay)
        headers = {"user-agent": f"codewhale/{__version__}", "content-type": "application/json"}
        headers |= {header: os.environ[env] for header, env in preset.header_envs if os.environ.get(env)}
        if preset.wire == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        if key_env and preset.wire == "anthropic" and key_env != "ANTHROPIC_AUTH_TOKEN":
            headers["x-api-key"] = keys.get(key_env)
        elif key_env:
            headers["authorization"] = f"Bearer {keys.get(key_env)}"
        self.destination = Destination(name, preset, headers, retry.idle_timeout, keys)

    def model(self, name: str) -> "HttpModel":
        return HttpModel(self, name)

    async def list_models(self) -> dict[str, Json]:
        from codewhale.providers.transport import list_models

        return await list_models(self.destination)


class HttpModel(Model):
    def __init__(self, endpoint: Endpoint, name: str) -> None:
        self.endpoint = endpoint
        self.origin = Origin(wire=endpoint.preset.wire, provider=endpoint.name, model=name)
        self.name = f"{endpoint.name}/{name}"
        self.backoff = endpoint.backoff
        self.refused_efforts: set[str] = set()
        self._limits: Limits | None = None
        self._asking = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Model]:
        """Each running agent gets a client of its own, because one pool shared by hundreds of streams stalls."""
        from codewhale.providers.transport import Connection, open_client

        destination = self.endpoint.destination
        client = open_client(destination)
        try:
            yield _ConnectedModel(self, Connection(destination, self.origin, client).send)
        finally:
            with anyio.CancelScope(shield=True):
                await client.aclose()

    async def complete(self, request: Request, on_delta: OnDelta) -> AssistantMessage:
        async with self.connect() as connection:
            return await connection.complete(request, on_delta)

    async def limits(self) -> Limits:
        if self._limits is None:
            async with self._asking:
                self._limits = self._limits or await self._find_limits()
        return self._limits

    async def _find_limits(self) -> Limits:
        """Take the limits from the settings, else from the provider, else from the catalogue."""
        own, preset, name = self.endpoint.own, self.endpoint.preset, self.origin.model
        entry: Json = {}
        if not own.context_window and preset.lists_limits:
            with suppress(ProviderError):  # The request itself will say what is wrong.
                models = await self.endpoint.list_models()
                entry = models.get(name) or (next(iter(models.values())) if len(models) == 1 else {})
        stated = [*map(entry.get, _WINDOW_KEYS), _dig(entry, "meta", "n_ctx")]
        sizes = (size for size in stated if isinstance(size, int) and size)
        window = own.context_window or next(sizes, None)
        if not window and preset.price_id:
            window = await anyio.to_thread.run_sync(catalogue.context_window, name, preset.price_id)
        max_output = own.max_output_tokens
        if not max_output and preset.wire == "anthropic" and isinstance(entry.get("max_tokens"), int):
            max_output = min(entry["max_tokens"], DEFAULT_MAX_TOKENS)
        adaptive = _dig(entry, "capabilities", "thinking", "types", "adaptive", "supported")
        return Limits(window or DEFAULT_WINDOW, max_output, adaptive)

    async def priced(self, usage: Usage) -> Usage:
        cost, price_id = usage.cost, self.endpoint.preset.price_id
        if cost is None and price_id and usage.tokens:
            with anyio.CancelScope(shield=True):  # The reply is paid for, so it has to reach the journal.
                cost = await anyio.to_thread.run_sync(catalogue.price, usage, self.origin.model, price_id)
        return usage.model_copy(update={"cost": cost, "unpriced_requests": int(cost is None)})


class _ConnectedModel(Model):
    """An `HttpModel` over one agent's connection. What a refusal teaches is kept on the model, for all agents."""

    def __init__(self, model: HttpModel, send: _Send) -> None:
        self.name, self.backoff = model.name, model.backoff
        self._model, self._send = model, send

    async def limits(self) -> Limits:
        return await self._model.limits()

    async def complete(self, request: Request, on_delta: OnDelta) -> AssistantMessage:
        limits = await self.limits()
        if request.effort in self._model.refused_efforts:
            request = replace(request, effort=None)
        try:
            reply = await self._send(request, limits, on_delta)
        except ProviderError as error:
            if error.kind == "effort" and request.effort:
                self._model.refused_efforts.add(request.effort)
                return await self.complete(request, on_delta)
            if error.kind == "overflow":
                limits.window = min(limits.window, stated_window(error) or limits.window)
            raise
        return reply.model_copy(update={"usage": await self._model.priced(reply.usage)})


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
