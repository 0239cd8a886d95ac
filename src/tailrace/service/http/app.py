"""Assembles the routes and the web page, and turns errors into responses."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from tailrace import __version__
from tailrace.errors import InvalidInput, TailraceError
from tailrace.service.access import Conflict, Forbidden, NotFound, Overloaded, WrongNode
from tailrace.service.body import BodyTooLarge
from tailrace.service.http import admin, buckets, metrics, records, trials
from tailrace.service.http.auth import TokenMiddleware
from tailrace.service.memory import MemoryBudget
from tailrace.service.node import Node

_STATUSES = {
    InvalidInput: 400,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    BodyTooLarge: 413,
    WrongNode: 421,
    Overloaded: 429,
}
_EXPECTED_ERRORS = (TailraceError, OSError, HTTPException, RequestValidationError, ClientDisconnect)
_RECORDS_PATH = "/api/records/"
_STATIC = Path(__file__).parent.parent / "static"
_PAGE_FILES = {"/": _STATIC / "index.html"} | {f"/static/{path.name}": path for path in _STATIC.iterdir()}
"""The web page's files. They hold no data, so they are served without a token."""
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class ErrorResponse:
    error: str
    """What is wrong, one problem on each line."""


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}]}


def make_app(node: Node) -> ASGIApp:
    app = _App(
        title="Tailrace",
        version=__version__,
        docs_url=None,  # these two pages load from a CDN
        redoc_url=None,
        redirect_slashes=False,
        responses={status: {"model": ErrorResponse} for status in ("4XX", 503)},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.node = node
    for module in (records, buckets, trials, admin, metrics):
        app.include_router(module.router)
    app.add_api_route("/healthz", healthz, tags=["health"], openapi_extra={"security": []})
    for path in _PAGE_FILES:
        app.add_route(path, _page_file, include_in_schema=False)
    for kind in _EXPECTED_ERRORS:
        app.add_exception_handler(kind, _error_response)
    routes = partial(_with_reservation, partial(_with_ingest_fast_path, app), MemoryBudget())
    return TokenMiddleware(routes, node, public_paths={"/healthz", *_PAGE_FILES})


async def _with_reservation(app: ASGIApp, budget: MemoryBudget, scope: Scope, receive: Receive, send: Send) -> None:
    """A body counts against the budget until its request has been answered, whichever route reads it."""
    with budget.reservation(scope["user"].name if "user" in scope else "") as scope["memory"]:
        await app(scope, receive, send)


async def _with_ingest_fast_path(app: FastAPI, scope: Scope, receive: Receive, send: Send) -> None:
    """Send a plain post of records straight to its route. FastAPI's layers cost as much as parsing the records."""
    if scope["method"] != "POST" or scope["query_string"] or not scope["path"].startswith(_RECORDS_PATH):
        return await app(scope, receive, send)
    scope["app"] = app
    request = Request(scope, receive)
    try:
        response = await records.post_records(request, scope["path"].removeprefix(_RECORDS_PATH))
    except _EXPECTED_ERRORS as error:
        response = await _error_response(request, error)
    return await response(scope, receive, send)


async def healthz() -> dict[str, str]:
    """Answers while the service runs. It needs no token."""
    return {"status": "ok"}


async def _page_file(request: Request) -> Response:
    return FileResponse(_PAGE_FILES[request.scope["path"]], headers=_PAGE_HEADERS)


async def _error_response(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case RequestValidationError():
            message = "\n".join(f"{details['loc'][-1]}: {details['msg']}." for details in error.errors())
            return JSONResponse({"error": message}, 400)
        case ClientDisconnect():
            return Response(status_code=400)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
    message = (error.strerror if isinstance(error, OSError) else None) or str(error)
    return JSONResponse({"error": message}, status, {"Retry-After": "1"} if status in (429, 503) else None)
