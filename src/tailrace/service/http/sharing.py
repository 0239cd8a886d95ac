"""Libraries, grants, collections and the log of changes."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request

from tailrace.service.access import NotFound, Role, checked, covers, parse_grant, parse_prefix
from tailrace.service.collections.scheduled import CollectionStatus
from tailrace.service.http.bodies import described_body, read_body
from tailrace.service.http.visits import Admin, AdminOfName, EditorOfName, Name, Viewer, Visit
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
async def who_am_i(visit: Viewer) -> Identity:
    return Identity(visit.caller.name, visit.caller.role, visit.caller.prefix)


@router.get("/libraries", tags=["libraries"])
async def list_libraries(visit: Viewer) -> list[Library]:
    sizes = await asyncio.to_thread(visit.node.registry.libraries.sizes)
    return [Library(name, size) for name, size in sorted(sizes.items()) if visit.caller.sees(name)]


@router.put("/libraries/{name:path}", tags=["libraries"], openapi_extra=described_body("application/octet-stream"))
async def put_library(visit: EditorOfName, request: Request) -> Library:
    """Add or replace a zip or jar file. The buckets that use it restart."""
    node = visit.node
    with node.intake.holding() as hold:
        content = await read_body(request, MAX_LIBRARY_BYTES, hold)
        await asyncio.to_thread(node.registry.libraries.add, visit.name, content, visit.caller)
    await visit.note("upload")
    await node.fleet.take_library(visit.name, visit.caller)
    await visit.spread()
    return Library(visit.name, len(content))


@router.get("/grants", tags=["access"])
async def list_grants(visit: Viewer) -> dict[str, list[str]]:
    """The grants of each prefix that overlaps the caller's."""
    return {
        entry.prefix: [*map(str, entry.grants)]
        for entry in sorted(visit.node.registry.grants.all(), key=lambda entry: entry.prefix)
        if visit.caller.sees(entry.prefix) or covers(entry.prefix, visit.caller.prefix)
    }


@router.post("/grants/{name:path}", tags=["access"])
async def grant(visit: Admin, name: Name, texts: GrantTexts) -> list[str]:
    """Let editors' buckets under a prefix reach further. Returns the prefix's grants."""
    prefix = checked(parse_prefix, f"/{name}")
    grants = {*_grants_of(visit, prefix).grants, *(checked(parse_grant, text) for text in texts)}
    return await _set_grants(visit, Grants(prefix, sorted(grants)), "grant", texts)


@router.delete("/grants/{name:path}", tags=["access"])
async def withdraw(visit: Admin, name: Name, texts: GrantTexts) -> list[str]:
    """Take grants back. A bucket that needs one of them stops."""
    entry = _grants_of(visit, checked(parse_prefix, f"/{name}"))
    if missing := set(texts) - set(map(str, entry.grants)):
        raise NotFound(f"{entry.prefix} does not have the grant {min(missing)}.")
    kept = [each for each in entry.grants if str(each) not in texts]
    return await _set_grants(visit, Grants(entry.prefix, kept), "withdraw", texts)


@router.get("/collections", tags=["collections"])
async def list_collections(visit: Viewer, days: Annotated[int, Query(ge=0, le=40_000)] = 31) -> list[CollectionStatus]:
    """Each collection that the caller may see, with the account of its last days."""
    statuses = (each.status(days, visit.caller) for _, each in sorted(visit.node.folder.collections.items()))
    return [status for status in statuses if visit.caller.sees(status.name)]


@router.post("/collections/{name:path}", tags=["collections"], status_code=204)
async def collect_now(visit: AdminOfName) -> None:
    """Start a collection's run without waiting for its schedule."""
    if not (collection := visit.node.folder.collection(visit.name)):
        raise NotFound(f"there is no collection {visit.name}.")
    collection.run_now()
    await visit.note("collect")
    await visit.spread("collect")


@router.get("/changes", tags=["access"])
async def list_changes(visit: Viewer, last: Annotated[int, Query(ge=1, le=100_000)] = 200) -> list[LoggedChange]:
    """Who changed what under the caller's prefix, oldest first. Only admins see the changes to tokens."""
    caller, changes = visit.caller, visit.node.registry.changes

    def is_seen(change: LoggedChange) -> bool:
        return caller.is_admin or (change.subject.startswith("/") and caller.sees(change.subject))

    return await asyncio.to_thread(changes.latest, last, is_seen)


def _grants_of(visit: Visit, prefix: str) -> Grants:
    return visit.node.registry.grants.get(prefix) or Grants(prefix, [])


async def _set_grants(visit: Visit, entry: Grants, action: str, texts: list[str]) -> list[str]:
    if entry.grants:
        await asyncio.to_thread(visit.node.registry.grants.put, entry.prefix, entry)
    else:
        await asyncio.to_thread(visit.node.registry.grants.remove, entry.prefix)
    await visit.node.note(visit.caller, action, entry.prefix, " ".join(texts))
    await visit.node.fleet.take_grants(entry.prefix)
    await visit.spread()
    return [*map(str, entry.grants)]
