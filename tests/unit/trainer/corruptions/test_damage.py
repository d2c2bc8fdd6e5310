"""The fault generator, and the classifiers that learn from it."""

import numpy as np
import pytest
import torch

from samples import belt_pairs, write_manifest
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.factors.damage import PatchClassifiers, damaged_boxes
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.corruptions.damage import ALL_FAULTS, Damaged, damage
from wood_trainer.corruptions.distortions import DISTORTIONS
from wood_trainer.factors.distortions import CLEAN, Textures, fit_distortions, make_textures
from wood_trainer.factors.labelled_patches import LabelledPatches, label_patches, make_labelled_patches
from wood_trainer.factors.patch_classifiers import held_out_heat, train_classifiers


@pytest.mark.parametrize("kind", ALL_FAULTS)
def test_a_fault_changes_a_textured_picture_and_only_inside_its_mask(kind):
    rng = np.random.default_rng(0)
    pixels = rng.integers(20, 200, (96, 96, 3), np.uint8)
    for _ in range(8):
        found = damage(pixels, rng, {kind: ALL_FAULTS[kind]})
        assert (found.pixels.shape, found.pixels.dtype) == (pixels.shape, np.uint8)
        assert found.change.max() > 10
        assert (found.pixels == pixels)[found.mask == 0].all()


def test_a_patch_at_a_faults_edge_or_where_it_cannot_be_seen_has_no_label():
    mask, change = np.zeros((2, 8, 8))
    mask[:5, :4], change[:5, :4], mask[:4, 4:] = 1, 30, 1
    damaged, clean = label_patches(Damaged("blur", None, mask, change), side=2).tolist()
    assert (damaged, clean) == ([True, False, False, False], [False, False, False, True])


def test_omitting_kinds_drops_their_pictures_and_keeps_the_others(small_backbone, tmp_path):
    rows = read_manifest(write_manifest(tmp_path, belt_pairs(20, seed=0)))
    backbone = Backbone(str(small_backbone), choose_hardware("cpu", "float32"))
    every, fewer = (
        make_labelled_patches(rows, backbone, CachedEncoder(backbone, None), 0, o) for o in ((), ("blur", "haze"))
    )
    assert len(fewer.patches) < len(every.patches)
    torch.testing.assert_close(fewer.patches, every.patches[every.groups[:, -1]])


def test_each_group_of_classifiers_finds_its_own_fault_in_the_right_patches():
    torch.manual_seed(0)
    patches, damaged, group = 3 + 5 * torch.randn(300, 16, 8), torch.rand(300, 16) < 0.3, torch.arange(300) // 100
    patches += 30 * damaged[..., None] * torch.eye(8)[group, None]
    pictures = LabelledPatches(
        patches.half(), damaged, ~damaged, torch.arange(300) % 2, torch.eye(3, dtype=torch.bool)[group]
    )
    picture = torch.full((1, 16, 8), 3.0)
    picture[0, 5, 0] = picture[0, 9, 1] = picture[0, 2, 2] = 40
    (heat,) = train_classifiers(pictures).heat(picture).mean(2)
    assert heat.argmax(1).tolist() == [5, 9, 2]
    assert heat.amax(1).min() > 0
    assert (heat > 0).any(0).nonzero()[:, 0].tolist() == [2, 5, 9]


def test_a_picture_is_calibrated_by_the_judge_of_the_other_half():
    heat = torch.tensor([10.0, 20]).view(1, 1, 2, 1).expand(2, 1, 2, 16)
    assert held_out_heat(heat, torch.tensor([0, 1])).tolist() == [[[20] * 16], [[10] * 16]]


def test_each_feature_is_the_mean_of_so_many_worst_patches():
    patch_classifiers = PatchClassifiers(*torch.empty(4), depths=torch.tensor([1, 2, 99]))
    assert patch_classifiers.features(torch.tensor([[[0.0, 8, -2, 2]]])).tolist() == [[[8, 5, 2]]]


@pytest.mark.parametrize(
    ("hot", "box"), [([6, 7], (0.5, 0.25, 1, 0.5)), ([12], (0, 0.75, 0.25, 1)), ([], (0, 0, 1, 1))]
)
def test_the_region_is_the_box_around_the_hot_patches(hot, box):
    heat = torch.full((16,), -3.0)
    heat[hot] = 6
    assert tuple(damaged_boxes(heat[None, None, None])[0].tolist()) == box


@pytest.mark.parametrize("kind", DISTORTIONS)
@pytest.mark.parametrize("side", [32, 224])
def test_a_distortion_changes_a_textured_picture_but_leaves_it_recognisable(kind, side):
    rng = np.random.default_rng(0)
    pixels = rng.integers(20, 200, (side // 8, side // 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    for _ in range(8):
        distorted = DISTORTIONS[kind](pixels, rng)
        assert distorted.shape == pixels.shape
        assert np.corrcoef(distorted.ravel(), pixels.ravel())[0, 1] > 0.3
        assert np.abs(distorted - pixels.astype(float)).max() > 5


def test_an_omitted_distortion_is_not_generated(small_backbone, tmp_path):
    rows = read_manifest(write_manifest(tmp_path, belt_pairs(4, seed=0)))
    backbone = Backbone(str(small_backbone), choose_hardware("cpu", "float32"))
    kinds = make_textures(rows, backbone, CachedEncoder(backbone, None), 0, ["blur"]).kinds.unique().tolist()
    assert kinds == [CLEAN, *(number for number, name in enumerate(DISTORTIONS) if name != "blur")]


def test_a_discriminant_ignores_what_varies_among_clean_pictures():
    torch.manual_seed(0)
    kinds = torch.arange(4000) % 2 - 1
    scene = 10 * torch.randn(4000, 1)
    textures = scene + torch.randn(4000, 4) + 20 * (kinds == 0)[:, None] * torch.eye(4)[0]
    found = fit_distortions(Textures(textures, torch.arange(4000), kinds)).features(textures)
    assert found[kinds == CLEAN, 0].max() < found[kinds == 0, 0].min()
    assert float(found[kinds == CLEAN, 0].mean()) == pytest.approx(0, abs=1e-3)
    assert not found[:, 1:].any()
