"""The routes together, the web page, and errors as responses."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from tailrace import __version__
from tailrace.errors import InvalidInput, TailraceError
from tailrace.service.access import Behind, Conflict, Elsewhere, Forbidden, NotFound
from tailrace.service.http import buckets, experiments, metrics, records, sharing
from tailrace.service.http.gate import PAGE_FILES, Gate
from tailrace.service.node import Node

_STATUSES = {InvalidInput: 400, Forbidden: 403, NotFound: 404, Conflict: 409, Elsewhere: 421, Behind: 429}
_EXPLAINED = (TailraceError, OSError, HTTPException, RequestValidationError, ClientDisconnect)
_RECORDS = "/api/records/"
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Failure:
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
        responses={status: {"model": Failure} for status in ("4XX", 503)},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.node = node
    for module in (records, buckets, experiments, sharing, metrics):
        app.include_router(module.router)
    app.add_api_route("/healthz", healthz, tags=["health"], openapi_extra={"security": []})
    for path in PAGE_FILES:
        app.add_route(path, _page_file, include_in_schema=False)
    for kind in _EXPLAINED:
        app.add_exception_handler(kind, _explain)
    return Gate(partial(_with_shortcut, app), node)


async def _with_shortcut(app: FastAPI, scope: Scope, receive: Receive, send: Send) -> None:
    """The usual post of records goes straight to its route, as FastAPI's layers cost as much as reading the records."""
    if scope["method"] != "POST" or scope["query_string"] or not scope["path"].startswith(_RECORDS):
        return await app(scope, receive, send)
    scope["app"] = app
    request = Request(scope, receive)
    try:
        response = await records.post_records(request, scope["path"].removeprefix(_RECORDS))
    except _EXPLAINED as error:
        response = await _explain(request, error)
    return await response(scope, receive, send)


async def healthz() -> dict[str, str]:
    """Answers while the service runs. It needs no token."""
    return {"status": "ok"}


async def _page_file(request: Request) -> Response:
    return FileResponse(PAGE_FILES[request.scope["path"]], headers=_PAGE_HEADERS)


async def _explain(request: Request, error: Exception) -> Response:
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
