"""The HTTP port: health, readiness and metrics."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from wood_monitor.errors import WoodError


@contextmanager
def serving(host: str, port: int, is_healthy: Callable[[], bool], is_ready: Callable[[], bool]) -> Iterator[None]:
    probes = {"/healthz": is_healthy, "/readyz": is_ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return self._answer(HTTPStatus.OK, generate_latest(), CONTENT_TYPE_LATEST)
            status = HTTPStatus.NOT_FOUND
            if path in probes:
                status = HTTPStatus.OK if probes[path]() else HTTPStatus.SERVICE_UNAVAILABLE
            return self._answer(status, f"{status.phrase}\n".encode(), "text/plain")

        def log_message(self, format: str, *arguments: object) -> None:
            """Probes would flood the log."""

        def _answer(self, status: HTTPStatus, body: bytes, content_type: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise WoodError(f"cannot serve HTTP on {host}:{port}: {error.strerror}") from error
    with server:
        threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
