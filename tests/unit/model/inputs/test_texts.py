import pytest
import torch

from samples import belt_pairs, scores_of, write_backbone
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.inputs.texts import MAX_CHARACTERS, MAX_CHUNKS, TOKEN, TOKEN_PAIR

ROOM = 15  # The small backbone reads 16 tokens, of which one closes the text.


@pytest.fixture(scope="module", params=["siglip", "clip"])
def backbone(request, tmp_path_factory):
    folder = write_backbone(tmp_path_factory.mktemp("backbone"), request.param, layers=4)
    return Backbone(str(folder), choose_hardware("cpu", "float32"))


@pytest.mark.parametrize(("words", "sizes"), [(0, [0]), (15, [15]), (16, [8, 8]), (31, [11, 10, 10])])
def test_a_text_is_split_into_even_chunks_of_the_encoders_length(backbone, words, sizes):
    ((gear, end, padding, *_),) = backbone.chunker.split("gear").token_ids
    expected = [[gear] * size + [end] + [padding] * (ROOM - size) for size in sizes]
    chunks = backbone.chunker.split("gear " * words)
    assert (chunks.token_ids, chunks.truncated) == (expected, False)


def test_a_long_texts_vector_is_the_mean_of_its_chunks(backbone):
    first, second = "red gear " * 7, "blue bolt " * 7
    parts, (whole,) = backbone.encode_texts([first, second, first + second]).split(2)
    torch.testing.assert_close(whole, parts.sum(0) / parts.sum(0).norm())


def test_the_terms_are_the_tokens_and_their_neighbouring_pairs_however_far_in(backbone):
    short, swapped, long, empty = backbone.find_terms(["red gear", "gear red", "bolt " * 100 + "red gear", ""])
    assert sorted(short[short > 0].tolist()) == [TOKEN_PAIR, TOKEN, TOKEN]
    assert ((short & swapped)[short & swapped > 0].tolist(), int(empty.sum())) == ([TOKEN, TOKEN], 0)
    assert long[short > 0].all()


def test_the_short_pass_gives_the_patches_of_the_whole_one(backbone):
    pixels = [backbone.decode(image) for image, _ in belt_pairs(3, seed=0)]
    assert backbone.encode_with_patches(pixels).patches.shape == (3, 16, 32)
    torch.testing.assert_close(backbone.encode_patches(pixels), backbone.encode_with_patches(pixels).patches)


def test_the_verdict_says_when_a_text_was_cut_and_only_then(scorer):
    fitting = ["gear " * (MAX_CHUNKS * ROOM), "x" * MAX_CHARACTERS + "  "]
    texts = [*fitting, *(text.strip() + " gear" for text in fitting)]
    ((image, _),) = belt_pairs(1, seed=0)
    found = scores_of(scorer, [(image, text) for text in texts * 2])
    assert [scores.text_truncated for scores in found] == [False, False, True, True] * 2
