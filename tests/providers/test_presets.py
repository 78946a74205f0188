import json
import re

import pytest

from codewhale import Agent
from codewhale.config.settings import Settings
from codewhale.core.errors import UsageError
from codewhale.core.messages import AssistantMessage, ToolCall
from codewhale.providers.presets import PRESETS
from codewhale.providers.registry import Providers
from tests.providers.streams import HELLO, WORDS, answered, ask, calling, delta, finish, fragment, look, turn
from tests.support.home import KEY
from tests.support.server import Raw, sse

FOREIGN = AssistantMessage.of(tool_calls=[ToolCall(id=each, name="look") for each in ("toolu_1", "toolu_2")])
SERVED = [
    ("anthropic", "ANTHROPIC_API_KEY", "anthropic", "/v1/messages"),
    ("openai", "OPENAI_API_KEY", "responses", "/v1/responses"),
    ("gemini", "GEMINI_API_KEY", "chat", "/v1beta/openai/chat/completions"),
    ("gemini", "GOOGLE_API_KEY", "chat", "/v1beta/openai/chat/completions"),
    ("deepseek", "DEEPSEEK_API_KEY", "chat", "/chat/completions"),
    ("openrouter", "OPENROUTER_API_KEY", "chat", "/api/v1/chat/completions"),
    ("groq", "GROQ_API_KEY", "chat", "/openai/v1/chat/completions"),
    ("mistral", "MISTRAL_API_KEY", "chat", "/v1/chat/completions"),
    ("xai", "XAI_API_KEY", "chat", "/v1/chat/completions"),
    *((name, None, "chat", "/v1/chat/completions") for name in ("lmstudio", "llamacpp", "vllm")),
]


def test_every_preset_is_tried():
    assert {each[0] for each in SERVED} == set(PRESETS) - {
        "azure",
        "bedrock",
        "ollama",
    }  # These have tests of their own.


@pytest.mark.parametrize(("name", "variable", "wire", "path"), SERVED)
async def test_a_preset_needs_only_its_key(preset, model, monkeypatch, name, variable, wire, path):
    if variable:
        monkeypatch.setenv(variable, f" {KEY}\n")
    model.first = [calling(wire), turn(wire)]
    response = await Agent(preset(f"{name}/org/m:1", key=None), tools=[look]).runner("hello").run()
    asked = model.asked[1]
    assert (response.output, asked.path, asked.body["model"]) == ("".join(WORDS), path, "org/m:1")
    sent = {key: asked.headers[key] for key in ("x-api-key", "authorization") if key in asked.headers}
    expected = {"x-api-key": KEY} if name == "anthropic" else {"authorization": f"Bearer {KEY}"}
    assert sent == (expected if variable else {})


async def test_anthropic_takes_a_bearer_token(preset, model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    model.first = [turn("anthropic")]
    await ask(preset("anthropic/m", key=None))
    headers = model.asked[0].headers
    assert (headers["authorization"], headers.get("x-api-key")) == (f"Bearer {KEY}", None)


@pytest.mark.parametrize(
    ("name", "path"), [("anthropic", "/gate/v1/messages"), ("openai", "/gate/responses")]
)
async def test_the_vendors_own_variables_move_the_address(preset, model, monkeypatch, name, path):
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", f"{model.url}/gate/")
    model.first = [turn(PRESETS[name].wire)]
    await ask(preset(f"{name}/m"))
    assert model.asked[0].path == path


async def test_openai_on_the_chat_wire(preset, model, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    await ask(preset("openai/m", wire="chat", max_output_tokens=50), cache_key="key", effort="low")
    headers, body = model.asked[0].headers, model.asked[0].body
    assert (headers["openai-organization"], headers["openai-project"]) == ("org-1", "proj-1")
    assert (body["max_completion_tokens"], body["prompt_cache_key"], body["reasoning_effort"]) == (
        50,
        "key",
        "low",
    )


async def test_a_preset_moved_to_the_users_own_server_needs_no_key(preset, model):
    await ask(preset("groq/m", key=None, base_url=f"{model.url}/own"))
    assert (model.asked[0].path, model.asked[0].headers.get("authorization")) == (
        "/own/chat/completions",
        None,
    )


def test_a_known_host_under_another_name_has_its_quirks_but_not_its_key(monkeypatch):
    monkeypatch.setenv("MISTRAL_API_KEY", KEY)
    providers = Providers(Settings(providers={"work": {"base_url": PRESETS["mistral"].base_url}}))
    assert (providers.preset("work").needs_reply_after_results, providers.key_env("work")) == (True, None)


@pytest.mark.parametrize(
    ("name", "environment", "words"),
    [
        ("big", {}, "PROVIDER/NAME"),
        ("antropic/m", {}, "Did you mean 'anthropic'"),
        ("openai/m", {}, "set OPENAI_API_KEY"),
        ("openai/m", {"OPENAI_API_KEY": "sk-“quoted”"}, "characters that no key has"),
        ("openai/m", {"OPENAI_BASE_URL": "nowhere"}, "OPENAI_BASE_URL"),
        ("nowhere/m", {}, "needs a base_url"),
        ("keyed/m", {}, "set UNSET_KEY"),
    ],
)
def test_a_model_that_cannot_be_had_says_what_to_do(model, monkeypatch, name, environment, words):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    own = {"nowhere": {}, "keyed": {"base_url": model.url, "api_key_env": "UNSET_KEY"}}
    with pytest.raises(UsageError, match=words):
        Providers(Settings(providers=own)).model(name)


SIGNATURE = {"vertex": {"thought_signature": "SIGNED"}}


@pytest.mark.parametrize(
    "events",
    [
        [fragment("look", "{}", id="a", extra_content=SIGNATURE), fragment("look", "{}", id="b")],
        [fragment("look", "{}"), delta(tool_calls=[{"extra_content": SIGNATURE}]), fragment("look", "{}")],
        [
            fragment("look", "{}", id="a"),
            fragment("look", "{}", id="b"),
            fragment(id="a", extra_content=SIGNATURE),
        ],
    ],
    ids=["with its call", "in a delta of its own", "after the other calls"],
)
async def test_gemini_gets_a_signature_back_on_the_same_call(preset, model, events):
    model.first = [Raw(sse(*events, finish("stop"))), turn("chat")]
    await Agent(preset("gemini/m"), tools=[look]).runner("hello").run()
    _, reply, *results = model.asked[1].messages
    assert [call.get("extra_content") for call in reply["tool_calls"]] == [SIGNATURE, None]
    assert [each["content"] for each in results] == ["seen", "seen"]


async def test_gemini_gets_a_placeholder_for_the_calls_of_another_model(preset, model):
    await ask(preset("gemini/m"), HELLO, *answered(FOREIGN))
    placeholder = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert [call.get("extra_content") for call in model.asked[0].messages[2]["tool_calls"]] == [
        placeholder,
        None,
    ]


async def test_deepseek_always_gets_reasoning_content_and_never_a_forced_call(preset, model):
    llm, model.first = preset("deepseek/m"), [calling("chat")]
    await ask(
        llm, HELLO, *answered(FOREIGN), *answered(await ask(llm)), tool_choice="required", effort="none"
    )
    asked = model.asked[1]
    assert [each["reasoning_content"] for each in asked.messages if each["role"] == "assistant"] == [
        "",
        "a thought",
    ]
    assert (asked.body.get("tool_choice"), asked.body["thinking"]) == (None, {"type": "disabled"})


async def test_mistral_gets_short_ids_and_a_reply_between_results_and_text(preset, model):
    await ask(preset("mistral/m", max_output_tokens=9), HELLO, *answered(FOREIGN), HELLO, cache_key="key")
    asked = model.asked[0]
    assert [each["role"] for each in asked.messages[2:]] == ["assistant", "tool", "tool", "assistant", "user"]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]) for call in asked.messages[2]["tool_calls"])
    assert set(asked.body) == {"model", "stream", "max_tokens", "tools", "messages"}


@pytest.mark.parametrize(("name", "header"), [("mistral", "x-affinity"), ("xai", "x-grok-conv-id")])
async def test_the_cache_key_is_a_routing_header(preset, model, name, header):
    await ask(preset(f"{name}/m"), cache_key="key")
    assert model.asked[0].headers[header] == "key"


@pytest.mark.parametrize("name", ["xai", "gemini"])
async def test_reasoning_that_is_counted_apart_is_still_output(preset, model, name):
    model.first = [Raw(sse(finish(usage={"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 42})))]
    assert (await ask(preset(f"{name}/m"))).usage.output_tokens == 32


@pytest.mark.parametrize(("name", "markers"), [("anthropic/claude-opus-5", 3), ("openai/gpt-5", 0)])
async def test_openrouter_marks_the_cache_only_for_claude(preset, model, name, markers):
    await ask(preset(f"openrouter/{name}"), HELLO, *answered(FOREIGN), *answered(FOREIGN), effort="low")
    body = model.asked[0].body
    assert (json.dumps(body).count("cache_control"), body["reasoning"]) == (markers, {"effort": "low"})
