"""One provider's server and its models: address, key, limits and prices."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from codewhale import __version__
from codewhale.config.keys import Keys
from codewhale.config.settings import ProviderSettings, Retry
from codewhale.core.errors import ProviderError
from codewhale.core.messages import AssistantMessage, Json, Origin, Usage
from codewhale.providers import catalogue
from codewhale.providers.anthropic import DEFAULT_MAX_TOKENS
from codewhale.providers.model import DEFAULT_WINDOW, Backoff, Limits, Model, OnDelta, Request
from codewhale.providers.presets import Preset

_WINDOW_KEYS = ("max_input_tokens", "context_length", "context_window", "max_context_length", "max_model_len")


class Endpoint:
    def __init__(
        self, name: str, preset: Preset, own: ProviderSettings, retry: Retry, keys: Keys, key_env: str | None
    ) -> None:
        self.name, self.preset, self.own, self.keys = name, preset, own, keys
        self.backoff = Backoff(retry.attempts, retry.first_delay)
        self.idle_timeout = retry.idle_timeout
        self.headers = {"user-agent": f"codewhale/{__version__}", "content-type": "application/json"}
        self.headers |= {header: os.environ[env] for header, env in preset.header_envs if os.environ.get(env)}
        if preset.wire == "anthropic":
            self.headers["anthropic-version"] = "2023-06-01"
        if key_env and preset.wire == "anthropic" and key_env != "ANTHROPIC_AUTH_TOKEN":
            self.headers["x-api-key"] = keys.get(key_env)
        elif key_env:
            self.headers["authorization"] = f"Bearer {keys.get(key_env)}"

    def model(self, name: str) -> "HttpModel":
        return HttpModel(self, name)

    async def list_models(self) -> dict[str, Json]:
        from codewhale.providers.transport import list_models

        return await list_models(self)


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
        """A client for each running agent: one pool shared by hundreds of streams stalls."""
        from codewhale.providers.transport import Connection, open_client

        client = open_client(self.endpoint)
        try:
            yield Connection(self, client)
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
        """From the settings, else the provider, else the catalogue."""
        own, preset, name = self.endpoint.own, self.endpoint.preset, self.origin.model
        entry: Json = {}
        if not own.context_window and preset.lists_limits:
            with suppress(ProviderError):  # the request itself will say what is wrong
                models = await self.endpoint.list_models()
                entry = models.get(name) or (next(iter(models.values())) if len(models) == 1 else {})
        stated = [*map(entry.get, _WINDOW_KEYS), _dig(entry, "meta", "n_ctx")]
        window = own.context_window or next((each for each in stated if isinstance(each, int) and each), None)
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
            with anyio.CancelScope(shield=True):  # the reply is paid for, so it has to reach the journal
                cost = await anyio.to_thread.run_sync(catalogue.price, usage, self.origin.model, price_id)
        return usage.model_copy(update={"cost": cost, "unpriced_requests": int(cost is None)})


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
