"""Environment variables in settings."""

import os
import re


def expand_variables(text: str) -> str:
    """`${NAME}` and `${NAME:-default}`, as `.mcp.json` files use them."""
    return re.sub(
        r"\$\{(\w+)(?::-([^}]*))?\}", lambda match: os.environ.get(match[1]) or match[2] or "", text
    )
