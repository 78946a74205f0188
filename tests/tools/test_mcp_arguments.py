"""Which arguments reach an MCP server."""

import json
import sys
from pathlib import Path

import pytest

SERVER = Path(__file__).parents[1] / "support/mcp_server.py"
NAMED = {"type": "object", "properties": {"a": {"type": "integer"}}}
GIVEN = {"a": 1, "file_path": "x", "description": "y"}


@pytest.mark.parametrize(
    ("schema", "goes_through"),
    [
        ({"type": "object"}, True),
        (NAMED | {"additionalProperties": True}, True),
        (NAMED | {"additionalProperties": {}}, True),
        (NAMED | {"patternProperties": {".*": {"type": "string"}}}, True),
        (NAMED | {"additionalProperties": False}, False),
        (NAMED, False),
    ],
)
async def test_an_unknown_argument_goes_through_as_it_is_if_the_schema_provides_for_it(
    home, schema, goes_through
):
    server = home.folder / "server.py"
    server.write_text(SERVER.read_text().replace('{"type": "object"}', repr(schema)))
    home.settings(f"[mcp.own]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps([str(server)])}")
    (said,) = await home.results(("mcp__own__echo", GIVEN))
    assert ("tools/call" in home.text("mcp.log")) == goes_through
    assert json.loads(said) == GIVEN if goes_through else 'does not take file_path="x"' in said
