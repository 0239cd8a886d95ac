"""No request passes without a token. This stands before routing, so a route cannot forget to ask for one."""

from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tailrace.service.access import Caller
from tailrace.service.node import Node

STATIC = Path(__file__).parent.parent / "static"
PAGE_FILES = {"/": STATIC / "index.html"} | {f"/static/{path.name}": path for path in STATIC.iterdir()}
"""The sign-in page. Its files hold no data."""
OPEN_PATHS = {"/healthz", *PAGE_FILES}


def caller_of(scope: Scope, node: Node) -> Caller | None:
    """Nobody, while the node could have missed that a token was revoked."""
    if node.placement.outage():
        return None
    scheme, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
    return node.registry.tokens.holder_of(secret.strip()) if scheme.lower() == "bearer" else None


class Gate:
    def __init__(self, app: ASGIApp, node: Node) -> None:
        self._app = app
        self._node = node

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in OPEN_PATHS:
            scope["user"] = caller_of(scope, self._node)
            if not scope["user"]:
                return await self._refusal()(scope, receive, send)
        return await self._app(scope, receive, send)

    def _refusal(self) -> JSONResponse:
        if outage := self._node.placement.outage():
            return JSONResponse({"error": f"{outage}, so it cannot check tokens."}, 503, {"Retry-After": "1"})
        message = "the token is missing, unknown or revoked. Send one as Authorization: Bearer TOKEN."
        return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
