import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_kafka import MemoryKafka
from wood_monitor.daemon.reader import PairReader
from wood_monitor.daemon.text_spool import TextSpool
from wood_monitor.kafka.interface import Offsets
from wood_monitor.messages import Position
from wood_monitor.settings import Settings
from wood_monitor.stream import offsets, report_table
from wood_monitor.stream.join_state import JoinState
from wood_monitor.stream.records import Record

WINDOW, DISORDER, NOW = 10, 2, 10_000


def new_state(committed=None, report_partitions=(0,), **changes):
    settings = Settings.model_construct(join_window_s=WINDOW, join_disorder_s=DISORDER, **changes)
    return JoinState(committed or {0: None}, report_partitions, settings)


def record(time, key="k", value="image", offset=0, partition=0):
    return Record(Position(topic="t", partition=partition, offset=offset), time, key.encode(), value.encode(), {})


def reports(*timed_texts):
    return [record(time, value=text, offset=offset) for offset, (time, text) in enumerate(timed_texts)]


def texts_when_reports_reach(state, time):
    state.join.report_watermarks[0].advance_to(time)
    return [pair.text for pair in state.take_pairs(0)]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([(95, "old"), (99, "corrected"), (101, "next")], "corrected"),
        ([(100, "first"), (100, "second")], "second"),
        ([(89, "too old"), (103, "first after"), (104, "later")], "first after"),
        ([(90, "just in time")], "just in time"),
        ([(89, "too old"), (111, "too late")], None),
    ],
)
def test_a_frame_takes_the_latest_report_before_it_or_else_the_first_after(written, expected):
    state = new_state()
    state.add_frames([record(100)], NOW)
    state.add_reports(reports(*written), NOW)
    assert texts_when_reports_reach(state, NOW) == [expected]


def test_a_match_waits_until_no_late_report_could_replace_it():
    state = new_state()
    state.add_frames([record(100)], NOW)
    state.add_reports(reports((95, "stale")), NOW)
    assert texts_when_reports_reach(state, 102) == []
    state.add_reports([record(100, value="right", offset=1)], NOW)
    assert texts_when_reports_reach(state, 102.1) == ["right"]


def test_a_frame_is_unpaired_by_the_report_watermark_and_not_by_the_wall():
    state = new_state()
    state.add_frames([record(100)], NOW)
    assert texts_when_reports_reach(state, 112) == []
    assert texts_when_reports_reach(state, 112.1) == [None]


@pytest.mark.parametrize("wrong_times", [[NOW - 1], [400, 401, 101] * 2 + [101, 400, 101] * 9, [NOW + 3000] * 20])
def test_wrong_timestamps_do_not_expire_the_other_frames(wrong_times):
    state = new_state()
    state.add_frames([record(100)], NOW)
    state.add_reports([record(time, key="other") for time in wrong_times], NOW)
    assert state.take_pairs(0) == []


@pytest.mark.parametrize("lead", [0, DISORDER + 1, WINDOW + DISORDER])
def test_a_producer_with_a_fast_clock_gets_its_own_notes_under_one_key(lead):
    state = new_state()
    for number in range(3):
        now = NOW + number
        state.add_frames([record(now + lead, offset=number)], now)
        state.add_reports([record(now + lead, value=f"note {number}", offset=number)], now + 0.01)
    assert texts_when_reports_reach(state, NOW + 100) == ["note 0", "note 1", "note 2"]


def test_reports_are_forgotten_once_no_frame_can_need_them():
    state = new_state()
    state.add_reports(reports((100, "forgotten")), NOW)
    state.join.frame_watermarks[0].advance_to(112.1)
    state.take_pairs(0)
    state.add_frames([record(100)], NOW)
    assert texts_when_reports_reach(state, NOW) == [None]


def test_nothing_expires_while_records_held_through_an_outage_are_unread():
    state = new_state()
    state.frames_disordered_from = state.join.frames_disordered_from = state.join.reports_disordered_from = 101
    state.add_frames([record(100, "frame first")], NOW)
    state.add_reports([record(100, "report first", "early")], NOW)
    state.join.frame_watermarks[0].advance_to(NOW)
    assert texts_when_reports_reach(state, NOW) == []
    assert (state.report_partitions_to_read(), state.marks(NOW)[0].time) == ({0}, 101)

    state.add_reports([record(102, "frame first", "held", offset=1)], NOW)
    state.join.reports_disordered_from = math.inf
    assert texts_when_reports_reach(state, NOW) == ["held"]
    state.add_frames([record(102, "report first", offset=1)], NOW)
    assert texts_when_reports_reach(state, NOW) == ["early"]


def test_a_full_tracker_whose_frames_retention_removed_reads_on():
    before = new_state()
    before.add_frames([record(100, offset=offset) for offset in range(300)], NOW)
    after = new_state(before.finish([record(100, offset=299).position])[1])
    assert after.add_frames([record(100, offset=50_000)], NOW) == {}
    assert after.join.waiting_frames == 1


def test_only_one_replica_reports_an_unreadable_report():
    unreadable = [record(100, value='{"note": 1}')]
    assert [letter.cause for letter in new_state({0: None}).add_reports(unreadable, NOW)] == ["missing_text"]
    assert new_state({1: None}).add_reports(unreadable, NOW) == []


def random_topic(random, name):
    partitions = []
    for partition in range(random.randint(1, 3)):
        time, records = 100, []
        for offset in range(random.randint(0, 40)):
            time += random.choice([0, 1, 1, 3, 25])
            stamp, key = time - random.randint(0, DISORDER), random.choice("abcd")
            records.append(record(stamp, key, f"{name}-{partition}-{offset}", offset, partition))
        partitions.append(records)
    return partitions


def offline_join(frames, all_reports, lifetime):
    def text_for(frame):
        near = [each for each in all_reports if each.key == frame.key and -WINDOW <= frame.time - each.time <= lifetime]
        near.sort(key=lambda report: (report.time, report.position.partition, report.position.offset))
        candidates = [report for report in near if report.time <= frame.time][-1:] or near[:1]
        return candidates[0].value.decode() if candidates else None

    return sorted((frame.value, text_for(frame)) for frame in frames)


class Replica:
    """The daemon's own reader, whose pairs are finished in any order."""

    def __init__(self, kafka, budget, lifetime=0):
        settings = Settings.model_construct(
            join_window_s=WINDOW, join_disorder_s=DISORDER, max_waiting_bytes=budget, report_lifetime_s=lifetime
        )
        self.kafka, self.frames, self.in_flight = kafka, kafka.frames(), []
        self.reader = PairReader(self.frames, kafka.consumer("reports"), settings, lambda: kafka.now)
        self.reader.join_group()

    def step(self, random):
        self.kafka.now += 0.3
        self.in_flight += self.reader.poll(room=4, timeout_s=0)[0]
        random.shuffle(self.in_flight)
        done = [self.in_flight.pop() for _ in range(min(random.randint(0, 3), len(self.in_flight)))]
        _, checkpoints = self.reader.finish([pair.frame.position for pair in done])
        self.kafka.producer().commit([], Offsets({"frames": checkpoints}, self.reader.assignment))
        return [(pair.frame.image, pair.text) for pair in done]


@given(
    st.randoms(use_true_random=True), st.sampled_from([1, 5000, 10**9]), st.booleans(), st.sampled_from([0, 40, 9999])
)
def test_any_order_of_reading_with_crashes_matches_an_offline_join(random, budget, tiny_tracker, lifetime):
    frames, all_reports = random_topic(random, "frame"), random_topic(random, "report")
    topics = ([item for part in topic for item in part] for topic in (frames, all_reports))
    expected = offline_join(*topics, max(WINDOW, lifetime))
    kafka = MemoryKafka(random=random)
    kafka.topics = {"frames": frames, "reports": all_reports}
    published, replica, steps_when_done = [], Replica(kafka, budget, lifetime), 0
    with pytest.MonkeyPatch.context() as patch:
        if tiny_tracker:
            patch.setattr(offsets, "MAX_SPAN", 4)
            patch.setattr(offsets, "MAX_LISTED", 2)
        for step in range(1200):
            if step < 200 and random.random() < 0.03:
                replica.frames.close()
                replica = Replica(kafka, budget, lifetime)
            published += replica.step(random)
            if (steps_when_done := steps_when_done + (step > 200 and len(published) >= len(expected))) > 30:
                break
    assert sorted(published, key=lambda outcome: outcome[0]) == expected


def test_a_frame_with_a_report_settles_while_one_without_waits_for_a_producer_that_timed_out():
    state = new_state()
    state.join.reports_held_from = 101
    state.add_frames([record(102, "paired"), record(102, "held", offset=1)], NOW)
    state.add_reports([record(102, "paired", "prompt")], NOW)
    assert (texts_when_reports_reach(state, NOW), state.report_partitions_to_read()) == (["prompt"], set())
    state.join.frame_watermarks[0].advance_to(NOW)
    assert state.report_partitions_to_read() == {0}
    state.add_reports([record(102, "held", "resent", offset=1)], NOW)
    assert texts_when_reports_reach(state, NOW) == ["resent"]


@pytest.mark.parametrize("stamp", [-62135596800, -1e15, -0.001, 0, 0.001])
def test_a_timestamp_that_was_never_set_counts_as_now_and_silences_no_source(stamp):
    state = new_state()
    state.add_frames([record(stamp)], NOW)
    state.add_reports([record(NOW - 1, value="note")], NOW)
    assert texts_when_reports_reach(state, NOW + 5) == ["note"]
    (frame,), _ = state.finish([record(stamp).position])
    assert (frame.stamp, frame.turn.arrival) == (NOW, NOW)


def test_a_backlog_from_the_future_pairs_by_its_own_stamps_within_the_memory_budget():
    kafka, most_bytes, published, image = MemoryKafka(1, 1), 0, [], bytes(2**20)
    for number in range(120):
        kafka.send("frames", "camera", image, time=NOW + 1800 + number)
        kafka.send("reports", "camera", str(number).encode(), time=NOW + 1800 + number)
    replica = Replica(kafka, budget=2**20)
    for _ in range(1000):
        kafka.now += 0.3
        published += replica.reader.poll(room=4, timeout_s=0)[0]
        most_bytes = max(most_bytes, replica.reader._state.join.waiting_bytes)
    assert [pair.text for pair in sorted(published, key=lambda pair: pair.frame.position.offset)] == [
        str(number) for number in range(120)
    ]
    assert most_bytes < 22 * 2**20


def test_one_key_for_all_costs_about_one_look_up_for_each_frame(monkeypatch):
    state, looks = new_state(), []
    find = state.join.reports.find
    monkeypatch.setattr(state.join.reports, "find", lambda *arguments: looks.append(1) or find(*arguments))
    state.add_frames([record(100 + number / 1000, offset=number) for number in range(200)], NOW)
    state.add_reports(reports(*((100 + number / 2000, "note") for number in range(400))), NOW)
    assert (texts_when_reports_reach(state, NOW), len(looks)) == (["note"] * 200, 600)


def test_texts_beyond_the_memory_for_them_wait_on_disk_and_come_back_whole(monkeypatch):
    monkeypatch.setattr(report_table, "TEXT_MEMORY_BYTES", 3000)
    spool, texts = TextSpool(), [f"{number} größe\t" * 100 for number in range(10)]
    state = JoinState({0: None}, [0], Settings.model_construct(), overflow=spool)
    state.add_reports([record(100, str(n), text, offset=n) for n, text in enumerate(texts)], NOW)
    assert sum(spool.get(ticket) is not None for ticket in range(10)) == 7
    state.add_frames([record(100, str(number), offset=number) for number in range(10)], NOW)
    state.join.frame_watermarks[0].advance_to(NOW)
    assert texts_when_reports_reach(state, NOW) == texts
    assert [spool.get(ticket) for ticket in range(10)] == [None] * 10


def test_past_max_reports_the_oldest_are_dropped_and_counted():
    state = new_state(max_reports=2)
    state.add_reports([record(100 + number, str(number), "note", offset=number) for number in range(3)], NOW)
    state.add_frames([record(100, str(number), offset=number) for number in range(3)], NOW)
    assert (texts_when_reports_reach(state, NOW), state.join.reports.dropped) == (["note", "note", None], 1)


def test_only_each_keys_latest_report_stands_so_that_days_of_them_fit_in_little_memory():
    state, day = new_state(max_reports=4, report_lifetime_s=3 * 86_400), 86_400
    now = 10 * day
    state.join.frame_watermarks[0].advance_to(now)
    state.add_reports([record(now - 4 * day, "expired", "old")], now)
    for minute in range(2000):
        state.add_reports([record(now - 2 * day + 60 * minute, "ab"[minute % 2], f"{minute}", minute + 1)], now)
        assert state.take_pairs(0) == []
    state.add_frames([record(now, key, offset=offset) for offset, key in enumerate(["a", "b", "expired"])], now)
    assert (texts_when_reports_reach(state, now + 60), state.join.reports.dropped) == (["1998", "1999", None], 0)


def test_past_max_reports_the_oldest_standing_ones_are_dropped_and_counted():
    state = new_state(max_reports=2, report_lifetime_s=NOW)
    state.join.frame_watermarks[0].advance_to(NOW)
    for number in range(3):
        state.add_reports([record(100 + number, str(number), "note", offset=number)], NOW)
        state.take_pairs(0)
    state.add_frames([record(NOW, str(number), offset=number) for number in range(3)], NOW)
    assert (texts_when_reports_reach(state, NOW + 60), state.join.reports.dropped) == (["note", "note", None], 1)


def test_a_report_that_was_read_while_still_in_the_future_is_kept_for_a_frame_that_is_read_once_it_is_not():
    state, stamp = new_state(), NOW + 120
    state.join.frame_watermarks[0].advance_to(NOW)
    state.add_reports([record(stamp, value="note")], stamp - 20)
    state.add_frames([record(stamp)], stamp - 10)
    state.join.frame_watermarks[0].advance_to(stamp)
    assert (texts_when_reports_reach(state, stamp), texts_when_reports_reach(state, stamp + 5)) == ([], ["note"])
