"""No request passes without a token. This stands before routing, so a route cannot forget to ask for one."""

from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tailrace.service.access import Caller
from tailrace.service.registry.tokens import Tokens

STATIC = Path(__file__).parent.parent / "static"
PAGE_FILES = {"/": STATIC / "index.html"} | {f"/static/{path.name}": path for path in STATIC.iterdir()}
"""The sign-in page. Its files hold no data."""
OPEN_PATHS = {"/healthz", *PAGE_FILES}


def caller_of(scope: Scope, tokens: Tokens) -> Caller | None:
    scheme, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
    return tokens.holder_of(secret.strip()) if scheme.lower() == "bearer" else None


class Gate:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in OPEN_PATHS:
            scope["user"] = caller_of(scope, self._tokens)
            if not scope["user"]:
                message = "the token is missing, unknown or revoked. Send one as Authorization: Bearer TOKEN."
                return await JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        return await self._app(scope, receive, send)
