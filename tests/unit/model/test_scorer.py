import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from filming import film
from samples import belt_pairs, scores_of, write_backbone, yard_pairs
from wood_monitor import Detector
from wood_monitor.errors import WoodError
from wood_monitor.messages import OOD_REASONS
from wood_monitor.model.artifact import load_model
from wood_monitor.model.encoders.image import ImageEncoder
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.loading import load_scorer
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import load_settings
from wood_monitor.views.memory import View
from wood_monitor.views.picture import Picture
from wood_monitor.views.registration import whose_view

CPU = choose_hardware("cpu", "float32")
DATA = Path(__file__).parents[2] / "data"


def flagged_share(scorer, pairs):
    threshold = np.quantile(scorer.reference_scores, 0.95)
    return np.mean([scores.score > threshold for scores in scores_of(scorer, pairs)])


def test_new_normal_pairs_pass_and_foreign_ones_are_caught_and_named(scorer):
    assert flagged_share(scorer, belt_pairs(200, seed=2)) <= 0.12
    assert flagged_share(scorer, yard_pairs(30, seed=2)) >= 0.9
    foreign = scores_of(scorer, yard_pairs(30, seed=2))
    assert min(scores.factors["new_domain"] for scores in foreign) > np.quantile(scorer.reference_scores, 0.95)
    assert sum(scores.reason == "new_domain" for scores in foreign) >= 27


def test_the_probabilities_obey_equation_8_and_the_score_and_reason_follow_from_the_factors(scorer):
    for scores in scores_of(scorer, belt_pairs(5, seed=2)):
        assert scores.p_ood == pytest.approx(1 - scores.p_cl * scores.p_bc)
        assert scores.score == pytest.approx(np.logaddexp.reduce(list(scores.factors.values())))
        assert scores.reason == max(scores.factors, key=scores.factors.get)


def test_a_picture_alone_gets_the_pairs_ratio_for_damage(model_folder):
    model, pairs = load_model(model_folder, CPU), belt_pairs(6, seed=2)
    whole, calibrators = Scorer(load_model(model_folder, CPU)), model.factors.calibrators
    calibrators.bias[~(calibrators.specific & (calibrators.reasons == OOD_REASONS.index("noisy")))] = -1e4
    alone = whole.score_pictures([whole.decode(image) for image, _ in pairs])
    of_damage = [each.score for each in scores_of(Scorer(model), pairs)]
    assert [each.score for each in alone] == pytest.approx(of_damage, abs=0.02)


def test_a_fit_learns_all_three_kinds_of_wrong_text(model_folder):
    calibrators = load_model(model_folder, CPU).factors.calibrators
    weights = calibrators.weights[:, calibrators.reasons == OOD_REASONS.index("misaligned")]
    assert weights.any(0).tolist() == [True] * 3


@pytest.mark.parametrize("batch_size", [1, 7, 32])
def test_a_score_does_not_depend_on_its_batch(scorer, model_folder, batch_size):
    pairs = [(image, text * (1 + number % 9)) for number, (image, text) in enumerate(belt_pairs(32, seed=3))]
    expected = {pair: scores.score for pair, scores in zip(pairs, scores_of(scorer, pairs), strict=True)}
    random.Random(0).shuffle(pairs)
    fresh = Scorer(load_model(model_folder, CPU))
    for start in range(0, len(pairs), batch_size):
        batch = pairs[start : start + batch_size]
        found = [scores.score for scores in scores_of(fresh, batch)]
        assert found == pytest.approx([expected[pair] for pair in batch], abs=0.01)


@pytest.mark.parametrize(("version", "variant"), [(1, ""), (1, "-with-factors"), (2, ""), (3, ""), (4, ""), (5, "")])
def test_a_folder_of_any_format_gives_the_scores_it_was_released_with(version, variant):
    folder = DATA / f"format-{version}"
    scorer = Scorer(load_model(folder / f"model{variant}", CPU))
    for case in json.loads((folder / f"expected{variant}.json").read_text()):
        (scores,) = scores_of(scorer, [((folder / case["image"]).read_bytes(), case["text"])])
        assert (scores.score, scores.reason) == (pytest.approx(case["score"], abs=0.05), case["reason"])
        assert (scores.factors or {}) == pytest.approx(case.get("factors", {}), abs=0.05)


def test_a_format_6_folder_gives_the_verdicts_that_its_station_did():
    detector = Detector(DATA / "format-6/model")
    for case in json.loads((DATA / "format-6/expected.json").read_text()):
        verdict = detector.score(DATA / "format-6" / case["image"], case["text"], source="belt")
        assert (verdict.score, verdict.threshold) == pytest.approx((case["score"], case["threshold"]), abs=0.05)
        assert (verdict.diagnosis and verdict.diagnosis.cause) == case["cause"]


def test_the_views_of_a_format_4_folder_still_know_their_cameras():
    seeds = load_model(DATA / "format-4/model", CPU).seeds
    templates = {source: View.unpack(stored).keys.template() for source, stored in seeds.items()}
    assert [whose_view(Picture.of(film(1, station)[0]), templates) for station in range(3)] == ["a", "b", None]


def edit_description(folder, **changes):
    file = folder / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "there is no model at"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged: model.json"),
        (lambda folder: edit_description(folder, temperature=0), "damaged: model.json: temperature"),
        (lambda folder: edit_description(folder, format_version=7), "has format 7.*upgrade"),
        (lambda folder: (folder / "heads.safetensors").write_bytes(b"x"), "damaged: heads.safetensors"),
        (lambda folder: (folder / "reference.safetensors").unlink(), "damaged: reference.safetensors"),
        (lambda folder: (folder / "factors.safetensors").unlink(), "damaged: factors.safetensors"),
        (lambda folder: shutil.rmtree(folder / "backbone"), "damaged: backbone/"),
        (lambda folder: (folder / "backbone/model.safetensors").write_bytes(b"x"), "cannot load the backbone"),
        (lambda folder: write_backbone(folder / "backbone", seed=1), "would not give its own scores"),
    ],
)
def test_a_harmed_model_is_refused_by_name(model_folder, tmp_path, harm, message):
    harm(shutil.copytree(model_folder, tmp_path / "model"))
    with pytest.raises(WoodError, match=message):
        load_model(tmp_path / "model", CPU)


def test_a_format_1_folder_that_claims_format_2_is_refused_by_name(tmp_path):
    edit_description(shutil.copytree(DATA / "format-1/model-with-factors", tmp_path / "model"), format_version=2)
    with pytest.raises(WoodError, match=r"damaged: factors\.safetensors lacks 'alignment\.wording"):
        load_model(tmp_path / "model", CPU)


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(WoodError, match="device is cuda:99"):
        choose_hardware("cuda:99")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_cuda_gives_the_cpus_scores(scorer, model_folder, precision):
    on_gpu, pairs = Scorer(load_model(model_folder, choose_hardware("auto", precision))), belt_pairs(32, seed=2)
    assert on_gpu.hardware.device.type == "cuda"
    found, expected = ([scores.score for scores in scores_of(each, pairs)] for each in (on_gpu, scorer))
    np.testing.assert_allclose(found, expected, atol=0.2, rtol=0.03)


def with_memory_for(pairs, model_folder, monkeypatch):
    """A scorer whose encoder fails as CUDA does, and the sizes of the batches that it is given."""
    scorer, sizes = load_scorer(load_settings(model=model_folder)), []
    encode = scorer._encode_images

    def limited(images):
        sizes.append(len(images))
        if len(images) > pairs:
            raise torch.OutOfMemoryError if len(sizes) == 1 else RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")
        return encode(images)

    monkeypatch.setattr(scorer, "_encode_images", limited)
    return scorer, sizes


def test_a_batch_that_runs_out_of_memory_is_halved_and_keeps_its_scores(scorer, model_folder, monkeypatch):
    pairs = belt_pairs(13, seed=3)
    expected = [scores.score for scores in scores_of(scorer, pairs)]
    cramped, sizes = with_memory_for(4, model_folder, monkeypatch)
    assert [scores.score for scores in scores_of(cramped, pairs)] == pytest.approx(expected, abs=0.01)
    assert sizes == [13, 6, 3, 3, 3, 3, 1]


def test_too_little_memory_for_one_pair_is_an_error(model_folder, monkeypatch):
    with pytest.raises(WoodError, match="too little free memory"):
        scores_of(with_memory_for(0, model_folder, monkeypatch)[0], belt_pairs(2, seed=3))


@pytest.mark.parametrize("output", ["vectors", "patches"])
def test_an_encoder_that_gives_nan_spoils_that_pairs_score_alone(scorer, monkeypatch, output):
    see, pairs = ImageEncoder.__call__, belt_pairs(8, seed=3)
    first = torch.tensor(scorer.decode(pairs[0][0]))

    def spoiled(encoder, pixels, kept):
        seen = see(encoder, pixels, kept)
        getattr(seen, output)[(pixels == first).flatten(1).all(1)] = torch.nan
        return seen

    monkeypatch.setattr(ImageEncoder, "__call__", spoiled)
    assert [math.isfinite(scores.score) for scores in scores_of(scorer, pairs)] == [False] + [True] * 7
