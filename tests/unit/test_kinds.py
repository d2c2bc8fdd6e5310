"""The table of incident kinds."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from wood_monitor.messages import ALERT_REASONS
from wood_monitor.settings import load_settings
from wood_monitor.sources.cusum import Cusum, CusumRule, Vote
from wood_monitor.sources.kinds import KINDS, Kind
from wood_monitor.sources.record import SourceRecord
from wood_monitor.sources.rules import ModelFacts, SourceRules, SourceState
from wood_monitor.sources.verdict import Observation

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def alerts_for(frames):
    """By the place of the frame that raised each. The record is stored and read again after every frame."""
    settings = load_settings()
    state = SourceState(ModelFacts.of("m", range(100), None, settings).new_threshold(settings))
    alerts = {}
    for place, frame in enumerate(frames):
        for alert in SourceRules("cam", "m", settings).step(state, frame, NOW).alerts:
            alerts[place] = alert.reason, alert.state
        state.record = SourceRecord.model_validate_json(state.record.model_dump_json())
    return alerts


def test_unpaired_frames_fire_at_the_limit():
    assert alerts_for([Observation("a", None, "unpaired")] * 60) == {58: ("unpaired", "firing")}


def test_a_new_row_is_counted_stored_and_resolved():
    def vote(signals):
        return signals.vote("frozen", signals.frame.time > signals.now)

    KINDS.append(Kind("made_up", ("frozen",), vote, lambda _: CusumRule.in_a_row(4, slack=0.5)))
    try:
        frames = [Observation("a", 0.0, "noisy", time=NOW + timedelta(hours=hours)) for hours in [1] * 5 + [0] * 5]
        assert alerts_for(frames) == {3: ("frozen", "firing"), 8: ("frozen", "resolved")}
    finally:
        KINDS.pop()


def test_each_reason_belongs_to_one_kind_and_each_kind_to_a_field_of_its_own():
    counted = [reason for kind in KINDS for reason in kind.reasons]
    assert sorted([*counted, "silent", "lost"]) == sorted(ALERT_REASONS)
    names = [*(kind.name for kind in KINDS), *SourceRecord.model_fields]
    assert len(set(names)) == len(names)


def test_a_record_keeps_its_cusums_where_the_first_release_has_them_and_a_later_releases_fields_too():
    cusum = {"incident_id": "a", "started_at": "2026-01-01T00:00:00Z", "excess": 2.5}
    stored = {"suspicion": None, "repeats": cusum, "later": {"reasons": {"unheard of": 1}}}
    written = json.loads(SourceRecord.model_validate_json(json.dumps(stored)).model_dump_json())
    assert (written["repeats"]["excess"], written["later"]) == (2.5, stored["later"])
    assert "cusums" not in written


@pytest.mark.parametrize("frames", [2, 8, 11, 13, 50])
def test_rounding_moves_neither_the_frame_that_fires_nor_the_one_that_resolves(frames):
    rule, cusum = CusumRule.in_a_row(frames, slack=frames / (frames + 1)), Cusum.starting(NOW)
    fired = [cusum.add(Vote("a", NOW, "frozen", True, True), rule) for _ in range(frames)]
    cusum.add(Vote("a", NOW, "frozen", False, False), rule)
    assert (fired.index(True) + 1, cusum.is_over(rule, NOW)) == (frames, True)
