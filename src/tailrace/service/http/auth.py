"""Authentication and authorisation.

`TokenMiddleware` checks the token before routing, so no route can forget to. A route then states its minimum role in
the type of its `context` parameter, such as `Viewer` or `EditorOfName`.
"""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Request
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tailrace.service.access import Caller, Role, checked_name
from tailrace.service.buckets.admission import BucketVersion
from tailrace.service.buckets.served import ServedBucket
from tailrace.service.node import Node
from tailrace.service.placement import Action

Name = Annotated[str, Path(description="A name without its first slash.", examples=["web/access"])]


def authenticate(scope: Scope, node: Node) -> Caller | None:
    """Return the token's owner. During an outage no token is accepted, because a revocation could have been missed."""
    if node.placement.outage():
        return None
    scheme, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
    return node.registry.tokens.authenticate(secret.strip()) if scheme.lower() == "bearer" else None


class TokenMiddleware:
    def __init__(self, app: ASGIApp, node: Node, public_paths: Container[str]) -> None:
        self._app = app
        self._node = node
        self._public_paths = public_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in self._public_paths:
            scope["user"] = authenticate(scope, self._node)
            if not scope["user"]:
                return await self._rejection()(scope, receive, send)
        return await self._app(scope, receive, send)

    def _rejection(self) -> JSONResponse:
        if outage := self._node.placement.outage():
            return JSONResponse({"error": f"{outage}, so it cannot check tokens."}, 503, {"Retry-After": "1"})
        message = "the token is missing, unknown or revoked. Send one as Authorization: Bearer TOKEN."
        return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})


@dataclass(frozen=True)
class RequestContext:
    """An authorised request: the node, the caller, and the name in the path if there is one."""

    node: Node
    caller: Caller
    name: str = ""

    @property
    def bucket(self) -> ServedBucket:
        return self.node.buckets.find(self.name, self.caller)

    @property
    def version(self) -> BucketVersion:
        return self.bucket.require_version()

    async def log_change(self, action: str, detail: str = "") -> None:
        await self.node.log_change(self.caller, action, self.name, detail)

    async def broadcast(self, action: Action = "follow") -> None:
        await self.node.placement.broadcast(action, self.name)


def authorize(request: Request, role: Role, name: str | None = None) -> RequestContext:
    """Raise `Forbidden` unless the caller has the role, and the name is under the caller's prefix."""
    request.user.check(role, name and checked_name(name))
    return RequestContext(request.app.state.node, request.user, name or "")


def _require_role(role: Role) -> Callable[[Request], Awaitable[RequestContext]]:
    async def context(request: Request) -> RequestContext:
        return authorize(request, role)

    return context


def _require_role_for_name(role: Role) -> Callable[[Request, str], Awaitable[RequestContext]]:
    async def context(request: Request, name: Name) -> RequestContext:
        return authorize(request, role, f"/{name}")

    return context


Viewer = Annotated[RequestContext, Depends(_require_role(Role.VIEWER))]
Admin = Annotated[RequestContext, Depends(_require_role(Role.ADMIN))]
ViewerOfName = Annotated[RequestContext, Depends(_require_role_for_name(Role.VIEWER))]
EditorOfName = Annotated[RequestContext, Depends(_require_role_for_name(Role.EDITOR))]
AdminOfName = Annotated[RequestContext, Depends(_require_role_for_name(Role.ADMIN))]
