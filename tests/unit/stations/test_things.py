"""The regression from a station's pictures to its notes."""

import numpy as np
import pytest

from parts import KINDS, sample, scores_of_pair
from wood_monitor.stations.station import Station
from wood_monitor.stations.things import Things
from wood_monitor.stations.vocabulary import Vocabulary

RNG = np.random.default_rng(2)
SAMPLES = [sample(RNG, kind) for kind in KINDS * 40]
GROUPS = [row // 10 for row in range(len(SAMPLES))]
VOCABULARY = Vocabulary.of(KINDS * 3)


def test_held_out_measures_are_those_of_a_fit_without_that_stretch():
    whole, without = Things(SAMPLES, VOCABULARY, GROUPS), Things(SAMPLES[10:], VOCABULARY, GROUPS[10:])
    refitted = np.array(without.measure(SAMPLES[:10]))
    assert np.array(whole.held_out)[:, :10] == pytest.approx(refitted, rel=0.03)


def test_shots_of_one_object_are_held_out_together_wherever_they_are():
    rng = np.random.default_rng(4)
    objects = [sample(rng, kind) for kind in KINDS * 20]
    station = Station.of(objects * 4, [*range(len(objects))] * 4, is_self_taught=True)
    fresh = [station.calibrated(scores_of_pair(sample(rng, kind)), 0).score for kind in KINDS * 40]
    assert np.mean(fresh > np.quantile(station.scores, 0.95)) < 0.15


@pytest.mark.parametrize(
    ("kind", "note", "factors", "cause", "fitting"),
    [
        ("gear", "bolt", (8, -2), "wrong_note", "gear"),
        ("washer", "banana", (0, 6), "unknown_note", "washer"),
        ("spring", "spring", (0, 9), "unfamiliar", None),
        ("spring", "gear", (8, 5), "unfamiliar", None),
    ],
)
def test_a_diagnosis_says_what_to_do(kind, note, factors, cause, fitting):
    own = sample(np.random.default_rng(3), kind, note)
    found = Things(SAMPLES, VOCABULARY, GROUPS).diagnosis(own, scores_of_pair(own, *factors))
    assert (found.cause, found.fitting_note) == (cause, fitting)
