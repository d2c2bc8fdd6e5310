import pytest

from wood_monitor.commands.input_checks import check_pairing, check_timestamps
from wood_monitor.messages import Position
from wood_monitor.settings import load_settings
from wood_monitor.stream.records import Frame, Report


def frames(times, partition=0):
    position = Position(topic="t", partition=partition, offset=0)
    return [Frame(position, time, b"%d" % time, "", "") for time in times]


@pytest.mark.parametrize(
    ("key", "delay_s", "now", "result", "words"),
    [
        (b"%d", 30, 1000, "ok", "100% of 10"),
        (b"%d", 3600, 9000, "failed", "raise join_window_s above 3600"),
        (b"%d", -3600, 9000, "failed", "set report_lifetime_s above 3600"),
        (b"lot-%d", 0, 1000, "failed", "a frame's key is b'0', and a report's b'lot-9'"),
        (b"lot-%d", 0, 20, "warning", "try again"),
    ],
)
def test_the_cause_of_unpaired_frames_is_named(key, delay_s, now, result, words):
    reports = [Report(None, time + delay_s, key % time) for time in range(10)]
    finding = check_pairing(frames(range(10)), reports, load_settings(), now)
    assert (finding.result, words in f"{finding.detail} {finding.remedy}") == (result, True)


@pytest.mark.parametrize(
    ("records", "result", "words"),
    [
        (frames([50, 49, 60]) + frames([10, 20], partition=1), "ok", "at most 1.0 s"),
        (frames([50, 41, 42]), "warning", "up to 9.0 s out of order"),
        (frames([50, 3700]), "failed", "3,600 s ahead"),
    ],
)
def test_wrong_clocks_are_measured(records, result, words):
    finding = check_timestamps("frames", records, load_settings(), now=100)
    assert (finding.result, words in finding.detail) == (result, True)


def test_a_frame_has_its_text_while_an_old_report_stands():
    reports = [Report(None, time - 3600, b"%d" % time) for time in range(10)]
    assert check_pairing(frames(range(10)), reports, load_settings(report_lifetime_s=4000), 9000).result == "ok"
