"""HTTP to a provider: its list of models, and a stream from it. Slow to import, so it loads on first use."""

import json
import os
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import anyio
import httpx
from httpx_sse import EventSource, ServerSentEvent

from codewhale.core.errors import ProviderError
from codewhale.core.messages import AssistantMessage, Json
from codewhale.providers.anthropic import AnthropicWire
from codewhale.providers.chat import ChatWire
from codewhale.providers.errors import classify, stated_window
from codewhale.providers.model import Limits, Model, OnDelta, Request
from codewhale.providers.responses import ResponsesWire
from codewhale.providers.wire import Reader, StreamFailure, Wire

if TYPE_CHECKING:
    from codewhale.providers.endpoint import Endpoint, HttpModel

MAX_STREAM_BYTES = 128 << 20
MAX_EVENT_BYTES = 16 << 20
MAX_ERROR_BYTES = 64 << 10
LISTING_SECONDS = 10
LINGER_SECONDS = 5

_WIRES: dict[str, type[Wire]] = {"chat": ChatWire, "responses": ResponsesWire, "anthropic": AnthropicWire}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_BUNDLE_ENVS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@cache
def tls_context(secure: bool) -> ssl.SSLContext:
    """Shared, because loading the certificates is slow. Plain HTTP needs none of them."""
    if not secure:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if bundle := next(filter(None, map(os.environ.get, _BUNDLE_ENVS)), None):
        return ssl.create_default_context(cafile=bundle, capath=os.environ.get("SSL_CERT_DIR") or None)
    return httpx.create_ssl_context()


def open_client(endpoint: "Endpoint") -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            headers=endpoint.headers,
            timeout=httpx.Timeout(endpoint.idle_timeout, connect=min(20, endpoint.idle_timeout)),
            verify=tls_context(endpoint.preset.base_url.lower().startswith("https")),
            limits=httpx.Limits(keepalive_expiry=60),
        )
    except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
        raise ProviderError(f"Check the proxy and certificate variables: {error}") from error


async def list_models(endpoint: "Endpoint") -> dict[str, Json]:
    path = "/v1/models?limit=1000" if endpoint.preset.wire == "anthropic" else "/models"
    with _translated(endpoint), anyio.fail_after(LISTING_SECONDS):
        async with (
            open_client(endpoint) as client,
            client.stream("GET", endpoint.preset.base_url + path) as response,
        ):
            await _raise_for_status(endpoint, response)
            listing = json.loads(await first_bytes(response, MAX_EVENT_BYTES))
            return {entry["id"].removeprefix("models/"): entry for entry in listing["data"] or []}


async def _raise_for_status(endpoint: "Endpoint", response: httpx.Response) -> None:
    if response.status_code != 200:
        body = (await first_bytes(response, MAX_ERROR_BYTES)).decode(errors="replace")
        raise classify(endpoint.name, response.status_code, endpoint.keys.redact(body), response.headers)


@contextmanager
def _translated(endpoint: "Endpoint") -> Iterator[None]:
    """Turn whatever can go wrong on the way into a `ProviderError`."""
    where = f"{endpoint.name} at {httpx.URL(endpoint.preset.base_url).copy_with(userinfo=b'')}"
    try:
        yield
    except StreamFailure as failure:
        body = failure.args[0] if isinstance(failure.args[0], str) else json.dumps(failure.args[0])
        raise classify(endpoint.name, None, endpoint.keys.redact(body), {}) from None
    except (httpx.TimeoutException, TimeoutError) as error:
        raise ProviderError(f"{where} went silent.", "transient") from error
    except httpx.ConnectError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise ProviderError(f"{where}: {error}. SSL_CERT_FILE names a custom authority.") from error
        advice = "Check the address, any proxy, and that the server is running."
        raise ProviderError(f"Cannot reach {where}: {error}. {advice}", "transient") from error
    except (httpx.HTTPError, ssl.SSLError) as error:
        raise ProviderError(f"The connection to {where} broke: {error!r}", "transient") from error
    except _MALFORMED as error:
        raise ProviderError(f"{where} sent something unreadable: {error!r:.200}", "transient") from error


class Connection(Model):
    def __init__(self, model: "HttpModel", client: httpx.AsyncClient) -> None:
        self.name, self.backoff = model.name, model.backoff
        self._model, self._endpoint, self._client = model, model.endpoint, client
        self._wire = _WIRES[model.origin.wire](model.origin, model.endpoint.preset)
        self._kept_alive = False

    async def limits(self) -> Limits:
        return await self._model.limits()

    async def complete(self, request: Request, on_delta: OnDelta) -> AssistantMessage:
        limits = await self.limits()
        if request.effort in self._model.refused_efforts:
            request = replace(request, effort=None)
        body, reader = self._wire.body(request, limits), self._wire.reader(self._endpoint.preset, on_delta)
        try:
            with _translated(self._endpoint):
                await self._stream(body, request.cache_key, reader)
                reply = reader.reply(self._model.origin)
        except ProviderError as error:
            if error.kind == "effort" and request.effort:
                self._model.refused_efforts.add(request.effort)
                return await self.complete(request, on_delta)
            if error.kind == "overflow":
                limits.window = min(limits.window, stated_window(error) or limits.window)
            raise
        return reply.model_copy(update={"usage": await self._model.priced(reply.usage)})

    async def _stream(self, body: bytes, cache_key: str | None, reader: Reader) -> None:
        preset = self._endpoint.preset
        headers = {preset.affinity_header: cache_key} if preset.affinity_header and cache_key else {}
        request = self._client.build_request(
            "POST", preset.base_url + self._wire.path, content=body, headers=headers
        )
        kept_alive, self._kept_alive = self._kept_alive, False
        try:
            response = await self._client.send(request, stream=True)
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            if not kept_alive:
                raise
            # The server had closed an idle connection, which is no reason to wait.
            response = await self._client.send(request, stream=True)
        try:
            await _raise_for_status(self._endpoint, response)
            await self._read(response, reader)
            self._kept_alive = True
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()
            del response.stream  # a cycle through it would keep the request's body until the next collection

    async def _read(self, response: httpx.Response, reader: Reader) -> None:
        stream, any_event = _BoundedStream(response, self._endpoint.name), False
        framed = httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=stream)
        try:
            with anyio.CancelScope() as lingering:
                async with aclosing(EventSource(framed).aiter_sse()) as events:
                    async for event in events:
                        stream.since_event, any_event = 0, True
                        _feed(reader, event)
                        # Usage or an error may still follow, but the server may never hang up.
                        if reader.closed:
                            lingering.deadline = min(
                                lingering.deadline, anyio.current_time() + LINGER_SECONDS
                            )
        except httpx.TransportError:
            if not reader.closed:  # a whole reply is paid for, however its connection ends
                raise
        if not any_event and stream.start.lstrip().startswith((b"{", b"[", b"<")):
            raise StreamFailure(stream.start.decode(errors="replace"))
        if not reader.closed:
            raise ProviderError(
                f"{self._endpoint.name} ended its stream before the reply was whole.", "transient"
            )


def _feed(reader: Reader, event: ServerSentEvent) -> None:
    data = event.data.strip()
    if event.event == "error":
        raise StreamFailure(data)
    if data == "[DONE]":
        reader.done_marker()
    # A gateway's own events may be plain text.
    elif data.startswith("{") or (data and event.event == "message"):
        reader.feed(json.loads(data))


class _BoundedStream(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, provider: str) -> None:
        self._response, self._provider = response, provider
        self.start = bytearray()  # in case it is an error, and no stream
        self.since_event = 0

    async def __aiter__(self) -> AsyncIterator[bytes]:
        total = 0
        async for chunk in self._response.aiter_bytes():
            if total < MAX_ERROR_BYTES:
                self.start += chunk[: MAX_ERROR_BYTES - total]
            total += len(chunk)
            self.since_event += len(chunk)
            if total > MAX_STREAM_BYTES or self.since_event > MAX_EVENT_BYTES:
                raise ProviderError(
                    f"{self._provider} sent more than the limit of {MAX_EVENT_BYTES >> 20} MB for an event "
                    f"or {MAX_STREAM_BYTES >> 20} MB for a reply."
                )
            yield chunk


async def first_bytes(response: httpx.Response, limit: int) -> bytes:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) >= limit:
            break
    return bytes(data[:limit])
