"""From bytes to events: splits, line ends, noise, endings and sizes."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codewhale.core.errors import ProviderError
from codewhale.providers import transport
from tests.providers.streams import ARGUMENTS, HANG_UP, WIRES, WORDS, ask, delta, events, turn, unescaped
from tests.support.server import Raw, sse

CALLS = [("one", ARGUMENTS), ("two", '{"z": "鯨"}')]
each_wire = pytest.mark.parametrize("wire", WIRES)


async def heard(llm, model, pieces):
    """Each piece is an HTTP chunk, which the client reads apart from its neighbours."""
    model.first, deltas = [Raw(pieces)], []
    return await ask(llm, deltas=deltas), deltas


@each_wire
@settings(max_examples=30)
@given(data=st.data(), newline=st.sampled_from(["\n", "\r\n", "\r"]))
async def test_any_split_of_the_bytes_gives_the_same_turn(on, model, wire, data, newline):
    body = unescaped(events(wire, CALLS), newline)
    tender = [at for at in range(len(body)) if body[at] > 127 or body[at] in b"\r\n"]
    cuts = data.draw(st.sets(st.integers(0, len(body)) | st.sampled_from(tender), min_size=1, max_size=60))
    pieces = [body[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(body)])]
    assert await heard(on(wire), model, pieces) == await heard(on(wire), model, [turn(wire, CALLS).body])


@each_wire
async def test_one_byte_at_a_time(on, model, wire):
    reply, _ = await heard(
        on(wire), model, [bytes([each]) for each in unescaped(events(wire, CALLS), "\r\n")]
    )
    assert (reply.text, [(call.id, call.arguments) for call in reply.tool_calls]) == ("".join(WORDS), CALLS)


@each_wire
async def test_unknown_events_and_a_late_done_are_skipped(on, model, wire):
    noise = b"event: ping\ndata: still here\n\nid: 4\nretry: 9\n\ndata:\n\n" + sse({"type": "novelty"})
    noisy = [piece for event in events(wire) for piece in (noise, sse(event))]
    assert await heard(on(wire), model, [*noisy, sse(b"[DONE]")]) == await heard(
        on(wire), model, [turn(wire).body]
    )


@pytest.mark.parametrize("wire", ["responses", "anthropic"])
async def test_done_is_no_closing_event_outside_the_chat_wire(on, model, wire):
    with pytest.raises(ProviderError, match="before the reply was whole"):
        await heard(on(wire), model, [sse(*events(wire)[:-1], b"[DONE]")])


@each_wire
@pytest.mark.parametrize("then", ["drops", "stays open"])
async def test_a_whole_reply_is_kept_however_its_connection_ends(on, model, monkeypatch, wire, then):
    monkeypatch.setattr(transport, "LINGER_SECONDS", 0.05)
    reply, _ = await heard(on(wire), model, [turn(wire).body, HANG_UP if then == "drops" else model.over])
    assert reply.text == "".join(WORDS)


@pytest.mark.parametrize(
    "piece", [b"x" * (1 << 20), b"data: x\n" + b"x" * (1 << 20)], ids=["a line", "lines"]
)
async def test_an_event_past_the_limit_is_refused_before_it_ends(on, model, piece):
    with pytest.raises(ProviderError, match="16 MB for an event") as caught:
        await heard(on(), model, [b"data: ", *[piece] * 17, model.over])
    assert not caught.value.retryable


async def test_a_stream_past_the_limit_is_refused_before_it_ends(on, model):
    with pytest.raises(ProviderError, match="128 MB for a reply") as caught:
        await heard(on(), model, [*[sse(delta(padding="x" * (1 << 20)))] * 129, model.over])
    assert not caught.value.retryable


async def test_only_the_start_of_an_endless_error_is_read(on, model):
    model.first = [Raw([b"x" * transport.MAX_ERROR_BYTES, model.over], status=400)]
    with pytest.raises(ProviderError, match=r"answered 400: x{599}…$"):
        await ask(on())
