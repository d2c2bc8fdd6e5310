"""A real Alertmanager, which passes what it is told on to a receiver of ours. The monitor's times are cut short."""

import json
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socket import create_server
from types import SimpleNamespace

import pytest
import redis
import requests
import yaml
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

import harness
from deploy_tools import provide_alertmanager
from mirroring import FAULT, REPAIR, MirroredRig
from samples import yard_pairs
from scores import NOW
from wood_monitor.alerts import alertmanager, delivery
from wood_monitor.alerts.webhook import notification
from wood_monitor.local.children import Children, free_port
from wood_monitor.messages import Problem
from wood_monitor.settings import load_settings

EXAMPLE = Path(__file__).parents[2] / "deploy/alertmanager.yml"
QUICK = {"LOOK_S": 0.05, "RESEND_S": 0.2, "LEASE_S": 1.5, "HOLD_S": 0.6}
YEAR_S = 365 * 86_400
PROBLEM = Problem(kind="redis", replica="one", summary="Redis does not answer", started_at=NOW)


def eventually(probe):
    return harness.eventually(probe, timeout_s=30)


def posts(outcome):
    return REGISTRY.get_sample_value("wood_webhook_posts_total", {"outcome": outcome})


class Server:
    def __init__(self, children, receiver_url):
        self._children, self._address = children, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self._address}"
        config = {
            "route": {"receiver": "ours", "group_by": ["..."], "group_wait": "100ms", "group_interval": "200ms"},
            "receivers": [{"name": "ours", "webhook_configs": [{"url": receiver_url}]}],
        }
        self.config = children.folder / "config.yml"
        self.config.write_text(yaml.dump(config))

    def start(self):
        folder = self._children.folder
        flags = [f"--config.file={self.config}", f"--storage.path={folder}/data", "--cluster.listen-address="]
        command = [*provide_alertmanager()[0], *flags, f"--web.listen-address={self._address}"]
        self._child = self._children.start("Alertmanager", command)
        eventually(lambda: self._child.check_running() or self.firing() is not None)

    def stop(self):
        self._children.stop(self._child)

    def firing(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/api/v2/alerts", timeout=10).json()


@pytest.fixture
def receiver():
    seen = SimpleNamespace(requests=[], status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.requests.append(SimpleNamespace(path=self.path, token=self.headers["Authorization"], body=body))
            self.send_response(seen.status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}"
        yield seen
        server.shutdown()


@pytest.fixture
def server(receiver):
    with Children() as children:
        server = Server(children, receiver.url)
        server.start()
        yield server


@pytest.fixture
def told(receiver):
    """What people have been told of a source or a problem, in order."""

    def statuses(name):
        alerts = [alert for request in receiver.requests for alert in request.body["alerts"]]
        return [alert["status"] for alert in alerts if name in alert["labels"].values()]

    return statuses


@pytest.fixture
def start(client, prefix, server, monkeypatch):
    for name, value in QUICK.items():
        monkeypatch.setattr(alertmanager, name, value)
    with ExitStack() as senders:

        def run(problems=list, **values):
            settings = load_settings(prefix=prefix, **{"alertmanager_url": server.url} | values)
            sender = senders.enter_context(closing(alertmanager.Alertmanager(client, settings, problems)))
            eventually(lambda: sender.failure or any(each._was_reached for each in sender._instances))
            return sender

        yield run
    eventually(lambda: not any(thread.name.startswith("alertmanager") for thread in threading.enumerate()))


@pytest.fixture
def rig(client, prefix):
    return MirroredRig(client, prefix=prefix)


@pytest.fixture
def publish(rig):
    return rig.publish


def test_an_incident_fires_once_and_outlasts_its_lease_and_a_restart(start, rig, server, told, prefix):
    sender = start()
    start()  # A second replica.
    rig.seconds.update(behind=-10 * YEAR_S, ahead=100 * YEAR_S)
    sent = [notification(rig.publish(FAULT, source)[0], rig.settings)["alerts"][0] for source in ("behind", "ahead")]
    eventually(lambda: told("behind") and told("ahead"))
    time.sleep(QUICK["LEASE_S"] + 0.5)
    assert (told("behind"), told("ahead"), sender.failure) == (["firing"], ["firing"], None)
    server.stop()
    server.start()
    eventually(lambda: len(server.firing()) == 2)
    held = sorted(server.firing(), key=lambda alert: alert["startsAt"])
    for part in ("labels", "annotations"):
        assert [alert[part] for alert in held] == [alert[part] for alert in sent]


@pytest.mark.parametrize("years", [-10, 100])
def test_an_end_is_sent_at_once_whatever_the_cameras_clock_says(start, rig, publish, told, monkeypatch, years):
    for name in ("LEASE_S", "RESEND_S"):  # Neither a lapse nor the regular post may do the work.
        monkeypatch.setattr(alertmanager, name, 600)
    start()
    rig.seconds["cam"] = years * YEAR_S
    publish(FAULT, "cam")
    eventually(lambda: told("cam"))
    publish(REPAIR, "cam")
    eventually(lambda: told("cam") == ["firing", "resolved"])


def test_a_replica_that_has_just_started_does_not_hold_back_an_end(start, publish, told, monkeypatch):
    monkeypatch.setattr(alertmanager, "HOLD_S", 600)
    publish(FAULT, "cam")
    start()
    eventually(lambda: told("cam"))
    publish(REPAIR, "cam")
    eventually(lambda: told("cam") == ["firing", "resolved"])


def test_only_what_is_unsilenced_and_not_history_is_sent(start, rig, publish, told):
    for source in ("lasting", "passing"):
        rig.command("silence", source, until=NOW + timedelta(hours=1))
    publish(FAULT + REPAIR, "history")
    start()
    publish(FAULT, "lasting")
    publish(FAULT + REPAIR, "passing")
    assert [alert.state for alert in publish(FAULT + REPAIR, "brief")] == ["firing", "resolved"]
    eventually(lambda: told("brief") == ["firing", "resolved"])
    assert [told(source) for source in ("history", "lasting", "passing")] == [[]] * 3
    rig.command("silence", "lasting")
    publish()
    eventually(lambda: told("lasting"))


def test_what_came_and_went_while_alertmanager_was_away_is_announced(start, publish, server, told):
    server.stop()
    publish(FAULT, "earlier")
    with capture_logs() as logs:
        sender = start(alertmanager_url=server.url.replace("//", "//me:hunter2@"))
        failed = posts("failed")
        publish(FAULT, "cam")
        eventually(lambda: posts("failed") > failed + 2)
        for source in ("earlier", "cam"):
            publish(REPAIR, source)
        time.sleep(QUICK["HOLD_S"])
        assert sender.failure == "Alertmanager cannot be reached (ConnectionError)"
        server.start()
        eventually(lambda: told("earlier") == told("cam") == ["firing", "resolved"])
    assert sender.failure is None
    assert [entry["event"] for entry in logs] == ["alertmanager_failed", "alertmanager_recovered"]
    assert "hunter2" not in str(logs)


def test_incidents_stay_and_problems_come_and_go_while_redis_is_down(start, publish, server, told, client, prefix):
    problems = []
    start(lambda: problems)
    publish(FAULT, "cam")
    eventually(lambda: told("cam"))
    with create_server(("127.0.0.1", 0)) as mute, pytest.MonkeyPatch.context() as patch:
        pool = redis.ConnectionPool(host="127.0.0.1", port=mute.getsockname()[1], socket_timeout=0.02)
        patch.setattr(client, "connection_pool", pool)
        problems.append(PROBLEM)
        eventually(lambda: told("redis"))
        (held,) = (alert for alert in server.firing() if "problem" in alert["labels"])
        labels = {"alertname": "WoodMonitorProblem", "monitor": prefix, "replica": "one", "problem": "redis"}
        assert (held["labels"], held["annotations"]) == (labels, {"summary": PROBLEM.summary})
        problems.clear()
        eventually(lambda: told("redis") == ["firing", "resolved"])
        problems.append(PROBLEM)
        eventually(lambda: told("redis") == ["firing", "resolved", "firing"])
        time.sleep(QUICK["LEASE_S"])
        assert told("cam") == ["firing"]


def test_after_redis_loses_its_data_only_what_is_not_written_again_resolves(
    start, rig, publish, server, told, client, prefix, monkeypatch
):
    monkeypatch.setattr(alertmanager, "RECALL_S", 1.5)
    first = start()
    publish(FAULT, "recalled")
    MirroredRig(client, prefix=prefix).publish(FAULT, "lost")
    eventually(lambda: told("recalled") and told("lost"))
    time.sleep(QUICK["HOLD_S"])
    client.delete(*client.keys(f"{prefix}:*"))
    time.sleep(0.5)
    rig.mirror()
    eventually(lambda: told("lost") == ["firing", "resolved"])
    assert told("recalled") == ["firing"]
    first.close()
    server.stop()
    server.start()
    start()  # A replica that never saw its alert.
    assert [alert["labels"]["source"] for alert in eventually(server.firing)] == ["recalled"]


def test_an_instance_that_hangs_or_refuses_holds_up_no_other(start, publish, server, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "TIMEOUT_S", 60)
    receiver.status = 401
    with create_server(("127.0.0.1", 0)) as mute:
        urls = f"http://127.0.0.1:{mute.getsockname()[1]}, {receiver.url}/hunter2/, {server.url}/api/v2/alerts"
        sender = start(alertmanager_url=urls, alertmanager_token="token")
        assert eventually(lambda: sender.failure) == "Alertmanager 2 of 3 answers 401"
        assert (receiver.requests[0].path, receiver.requests[0].token) == ("/hunter2/api/v2/alerts", "Bearer token")
        publish(FAULT, "cam")
        eventually(server.firing)
        sender.close()


def test_the_daemon_tells_alertmanager_and_warns_of_a_webhook_that_leads_there(line, server, told):
    daemon = line.start(alertmanager_url=server.url, webhook_url=f"{server.url}/api/v2/alerts")
    line.pairs("sent", yard_pairs(80, seed=0))
    assert harness.eventually(lambda: daemon.child.check_running() or told("cam")) == ["firing"]
    (warning,) = daemon.events("webhook_misdirected")
    assert "alertmanager_url" in warning["advice"]
    assert eventually(lambda: daemon.events("webhook_refused"))[0]["status"] == 400


def test_the_examples_messages_for_slack_and_teams_hold_the_summary(start, publish, server, receiver, tmp_path):
    config = yaml.safe_load(EXAMPLE.read_text().replace("/etc/alertmanager/secrets", str(tmp_path)))
    del config["receivers"][1]["email_configs"]
    for name in ("slack", "teams"):
        (tmp_path / f"{name}-url").write_text(f"{receiver.url}/{name}")
    server.stop()
    server.config.write_text(yaml.dump(config))
    server.start()
    start()
    publish(FAULT, "cam")
    eventually(lambda: {request.path for request in receiver.requests} == {"/slack", "/teams"})
    assert all("firing: cam: noisy, 10 of 10 frames flagged" in str(request.body) for request in receiver.requests)


@pytest.mark.parametrize(("name", "receiver_name"), [("WoodIncident", "line"), ("WoodMonitorProblem", "operators")])
def test_the_example_is_valid_and_routes_each_alert(name, receiver_name):
    _, amtool = provide_alertmanager()
    subprocess.run([amtool, "check-config", EXAMPLE], check=True)
    routes = [amtool, "config", "routes", "test", f"--config.file={EXAMPLE}", f"alertname={name}"]
    assert subprocess.check_output(routes, text=True).strip() == receiver_name


def test_a_replica_whose_clock_is_an_hour_slow_still_gets_its_alert_to_fire(start, publish, told, monkeypatch):
    class Slow(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(hours=1)

    monkeypatch.setattr(alertmanager, "datetime", Slow)
    monkeypatch.setattr(alertmanager, "LEASE_S", 60)
    start()
    before = posts("delivered")
    time.sleep(3 * QUICK["RESEND_S"])
    assert posts("delivered") == before  # Or a dead webhook would seem to get its messages.
    publish(FAULT, "cam")
    eventually(lambda: told("cam") == ["firing"])
