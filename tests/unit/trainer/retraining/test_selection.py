"""What a challenger gets to learn from."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from wood_monitor.data.manifest import Row
from wood_monitor.messages import Alert, Position, Rebaseline
from wood_monitor.settings import load_settings
from wood_trainer.retraining.pools import Base, Pools
from wood_trainer.retraining.selection import ScoredVerdict, changes_first, select


def judged(excesses, source="cam"):
    return [
        ScoredVerdict(str(number), source, number, excess, Position(topic=source, partition=0, offset=number), None)
        for number, excess in enumerate(excesses)
    ]


def chosen(verdicts, incidents=(), labelled=()):
    return select(verdicts, incidents, labelled, load_settings())


def incident(source, start, end=None, reason="noisy"):
    started_at, resolved_at = (time and datetime.fromtimestamp(time, UTC) for time in (start, end))
    return Alert.model_construct(source=source, reason=reason, started_at=started_at, resolved_at=resolved_at)


def rows(names, **fields):
    return [Row(str(name), str(name), str(name).encode(), f"text {name}", **fields) for name in names]


def ids(pool):
    return {row.id for row in pool}


def test_twenty_rounds_of_learning_a_threshold_from_clean_traffic_do_not_narrow_it():
    rng, threshold = np.random.default_rng(0), 1.645
    for _ in range(20):
        usable, _ = chosen(judged(rng.standard_normal(2000) - threshold))
        threshold += np.quantile([verdict.excess for verdict in usable], 0.95)
    assert threshold == pytest.approx(1.645, abs=0.1)


def test_scattered_faults_go_and_the_false_alarms_stay():
    usable, left_out = chosen(judged([-1] * 1900 + [0.5] * 100 + [6] * 200))
    assert Counter(verdict.excess for verdict in usable) == {-1: 1900, 0.5: 100, 6: 20}
    assert left_out == {"flagged beyond the false-alarm rate": 180}


def test_an_incident_takes_all_of_its_sources_period_and_a_label_its_own_frame():
    first, second = judged([-1] * 100, "a"), judged([-1] * 100, "b")
    incidents = [incident("a", 17, 49), incident("a", 97), incident("b", 10, reason="silent")]
    usable, left_out = chosen(first + second, incidents, {second[0].frame})
    assert sorted(usable) == sorted(first[:10] + first[50:90] + second[1:])
    assert left_out == {"during an incident": 50}


def test_a_faulty_source_with_no_alert_gives_not_even_the_frames_that_passed():
    usable, _ = chosen(judged([-1] * 500, "sound") + judged([-1, 1] * 25, "smeared"))
    assert {verdict.source for verdict in usable} == {"sound"}


def test_a_busy_source_does_not_crowd_out_a_quiet_one_and_is_sampled_over_its_whole_period():
    first = chosen(judged([-1] * 5000, "busy") + judged([-1] * 30, "quiet"))[0][:100]
    assert Counter(verdict.source for verdict in first) == {"busy": 70, "quiet": 30}
    assert {verdict.time // 1000 for verdict in first} == set(range(5))


def test_a_busy_sources_allowance_of_flags_does_not_cover_a_quiet_ones_faults():
    usable, _ = chosen(judged([-1] * 9700 + [1] * 300, "busy") + judged([-1] * 160 + [5] * 40, "quiet"))
    assert sum(verdict.excess == 5 for verdict in usable) == 14


def test_pairs_from_after_a_rebaseline_come_first():
    usable, _ = chosen(judged([-1] * 100, "same") + judged([-1] * 100, "changed"))
    ordered = changes_first(usable, [Rebaseline(source="changed", at=datetime.fromtimestamp(89, UTC))])
    assert {(verdict.source, verdict.time) for verdict in ordered[:10]} == {("changed", at) for at in range(90, 100)}
    assert sorted(ordered) == sorted(usable)


def test_groups_as_large_as_a_camera_still_give_a_frozen_fifth_and_are_never_recent():
    base = Base.of([replace(row, group=f"g{number % 4}") for number, row in enumerate(rows(range(100)))])
    pools = Pools.of(base, [], [replace(row, group=f"g{int(row.id) % 4}") for row in rows(range(100, 200))])
    assert (len(base.frozen), len(pools.training), pools.recent) == (20, 180, [])


def test_the_frozen_fifth_is_of_whole_groups_whatever_the_order():
    pairs = [replace(row, group=f"g{number // 4}") for number, row in enumerate(rows(range(100)))]
    base, reverse = Base.of(pairs), Base.of(pairs[::-1])
    assert (len(base.rows), len(base.frozen)) == (80, 20)
    assert not {row.group for row in base.rows} & {row.group for row in base.frozen}
    assert (base.frozen, base.digest) == (reverse.frozen, reverse.digest)


def test_no_tested_picture_is_trained_on_in_this_run_or_a_later_one():
    base = Base.of(rows(range(100)))
    pools, later = (Pools.of(base, [], rows(range(count))) for count in (300, 600))
    assert 25 < len(pools.recent) < 55
    assert len(pools.training) + len(pools.recent) + len(base.frozen) == 300
    assert not ids(base.frozen + pools.recent + later.recent) & ids(pools.training + later.training)


def test_every_pair_labelled_normal_is_trained_on_and_none_labelled_faulty():
    base = Base.of(rows(range(100)))
    faults = rows([base.rows[0].id, 200], label="ood")
    pools = Pools.of(base, [*rows(range(100, 150), label="ok"), *rows([200], label="ok"), *faults], rows([200]))
    assert ids(pools.training) == ids(base.rows[1:] + rows(range(100, 150)))
    assert (ids(pools.faults), pools.recent) == (ids(faults), [])


def test_a_frozen_pair_that_is_labelled_faulty_is_no_longer_tested_as_normal():
    base = Base.of(rows(range(100)))
    assert Pools.of(base, rows([base.frozen[0].id], label="ood"), []).frozen == base.frozen[1:]
