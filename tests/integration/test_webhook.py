import json
import queue
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from harness import eventually
from mirroring import FAULT, REPAIR, MirroredRig
from samples import yard_pairs
from wood_monitor.alerts import delivery, webhook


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


def test_failures_are_retried_in_order_and_only_a_refused_alert_is_given_up(client, prefix, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_PAUSE_S", 0.01)
    rig = MirroredRig(client, prefix=prefix, webhook_url=receiver.url, webhook_token="token")
    rig.publish(FAULT, "refused")
    _, end = rig.publish(FAULT + REPAIR)
    for status in (400, 503, 302, 401, 200, 204):
        receiver.statuses.put(status)
    with capture_logs() as logs, closing(delivery.Courier(rig.outbox, webhook.Webhook(rig.settings))):
        eventually(lambda: len(receiver.requests) == 6)
    tokens, bodies = zip(*receiver.requests, strict=True)
    assert [body["status"] for body in bodies] == ["firing"] * 5 + ["resolved"]
    ((firing,), (resolved,)) = (body["alerts"] for body in bodies[-2:])
    assert (firing["labels"], firing["fingerprint"]) == (resolved["labels"], resolved["fingerprint"])
    assert (firing["annotations"]["summary"], resolved["endsAt"]) == (
        "cam: noisy, 10 of 10 frames flagged",
        end.resolved_at.isoformat(),
    )
    assert (set(tokens), bodies[0]["version"]) == ({"Bearer token"}, "4")
    assert [entry["status"] for entry in logs] == [400, 503, 302, 401]
    assert "hunter2" not in str(logs)


def test_a_refused_alert_is_a_problem_until_another_gets_through(client, prefix, receiver):
    rig = MirroredRig(client, prefix=prefix, webhook_url=receiver.url, console_url="https://example.org/wood/")
    with closing(delivery.Courier(rig.outbox, webhook.Webhook(rig.settings))) as courier:
        receiver.statuses.put(400)
        (alert,) = rig.publish(FAULT)
        assert eventually(lambda: courier.failure) == "The webhook answers 400, so a message was dropped"
        receiver.statuses.put(200)
        rig.publish(REPAIR)
        eventually(lambda: not courier.failure)
    link = receiver.requests[0][1]["alerts"][0]["generatorURL"]
    assert link == f"https://example.org/wood/incidents?name=cam#{alert.incident_id}"


def test_verdicts_and_alerts_go_on_while_the_receiver_hangs_and_a_silenced_one_is_sent_when_that_ends(
    line, receiver, monitor
):
    line.start(webhook_url=receiver.url)
    line.pairs("first", yard_pairs(80, seed=0), "a")
    line.pairs("known", yard_pairs(1, seed=0), "b")
    eventually(lambda: receiver.requests)
    eventually(lambda: monitor("silence", "b", "--for", "2h").status == 0)
    line.pairs("second", yard_pairs(80, seed=1), "b")
    assert [(alert["source"], alert["silenced"]) for alert in line.read("alerts", 2)] == [("a", False), ("b", True)]
    line.verdicts(161)
    assert monitor("silence", "b", "--end").status == 0
    for _ in range(20):
        receiver.statuses.put(200)
    eventually(lambda: len({body["commonLabels"]["source"] for _, body in receiver.requests}) == 2)
    assert [body["commonLabels"]["source"] for _, body in receiver.requests].count("b") == 1
