import pytest
import torch

from wood_trainer.data.links import Links
from wood_trainer.factors.labelled_patches import half_of
from wood_trainer.heads.batches import MISALIGNED, NEW_DOMAIN, NOISY, NORMAL, draw_batch
from wood_trainer.heads.crossfit import FOLDS, split_families


def links(count, **ids):
    own = dict.fromkeys(("image_ids", "text_ids", "category_ids", "family_ids"), torch.arange(count))
    alike = {"camera_ids": torch.zeros(count, dtype=torch.long), "has_text": torch.ones(count, dtype=torch.bool)}
    return Links(**own | alike | ids)


def test_a_batch_labels_each_kind_of_pair_rightly():
    torch.manual_seed(0)
    batch = draw_batch(links(100), outlier_count=5, size=40, ood_share=0.1)
    expected = torch.where(batch.image_rows == batch.text_rows, NORMAL, MISALIGNED)
    expected[batch.image_rows >= 100] = NEW_DOMAIN
    assert batch.kinds.where(batch.kinds != NOISY, NORMAL).tolist() == expected.tolist()
    assert [(batch.kinds == kind).sum() for kind in (NORMAL, MISALIGNED, NOISY, NEW_DOMAIN)] == [28, 4, 4, 4]
    assert batch.image_rows.max() < 105


def test_one_percent_of_128_is_one_pair_of_each_kind():
    kinds = draw_batch(links(500), outlier_count=5, size=128, ood_share=0.01).kinds
    assert [(kinds == kind).sum() for kind in (NORMAL, MISALIGNED, NOISY, NEW_DOMAIN)] == [125, 1, 1, 1]


def test_a_wrong_text_differs_in_wording_category_and_image():
    torch.manual_seed(0)
    rows = torch.arange(60)
    others, found = links(60, text_ids=rows % 2, category_ids=rows % 3, family_ids=rows % 5).wrong_texts(rows)
    assert found.all()
    assert all((others % divisor != rows % divisor).all() for divisor in (2, 3, 5))


def test_within_one_group_a_wrong_text_comes_from_another_image():
    torch.manual_seed(0)
    rows = torch.arange(12)
    others, found = links(12, image_ids=rows // 4, family_ids=rows * 0).wrong_texts(rows)
    assert found.all()
    assert (others // 4 != rows // 4).all()


def test_equal_texts_are_never_called_misaligned():
    batch = draw_batch(links(40, text_ids=torch.zeros(40, dtype=torch.long)), 0, size=40, ood_share=0.1)
    assert set(batch.kinds.tolist()) == {NORMAL, NOISY}


def test_noisy_pairs_come_from_the_rows_that_have_a_damaged_copy():
    batch = draw_batch(links(100), 0, size=40, ood_share=0.2, damaged_rows=torch.tensor([7]))
    assert batch.image_rows[batch.kinds == NOISY].tolist() == batch.text_rows[batch.kinds == NOISY].tolist() == [7] * 8


def test_an_images_own_caption_is_not_wrong_for_it_because_another_image_has_it_too():
    shared = links(4, image_ids=torch.tensor([0, 0, 1, 1]), text_ids=torch.tensor([0, 1, 1, 2]))
    assert shared.fits(torch.tensor([[0], [3]]), torch.arange(4)).tolist() == [[1, 1, 1, 0], [0, 1, 1, 1]]


@pytest.mark.parametrize("cameras", [2, 3, 4, 12])
def test_cameras_that_take_turns_reach_every_fold_and_both_halves(cameras):
    every, halves = links(1200), half_of(links(1200))
    parts = [held_out for folds in (FOLDS, 12) for _, held_out in split_families(every, folds)]
    for rows in [*parts, *((halves == half).nonzero() for half in (0, 1))]:
        assert len((rows % cameras).unique()) == cameras
