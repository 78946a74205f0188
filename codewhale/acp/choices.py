"""What an editor lets the user choose for a session: the mode and the model."""

from collections.abc import Sequence
from typing import Any

from acp import schema

from codewhale.core.errors import UsageError
from codewhale.core.records import MODE_MEANINGS
from codewhale.protocol import requests
from codewhale.protocol.client import Client
from codewhale.protocol.view import SessionView


def modes(view: SessionView) -> schema.SessionModeState:
    available = [
        schema.SessionMode(id=mode, name=mode, description=meaning) for mode, meaning in MODE_MEANINGS.items()
    ]
    return schema.SessionModeState(current_mode_id=view.facts.mode, available_modes=available)


def config_options(view: SessionView, models: Sequence[str]) -> list[Any]:
    """The mode is one of them too, since an editor that knows these options shows them in place of `modes`."""
    model = view.tree.root.spec.model
    mode_options = [
        schema.SessionConfigSelectOption(value=mode, name=mode, description=meaning)
        for mode, meaning in MODE_MEANINGS.items()
    ]
    model_options = [
        schema.SessionConfigSelectOption(value=name, name=name) for name in sorted({model, *models})
    ]
    return [_select("mode", view.facts.mode, mode_options), _select("model", model, model_options)]


async def choose(client: Client, option_id: str, value: str | bool) -> None:
    if option_id not in ("mode", "model"):
        raise UsageError(f"There is no option {option_id!r}. The options are mode and model.")
    # Without a value, the slash command would only list the choices.
    if not isinstance(value, str) or not value.strip():
        if option_id == "mode":
            raise UsageError(f"Name a mode. The modes are {', '.join(MODE_MEANINGS)}.")
        raise UsageError("Name a model, as PROVIDER/NAME.")
    await client.request(requests.RunLine(f"/{option_id} {value}"))


def _select(
    option_id: str, current: str, options: list[schema.SessionConfigSelectOption]
) -> schema.SessionConfigOptionSelect:
    return schema.SessionConfigOptionSelect(
        id=option_id, name=option_id.capitalize(), category=option_id, current_value=current, options=options
    )
