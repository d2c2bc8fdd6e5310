"""On made-up vectors. tests/tools/mispairings.py measures it on real pairs."""

import numpy as np
import pytest

from wood_monitor import packed_embeddings
from wood_monitor.alerts.diagnosis import RecentEmbeddings, diagnose


def pairs(seed, scene=0, count=48):
    """Unpacked embeddings, of which each text fits its image. They all share any `scene`."""
    content, *noise = np.random.default_rng(seed).standard_normal((3, count, 768), np.float32)
    return packed_embeddings.unpack(
        packed_embeddings.pack(*((content if scene == 0 else vector_of(scene)) + each for each in noise))
    )


def vector_of(scene):
    return np.random.default_rng(1000 + scene).standard_normal(768, np.float32)


def recent(images, texts, phase=0.0):
    return RecentEmbeddings(np.arange(len(images)) + phase, images, texts)


def diagnosis(own, **others):
    found = diagnose("a", own, packed_embeddings.pack(*pairs(99)), lambda: others | {"a": own})
    return found and found.summary


def test_a_packed_embedding_keeps_cosines():
    images, texts = pairs(0, count=500)
    assert ((images * texts).sum(1).mean(), (images * texts[::-1]).sum(1).mean()) == pytest.approx((0.5, 0), abs=0.01)


@pytest.mark.parametrize(("lag", "words"), [(1, "one record behind"), (5, "5 records behind"), (-2, "2 records ahead")])
def test_a_lag_is_named(lag, words):
    images, texts = pairs(0)
    assert diagnosis(recent(images, np.roll(texts, lag, 0))) == f"notes run {words}"


@pytest.mark.parametrize("phase", [-0.9, -0.5, 0, 0.3, 0.9])
def test_another_sources_notes_are_traced_though_the_cameras_fire_apart(phase):
    b, c = pairs(1), pairs(2)
    assert diagnosis(recent(pairs(0)[0], b[1]), b=recent(*b, phase), c=recent(*c)) == "a's notes fit b"


def test_a_source_is_known_by_its_scene_unless_another_shows_the_same():
    own = recent(pairs(0, scene=1)[0], pairs(1, scene=2)[1])
    assert diagnosis(own, b=recent(*pairs(2, scene=2)), c=recent(*pairs(3, scene=3))) == "a's notes fit b"
    assert diagnosis(own, b=recent(*pairs(2, scene=2)), c=recent(*pairs(3, scene=2))) is None


def test_one_note_for_all_frames_is_a_fault_only_where_notes_used_to_vary():
    images, texts = pairs(0)
    own = recent(images, texts[[0] * 48])
    assert diagnosis(own) == "every frame comes with the same note"
    assert diagnose("a", own, packed_embeddings.pack(images, texts[[1] * 48]), dict) is None


def test_a_wrong_pair_that_passed_does_not_hide_a_lag():
    images, texts = pairs(0)
    own = recent(images, np.roll(texts, 1, 0))
    assert diagnose("a", own, packed_embeddings.pack(images[:1], -images[:1]), dict).lag == 1


@pytest.mark.parametrize("count", [0, 1, 8])
def test_too_few_records_give_no_diagnosis(count):
    images, texts = pairs(0)
    assert diagnosis(recent(images[:count], np.roll(texts, 1, 0)[:count]), b=recent(*pairs(1))) is None


def test_random_mismatches_give_no_diagnosis():
    others = {str(seed): recent(*pairs(seed)) for seed in range(100, 140)}
    for seed in range(20):
        images, texts = pairs(seed)
        assert diagnosis(recent(images, np.random.default_rng(seed).permutation(texts)), **others) is None


def test_both_causes_are_named_for_cameras_one_station_apart():
    images, texts = pairs(0, count=49)
    swapped = diagnosis(recent(images[1:], texts[:-1]), b=recent(images[:-1], texts[1:]))
    assert swapped == "a's notes fit b, or else the notes run one record behind"
    late = diagnosis(recent(images[1:], texts[:-1]), b=recent(images[:-1], texts[:-1]))
    assert late == "notes run one record behind, or else are b's"


def test_a_swap_is_no_stuck_note_where_one_note_serves_many_frames():
    (images, texts), (others, notes) = pairs(0, scene=1), pairs(1, scene=2)
    own, other = recent(images, notes[[0] * 48]), recent(others, texts[[0] * 48])
    assert diagnosis(own, b=other) == "a's notes fit b"
    in_runs = packed_embeddings.pack(images, texts[np.arange(48) // 16])
    copied = diagnose("a", own, in_runs, lambda: {"b": recent(others, notes[[0] * 48])})
    assert (copied.summary, diagnose("a", own, in_runs, dict)) == ("a's notes fit b", None)


def test_notes_that_fit_worse_than_chance_are_no_other_sources():
    images, texts = pairs(0)
    assert diagnosis(recent(images, -images), b=recent(*pairs(1))) is None
    assert diagnosis(recent(images, -texts)) is None
