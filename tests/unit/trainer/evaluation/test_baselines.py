import math

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy, normalize

from samples import belt_pairs, write_backbone
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.evaluation import baselines, prompts
from wood_trainer.evaluation.features import Features, least_tile_sharpness

CENTRES = torch.eye(16)


def near(centre_ids):
    return normalize(CENTRES[centre_ids] + 0.1 * torch.randn(len(centre_ids), 16), dim=-1)


def features(images, texts, sharpness):
    return Features(images, texts, sharpness)


def pairs(image_ids, text_ids=None, sharpness=5.0):
    texts = near(image_ids if text_ids is None else text_ids)
    return features(near(image_ids), texts, sharpness + 0.3 * torch.randn(len(image_ids)))


def auroc(method, faulty):
    return roc_auc_score([0] * 90 + [1] * 90, torch.cat([method(pairs(USUAL)), method(faulty)]))


USUAL, FOREIGN = torch.arange(90) % 3, torch.full((90,), 7)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("method", [baselines.knn, baselines.mahalanobis, baselines.cosine_knn_sharpness])
def test_distances_find_a_foreign_image(method):
    known = baselines.Known(pairs(USUAL), torch.arange(90))
    assert auroc(lambda features: method(features, known), pairs(FOREIGN)) > 0.99


def test_mcm_finds_an_image_of_no_category():
    assert auroc(lambda features: baselines.mcm(features.images, CENTRES[:3]), pairs(FOREIGN)) > 0.99


def test_npos_learns_the_categories_from_wrong_prompts_and_no_fault():
    categories = baselines.Categories(normalize(CENTRES[:3] + 2 * CENTRES[10:13]), near(USUAL), USUAL, [])
    images = near(torch.cat([USUAL, FOREIGN]))
    assert roc_auc_score([0] * 90 + [1] * 90, baselines.npos(features(images, images, None), categories)) > 0.95


def test_synthetic_outliers_lie_beyond_every_member():
    members = near(torch.zeros(200).long())
    assert (baselines.beyond_the_edge(members) @ CENTRES[0]).max() < (members @ CENTRES[0]).min()


def test_gl_mcm_credits_a_picture_for_one_patch_of_a_category():
    seen = prompts.Seen(CENTRES[[7, 7]], CENTRES[torch.tensor([[7, 0], [7, 7]])])
    assert prompts.gl_mcm(seen, CENTRES[:2]).tolist() == pytest.approx([-0.5 - math.e / (math.e + 1), -1])


def test_only_the_patches_of_another_category_count_as_background():
    logits = torch.tensor([[[9.0, 0], [0, math.log(3)]]])
    expected = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert float(prompts.background_entropy(logits, torch.tensor([0]))) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_a_learned_prompt_fits_the_categories_better_than_the_written_one(tmp_path, kind):
    backbone = Backbone(str(write_backbone(tmp_path, kind)), choose_hardware("cpu", "float32"))
    texts, images = ["one red gear", "one red bolt"], [backbone.decode(image) for image, _ in belt_pairs(2, seed=0)]
    model = prompts.Prompted(backbone, texts)
    seen, ids = model.see(images), torch.arange(2)
    torch.testing.assert_close(seen.whole, backbone.encode_images(images), atol=1e-3, rtol=0)
    torch.testing.assert_close(model.prompts(), backbone.encode_texts(texts), atol=1e-3, rtol=0)
    before, after = (cross_entropy(seen.whole @ each.T, ids) for each in (model.prompts(), model.learn(seen, ids, 0)))
    assert after < before


@pytest.mark.parametrize("method", [baselines.clip_energy, baselines.clip_bce])
def test_trained_methods_learn_a_fault_that_looks_more_like_its_category_than_a_normal_image_does(method):
    def plain():
        return normalize(near(USUAL) + CENTRES[9], dim=-1)

    categories = baselines.Categories(CENTRES[:3], plain(), USUAL, [near(USUAL)])
    images = torch.cat([plain(), near(USUAL)])
    assert roc_auc_score([0] * 90 + [1] * 90, method(features(images, images, None), categories)) > 0.99


def test_the_combination_also_finds_a_wrong_text_and_a_blur():
    known = baselines.Known(pairs(USUAL), torch.arange(90))
    for faulty in (pairs(USUAL, (USUAL + 1) % 3), pairs(USUAL, sharpness=2)):
        assert auroc(lambda features: baselines.cosine_knn_sharpness(features, known), faulty) > 0.99


def test_knn_takes_the_fifth_neighbour_outside_the_family():
    angles = torch.arange(8) * 0.1
    images = torch.stack([angles.cos(), angles.sin()], 1)
    known = baselines.Known(features(images, images, angles), torch.tensor([0, 0, 1, 2, 3, 4, 5, 6]))
    assert baselines.knn(known.features, known)[0] == pytest.approx(1 - math.cos(0.4), abs=1e-6)
    assert baselines.knn(known.features, known, known.family_ids)[0] == pytest.approx(1 - math.cos(0.6), abs=1e-6)


def test_one_flat_tile_sets_the_sharpness():
    # A chequerboard of 0 and 10 has a Laplacian of 40 or -40 everywhere.
    board = np.repeat(10 * (np.indices((72, 72)).sum(0) % 2)[..., None], 3, -1).astype(np.uint8)
    patched = board.copy()
    patched[:14, :14] = 5
    assert least_tile_sharpness([board, patched]).tolist() == pytest.approx([math.log(1601), 0])
