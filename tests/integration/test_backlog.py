"""A backlog of fixed cameras keyed by id gives `replay`'s incidents, whatever the partitions, replicas and kills."""

import json
import time
from contextlib import closing, suppress

import pytest
from confluent_kafka import Producer

from chaos import MESSAGE_PATIENCE_S, WINDOW_S
from checker import Checker
from harness import Line, eventually
from replaying import Shot, replayed_incidents
from staging import cameras

SECONDS, PARTITIONS = 600, 4
# Each is a fault, the second at which it begins, and how many it lasts. A feed counts as frozen after 50 frames.
STAGED = {
    "a": [("covered", 40, 12), ("turned", 130, 90), ("defocused", 300, 12), ("frozen", 420, 70)],
    "b": [("dark", 70, 12), ("frozen", 140, 75), ("covered", 280, 120), ("turned", 520, 12)],
    "c": [("defocused", 110, 100), ("covered", 260, 12), ("dark", 330, 40), ("turned", 470, 25)],
}
CAUSES = {"covered": "covered", "turned": "moved", "defocused": "defocused", "dark": "too_dark", "frozen": "frozen"}


@pytest.fixture(scope="module")
def shots():
    def look(name, second):
        return next((fault for fault, start, length in STAGED[name] if start <= second < start + length), "normal")

    filming, began = cameras(len(STAGED)), int(time.time()) - SECONDS - 60
    return [
        Shot(f"{each.name}-{second}", each.name, 1000 * (began + second), *each.shoot(look(each.name, second)))
        for second in range(SECONDS)
        for each in filming
    ]


@pytest.fixture(scope="module")
def replayed(shots, camera_model, tmp_path_factory):
    incidents = replayed_incidents(shots, camera_model, tmp_path_factory.mktemp("replay"))
    # Otherwise the daemon could agree with a replay that finds nothing.
    found = [(each.source, *map(story, each.alerts)) for each in sorted(incidents.elements())]
    staged = [(name, CAUSES[fault]) for name, faults in STAGED.items() for fault, _, _ in faults]
    assert found == [(name, ("firing", cause), ("resolved", cause)) for name, cause in staged]
    return incidents


def story(text):
    alert = json.loads(text)
    return alert["state"], alert["diagnosis"]["cause"] if alert["diagnosis"] else alert["reason"]


def count_fired(replica):
    return len(replica.events("incident_firing"))


def send(line, shots):
    line.add_partitions("frames", PARTITIONS)
    producer = Producer({"bootstrap.servers": line.stack.kafka_address, "enable.idempotence": True})
    frames, reports = f"{line.prefix}.frames", f"{line.prefix}.reports"
    eventually(lambda: len(producer.list_topics(frames, 60).topics[frames].partitions) == PARTITIONS)
    for shot in shots:
        producer.produce(frames, shot.image, shot.id, timestamp=shot.time_ms, headers={"source": shot.source})
        producer.produce(reports, shot.text, shot.id, timestamp=shot.time_ms)
    assert producer.flush(60) == 0


@pytest.mark.parametrize("count", [1, 3], ids=["one replica", "three replicas"])
def test_a_backlog_gives_replays_incidents_through_a_kill(stack, prefix, camera_model, shots, replayed, count):
    checker = Checker(stack.kafka_address, prefix, WINDOW_S, STAGED)
    with closing(Line(stack, prefix, camera_model)) as line:
        send(line, shots)
        replicas = [line.start() for _ in range(count)]
        # The logs tell at once, whereas a consumer may not catch up before the backlog has ended.
        eventually(lambda: sum(map(count_fired, replicas)) >= 3)  # The third fault is a long one.
        victim = max(replicas, key=count_fired)
        victim.kill()
        fired_before = sum(map(count_fired, replicas))
        replicas[replicas.index(victim)] = line.start()
        with suppress(AssertionError):  # The checker says what is missing.
            line.read("verdicts", len(shots))
            eventually(lambda: not checker.awaits_messages(replayed), MESSAGE_PATIENCE_S)
        exits = [replica.wait_until_ready().stop() for replica in replicas]

    seen, wrong = checker.check(replayed=replayed)
    partitions = {partition for partition, _, _ in checker.read_frames()}
    print(f"killed after {fired_before} incidents\nexits: {exits}\nseen: {seen}\nwrong: {wrong}")
    assert wrong == dict.fromkeys(wrong, 0)
    assert (seen["frames"], seen["verdicts"], len(partitions)) == (len(shots), len(shots), PARTITIONS)
    assert (fired_before < replayed.total(), exits) == (True, [0] * count)
