import json
import queue
import threading
import uuid
from contextlib import closing
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from harness import eventually
from samples import belt_pairs, yard_pairs
from scores import NOW, observed
from wood_monitor.alerts import webhook
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.alerts.silences import Silences
from wood_monitor.settings import load_settings

FAULT, REPAIR = [9.0] * 60, [0.0] * 400


@pytest.fixture
def receiver():
    """It answers each request with the next of `statuses`, once there is one."""
    seen = SimpleNamespace(requests=[], statuses=queue.Queue())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.requests.append((self.headers["Authorization"], body))
            self.send_response(seen.statuses.get(timeout=60))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}/hook/hunter2"
        yield seen
        server.shutdown()


@pytest.fixture
def settings(prefix, receiver):
    return load_settings(prefix=prefix, webhook_url=receiver.url, webhook_token="token")


@pytest.fixture
def silences(client, prefix):
    return Silences(client, load_settings(prefix=prefix))


@pytest.fixture
def outbox(client, settings):
    return Outbox(client, settings)


@pytest.fixture
def publish(new_states, outbox):
    def run(scores, source="cam"):
        alerts = []
        new_states().record(uuid.uuid4().hex, {source: observed(scores)}, NOW)
        outbox.deliver_to_kafka(alerts.extend, diagnose=list)
        return [(alert.state, alert.silenced) for alert in alerts]

    return run


def sent(outbox):
    alerts = []
    while outbox.deliver_to_webhook(alerts.append):
        pass
    return [alert.state for alert in alerts]


def test_failures_are_retried_in_order_and_only_a_refused_alert_is_given_up(
    publish, outbox, settings, receiver, monkeypatch
):
    monkeypatch.setattr(webhook, "FIRST_PAUSE_S", 0.01)
    for scores, source in ((FAULT, "refused"), (FAULT, "cam"), (REPAIR, "cam")):
        publish(scores, source)
    for status in (400, 503, 302, 401, 200, 204):
        receiver.statuses.put(status)
    with capture_logs() as logs, closing(webhook.Webhook(outbox, receiver.url, settings)):
        eventually(lambda: len(receiver.requests) == 6)
    tokens, bodies = zip(*receiver.requests, strict=True)
    assert [body["status"] for body in bodies] == ["firing"] * 5 + ["resolved"]
    ((firing,), (resolved,)) = (body["alerts"] for body in bodies[-2:])
    assert (firing["labels"], firing["fingerprint"]) == (resolved["labels"], resolved["fingerprint"])
    assert (firing["annotations"]["summary"], resolved["endsAt"]) == (
        "cam: noisy, 59 of 59 frames flagged",
        NOW.isoformat(),
    )
    assert (set(tokens), bodies[0]["version"]) == ({"Bearer token"}, "4")
    assert [entry["status"] for entry in logs] == [400, 503, 302, 401]
    assert "hunter2" not in str(logs)


def test_an_incident_that_ends_within_a_silence_is_only_marked_on_the_topic(publish, outbox, silences):
    silences.start("cam", timedelta(hours=2), "")
    assert publish(FAULT) + publish(REPAIR) + publish(FAULT, "other") == [
        ("firing", True),
        ("resolved", True),
        ("firing", False),
    ]
    silences.end("cam")
    assert publish([0.0]) == []
    assert sent(outbox) == ["firing"]


def test_one_that_outlasts_its_silence_is_sent_then_and_its_end_is_sent_even_in_the_next(publish, outbox, silences):
    silences.start("cam", timedelta(hours=2), "")
    publish(FAULT)
    assert publish([9.0]) + sent(outbox) == []
    silences.start("cam", timedelta(milliseconds=1), "")
    assert eventually(lambda: publish([9.0])) == [("firing", False)]
    silences.start("cam", timedelta(hours=2), "")
    assert publish(REPAIR) == [("resolved", False)]
    assert sent(outbox) == ["firing", "resolved"]


def test_verdicts_and_alerts_go_on_while_the_receiver_hangs(line, receiver, command):
    line.start(webhook_url=receiver.url, alert_limit=3)
    line.pairs("first", yard_pairs(8, seed=0) + belt_pairs(1, seed=0), "a")
    line.pairs("known", belt_pairs(1, seed=0), "b")
    eventually(lambda: receiver.requests)
    flags = "--redis", line.stack.redis_url, "--prefix", line.prefix
    eventually(lambda: command("wood-monitor", "silence", "b", "--for", "2h", *flags).status == 0)
    line.pairs("second", yard_pairs(8, seed=1), "b")
    assert [(alert["source"], alert["silenced"]) for alert in line.read("alerts", 2)] == [("a", False), ("b", True)]
    line.verdicts(18)
    assert command("wood-monitor", "silence", "b", "--end", *flags).status == 0
    for _ in range(20):
        receiver.statuses.put(200)
    eventually(lambda: {body["commonLabels"]["source"] for _, body in receiver.requests} == {"a", "b"})
