"""The first start: from no model to one that is saved in the settings."""

from pathlib import Path
from typing import Any, Literal

import anyio
from textual.app import App

from codewhale.config.files import set_toml
from codewhale.config.keys import save_key
from codewhale.config.loading import load_config
from codewhale.config.paths import config_file, keys_file
from codewhale.config.settings import valid_url
from codewhale.core.errors import CodewhaleError, UsageError
from codewhale.providers.presets import PRESETS
from codewhale.providers.registry import Providers
from codewhale.tui.dialogs import Picker, Question
from codewhale.tui.themes import ThemedApp

_WELCOME = "Welcome to codewhale. No model is set up yet."


class SetupApp(ThemedApp[Literal["ready", "tour"]]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [("ctrl+c", "quit")]

    def __init__(self, workspace: Path) -> None:
        super().__init__()
        self._workspace = workspace
        self.use_theme("dark")

    def on_mount(self) -> None:
        self.run_worker(self._set_up())

    async def _set_up(self) -> None:
        title = _WELCOME
        while (choice := await Picker(title, self._choices()).ask(self)) not in (None, ":tour"):
            try:
                provider = await self._provider(str(choice))
                if provider and (
                    model := await choose_model(self, self._providers(), [provider], strict=True)
                ):
                    set_toml(config_file(), ["model"], model)
                    self.exit("ready")
                    return
                title = _WELCOME
            except CodewhaleError as error:
                title = str(error)
        self.exit("tour" if choice else None)

    def _providers(self) -> Providers:
        return Providers(load_config(self._workspace).settings)

    def _choices(self) -> dict[str, str]:
        providers = self._providers()
        found = {
            name: f"Use {name}, with {providers.key_env(name) or 'its settings'}"
            for name in providers.usable()
        }
        return found | {
            ":key": "Enter a key: Anthropic, OpenAI, Gemini, OpenRouter and others",
            ":server": "Enter a server's address: Ollama, LM Studio, llama.cpp, vLLM",
            ":tour": "Take the tour: no key and no network",
        }

    async def _provider(self, choice: str) -> str | None:
        if choice == ":key":
            name = await Picker(
                "Whose key?", {name: name for name, each in PRESETS.items() if each.key_envs}
            ).ask(self)
            if name and (
                key := await Question(
                    f"The key. It is saved in {keys_file()}, for you alone.", secret=True
                ).ask(self)
            ):
                save_key(PRESETS[name].key_envs[0], key)
                return name
            return None
        if choice == ":server":
            local = {name: f"{name:10}{each.base_url}" for name, each in PRESETS.items() if not each.key_envs}
            server = await Picker(
                "Which server? Or type its address, as in http://host:8080/v1", local, free=True
            ).ask(self)
            if server is None or server in PRESETS:
                return server
            try:
                address = valid_url(server if "://" in server else f"http://{server}").rstrip("/")
            except ValueError as error:
                raise UsageError(str(error)) from error
            set_toml(
                config_file(), ["providers", "local", "base_url"], address + "/v1" * (address.count("/") == 2)
            )
            return "local"
        return choice


async def choose_model(
    app: App[Any], providers: Providers, names: list[str], current: str | None = None, strict: bool = False
) -> str | None:
    """From the providers' own lists. With `strict`, a provider that cannot be reached is an error."""
    models: list[str] = []
    problems: list[str] = []

    async def list_models(name: str) -> None:
        try:
            models.extend(f"{name}/{model}" for model in await providers.endpoint(name).list_models())
        except CodewhaleError as error:
            problems.append(str(error))

    async with anyio.create_task_group() as group:
        for name in names:
            group.start_soon(list_models, name)
    if strict and problems and " answered 404" not in problems[0]:  # some servers just have no list
        raise UsageError(problems[0])
    choice = await Picker(
        "\n".join(["Choose a model", *problems]), {each: each for each in sorted(models)}, current, free=True
    ).ask(app)
    return choice and (choice if choice.partition("/")[0] in providers.names else f"{names[0]}/{choice}")
