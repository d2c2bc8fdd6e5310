import numpy as np
import pytest
import torch

from wood_trainer.corruptions.wrong_words import Substitutes
from wood_trainer.data.links import Links
from wood_trainer.evaluation.slips import with_a_slip

TEXTS = ["ein rotes auto, links", "ein blaues auto, links", "ein grünes auto, links", "kein wort passt hier"]


def mistakes(text, true_texts=()):
    return {Substitutes(TEXTS).mistake_in(text, true_texts, np.random.default_rng(seed)) for seed in range(20)}


def test_a_word_gives_way_to_one_that_other_texts_have_in_its_place():
    assert mistakes(TEXTS[0]) == set(TEXTS[1:3])


def test_a_word_of_the_pictures_other_texts_is_no_mistake():
    assert mistakes(TEXTS[0], ["etwas blaues"]) == {TEXTS[2]}


@pytest.mark.parametrize("text", [TEXTS[3], ""])
def test_a_text_like_no_other_has_no_mistake(text):
    assert mistakes(text) == {None}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Dent, LEFT door", "Dent, right door"), ("a leftover in the ſmall bin", None)],  # noqa: RUF001
)
def test_a_slip_turns_one_whole_word_into_its_contrary(text, expected):
    assert with_a_slip(text) == expected


def test_a_near_miss_is_a_like_text_of_another_category():
    rows = torch.arange(120)
    topics, categories = rows % 3, rows % 6
    others, found = Links(rows, rows, categories, rows, 0 * rows, rows >= 0).near_misses(torch.eye(3)[topics])
    assert found.all()
    assert (topics[others] == topics).all()
    assert (categories[others] != categories).all()


def test_a_count_can_be_wrong_but_not_a_lot_number():
    texts = ["2 gears, lot 4711", "3 gears, lot 4712"]
    found = {Substitutes(texts).mistake_in(texts[0], [], np.random.default_rng(seed)) for seed in range(20)}
    assert found == {"3 gears, lot 4711"}
