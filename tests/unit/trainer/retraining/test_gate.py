import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from wood_trainer.retraining.gate import compare, conclusion

SCENARIOS = np.repeat(["normal", "misaligned", "noisy"], 300)
MEANS = np.repeat([0.0, 3, 4], 300)
THRESHOLD = 1.645


def two_fits(seed):
    """Equally good, and about as alike as two seeds' models."""
    shared, *own = np.random.default_rng(seed).standard_normal((3, len(MEANS)))
    return [MEANS + 0.95 * shared + 0.31 * each for each in own]


def losses(rival, challenger, threshold=THRESHOLD, rival_threshold=THRESHOLD):
    found = compare(
        "t", "current", SCENARIOS, np.subtract(rival, rival_threshold), np.subtract(challenger, threshold), 0.05
    )
    return {(each.scenario, each.measure) for each in found if each.is_worse}


def test_an_equally_good_challenger_is_seldom_refused():
    assert sum(bool(losses(*two_fits(seed))) for seed in range(100)) <= 5


def test_a_loss_in_one_scenario_is_named_though_another_has_gained():
    rival, challenger = two_fits(0)
    assert losses(rival, challenger + np.repeat([0, -1, 3], 300)) == {("misaligned", "AUROC"), ("misaligned", "caught")}


@pytest.mark.parametrize(("threshold", "loss"), [(1.0, ("normal", "false alarms")), (2.3, ("misaligned", "caught"))])
def test_a_threshold_that_has_moved_either_way_is_refused_though_the_ranking_is_the_same(threshold, loss):
    scores, _ = two_fits(0)
    assert losses(scores, scores, threshold) == {loss}


def test_a_rival_that_flags_too_few_does_not_bar_the_rate_that_was_asked_for():
    scores, _ = two_fits(0)
    assert losses(scores, scores, rival_threshold=4) == set()


def test_the_auroc_is_the_usual_one_also_with_ties():
    scores = np.subtract(two_fits(0)[0].round()[:600], THRESHOLD)
    (auroc,) = (
        each for each in compare("t", "current", SCENARIOS[:600], scores, scores, 0.05) if each.measure == "AUROC"
    )
    assert auroc.challenger_percent == pytest.approx(100 * roc_auc_score(MEANS[:600] > 0, scores), abs=0.01)


@pytest.mark.parametrize(("count", "is_worse"), [(1, False), (10, True)])
def test_one_labelled_fault_that_slips_through_is_chance_and_ten_are_not(count, is_worse):
    rival, challenger = (np.subtract(np.zeros(count), threshold) for threshold in (-1, 1))
    assert [each.is_worse for each in compare("t", "current", ["ood"] * count, rival, challenger, 0.05)] == [is_worse]


@pytest.mark.parametrize(
    ("missed", "count", "said"),
    [
        (0, 10, "v2 was no worse in any of 1 comparisons"),
        (1, 100, "v2 was no worse in any of 1 comparisons"),
        (
            1,
            10,
            "v2 was no worse in 0 of 1 comparisons, and there are too few pairs to tell in the rest: "
            "t pairs, ood: caught 90.0% against the current model's 100.0%",
        ),
    ],
)
def test_a_loss_that_matters_but_may_be_chance_is_not_called_no_worse(missed, count, said):
    rival, challenger = np.subtract(np.arange(count), -0.5), np.subtract(np.arange(count), missed - 0.5)
    assert conclusion("v2", list(compare("t", "current", ["ood"] * count, rival, challenger, 0.05))) == said
