"""Who is asking about what. A route's parameter names the least role that it takes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Request

from tailrace.service.access import Caller, Role, checked_name
from tailrace.service.buckets.admission import Version
from tailrace.service.buckets.hosted import Hosted
from tailrace.service.node import Node
from tailrace.service.placement import Action

Name = Annotated[str, Path(description="A name without its first slash.", examples=["web/access"])]


@dataclass(frozen=True)
class Visit:
    node: Node
    caller: Caller
    name: str = ""

    @property
    def hosted(self) -> Hosted:
        return self.node.fleet.find(self.name, self.caller)

    @property
    def version(self) -> Version:
        return self.hosted.require_version()

    async def note(self, action: str, detail: str = "") -> None:
        await self.node.note(self.caller, action, self.name, detail)

    async def spread(self, action: Action = "follow") -> None:
        await self.node.placement.spread(action, self.name)


def visit_of(request: Request, role: Role, name: str | None = None) -> Visit:
    """Raises `Forbidden`."""
    request.user.check(role, name and checked_name(name))
    return Visit(request.app.state.node, request.user, name or "")


def _anywhere(role: Role) -> Callable[[Request], Awaitable[Visit]]:
    async def visit(request: Request) -> Visit:
        return visit_of(request, role)

    return visit


def _named(role: Role) -> Callable[[Request, str], Awaitable[Visit]]:
    async def visit(request: Request, name: Name) -> Visit:
        return visit_of(request, role, f"/{name}")

    return visit


Viewer = Annotated[Visit, Depends(_anywhere(Role.VIEWER))]
Admin = Annotated[Visit, Depends(_anywhere(Role.ADMIN))]
ViewerOfName = Annotated[Visit, Depends(_named(Role.VIEWER))]
EditorOfName = Annotated[Visit, Depends(_named(Role.EDITOR))]
AdminOfName = Annotated[Visit, Depends(_named(Role.ADMIN))]
