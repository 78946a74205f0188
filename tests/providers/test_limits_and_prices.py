import asyncio
import json

import pytest
from genai_prices.data_snapshot import get_snapshot

from codewhale.core.errors import ProviderError
from codewhale.providers.model import DEFAULT_WINDOW
from codewhale.providers.presets import PRESETS
from tests.providers.streams import ask, ending, finish, stop, turn
from tests.support.server import Raw, failure, sse

CLAUDE = "claude-haiku-4-5"


def listing(*entries):
    return Raw(json.dumps({"data": entries}).encode())


@pytest.mark.parametrize(
    "stated",
    [
        *({key: 4321} for key in ("context_length", "context_window", "max_context_length", "max_model_len")),
        {"max_input_tokens": 4321, "max_tokens": 99},
        {"context_length": None, "meta": {"n_ctx": 4321, "n_ctx_train": 99_999}},
    ],
)
async def test_the_window_is_read_from_any_providers_list(on, model, stated):
    model.pages["/v1/models"] = listing({"id": "small", "context_length": 1}, {"id": "big", **stated})
    assert (await on(context_window=None).limits()).window == 4321


async def test_a_server_with_one_model_serves_it_under_any_name(on, model):
    model.pages["/v1/models"] = listing({"id": "/weights/big.gguf", "meta": {"n_ctx": 4321}})
    assert (await on(context_window=None).limits()).window == 4321


async def test_the_window_comes_from_the_settings_else_the_provider_else_the_catalogue(preset, model):
    async def window(name, **own):
        return (await preset(f"anthropic/{name}", **own).limits()).window

    model.pages["/v1/models"] = listing({"id": CLAUDE, "max_input_tokens": 4321})
    assert (await window(CLAUDE, context_window=1234), model.visited) == (1234, [])
    assert await window(CLAUDE) == 4321
    model.pages["/v1/models"] = listing()
    assert (await window(CLAUDE), await window("unheard-of")) == (200_000, DEFAULT_WINDOW)


@pytest.mark.parametrize(
    "page",
    [failure(500), Raw(b"<html>"), Raw(b"[1]"), Raw(b'{"data": null}'), listing({"id": "big", "meta": 3})],
)
async def test_a_list_that_is_no_use_does_not_stop_the_request(on, model, page):
    llm, model.pages["/v1/models"] = on(context_window=None), page
    assert ((await ask(llm)).text, (await llm.limits()).window) == ("root is done.", DEFAULT_WINDOW)


async def test_agents_that_start_together_ask_for_the_list_once(on, model):
    llm = on(context_window=None)
    await asyncio.gather(*(llm.limits() for _ in range(5)))
    assert model.visited == ["/v1/models"]


async def test_geminis_ids_lose_their_prefix(preset, model):
    model.pages["/v1beta/openai/models"] = listing({"id": "models/gemini-x"})
    assert list(await preset("gemini/m").endpoint.list_models()) == ["gemini-x"]


async def test_an_overflow_teaches_the_real_window(on, model):
    llm, model.first = on(), [failure(400, "The maximum context length is 4321 tokens.")]
    with pytest.raises(ProviderError):
        await ask(llm)
    assert (await llm.limits()).window == 4321


async def test_cache_reads_and_writes_have_their_own_prices(preset, model):
    model.first = [turn("anthropic")]
    usage = (await ask(preset(f"anthropic/{CLAUDE}"))).usage
    assert usage.cost == pytest.approx((30 * 1 + 60 * 0.1 + 10 * 1.25 + 7 * 5) / 1e6)
    assert (usage.unpriced_requests, usage.describe_cost()) == (0, "$0.0001")


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("anthropic/unheard-of", turn("anthropic")),
        ("llamacpp/gpt-4o", turn("chat")),
        ("openai/gpt-4o", Raw(sse(ending()))),
    ],
    ids=["an unknown model", "a local server", "no usage"],
)
async def test_an_unknown_price_is_never_zero(preset, model, name, reply):
    model.first = [reply]
    usage = (await ask(preset(name))).usage
    assert (usage.cost, usage.describe_cost()) == (None, "cost unknown")


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        ("chat", [finish(usage={"prompt_tokens": 5, "cost": 0.25})]),
        ("responses", [ending(usage={"input_tokens": 5, "cost": 0.25})]),
        ("anthropic", stop(input_tokens=5, cost=0.25)),
    ],
)
async def test_a_cost_that_the_provider_states_outranks_the_catalogue(preset, model, wire, events):
    model.first = [Raw(sse(*events))]
    assert (await ask(preset("openrouter/openai/gpt-4o", wire=wire))).usage.cost == 0.25
    assert model.asked[0].path.count("/v1") == 1


def test_the_catalogue_knows_every_hosted_preset():
    known = {provider.id for provider in get_snapshot().providers}
    assert {preset.price_id for preset in PRESETS.values() if preset.key_envs} <= known
