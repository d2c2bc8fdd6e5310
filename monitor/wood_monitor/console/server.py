"""Serves the probes, the metrics and the console on a thread of the daemon."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import redis
import structlog
import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException

from wood_monitor.console import api
from wood_monitor.console.guard import Guard, is_loopback
from wood_monitor.console.kafka_lane import KafkaSlowError
from wood_monitor.console.rendering import page
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

CLOSE_TIMEOUT_S = 2
STATIC = Path(__file__).with_name("static")
Probes = Mapping[str, Callable[[], bool]]


@contextmanager
def serving(
    settings: Settings, routes: APIRouter, probes: Probes, collector: Collector, caveat: Callable[[], str | None]
) -> Iterator[None]:
    """Serve HTTP on a thread for the length of the `with` block. Raises WoodError if the port cannot be used.

    A probe's answer ends with any `caveat`: something that is wrong, and that a restart would not mend.
    """
    host, port = settings.http_host, settings.http_port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise WoodError(f"cannot serve HTTP on {host}:{port}: {error.strerror}") from error
    token = settings.http_token.get_secret_value() if settings.http_token else None
    guard = Guard(token, is_loopback(listener.getsockname()[0]))
    if not guard.token and not guard.on_loopback:
        log.info("console_closed", remedy="set http_token")
    config = uvicorn.Config(
        _new_app(routes, probes, collector, guard, caveat),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=CLOSE_TIMEOUT_S,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(2 * CLOSE_TIMEOUT_S)


def _new_app(
    routes: APIRouter, probes: Probes, collector: Collector, guard: Guard, caveat: Callable[[], str | None]
) -> FastAPI:
    """The probes and metrics keep out of the pages' threads, all of which may be waiting for Kafka."""
    app = FastAPI(openapi_url=None)

    async def probe(request: Request) -> Response:
        status = HTTPStatus.OK if probes[request.scope["path"]]() else HTTPStatus.SERVICE_UNAVAILABLE
        return Response(": ".join(filter(None, [status.phrase, caveat()])) + "\n", status, media_type="text/plain")

    async def metrics(_: Request) -> Response:
        return Response(await asyncio.to_thread(generate_latest, collector), media_type=CONTENT_TYPE_LATEST)

    async def static(request: Request) -> Response:
        return FileResponse(STATIC / request.scope["path"].lstrip("/"), headers={"Cache-Control": "no-cache"})

    for path in ("/style.css", "/console.js"):  # Unguarded, since the page that refuses a request needs them too.
        app.add_route(path, static)
    for path in probes:
        app.add_route(path, probe)
    app.add_route("/metrics", metrics)
    app.include_router(routes, dependencies=[Depends(guard.check)])
    for kind in (HTTPException, RequestValidationError, WoodError, redis.RedisError):
        app.add_exception_handler(kind, _error_page)
    return app


async def _error_page(request: Request, error: Exception) -> Response:
    status, headers, problem = int(HTTPStatus.SERVICE_UNAVAILABLE), None, str(error)
    if isinstance(error, HTTPException):
        status, headers, problem = error.status_code, error.headers, error.detail
    elif isinstance(error, RequestValidationError):
        status = HTTPStatus.BAD_REQUEST
        problem = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
    elif isinstance(error, redis.RedisError):
        problem = f"Redis failed: {error}"
    elif not (error.__cause__ or isinstance(error, KafkaSlowError)):
        status = HTTPStatus.CONFLICT
    if request.scope["path"].startswith(f"{api.PREFIX}/"):
        return JSONResponse({"error": problem}, status, headers)
    root = "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"
    reloads = status == HTTPStatus.SERVICE_UNAVAILABLE and request.method == "GET"
    return page("error.html", status, headers, root=root, reloads=reloads, problem=problem)
