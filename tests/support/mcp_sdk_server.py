"""An HTTP server made with the SDK: `PORT [--oauth] [--sse | --events | --json] [--tls]`.

With --oauth it is its own authorization server, which lets everybody in. A refresh token works once. Each token is a
file in the working folder, so a test makes one expire by deleting it. The file `token-answer` holds a status and a
body with which /token answers instead, and `token-waits` holds that endpoint up. `challenge` holds the header of a 401.
"""

import secrets
import sys
import time
from pathlib import Path

import anyio
import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import Response

PORT, FLAGS = int(sys.argv[1]), sys.argv[2:]
ORIGIN = f"http://127.0.0.1:{PORT}"


class Authorizer:
    def __init__(self):
        known = OAuthClientInformationFull(
            client_id="known",
            redirect_uris=[f"http://127.0.0.1:{flag}/callback" for flag in FLAGS if flag.isdigit()] or None,
            token_endpoint_auth_method="none",
            scope="notes",
        )
        self.clients, self.codes = {"known": known}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info
        Path(f"client-{client_info.client_id}").touch()

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        fields = params.model_dump() | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue()

    async def load_refresh_token(self, client, refresh_token):
        if Path(refresh_token).exists():
            return RefreshToken(token=refresh_token, client_id=client.client_id, scopes=[])
        Path("refused-refresh").touch()
        return None

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        Path(refresh_token.token).unlink()
        return self._issue()

    async def load_access_token(self, token):
        return AccessToken(token=token, client_id="any", scopes=[]) if Path(token).exists() else None

    def _issue(self):
        access, refresh = (f"{kind}-{secrets.token_hex(16)}" for kind in ("access", "refresh"))
        Path(access).touch()
        Path(refresh).touch()
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


protection = {}
if "--oauth" in FLAGS:
    protection["auth_server_provider"] = Authorizer()
    protection["auth"] = AuthSettings(
        issuer_url=ORIGIN,
        resource_server_url=f"{ORIGIN}/{'sse' if '--sse' in FLAGS else 'mcp'}",
        validate_token_resource=False,
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
server = MCPServer("sdk", log_level="CRITICAL", **protection)


@server.tool()
def tokens() -> str:
    return " ".join(["tokens:", *(path.name for path in Path().glob("access-*"))])


@server.tool(structured_output=False)
def big(megabytes: int) -> str:
    return "word " * (200_000 * megabytes) + "END"


@server.tool()
async def grow(context: Context) -> list[int]:
    server.add_tool(lambda: "new", name="extra")
    await context.notify_tools_changed()
    return [1, 2]


app = server.sse_app() if "--sse" in FLAGS else server.streamable_http_app(json_response="--json" in FLAGS)


async def with_sessions(scope, receive, send):
    """The client falls back to the older protocol, in which every answer comes as a stream of events."""
    is_probe = (b"mcp-method", b"server/discover") in scope.get("headers", [])
    await (Response(status_code=400) if is_probe else app)(scope, receive, send)


async def with_faults(scope, receive, send):
    handler, path = with_sessions if "--events" in FLAGS else app, scope.get("path", "")
    while path == "/token" and Path("token-waits").exists():
        Path("token-is-asked").touch()
        await anyio.sleep(0.01)
    if path == "/token" and Path("token-answer").exists():
        status, body = Path("token-answer").read_text().split(" ", 1)
        handler = Response(body, int(status), media_type="application/json")
    if path == "/mcp" and Path("challenge").exists():
        handler = Response(status_code=401, headers={"WWW-Authenticate": Path("challenge").read_text()})
    await handler(scope, receive, send)


tls = {"ssl_certfile": "own.pem", "ssl_keyfile": "own.key"} if "--tls" in FLAGS else {}
uvicorn.run(with_faults, host="127.0.0.1", port=PORT, log_level="critical", **tls)
