"""Features, and their calibration into likelihood ratios."""

import math

import pytest
import torch
from torch.nn.functional import normalize

from wood_monitor.model.factors.damage import ImageFeatures
from wood_monitor.model.factors.fusion import FOREIGN_HEAD_START, Calibrators
from wood_monitor.model.factors.novelty import NOVELTY_FEATURES
from wood_monitor.model.inputs.texts import TOKEN, TOKEN_PAIR
from wood_trainer.data.categories import in_kinds
from wood_trainer.data.examples import Examples
from wood_trainer.data.links import Links
from wood_trainer.factors import calibrators
from wood_trainer.factors.alignment import fit_alignment
from wood_trainer.factors.details import fit_details
from wood_trainer.factors.gaussians import fit_gaussian
from wood_trainer.factors.held_out import withhold_kinds
from wood_trainer.factors.novelty import fit_novelty
from wood_trainer.heads.crossfit import auroc

PRETRAINED, CORRELATED, CATEGORY, WORDED, WORDED_CATEGORY = 0, 6, 9, 10, 13
NO_EXCUSE = torch.tensor(-torch.inf)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def examples(images, texts, categories=None, terms=None):
    rows = torch.arange(len(images))
    terms = torch.zeros(len(rows), 4, dtype=torch.bool) if terms is None else terms
    links = Links(rows, rows, rows if categories is None else categories, rows, 0 * rows, rows >= 0)
    features = ImageFeatures(normalize(images), torch.randn(len(rows), 8), images)
    return Examples(features, normalize(texts), terms, images, rows, links)


def right_and_wrong(alignment, pairs):
    others = pairs[torch.arange(len(pairs)).roll(1)]
    return (alignment.features(pairs.images, source.texts, source.terms) for source in (pairs, others))


def test_ratios_bend_at_their_soft_caps_and_add_up_by_reason():
    weights = torch.tensor([[1.0, 0, 0, 2], [0, 1, 1, 0]]).double()
    bias, soft_caps, reasons = torch.tensor([[0, -1, -1, 0], [5, 5, 5, 4], [0, 1, 1, 2]])
    fusion = Calibrators(weights, bias, soft_caps, reasons, torch.ones(4, dtype=torch.bool), torch.tensor(4), NO_EXCUSE)
    assert fusion.ratios(torch.tensor([[3.0, 2]]))[0].tolist() == pytest.approx([3, 1 + math.log(2), 4 + math.log(3)])


@pytest.mark.parametrize(("foreign", "lead", "share"), [(1e-9, 1e-9, 0), (1e-9, 1, 0.5), (1e-9, 9, 0.9), (8, 1, 0.1)])
def test_rarity_is_put_down_to_damage_as_far_as_the_classifiers_see_more_than_a_foreign_scene_explains(
    foreign, lead, share
):
    reasons, specific = torch.tensor([1, 2, 1]), torch.tensor([True, True, False])
    fusion = Calibrators(
        torch.eye(3).double(), torch.zeros(3), torch.full((3,), 99), reasons, specific, torch.tensor(4), NO_EXCUSE
    )
    damaged, rare = lead * math.exp(4), 100
    ratios = fusion.ratios(torch.tensor([[foreign, damaged, rare]]).log())[0].exp()
    assert ratios.tolist() == pytest.approx([0, foreign + (1 - share) * rare, damaged + share * rare], abs=1e-3)


@pytest.mark.parametrize(("foreign", "damaged", "share"), [(-20, 2, 0), (20, 4, 0.5), (0, 4, 0.25), (9, 20, 0)])
def test_damage_counts_as_foreign_where_the_scene_is_foreign_and_the_damage_slight(foreign, damaged, share):
    allowance, specific = torch.tensor(4), torch.ones(2, dtype=torch.bool)
    soft_caps, reasons = torch.full((2,), 99), torch.tensor([1, 2])
    fusion = Calibrators(torch.eye(2).double(), torch.zeros(2), soft_caps, reasons, specific, allowance, allowance)
    features = torch.tensor([[foreign - FOREIGN_HEAD_START, damaged]]).double()
    ratios = fusion.ratios(features)[0]
    assert float(ratios[2]) == pytest.approx(damaged + math.log(1 - share), abs=1e-3)
    assert float(ratios.logsumexp(0)) == pytest.approx(float(features.logsumexp(1)))


@pytest.mark.parametrize(("feature", "expected"), [(1, calibrators.FOREIGN_DAMAGE), (6, 6 + math.log(2))])
def test_outliers_that_look_damaged_raise_what_a_foreign_scene_explains(feature, expected):
    calibrator = calibrators.Calibrator(torch.ones(1).double(), 0, 8, "noisy")
    assert calibrators.foreign_damage([calibrator, calibrator], torch.full((3, 2, 1), feature)) == pytest.approx(
        expected
    )


def test_a_learned_calibrator_is_the_true_ratio_however_few_the_faults():
    # Between unit Gaussians at 0 and 2, the log-likelihood ratio is 2x - 2.
    calibrator = calibrators.learned(torch.randn(20_000, 1), 2 + torch.randn(2_000, 1), "noisy")
    assert (float(calibrator.weights), calibrator.bias) == pytest.approx((2, -2), abs=0.1)


def test_a_calibrator_without_examples_follows_the_rarity_of_a_heavy_tail():
    normal = torch.empty(100_000, len(NOVELTY_FEATURES)).exponential_()
    on_text = calibrators.supposed(normal)[calibrators.DOMAIN_SUMS.index(("text",))]
    one_in_a_thousand = torch.full((len(NOVELTY_FEATURES),), math.log(1000), dtype=torch.double)
    expected = calibrators.KAPPA * 0.001 ** (calibrators.KAPPA - 1) / len(calibrators.DOMAIN_SUMS)
    assert float(one_in_a_thousand @ on_text.weights) + on_text.bias == pytest.approx(math.log(expected), abs=0.15)


def test_whitening_leaves_no_correlation():
    values = 5 + torch.randn(500, 4) @ torch.randn(4, 4)
    whitened = fit_gaussian(values, shrinkage=0).whiten(values)
    torch.testing.assert_close(whitened.T @ whitened / 500, torch.eye(4), atol=0.01, rtol=0)


def test_alignment_learns_a_relation_that_the_pretrained_cosine_misses():
    images = torch.randn(600, 16)
    pairs = examples(images, images.roll(1, 1) + 0.3 * torch.randn(600, 16))
    alignment, new = fit_alignment(pairs[torch.arange(400)]), pairs[torch.arange(400, 600)]
    right, wrong = right_and_wrong(alignment, new)
    assert auroc(wrong[:, PRETRAINED], right[:, PRETRAINED]) == pytest.approx(0.5, abs=0.1)
    assert auroc(wrong[:, CORRELATED], right[:, CORRELATED]) > 0.99
    assert right[:, CATEGORY].tolist() == wrong[:, CATEGORY].tolist()


@pytest.mark.parametrize("count", [2, 3])
def test_agreeing_on_one_of_n_categories_is_n_times_likelier_in_a_true_pair(count):
    categories = torch.arange(300) % count
    pairs = examples(*(torch.eye(8)[categories] + 0.05 * torch.randn(2, 300, 8)), categories)
    right, wrong = right_and_wrong(fit_alignment(pairs), pairs)
    assert float(right[:, CATEGORY].median()) == pytest.approx(math.log(count), abs=0.05)
    assert wrong[:, CATEGORY].max() < -3


def test_the_wording_tells_apart_codes_that_the_encoder_cannot():
    parts = torch.arange(600) % 6
    terms = torch.cat([torch.eye(6, dtype=torch.bool)[parts], torch.rand(600, 30) < 0.2], 1)
    pairs = examples(torch.eye(8)[parts] + 0.1 * torch.randn(600, 8), torch.randn(600, 8), parts, terms)
    right, wrong = right_and_wrong(fit_alignment(pairs[torch.arange(402)]), pairs[torch.arange(402, 600)])
    for feature, expected in ((CORRELATED, 0.5), (CATEGORY, 0.5), (WORDED, 1), (WORDED_CATEGORY, 1)):
        assert auroc(wrong[:, feature], right[:, feature]) == pytest.approx(
            expected, abs=0.01 if expected == 1 else 0.1
        )


def test_the_tf_idf_holds_the_terms_that_several_texts_share_and_weighs_the_rarer_more():
    terms = torch.tensor([[0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1]]).bool()
    tf_idf = fit_alignment(examples(*torch.randn(2, 3, 8), terms=terms)).by_terms.tf_idf
    assert tf_idf.buckets.tolist() == [3, 2]
    assert tf_idf.rarity.tolist() == pytest.approx([1, 1 + math.log(4 / 3)])


def test_a_foreign_image_raises_the_image_features_and_not_the_text_ones():
    def near(axis):
        return torch.eye(16)[axis] + 0.1 * torch.randn(200, 16)

    novelty = fit_novelty(examples(near(0), near(1)), outliers=examples(near(2), near(3)))
    usual, foreign = (
        novelty.features(pairs.images, pairs.textures, pairs.texts, pairs.terms)
        for pairs in (examples(near(0), near(1)), examples(near(2), near(1)))
    )
    for name, *values in zip(NOVELTY_FEATURES, usual.T, foreign.T, strict=True):
        assert auroc(*values) == pytest.approx(
            0.5 if name.startswith(("text", "wording", "category")) else 1, abs=0.1
        ), name


def test_the_wording_feature_is_the_mean_surprise_of_a_texts_terms():
    terms = torch.tensor([[1, 1, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0]]).bool()
    pairs = examples(*torch.randn(2, 4, 8), terms=terms)
    asked = torch.tensor([[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1]]).bool()
    features = fit_novelty(pairs, None).features(pairs.images, pairs.textures, pairs.texts, asked)
    common, once, never = (math.log(4 / (count + 0.5)) for count in (4, 1, 0))
    assert features[:, NOVELTY_FEATURES.index("wording")].tolist() == pytest.approx(
        [common, (once + never) / 2, 0, never]
    )


def novelty_of(novelty, pairs, name):
    return novelty.features(pairs.images, pairs.textures, pairs.texts, pairs.terms)[:, NOVELTY_FEATURES.index(name)]


def test_a_small_gap_isolates_a_picture_beside_uniform_ones_though_varied_ones_have_wider_gaps():
    def around(axes, spread):
        return examples(torch.eye(32)[axes] + spread * torch.randn(len(axes), 32), torch.randn(len(axes), 32))

    kinds = torch.arange(400) % 2
    novelty = fit_novelty(around(kinds, torch.tensor([0.02, 0.2])[kinds, None]), None)
    varied, odd = around(torch.ones(100).long(), 0.2), around(torch.zeros(100).long(), 0.07)
    assert auroc(*(novelty_of(novelty, pairs, "neighbours") for pairs in (varied, odd))) < 0.1
    assert auroc(*(novelty_of(novelty, pairs, "isolation") for pairs in (varied, odd))) > 0.9


def test_a_picture_between_two_categories_is_far_from_both():
    def around(centres, categories=None):
        return examples(centres + 0.05 * torch.randn_like(centres), torch.randn_like(centres), categories)

    kinds = torch.arange(400) % 2
    novelty, centres = fit_novelty(around(torch.eye(16)[kinds], kinds), None), torch.eye(16)[kinds]
    usual, between = around(centres), around(centres + centres.roll(1, 0))
    assert auroc(novelty_of(novelty, usual, "category"), novelty_of(novelty, between, "category")) > 0.99


@pytest.mark.parametrize("named", [True, False])
def test_withheld_categories_or_else_clusters_stand_in_for_a_new_domain(named):
    kinds = torch.arange(320) % 16
    images = torch.eye(16)[kinds] + 0.05 * torch.randn(320, 16)
    familiar, withheld = withhold_kinds(in_kinds(examples(images, images, kinds if named else None)))
    column = NOVELTY_FEATURES.index("neighbours")
    assert (len(withheld), auroc(familiar[:, column], withheld[:, column])) == (320, 1)


@pytest.mark.parametrize(("second_size", "are_kept"), [(8, True), (7, False)])
def test_two_common_categories_are_enough_to_withhold(second_size, are_kept):
    kinds = (torch.arange(100) < second_size).long()
    assert in_kinds(examples(*torch.randn(2, 100, 8), kinds)).links.category_ids.equal(kinds) == are_kept


def test_too_few_pictures_to_cluster_give_no_stand_ins():
    assert [len(each) for each in withhold_kinds(in_kinds(examples(*torch.randn(2, 40, 8))))] == [0, 0]


def test_one_word_that_the_picture_lacks_stands_out_among_many_true_ones():
    shown, meanings = torch.rand(900, 24) < 0.5, torch.eye(24)
    said = shown.clone()
    said[600:, 0] = True

    def pairs(words):
        return examples(shown.float() @ meanings, words.float() @ meanings, terms=TOKEN * words.byte())

    details, tried = fit_details(pairs(said)[torch.arange(600)]), pairs(said)[torch.arange(600, 900)]
    worst = details.features(tried.images, tried.texts, tried.terms)[:, 0]
    assert auroc(worst[shown[600:, 0]], worst[~shown[600:, 0]]) > 0.99
    as_pairs = details.features(tried.images, tried.texts, TOKEN_PAIR * tried.terms.bool())
    assert not as_pairs[:, :5].any()
