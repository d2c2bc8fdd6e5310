"""Where messages to people arrive: a real mail server, a real MQTT broker, and a stand-in for a chat."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import requests
from paho.mqtt.client import CallbackAPIVersion, Client
from PIL import Image

from deploy_tools import MAILPIT, MOSQUITTO
from wood_monitor.local.children import LOOPBACK, free_port
from wood_monitor.local.programs import provide
from wood_monitor.local.servers import _wait_for_port

SECRET = "hunter2"


class Chat:
    """It answers Apprise's `json://` with `status`, and refuses pictures unless it `takes_pictures`."""

    def __init__(self):
        self.messages, self.status, self.takes_pictures, chat = [], 200, True, self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = 413 if message.get("attachments") and not chat.takes_pictures else chat.status
                chat.messages += [message] * (status == 200)
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self.port = self._server.server_port
        self.url = f"json://{LOOPBACK}:{self.port}/hooks/{SECRET}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def about(self, *words):
        return [each for each in self.messages if all(word in each["message"] for word in words)]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def pictures_in(message):
    """A chat message's, in grey, by name."""
    files = {each["filename"]: io.BytesIO(base64.b64decode(each["base64"])) for each in message["attachments"]}
    return {name: np.asarray(Image.open(file).convert("L")) for name, file in files.items()}


class Mail:
    """Mailpit. It takes mail for example.org alone."""

    def __init__(self, children):
        smtp, web = free_port(), free_port()
        options = ["--smtp", f"{LOOPBACK}:{smtp}", "--listen", f"{LOOPBACK}:{web}", "--disable-version-check"]
        options += [
            "--smtp-allowed-recipients",
            "@example.org$",
            "--smtp-disable-rdns",
            "--database",
            children.folder / f"mail-{web}.db",
        ]
        child = children.start(f"mailpit-{web}", [provide([MAILPIT])[MAILPIT], *options])
        for port in (smtp, web):
            _wait_for_port(child, port)
        self.web = f"http://{LOOPBACK}:{web}"
        self.url = f"mailto://{LOOPBACK}:{smtp}?from=monitor@example.org&to=guard@example.org"

    def messages(self):
        listed = requests.get(f"{self.web}/api/v1/messages").json()["messages"]
        return [requests.get(f"{self.web}/api/v1/message/{each['ID']}").json() for each in reversed(listed)]


class Mqtt:
    """Mosquitto, with a subscriber."""

    def __init__(self, children):
        port, self.messages, subscribed = free_port(), [], threading.Event()
        _wait_for_port(children.start(f"mosquitto-{port}", [provide([MOSQUITTO])[MOSQUITTO], "-p", str(port)]), port)
        self.url, self._client = f"mqtt://{LOOPBACK}:{port}/site/alerts", Client(CallbackAPIVersion.VERSION2)
        self._client.on_message = lambda *given: self.messages.append(given[-1].payload.decode())
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.connect(LOOPBACK, port)
        self._client.subscribe("site/alerts")
        self._client.loop_start()
        assert subscribed.wait(30)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()
