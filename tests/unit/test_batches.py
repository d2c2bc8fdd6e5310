import numpy as np
import torch

from wood_trainer.batches import MISALIGNED, NEW_DOMAIN, NOISY, NORMAL, draw_batch, wrong_texts
from wood_trainer.damage import damage
from wood_trainer.examples import Examples


def examples(count, first=0, **ids):
    """Each vector holds its row's number, which damage makes negative."""
    numbers = torch.arange(first, first + count)
    vectors = numbers[:, None].float() + 1
    distinct = dict.fromkeys(("text_ids", "category_ids", "family_ids"), numbers)
    return Examples(images=vectors, texts=vectors, damaged_images=-vectors, **distinct | ids)


def test_a_batch_labels_each_kind_of_pair_rightly():
    torch.manual_seed(0)
    batch = draw_batch(examples(100), examples(5, first=1000), size=40, ood_share=0.1)
    images, texts = batch.images[:, 0], batch.texts[:, 0]
    expected = torch.where(images == texts, NORMAL, MISALIGNED)
    expected[images < 0], expected[images > 1000] = NOISY, NEW_DOMAIN
    assert batch.kinds.tolist() == expected.tolist()
    assert [(batch.kinds == kind).sum() for kind in (NORMAL, MISALIGNED, NOISY, NEW_DOMAIN)] == [28, 4, 4, 4]


def test_a_wrong_text_differs_in_wording_category_and_image():
    torch.manual_seed(0)
    rows = torch.arange(60)
    others, found = wrong_texts(examples(60, text_ids=rows % 2, category_ids=rows % 3, family_ids=rows % 5), rows)
    assert found.all()
    assert all((others % divisor != rows % divisor).all() for divisor in (2, 3, 5))


def test_equal_texts_are_never_called_misaligned():
    batch = draw_batch(examples(40, text_ids=torch.zeros(40)), None, size=40, ood_share=0.1)
    assert set(batch.kinds.tolist()) == {NORMAL, NOISY}


def test_damage_always_changes_a_textured_picture():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 200, (64, 64, 3), np.uint8)
    assert min((damage(pixels, rng) != pixels).mean() for _ in range(50)) > 0.01
