"""Routes for libraries, grants, collections and the change log."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request

from tailrace.service.access import NotFound, Role, checked, covers, parse_grant, parse_prefix
from tailrace.service.collections.scheduled import CollectionStatus
from tailrace.service.http.auth import Admin, AdminOfName, EditorOfName, Name, RequestContext, Viewer
from tailrace.service.http.bodies import read_body, request_body_schema
from tailrace.service.registry import Grants
from tailrace.service.registry.changes import LoggedChange

router = APIRouter(prefix="/api")

MAX_LIBRARY_BYTES = 64 << 20

GrantTexts = Annotated[list[str], Query(alias="grant", examples=[["network", "path:/var/log/shop"]])]


@dataclass(frozen=True)
class Identity:
    name: str
    role: Role
    prefix: str


@dataclass(frozen=True)
class Library:
    name: str
    bytes: int


@router.get("/me", tags=["access"])
async def who_am_i(context: Viewer) -> Identity:
    return Identity(context.caller.name, context.caller.role, context.caller.prefix)


@router.get("/libraries", tags=["libraries"])
async def list_libraries(context: Viewer) -> list[Library]:
    sizes = await asyncio.to_thread(context.node.registry.libraries.sizes)
    return [Library(name, size) for name, size in sorted(sizes.items()) if context.caller.sees(name)]


@router.put("/libraries/{name:path}", tags=["libraries"], openapi_extra=request_body_schema("application/octet-stream"))
async def put_library(context: EditorOfName, request: Request) -> Library:
    """Add or replace a zip or jar file. The buckets that use it restart."""
    node = context.node
    content = await read_body(request, MAX_LIBRARY_BYTES)
    is_same = await asyncio.to_thread(node.registry.libraries.has, context.name, content, context.caller)
    await asyncio.to_thread(node.registry.libraries.add, context.name, content, context.caller)
    if not is_same:
        await context.log_change("upload")
    await node.buckets.apply_library(context.name, context.caller)
    await context.broadcast()
    return Library(context.name, len(content))


@router.get("/grants", tags=["access"])
async def list_grants(context: Viewer) -> dict[str, list[str]]:
    """The grants of each prefix that overlaps the caller's."""
    return {
        entry.prefix: [*map(str, entry.grants)]
        for entry in sorted(context.node.registry.grants.all(), key=lambda entry: entry.prefix)
        if context.caller.sees(entry.prefix) or covers(entry.prefix, context.caller.prefix)
    }


@router.post("/grants/{name:path}", tags=["access"])
async def grant(context: Admin, name: Name, texts: GrantTexts) -> list[str]:
    """Let editors' buckets under a prefix reach further. Returns the prefix's grants."""
    prefix = checked(parse_prefix, f"/{name}")
    grants = {*_grants_of(context, prefix).grants, *(checked(parse_grant, text) for text in texts)}
    return await _set_grants(context, Grants(prefix, sorted(grants)), "grant", texts)


@router.delete("/grants/{name:path}", tags=["access"])
async def withdraw(context: Admin, name: Name, texts: GrantTexts) -> list[str]:
    """Take grants back. A bucket that needs one of them stops."""
    entry = _grants_of(context, checked(parse_prefix, f"/{name}"))
    if missing := set(texts) - set(map(str, entry.grants)):
        raise NotFound(f"{entry.prefix} does not have the grant {min(missing)}.")
    kept = [each for each in entry.grants if str(each) not in texts]
    return await _set_grants(context, Grants(entry.prefix, kept), "withdraw", texts)


@router.get("/collections", tags=["collections"])
async def list_collections(
    context: Viewer, days: Annotated[int, Query(ge=0, le=40_000)] = 31
) -> list[CollectionStatus]:
    """List the collections that the caller may see, with their latest and their failed days.

    Admins also see the broken files.
    """
    folder = context.node.folder
    statuses = [each.status(days, context.caller) for _, each in sorted(folder.collections.items())]
    if context.caller.is_admin:
        invalid = folder.invalid_files(collections=True).items()
        statuses += (CollectionStatus(f"/{path.stem}", path.name, "invalid", None, why, []) for path, why in invalid)
    return [status for status in statuses if context.caller.sees(status.name)]


@router.post("/collections/{name:path}", tags=["collections"], status_code=204)
async def collect_now(context: AdminOfName) -> None:
    """Start a collection's run without waiting for its schedule."""
    if not (collection := context.node.folder.collection(context.name)):
        raise NotFound(f"there is no collection {context.name}.")
    collection.run_now()
    await context.log_change("collect")
    await context.broadcast("collect")


@router.get("/changes", tags=["access"])
async def list_changes(context: Viewer, last: Annotated[int, Query(ge=1, le=100_000)] = 200) -> list[LoggedChange]:
    """Who changed what under the caller's prefix, oldest first. Only admins see the changes to tokens."""
    caller, changes = context.caller, context.node.registry.changes

    def is_visible(change: LoggedChange) -> bool:
        return caller.is_admin or (change.subject.startswith("/") and caller.sees(change.subject))

    return await asyncio.to_thread(changes.latest, last, is_visible)


def _grants_of(context: RequestContext, prefix: str) -> Grants:
    return context.node.registry.grants.get(prefix) or Grants(prefix, [])


async def _set_grants(context: RequestContext, entry: Grants, action: str, texts: list[str]) -> list[str]:
    if entry == _grants_of(context, entry.prefix):
        return [*map(str, entry.grants)]
    if entry.grants:
        await asyncio.to_thread(context.node.registry.grants.put, entry.prefix, entry)
    else:
        await asyncio.to_thread(context.node.registry.grants.remove, entry.prefix)
    await context.node.log_change(context.caller, action, entry.prefix, " ".join(texts))
    await context.node.buckets.apply_grants(entry.prefix)
    await context.broadcast()
    return [*map(str, entry.grants)]
