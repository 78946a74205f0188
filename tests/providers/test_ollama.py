"""Ollama cuts a long prompt without an error, so its real window has to be known."""

import json

import pytest

from codewhale.config.settings import Settings
from codewhale.providers.registry import Providers
from tests.support.server import Raw


@pytest.fixture
def ollama(home, model):
    def run_with(window):
        home.settings(f'[providers.ollama]\nbase_url = "{model.url}/v1"')
        model.first = [Raw(b'{"done_reason": "load"}')]
        if window:
            running = [
                {"name": "other:7b", "context_length": 9},
                {"name": "qwen:latest", "context_length": window},
            ]
            model.pages["/api/ps"] = Raw(json.dumps({"models": running}).encode())

    return run_with


async def test_what_it_would_cut_is_never_sent(home, model, ollama):
    ollama(4096)
    root = (await home.work("word " * 4000, model="ollama/qwen")).root
    assert root.status == "interrupted" and "OLLAMA_CONTEXT_LENGTH" in root.reason
    assert [each.path for each in model.asked] == ["/api/generate"]


@pytest.mark.parametrize(("window", "told"), [(4096, "only 4,096"), (None, "did not say"), (32_768, None)])
async def test_a_small_or_unknown_window_is_told(home, ollama, window, told):
    ollama(window)
    assert (await home.work(model="ollama/qwen")).root.status == "completed"
    assert [told in notice for notice in home.notices if "Ollama" in notice] == ([True] if told else [])


def test_it_is_known_by_its_port_under_any_name():
    settings = Settings(providers={"box": {"base_url": "http://127.0.0.1:11434/v1"}})
    assert Providers(settings).preset("box").is_ollama
