"""What release 914c2e8 left in Kafka and Redis carries on under today's daemon."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from filming import station_pairs
from harness import eventually
from release_state import MODEL, ReleaseState
from samples import yard_pairs
from wood_monitor.messages import Diagnosis

STATIONS = {"a": 0, "b": 1, "new": 2, "muted": 3, "rebaselined": 4}
# The example only gets older, and its sources must not be given up as gone for good.
SETTINGS = {"state_ttl_days": 36_500}


class Upgrade:
    """A line that holds the example, and the questions that an operator would put to it."""

    def __init__(self, line, client, monitor):
        self.line, self.monitor, self.stored = line, monitor, ReleaseState(line)
        self.stored.load(client, yard_pairs(1, seed=0)[0])
        line.model, self._sent = MODEL, set()
        alerts = self.stored.published_alerts + self.stored.waiting_alerts
        latest = {alert["incident_id"]: alert for alert in alerts}.values()
        (self.past,) = (alert for alert in latest if alert["state"] == "resolved")
        # A `lost` incident ends by itself after a quarter of an hour, which may or may not have passed.
        self.losses = [alert for alert in latest if alert["reason"] == "lost"]
        self.open = {alert["source"]: alert for alert in latest if alert not in (self.past, *self.losses)}

    def start(self):
        self.daemon = self.line.start(**SETTINGS).wait_until_ready()

    def status(self):
        status = json.loads(self.monitor("status", "--json").out)
        return status | {"sources": {each["source"]: each for each in status["sources"]}}

    def incidents(self):
        return {alert["incident_id"]: essence(alert) for alert in self.status()["incidents"]}

    def new_alerts(self):
        return self.line.read("alerts")[len(self.stored.published_alerts) :]

    def judge(self, **pairs_by_source):
        """Send each source's pairs in order, and return its verdicts."""
        ids = {}
        for source, pairs in pairs_by_source.items():
            ids[source] = self.line.pairs(f"{source}-{len(self._sent)}", pairs, source, partition=0)
            self._sent.update(ids[source])
        verdicts = self.line.verdicts(1 + len(self._sent))  # And the frame that was open.
        return {source: [verdicts[each] for each in own] for source, own in ids.items()}


def essence(alert):
    diagnosis = alert["diagnosis"] and Diagnosis.model_validate(alert["diagnosis"])  # Fields have been added since.
    return [diagnosis, *(alert[name] for name in ("incident_id", "source", "reason", "started_at", "fired_at"))]


def normal_views(count, seed, sources):
    return {source: station_pairs(count, STATIONS[source], seed) for source in sources}


def check_what_waited_is_published(upgrade):
    line, stored = upgrade.line, upgrade.stored
    assert line.read("dead-letters", 1) == stored.waiting_letters
    for waiting in stored.waiting_alerts:
        eventually(lambda waiting=waiting: essence(waiting) in map(essence, upgrade.new_alerts()))
    assert [each.partition("-")[0] for each in line.verdicts(1)] == ["open"]


def check_what_an_operator_sees(upgrade):
    expected = {alert["incident_id"]: essence(alert) for alert in upgrade.open.values()}
    eventually(lambda: expected.keys() <= upgrade.incidents().keys())
    assert {name: alert for name, alert in upgrade.incidents().items() if name in expected} == expected
    silence = eventually(lambda: upgrade.status()["sources"]["muted"]["silence"])
    assert silence["why"] == "closed for rebuilding"
    assert datetime.fromisoformat(silence["until"]) > datetime.now(UTC) + timedelta(days=364)


def check_the_past_incident_is_shown(upgrade):
    eventually(lambda: upgrade.past["diagnosis"]["summary"] in upgrade.daemon.get("/incidents?name=b")[1])


def check_the_threshold_carries_on(upgrade):
    stored = upgrade.stored.threshold
    (verdict,) = upgrade.judge(scanner=yard_pairs(1, seed=20))["scanner"]
    assert (verdict["calibration"], verdict["threshold"]) == ("rolling", pytest.approx(stored))
    # `status` rounds it to hundredths.
    eventually(lambda: upgrade.status()["sources"]["scanner"]["threshold"] == pytest.approx(stored, abs=0.011))


def check_the_rebaseline_can_be_undone(upgrade):
    eventually(lambda: upgrade.status()["sources"].get("rebaselined", {}).get("view") == "learning")
    assert upgrade.monitor("rebaseline", "rebaselined", "--undo").status == 0
    eventually(lambda: upgrade.status()["sources"]["rebaselined"]["view"] == "ready")


def check_views_are_ready(upgrade):
    firsts = upgrade.judge(**normal_views(1, 21, STATIONS))
    assert {source: (first["view"], first["diagnosis"]) for source, (first,) in firsts.items()} == dict.fromkeys(
        STATIONS, ("ready", None)
    )


def check_repairs_resolve(upgrade):
    cameras = upgrade.open.keys() & STATIONS.keys()
    repaired = cameras | {"quiet", "scanner"}
    upgrade.judge(**normal_views(12, 22, cameras), quiet=yard_pairs(1, 22), scanner=yard_pairs(60, 22) * 10)
    time.sleep(3)  # With the wait for the verdicts, the good frames then span `view_alert_s`.
    upgrade.judge(**normal_views(2, 23, cameras))

    def ends():
        return {each["incident_id"]: each for each in upgrade.new_alerts() if each["state"] == "resolved"}

    old = [upgrade.open[source] for source in sorted(repaired)]
    eventually(lambda: all(alert["incident_id"] in ends() for alert in old))
    assert [essence(ends()[alert["incident_id"]]) for alert in old] == list(map(essence, old))
    assert [alert["source"] for alert in old if ends()[alert["incident_id"]]["silenced"]] == ["muted"]
    eventually(lambda: not {alert["incident_id"] for alert in old} & upgrade.incidents().keys())


def check_nothing_is_doubled_or_made_up(upgrade):
    """Sources may have gone silent since the example was made. Nothing else has begun."""
    alerts, stored = upgrade.new_alerts(), upgrade.stored
    changes = [(alert["incident_id"], alert["state"]) for alert in stored.published_alerts + alerts]
    assert len(changes) == len(set(changes))
    fired = {alert["incident_id"] for alert in alerts if alert["state"] == "firing" and alert["reason"] != "silent"}
    assert fired == {alert["incident_id"] for alert in stored.waiting_alerts}
    assert upgrade.line.read("dead-letters") == stored.waiting_letters
    for loss in (alert["incident_id"] for alert in upgrade.losses):
        eventually(
            lambda loss=loss: (
                loss in upgrade.incidents()
                or (loss, "resolved") in ((each["incident_id"], each["state"]) for each in upgrade.new_alerts())
            )
        )


def test_the_releases_state_carries_on_and_then_outlasts_an_empty_redis_and_a_restart(line, client, monitor):
    upgrade = Upgrade(line, client, monitor)
    upgrade.start()
    check_what_waited_is_published(upgrade)
    check_what_an_operator_sees(upgrade)
    check_the_past_incident_is_shown(upgrade)  # That is history, which only Redis keeps.

    assert upgrade.daemon.stop() == 0
    client.flushall()
    upgrade.start()
    check_what_an_operator_sees(upgrade)
    check_the_threshold_carries_on(upgrade)
    check_the_rebaseline_can_be_undone(upgrade)
    check_views_are_ready(upgrade)
    check_repairs_resolve(upgrade)
    check_nothing_is_doubled_or_made_up(upgrade)
