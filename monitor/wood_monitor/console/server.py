"""Serves the probes, the metrics and the console on a thread of the daemon."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

import redis
import structlog
import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException

from wood_monitor.console.guard import Guard, is_loopback
from wood_monitor.console.rendering import page
from wood_monitor.console.routes import Routes
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

CLOSE_TIMEOUT_S = 2
Probes = Mapping[str, Callable[[], bool]]


@contextmanager
def serving(settings: Settings, routes: Routes, probes: Probes, collector: Collector) -> Iterator[None]:
    """Serve HTTP on a thread for the length of the `with` block. Raises WoodError if the port cannot be used."""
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
        _new_app(routes, probes, collector, guard),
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


def _new_app(routes: Routes, probes: Probes, collector: Collector, guard: Guard) -> FastAPI:
    """The probes and metrics keep out of the pages' threads, all of which may be waiting for Kafka."""
    app = FastAPI(openapi_url=None)

    async def probe(request: Request) -> Response:
        status = HTTPStatus.OK if probes[request.scope["path"]]() else HTTPStatus.SERVICE_UNAVAILABLE
        return Response(f"{status.phrase}\n", status, media_type="text/plain")

    async def metrics(_: Request) -> Response:
        return Response(await asyncio.to_thread(generate_latest, collector), media_type=CONTENT_TYPE_LATEST)

    for path in probes:
        app.add_route(path, probe)
    app.add_route("/metrics", metrics)
    app.include_router(routes.router(), dependencies=[Depends(guard.check)])
    for kind in (HTTPException, RequestValidationError, WoodError, redis.RedisError):
        app.add_exception_handler(kind, _error_page)
    return app


async def _error_page(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return page("error.html", error.status_code, error.headers, problem=error.detail)
    if isinstance(error, RequestValidationError):
        problems = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return page("error.html", HTTPStatus.BAD_REQUEST, problem=problems)
    if isinstance(error, redis.RedisError):
        return page("error.html", HTTPStatus.SERVICE_UNAVAILABLE, problem=f"Redis failed: {error}")
    return page("error.html", HTTPStatus.SERVICE_UNAVAILABLE if error.__cause__ else HTTPStatus.CONFLICT, problem=error)
