from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from codewhale.config.settings import Settings
from codewhale.providers.presets import PRESETS
from codewhale.providers.registry import Providers
from tests.support.home import KEY


@pytest.fixture
def on(model):
    """A model on a server of the user's own, which speaks this wire."""

    def make(wire="chat", name="big", provider="local", retry=None, **own):
        own = {"base_url": f"{model.url}/v1", "api_key_env": "TEST_KEY", "context_window": 200_000} | own
        settings = Settings(
            providers={provider: {"wire": wire, **own}},
            retry={"attempts": 3, "first_delay": 0, **(retry or {})},
        )
        return Providers(settings).model(f"{provider}/{name}")

    return make


@pytest.fixture
def preset(model, monkeypatch):
    """A preset's model, with a key and no settings. Only its host is changed, to the test's server."""

    def make(name, key=KEY, **own):
        provider = name.partition("/")[0]
        real = PRESETS[provider]
        monkeypatch.setitem(
            PRESETS, provider, replace(real, base_url=model.url + urlsplit(real.base_url).path)
        )
        if key and real.key_envs:
            monkeypatch.setenv(real.key_envs[0], key)
        return Providers(Settings(providers={provider: own} if own else {})).model(name)

    return make
