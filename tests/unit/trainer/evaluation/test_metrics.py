import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from wood_trainer.evaluation.metrics import resample, resampled_figures, separation


def measure(normal, faulty, copies=1):
    """Each pair comes `copies` times, as one family."""
    scores = np.repeat([*normal, *faulty], copies).astype(float)
    is_faulty = np.arange(len(scores)) >= copies * len(normal)
    return separation(scores, ~is_faulty, is_faulty, resample(np.arange(len(scores)) // copies, seed=0))


def test_figures_match_a_worked_example():
    # Of the 21 normal scores 0 to 20, the faults beat 5.5 (a tie is half), 19.5, 20 and 21: 66 of 84.
    # The threshold is 19, which accepts the first two faults.
    found = measure(range(21), [5, 19, 19.5, 30])
    assert (found.auroc.value, found.fpr95.value) == (78.57, 50)


def test_a_resample_gives_the_figures_of_the_pairs_that_it_drew():
    rng = np.random.default_rng(0)
    normal, faulty = rng.normal(0, 1, 60).round(1), rng.normal(1.5, 1, 40).round(1)
    counts = resample(np.arange(100), seed=0)[:50]
    aurocs, fpr95s = resampled_figures(normal, counts[:, :60], faulty, counts[:, 60:])
    for auroc, fpr95, drawn in zip(aurocs, fpr95s, counts, strict=True):
        inside, outside = normal.repeat(drawn[:60]), faulty.repeat(drawn[60:])
        assert auroc == pytest.approx(roc_auc_score([0] * len(inside) + [1] * len(outside), [*inside, *outside]))
        assert fpr95 == pytest.approx(np.mean(outside <= np.quantile(inside, 0.95)))


def test_intervals_cover_the_true_auroc_about_95_times_in_100():
    rng = np.random.default_rng(0)
    found = [measure(rng.normal(0, 1, 80), rng.normal(1, 1, 80)).auroc for _ in range(100)]
    # Two unit normals one apart have an AUROC of Phi(1 / sqrt 2).
    assert 89 <= sum(estimate.low <= 76.02 <= estimate.high for estimate in found) <= 99


def test_copies_of_a_pair_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    normal, faulty = rng.normal(0, 1, 50), rng.normal(1, 1, 50)
    assert measure(normal, faulty, copies=5).auroc == measure(normal, faulty).auroc


def test_one_pair_of_each_class_is_enough():
    assert measure([0], [1]).auroc.model_dump() == {"value": 100, "low": 100, "high": 100}
