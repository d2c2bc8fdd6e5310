import numpy as np
import pytest
import torch

from samples import belt_pairs, write_manifest
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.cache import CachedEncoder
from wood_trainer.corruptions.wrong_words import Substitutes
from wood_trainer.data.links import Links
from wood_trainer.data.mistakes import make_mistakes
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
    [("Dent, LEFT door", "Dent, right door"), ("a leftover in the ſmall bin", None), ("redémarrage", None)],  # noqa: RUF001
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


def test_a_word_with_combining_marks_is_replaced_whole():
    texts = ["एक नीली कार", "एक पीला कार"]
    found = {Substitutes(texts).mistake_in(texts[0], [], np.random.default_rng(seed)) for seed in range(20)}
    assert found == {texts[1]}


@pytest.mark.parametrize(("categories", "count"), [(["red", "blue"], 120), (["cars", "cars"], 0)])
def test_another_text_of_the_same_category_is_no_mistake(scorer, tmp_path, categories, count):
    pairs = [(image, TEXTS[number % 2]) for number, (image, _) in enumerate(belt_pairs(120, seed=4))]
    rows = read_manifest(write_manifest(tmp_path, pairs, category=categories * 60))
    found = make_mistakes(rows, scorer.backbone, CachedEncoder(scorer.backbone, None), 0)
    assert (len(found.rows) if found else 0) == count
