"""The paper's equations against numbers worked by hand."""

import math

import pytest
import torch

from wood_monitor.model.heads import Heads, ood_log_odds
from wood_trainer.heads.losses import classifier_loss, contrastive_loss, id_hinge, joint_loss, ood_hinge, softmax_loss

SIMILARITY = torch.tensor(
    [
        [0.5, 0.4, 0.1],
        [0.6, 0.3, 0.2],
        [0.7, 0.1, 0.4],
    ]
)
LAST_IS_OOD = torch.tensor([False, False, True])
ALL_DIFFERENT = torch.zeros(3, 3, dtype=torch.bool)


def logit(probability):
    return torch.tensor([math.log(probability / (1 - probability))], dtype=torch.float64)


def test_equation_1_compares_each_class_only_with_its_own_texts():
    # Rows 0 and 1: log(1 + e^-0.1) = 0.644397 and log(1 + e^0.3) = 0.854355. A lone OOD pair gives log 1.
    assert softmax_loss(SIMILARITY, LAST_IS_OOD, ALL_DIFFERENT).item() == pytest.approx(0.749376, abs=1e-6)
    assert softmax_loss(SIMILARITY, ~LAST_IS_OOD, ALL_DIFFERENT).item() == pytest.approx(-0.749376, abs=1e-6)


def test_id_hinge_sums_the_shortfalls_of_normal_images():
    # Row 0: 0.2 - 0.5 + 0.4 = 0.1, and 0. Row 1: 0.2 - 0.3 + 0.6 = 0.5, and 0.2 - 0.3 + 0.2 = 0.1.
    assert id_hinge(SIMILARITY, LAST_IS_OOD, ALL_DIFFERENT, margin=0.2).item() == pytest.approx(0.7 / 3)


def test_a_text_that_also_fits_is_no_negative():
    first_two_alike = torch.tensor([[True, True, False], [True, True, False], [False, False, True]])
    assert id_hinge(SIMILARITY, LAST_IS_OOD, first_two_alike, margin=0.2).item() == pytest.approx(0.1 / 3)


def test_ood_hinge_counts_every_text_including_its_own():
    # Row 2: 0.7 - 0.2 = 0.5, 0, and 0.4 - 0.2 = 0.2.
    assert ood_hinge(SIMILARITY, LAST_IS_OOD, margin=0.2).item() == pytest.approx(0.7 / 3)


def test_contrastive_loss_divides_both_hinges_by_the_batch_size():
    # At margin 0.3, the normal rows give 0.2 + 0.6 + 0.2, and the OOD row 0.4 + 0.1.
    assert contrastive_loss(SIMILARITY, LAST_IS_OOD, ALL_DIFFERENT, 0.3).item() == pytest.approx(1.5 / 9)


def test_classifier_loss_is_cross_entropy_plus_the_mean_gate():
    # P_bc is 0.8 for a normal pair and 0.25 for an OOD one: (0.223144 + 0.287682) / 2. The gates average 0.4.
    logits = torch.cat([logit(0.8), logit(0.25)]).float()
    gates = torch.tensor([[0.1, 0.3], [0.5, 0.7]])
    loss = classifier_loss(logits, torch.tensor([False, True]), gates, sparsity=0.5)
    assert loss.item() == pytest.approx(0.255413 + 0.2, abs=1e-6)


def test_lambda_weights_the_classifier():
    assert joint_loss(torch.tensor(2.0), torch.tensor(5.0), classifier_weight=0.4).item() == pytest.approx(3.2)


def test_score_is_the_log_odds_of_equation_8():
    # P_ood = 1 - 0.8 * 0.75 = 0.4, so the odds are 2/3.
    assert ood_log_odds(logit(0.8), logit(0.75)).item() == pytest.approx(-0.405465, abs=1e-6)


@pytest.mark.parametrize(("a", "b", "expected"), [(500, 500, -500 + math.log(2)), (-500, -500, 1000), (500, -3, 3)])
def test_score_is_exact_where_the_probabilities_round_to_0_or_1(a, b, expected):
    assert ood_log_odds(torch.tensor([float(a)]), torch.tensor([float(b)])).item() == pytest.approx(expected)


def test_towers_gate_their_features_and_compare_them_by_cosine():
    heads = Heads(width=2).eval()
    with torch.no_grad():
        heads.image_tower.gate.weight.zero_()
        heads.image_tower.gate.bias.copy_(torch.cat([logit(0.5), logit(0.25)]))
    image, text = torch.tensor([[0.6, 0.8]]), torch.tensor([[0.8, 0.6]])
    _, gated, _ = heads.image_tower(image)
    assert gated[0].tolist() == pytest.approx([0.3, 0.2])
    assert heads(image, text).similarity.item() == pytest.approx(0.96)
