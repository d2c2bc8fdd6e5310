import json

import pytest
import torch

from samples import belt_pairs, write_backbone, write_manifest
from wood_monitor.model.artifact import load_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.encoders.image import ImageEncoder
from wood_monitor.model.encoders.merging import KeptTokens, merge
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.pretrained import load_pretrained

CPU = choose_hardware("cpu", "float32")


@pytest.fixture(scope="module", params=["siglip", "clip"])
def folder(request, tmp_path_factory):
    return str(write_backbone(tmp_path_factory.mktemp("backbone"), request.param, layers=5))


def test_a_token_joins_its_like_by_attention_even_where_it_gets_more_than_one_that_is_kept():
    tokens, keys = torch.tensor([[[4.0], [7], [8]]]), torch.tensor([[[1.0, 0], [0, 1], [1, 0.1]]])
    merged, sizes = merge(tokens, torch.tensor([[1.0, 1, 2]]), keys, torch.tensor([[6.0, 1, 2]]), count=2)
    assert merged.flatten().tolist() == pytest.approx([(6 * 4 + 2 * 8) / 8, 7])
    assert sizes.tolist() == [[3, 1]]


def test_equal_tokens_that_get_no_attention_leave_no_group_empty():
    merged, sizes = merge(torch.ones(1, 6, 2), torch.ones(1, 6), torch.ones(1, 6, 2), torch.zeros(1, 6), count=3)
    torch.testing.assert_close(merged, torch.ones(1, 3, 2))
    assert sizes.sum() == 6


def test_merging_copies_of_a_token_changes_nothing(folder):
    (model, _, processor), _ = load_pretrained(folder, None)
    model.vision_model.embeddings.position_embedding.weight.zero_()
    pixels = torch.zeros(1, 32, 32, 3, dtype=torch.uint8)
    pixels[:, :8, :24] = torch.tensor([200, 90, 10])
    encode = ImageEncoder(model, processor, CPU)
    torch.testing.assert_close(encode(pixels, kept=(6, 3)).vectors, encode(pixels).vectors)


def test_a_lean_backbone_has_its_own_vectors_and_cache_entries_but_the_same_patches_and_probe(folder, tmp_path):
    whole, lean = Backbone(folder, CPU), Backbone(folder, CPU, lean=True)
    images = [whole.decode(image) for image, _ in belt_pairs(3, seed=0)]
    first, second = (CachedEncoder(each, tmp_path / "cache.db").images(images) for each in (whole, lean))
    assert not torch.allclose(first.vectors, second.vectors, atol=1e-3)
    assert torch.equal(first.patches, second.patches)
    assert torch.equal(torch.cat(whole.probe()), torch.cat(lean.probe()))
    assert torch.equal(whole.encode_texts(["red gear"]), lean.encode_texts(["red gear"])) == (not lean.kept_tokens.text)


def test_a_lean_model_is_served_with_the_counts_that_it_stores(command, tmp_path):
    backbone, out = write_backbone(tmp_path / "backbone", layers=4), tmp_path / "model"
    fit = ["fit", write_manifest(tmp_path, belt_pairs(64, seed=1)), "--backbone", backbone, "--out", out, "--lean"]
    assert "--lean needs --preset fast" in command("wood-trainer", *fit, "--preset", "light").err
    assert command("wood-trainer", *fit, "--no-factors").status == 0
    stored = json.loads((out / "model.json").read_text())
    assert (stored["format_version"], len(stored["kept_tokens"]["image"])) == (6, 1)
    (out / "model.json").write_text(json.dumps(stored | {"kept_tokens": {"image": [2], "text": [9, 5, 3]}}))
    assert load_model(out, CPU).backbone.kept_tokens == KeptTokens(image=(2,), text=(9, 5, 3))


def test_a_model_that_is_not_lean_merges_nothing(model_folder):
    assert json.loads((model_folder / "model.json").read_text())["kept_tokens"] is None
