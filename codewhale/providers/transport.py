"""HTTP to a provider: its list of models, and a stream from it. Slow to import, so it loads on first use."""

import json
import os
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from functools import cache

import anyio
import httpx
from httpx_sse import EventSource, ServerSentEvent

from codewhale.core.errors import ProviderError
from codewhale.core.messages import AssistantMessage, Json, Origin
from codewhale.providers.anthropic import AnthropicWire
from codewhale.providers.chat import ChatWire
from codewhale.providers.destination import Destination
from codewhale.providers.errors import classify
from codewhale.providers.model import Limits, OnDelta, Request
from codewhale.providers.responses import ResponsesWire
from codewhale.providers.wire import Reader, StreamFailure, Wire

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


def open_client(destination: Destination) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            headers=destination.headers,
            timeout=httpx.Timeout(destination.idle_timeout, connect=min(20, destination.idle_timeout)),
            verify=tls_context(destination.preset.base_url.lower().startswith("https")),
            limits=httpx.Limits(keepalive_expiry=60),
        )
    except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
        raise ProviderError(f"Check the proxy and certificate variables: {error}") from error


async def list_models(destination: Destination) -> dict[str, Json]:
    path = "/v1/models?limit=1000" if destination.preset.wire == "anthropic" else "/models"
    with _as_provider_error(destination), anyio.fail_after(LISTING_SECONDS):
        async with (
            open_client(destination) as client,
            client.stream("GET", destination.preset.base_url + path) as response,
        ):
            await _raise_for_status(destination, response)
            listing = json.loads(await first_bytes(response, MAX_EVENT_BYTES))
            return {entry["id"].removeprefix("models/"): entry for entry in listing["data"] or []}


async def _raise_for_status(destination: Destination, response: httpx.Response) -> None:
    if response.status_code != 200:
        body = (await first_bytes(response, MAX_ERROR_BYTES)).decode(errors="replace")
        raise classify(
            destination.name, response.status_code, destination.keys.redact(body), response.headers
        )


@contextmanager
def _as_provider_error(destination: Destination) -> Iterator[None]:
    """Turn whatever can go wrong on the way into a `ProviderError`."""
    where = f"{destination.name} at {httpx.URL(destination.preset.base_url).copy_with(userinfo=b'')}"
    try:
        yield
    except StreamFailure as failure:
        body = failure.args[0] if isinstance(failure.args[0], str) else json.dumps(failure.args[0])
        raise classify(destination.name, None, destination.keys.redact(body), {}) from None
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


class Connection:
    """One agent's requests to one model. It keeps the HTTP connection and the encoded history between them."""

    def __init__(self, destination: Destination, origin: Origin, client: httpx.AsyncClient) -> None:
        self._destination, self._origin, self._client = destination, origin, client
        self._wire = _WIRES[origin.wire](origin, destination.preset)
        self._kept_alive = False

    async def send(self, request: Request, limits: Limits, on_delta: OnDelta) -> AssistantMessage:
        body = self._wire.body(request, limits)
        reader = self._wire.reader(self._destination.preset, on_delta)
        with _as_provider_error(self._destination):
            await self._stream(body, request.cache_key, reader)
            return reader.reply(self._origin)

    async def _stream(self, body: bytes, cache_key: str | None, reader: Reader) -> None:
        preset = self._destination.preset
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
            await _raise_for_status(self._destination, response)
            await self._read(response, reader)
            self._kept_alive = True
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()
            # A cycle through the stream would keep the request's body in memory until the next collection.
            del response.stream

    async def _read(self, response: httpx.Response, reader: Reader) -> None:
        stream, any_event = _BoundedStream(response, self._destination.name), False
        framed = httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=stream)
        try:
            with anyio.CancelScope() as lingering:
                async with aclosing(EventSource(framed).aiter_sse()) as events:
                    async for event in events:
                        stream.since_event, any_event = 0, True
                        _feed(reader, event)
                        # Usage or an error may still follow, but the server may never hang up.
                        if reader.closed:
                            latest_end = anyio.current_time() + LINGER_SECONDS
                            lingering.deadline = min(lingering.deadline, latest_end)
        except httpx.TransportError:
            if not reader.closed:  # A whole reply is paid for, so it is kept however its connection ends.
                raise
        if not any_event and stream.start.lstrip().startswith((b"{", b"[", b"<")):
            raise StreamFailure(stream.start.decode(errors="replace"))
        if not reader.closed:
            raise ProviderError(
                f"{self._destination.name} ended its stream before the reply was whole.", "transient"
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
        self.start = bytearray()  # The first bytes are kept, in case the body is an error and not a stream.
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
