"""An OAuth token server on loopback, which issues unsigned tokens to one client."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote_plus

SECRET = "hunter2/+:%41 é"


def jwt(subject, scope, life_s):
    parts = {"alg": "none"}, {"sub": subject, "scope": scope, "exp": time.time() + life_s}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


@contextmanager
def token_server(tls=None):
    """What it yields steers it. A `body` is sent in place of a token, and it answers only while `awake` is set."""
    state = SimpleNamespace(life_s=600, status=200, body=None, takes_basic=True, issued=[], asked=0)
    state.awake = threading.Event()
    state.awake.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            state.asked += 1
            state.awake.wait()
            login = form.get("client_id"), form.get("client_secret")
            if state.takes_basic:
                basic = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
                login = tuple(map(unquote_plus, basic.split(":")))
            if login != ("monitor", SECRET) or form["grant_type"] != "client_credentials":
                return self.answer(401, {"error": "invalid_client", "error_description": f"not {login} or {form}"})
            if state.status != 200 or state.body:
                return self.answer(state.status, state.body or {})
            state.audience = form.get("audience")
            state.issued.append(jwt("monitor", form.get("scope"), state.life_s))
            return self.answer(200, {"access_token": state.issued[-1], "expires_in": state.life_s})

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(text := json.dumps(body).encode())))
            self.end_headers()
            self.wfile.write(text)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        state.settings = {
            "kafka_sasl_mechanism": "oauthbearer",
            "kafka_oauth_token_url": f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/hunter2/token",
            "kafka_oauth_client_id": "monitor",
            "kafka_oauth_client_secret": SECRET,
            "kafka_oauth_scope": "kafka",
        }
        try:
            yield state
        finally:
            state.awake.set()
            server.shutdown()
