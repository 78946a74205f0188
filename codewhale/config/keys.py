"""Provider keys: where they come from, and keeping them out of everything else."""

import os
from collections.abc import Iterable
from typing import Any

from codewhale.config.files import read_toml, set_toml
from codewhale.config.logins import saved_secrets
from codewhale.config.paths import keys_file

SHORTEST_SECRET = 12  # Shorter values are placeholders such as "lm-studio", which files may well contain.
REDACTED = "[redacted key]"


class Keys:
    def __init__(self, names: Iterable[str], others: Iterable[str] = ()) -> None:
        """`names` are the variables that may hold a key, and `others` are secrets from elsewhere.

        The environment wins over the saved keys.
        """
        self._saved = {name: str(value) for name, value in read_toml(keys_file()).items()}
        self._names = {*names, *self._saved}
        self.secrets: list[str] = []
        self.add_secrets([*self._saved.values(), *map(self.get, self._names), *others, *saved_secrets()])

    def add_secrets(self, secrets: Iterable[str]) -> None:
        values = {*self.secrets, *secrets}
        self.secrets = sorted((key for key in values if len(key) >= SHORTEST_SECRET), key=len, reverse=True)

    def get(self, name: str) -> str:
        return (os.environ.get(name) or self._saved.get(name, "")).strip()

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, REDACTED)
        return text

    def occur_in(self, data: bytes) -> bool:
        """Whether the data holds a key, or half of one at either end, as when it was cut from something longer."""
        for secret in map(os.fsencode, self.secrets):
            length = max(SHORTEST_SECRET, len(secret) // 2)
            ends = data[: len(secret)] + data[-len(secret) :]
            if secret in data:
                return True
            # Every piece holds one of these few blocks. A token can be thousands of bytes, with as many pieces.
            blocks = (secret[at : at + length // 2] for at in range(0, len(secret), length // 2))
            pieces = (secret[at : at + length] for at in range(len(secret) - length + 1))
            if any(block in ends for block in blocks) and any(piece in ends for piece in pieces):
                return True
        return False

    def redact_all(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.redact_all(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact_all(item) for item in value]
        return self.redact(value) if isinstance(value, str) else value

    def environment(self) -> dict[str, str]:
        """Our environment without any key, under whatever name."""
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self._names and self.redact(value) == value
        }


def save_key(name: str, value: str) -> None:
    set_toml(keys_file(), [name], value.strip())
