"""Incidents that no fixed view raises, from their first frame to their end."""

import time

from harness import eventually
from samples import belt_pairs, thumbnails, yard_pairs


def test_each_kind_of_incident_fires_and_resolves_through_a_restart_and_an_emptied_redis(line, client, fleet):
    def incidents(alerts, state):
        return {(each["source"], each["reason"]): each["incident_id"] for each in alerts if each["state"] == state}

    def ago(seconds):
        return {"timestamp_ms": began - 1000 * seconds}

    normal, began = thumbnails(belt_pairs(40, seed=8), 96), round(1000 * time.time())
    line.pairs("last", normal[:2], "quiet", **ago(3600))
    for second, yard in enumerate(yard_pairs(70, seed=8)):
        for source, pair in {"stuck": normal[0], "foreign": yard, "garbled": (b"?", "note")}.items():
            line.pairs(f"{source}-{second}", [pair], source, **ago(200 - second))
        line.frame(f"nameless-{second}", b'{"source": "cut sh', "", **ago(200 - second))
        line.frame(f"alone-{second}", normal[second % 40][0], "mute", **ago(200 - second))
    daemon = line.start()
    line.verdicts(2 + 5 * 70)
    firing = incidents(line.read("alerts", 5), "firing")
    reasons = {"quiet": "silent", "stuck": "frozen", "foreign": "new_domain", "garbled": "rejected", "mute": "unpaired"}
    assert set(firing) == set(reasons.items())
    assert daemon.stop() == 0

    line.start().wait_until_ready()
    line.pairs("quiet-again", normal[:1], "quiet")
    eventually(lambda: len(fleet()["incidents"]) == 4)
    client.flushall()
    still_open = {key: incident_id for key, incident_id in firing.items() if key != ("quiet", "silent")}
    eventually(lambda: incidents(fleet()["incidents"], "firing") == still_open)
    for source, rounds in {"stuck": 1, "foreign": 14, "garbled": 9, "mute": 9}.items():
        line.pairs(f"{source}-again", normal * rounds, source)
    alerts = line.read("alerts", 10)
    assert (incidents(alerts, "resolved"), len(alerts)) == (firing, 10)
