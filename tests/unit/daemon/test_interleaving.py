"""Any interleaving gives the verdicts and incidents of stepping the frames in the order of their time.

The loops, readers and owners are real. Only the model is left out, since each frame's observation is known.
"""

from collections import deque
from functools import cache
from random import Random
from types import SimpleNamespace

import pytest

from filming import CameraRig, covered, film, seen
from memory_kafka import MemoryKafka, Replica
from scores import NOW, Rig, observation
from wood_monitor.messages import Verdict
from wood_monitor.stream.ordering import Sequencer

SETTINGS = {
    "join_window_s": 10,
    "producer_timeout_s": 0,
    "alert_limit": 3,
    "alert_slack": 0.4,
    "frozen_after_frames": 6,
    "sources": {"shifts": {"silent_after_s": 8}},
}
START, SECONDS, STEP_S = NOW.timestamp(), 48, 0.02


@cache
def seeds():
    return {"fixed": CameraRig().learn().sources["cam"].learned.view.pack()}


@cache
def script():
    """Each frame's observation by its id, in the order of time. Every source has a fault that comes and goes."""
    pictures = film(3) + covered(film(8)) + film(12) + film(8, pan=0.2) + film(17)
    fields = {
        "fixed": lambda second: seen(pictures[second]),
        "scanner": lambda second: {"score": 9.0 * (second % 24 < 9 and second != 3)},
        "stuck": lambda second: {"pixel_digest": str(0 if 10 <= second < 25 else second)},
        "mute": lambda second: {"score": None if 15 <= second < 23 or second == 40 else 0.0},
        "shifts": lambda second: None if 12 <= second < 30 else {},
    }
    frames = [
        observation(second=second + place / 8, source=source, id=f"{source}-{second}", **own)
        for second in range(SECONDS)
        for place, source in enumerate(fields)
        if (own := fields[source](second)) is not None
    ]
    return {frame.id: frame for frame in frames}


def essence(verdicts, alerts):
    """All but the positions in Kafka, and the ids that are made from them."""
    alerts = sorted(alerts, key=lambda alert: (alert.source, alert.started_at, alert.state))
    return (
        sorted((each.id, each.status, each.reason, each.score) for each in verdicts),
        [alert.model_dump(exclude={"incident_id", "example_frames"}) for alert in alerts],
    )


@cache
def in_order():
    rig, verdicts = Rig(**SETTINGS), []
    rig.sources.use_model("seeded", seeds())

    def tick(time):
        rig.alerts += [alert for name, each in rig.sources.items() for alert in each.tick(time, rig.settings.of(name))]

    for frame in script().values():
        tick(frame.time)
        verdicts.append(rig.step(frame))
    tick(START + SECONDS + 20)
    return essence(verdicts, rig.alerts)


class ScriptedWorker:
    """Takes any time over batches of any size."""

    batch_size, is_draining, is_saturated = 8, False, False

    def __init__(self, random):
        self._random, self._pairs = random, deque()
        self.submit, self.discard_all, self.expect_suspects = self._pairs.extend, self._pairs.clear, lambda: None

    is_busy = has_work = property(lambda self: bool(self._pairs))
    has_room = property(lambda self: len(self._pairs) < 2 * self.batch_size)

    def serving(self):
        return SimpleNamespace(
            current=SimpleNamespace(version="seeded", seeds=seeds(), reference=observation().reference)
        )

    def poll(self, _):
        count = min(self._random.choice([0, 0, 1, 3, 8]), len(self._pairs))
        return [self._observed(self._pairs.popleft()) for _ in range(count)]

    def _observed(self, pair):
        known = script()[pair.frame.id]
        assert (pair.text is None) == (known.note == "missing")
        return known.model_copy(update={"frame": pair.frame.position})


def deliveries(random, partitions):
    """When each record reaches which partition. A frame may overtake others, and a report may come late."""
    for frame in script().values():
        delay_s = 0 if frame.source == "shifts" else random.choice([0, 0, 1.5 * random.random()])
        headers = {"source": frame.source.encode()}
        yield frame.time + delay_s, ("frames", frame.id, b"pixels", random.randrange(partitions), frame.time, headers)
        if frame.note != "missing":
            at = frame.time + random.choice([0, 0, 0, 8 * random.random()])
            yield at, ("reports", frame.id, b"a note", random.randrange(2), at)


def interleaved(seed):
    random, settings = Random(seed), Rig(**SETTINGS).settings
    kafka = MemoryKafka(partitions := random.randint(1, 4), random=random)
    due = deque(sorted(deliveries(random, partitions), key=lambda each: each[0]))
    kafka.now = START + random.choice([-1, -1, 20, 300])  # The replicas may start with a backlog.
    calm_from = max(kafka.now, START) + SECONDS
    replicas = [Replica(kafka, settings, ScriptedWorker(random)) for _ in range(1 + seed % 3)]
    while kafka.now < calm_from + 25:
        kafka.now += STEP_S
        while due and due[0][0] <= kafka.now:
            kafka.send(*due.popleft()[1])
        replica = random.choice(replicas)
        match random.randrange(600) if kafka.now < calm_from else None:
            case 0:
                replica.die()
                replicas[replicas.index(replica)] = Replica(kafka, settings, ScriptedWorker(random))
            case 1:
                replica.producer.fails_next_commit = True
            case 2:
                replica.producer.loses_next_answer = True
            case _:
                replica.step(0)
    return essence([each for each in kafka.published if isinstance(each, Verdict)], kafka.unsent())


def test_the_script_has_each_kind_of_incident():
    fired = [(alert["source"], alert["reason"]) for alert in in_order()[1] if alert["state"] == "firing"]
    assert fired == [
        *[("fixed", "noisy"), ("fixed", "new_domain"), ("mute", "unpaired")],
        *[("scanner", "noisy")] * 2,
        *[("shifts", "silent")] * 2,
        ("stuck", "frozen"),
    ]


@pytest.mark.parametrize("seed", [*range(9), *(pytest.param(each, marks=pytest.mark.long) for each in range(9, 60))])
def test_any_interleaving_gives_the_same_incidents(seed):
    (verdicts, alerts), (expected_verdicts, expected_alerts) = interleaved(seed), in_order()
    assert verdicts == expected_verdicts
    assert alerts == expected_alerts


@pytest.mark.parametrize("seed", range(6))
def test_pausing_the_partitions_that_are_ahead_changes_nothing(seed, monkeypatch):
    monkeypatch.setattr("wood_monitor.stream.ordering.CROWD", 3)
    assert interleaved(seed) == in_order()


@pytest.mark.parametrize("broken", [{"holding": {}}, {"time": START + 10**6}], ids=["reports", "partitions"])
def test_it_fails_if_frames_do_not_wait_for(broken, monkeypatch):
    note = Sequencer.note
    monkeypatch.setattr(
        Sequencer, "note", lambda self, marks, *rest: note(self, [m._replace(**broken) for m in marks], *rest)
    )
    assert any(interleaved(seed)[1] != in_order()[1] for seed in range(9))
