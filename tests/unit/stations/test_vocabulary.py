"""How a source's usual words and notes read a new one."""

import numpy as np
import pytest

from wood_monitor.stations.vocabulary import Vocabulary

PARTS = Vocabulary.of(["hex bolt m10", "flat washer", "drive belt", "slate", "plate"] * 3)


@pytest.mark.parametrize(
    ("note", "read"),
    [
        ("flat wahser", "flat washer"),
        ("flat washr", "flat washer"),
        ("flatt washer.", "flat washer"),
        ("hex bolt m12", "hex bolt m12"),  # Another size.
        ("hex belt m10", "hex belt m10"),  # A usual word, though the wrong one.
        ("xlate", "xlate"),  # As near to two words.
        ("hex bot m10", "hex bolt m10"),
        ("flat gasket", "flat gasket"),
        ("hen bolt m10", "hen bolt m10"),  # Too short to tell.
    ],
)
def test_only_a_plain_slip_is_mended(note, read):
    assert PARTS.mended(note) == read


def test_free_text_is_neither_stored_nor_mended():
    vocabulary = Vocabulary.of([f"seen by doctor{number}" for number in range(50)])
    assert (vocabulary, vocabulary.mended("seen bye"), vocabulary.is_unknown("any")) == (
        Vocabulary(),
        "seen bye",
        False,
    )


def test_a_rare_note_among_usual_ones_is_known_but_not_stored():
    vocabulary = Vocabulary.of(["gear"] * 20 + ["gear for a customer"])
    assert (vocabulary.is_unknown("gear for a customer"), "customer" in vocabulary.model_dump_json()) == (False, False)


def test_sentences_of_usual_words_are_known_though_each_is_new():
    words = ["knife", "hammer", "battery", "pliers", "wrench"]
    vocabulary = Vocabulary.of([f"{one} beside {other}" for one in words for other in words])
    assert (vocabulary.notes, vocabulary.mended("knif beside hammer")) == ([], "knife beside hammer")
    assert [vocabulary.is_unknown(note) for note in ("knife hammer pliers", "knife beside gun")] == [False, True]


@pytest.mark.parametrize(("degrees", "read"), [(10, "apple"), (80, "pear"), (40, "new")])
def test_a_rewording_must_be_much_nearer_to_one_note_than_to_the_next(degrees, read):
    def encode(notes):
        angles = np.radians([{"apple": 0, "pear": 90, "new": degrees}[note] for note in notes])
        return np.column_stack([np.cos(angles), np.sin(angles)])

    assert Vocabulary.of(["apple", "pear"] * 3).reworded("new", encode) == read
