"""Stands in for a Confluent-compatible registry, as far as its serializers and the monitor use one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class SchemaRegistry:
    """It gives each schema back as it was posted. While `status` is set, it answers only that."""

    def __init__(self):
        self.schemas, self.asked, self.status = [], [], None
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.asked.append(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = registry._answer([*map(unquote, urlsplit(self.path).path.split("/")[1:])], body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, body):
        if self.status:
            return self.status, {"error_code": self.status, "message": "staged"}
        if body:
            self.schemas.append(json.loads(body) | {"subject": path[1], "version": 1, "id": len(self.schemas) + 1})
            return 200, self.schemas[-1]
        if path[0] == "associations":
            return 200, []
        field, wanted = ("id", int(path[2])) if path[0] == "schemas" else ("subject", path[1])
        found = [each for each in self.schemas if each[field] == wanted]
        return (
            (200, found[-1]) if found else (404, {"error_code": 40403 if field == "id" else 40401, "message": "none"})
        )
