"""Stands in for S3 where it must fail on cue."""

import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def direct_aws_to(monkeypatch, port):
    """To a loopback port. No credentials are then looked for anywhere else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    fixed = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    for name, value in (fixed | {"EC2_METADATA_DISABLED": "true", "ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def store_of(content, monkeypatch):
    """Every object holds `content`. Yields a list of the statuses that it will answer, in order, before 200."""
    waiting = []

    class Store(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status := waiting.pop(0) if waiting else 200)
            body = content if status == 200 else b""
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def do_GET(self):
            self.do_HEAD()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        direct_aws_to(monkeypatch, server.server_port)
        yield waiting
        server.shutdown()
