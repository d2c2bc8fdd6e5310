"""Which of a fixed camera's frames go through the whole model, and what the others get."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from filming import covered, film, grainy
from wood_monitor.model.loading import load_scorer
from wood_monitor.settings import load_settings
from wood_monitor.sources.full_passes import FullPasses, NotedFrame

(STILL,) = film(1)


@pytest.fixture(scope="module")
def scorer(camera_model):
    return load_scorer(load_settings(model=camera_model))


def still_frames(count, step_s=1, **changes):
    return [
        NotedFrame(grainy(STILL), "belt clear", "a", step_s * number, True)._replace(**changes)
        for number in range(count)
    ]


def full_passes_among(frames, scorer, batch_size=16, is_settled=lambda _: True):
    passes = FullPasses(is_settled)
    batches = (frames[start : start + batch_size] for start in range(0, len(frames), batch_size))
    found = [scores for batch in batches for scores in passes.score(scorer, batch)]
    return [number for number, scores in enumerate(found) if not scores.unchanged]


@pytest.mark.parametrize("batch_size", [1, 3, 64])
@pytest.mark.parametrize(("step_s", "expected"), [(3600, [0, 8, 16, 24]), (1, [0, 8, 16, 24]), (0.25, [0, 20])])
def test_a_full_pass_is_due_after_8_frames_and_5_seconds(scorer, batch_size, step_s, expected):
    assert full_passes_among(still_frames(25, step_s), scorer, batch_size) == expected


def test_a_clock_that_stands_still_does_not_put_off_the_full_pass_for_ever(scorer):
    assert full_passes_among(still_frames(502, step_s=0), scorer, 64) == [0, 500]


@pytest.mark.parametrize(
    "change",
    [{"text": "belt jammed"}, {"pixels": covered([STILL], 0.1)[0]}, {"pixels": STILL[..., ::-1].copy()}],
    ids=["note", "object", "colours"],
)
def test_a_change_gets_a_full_pass_and_so_does_the_change_back(scorer, change):
    frames = still_frames(2) + still_frames(2, **change) + still_frames(2)
    assert full_passes_among(frames, scorer) == [0, 2, 4]


def test_a_change_that_creeps_in_is_measured_from_the_last_full_pass(scorer):
    frames = [
        frame._replace(pixels=np.full_like(STILL, 100 + 5 * number)) for number, frame in enumerate(still_frames(7))
    ]
    assert full_passes_among(frames, scorer) == [0, 3, 6]


def test_a_new_lot_number_is_no_change_to_a_model_that_leaves_codes_out(scorer):
    frames = [frame._replace(text=f"belt clear, lot {4700 + frame.time}") for frame in still_frames(3)]
    assert full_passes_among(frames, scorer) == [0]


def test_no_source_stands_in_for_another(scorer):
    assert full_passes_among(still_frames(2) + still_frames(2, source="b"), scorer) == [0, 2]


def test_an_unsettled_source_and_one_that_is_set_so_skip_nothing(scorer):
    assert full_passes_among(still_frames(3), scorer, is_settled=lambda _: False) == [0, 1, 2]
    assert full_passes_among(still_frames(3, may_skip=False), scorer) == [0, 1, 2]


def test_another_model_makes_its_own_pass(scorer, monkeypatch):
    passes = FullPasses(lambda _: True)
    passes.score(scorer, still_frames(1))
    monkeypatch.setattr(scorer, "version", "next")
    assert [scores.unchanged for scores in passes.score(scorer, still_frames(2))] == [False, True]


def test_an_unchanged_frame_has_the_earlier_frames_scores(scorer):
    first, second = FullPasses(lambda _: True).score(scorer, still_frames(2))
    assert second == first._replace(unchanged=True)


def test_batches_on_several_threads_share_their_passes(scorer):
    passes = FullPasses(lambda _: True)
    batches = [still_frames(1, source=first) + still_frames(1, source=second) for first, second in ["ab", "ba"] * 4]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda batch: passes.score(scorer, batch), batches, timeout=60))
    assert sum(not scores.unchanged for batch in found for scores in batch) == 2
