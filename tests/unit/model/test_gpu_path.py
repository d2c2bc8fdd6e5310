"""The parts of the GPU's path that a CPU can run."""

import pytest
import torch
from structlog.testing import capture_logs

import gpu_check
from samples import belt_pairs
from wood_monitor.daemon.model_watcher import check_against_cpu
from wood_monitor.model.artifact import load_model
from wood_monitor.model.encoders.graphs import SIZES, Replayer
from wood_monitor.model.factors.damage import image_features_of
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.scorer import Scorer
from wood_monitor.model.scoring_head import ScoringHead
from wood_monitor.model.text_cache import TextCache

CPU = choose_hardware("cpu", "float32")


@pytest.mark.parametrize("folder", ["model_folder", "other_model_folder", "camera_model"])
def test_the_heads_and_factors_stay_on_their_device_and_read_no_value(request, folder):
    """torch's `meta` device has no values, and refuses a tensor from any other."""
    model, pairs = load_model(request.getfixturevalue(folder), CPU), belt_pairs(3, seed=0)
    encoded = model.backbone.encode_with_patches([model.backbone.decode(image) for image, _ in pairs])
    texts = TextCache(model.backbone).encode([text for _, text in pairs])
    given = (
        image_features_of(encoded, model.patch_classifiers),
        torch.stack([torch.from_numpy(text.vector) for text in texts]),
        torch.stack([torch.from_numpy(text.terms) for text in texts]),
    )
    elsewhere, here = (ScoringHead(model, torch.device(device))(*given) for device in ("meta", "cpu"))
    assert [(each.device.type, each.shape) for each in elsewhere] == [("meta", each.shape) for each in here]


def test_padding_fills_under_a_third_of_a_graph():
    assert max(1 - count / min(size for size in SIZES if size >= count) for count in range(2, SIZES[-1] + 1)) < 1 / 3


def failing_with(error, monkeypatch):
    def capture(*_):
        raise error

    monkeypatch.setattr(Replayer, "_capture", capture)
    return Replayer(lambda rows: [2 * rows], None)


def test_after_a_failed_capture_the_encoder_runs_eagerly_and_says_so_once(monkeypatch):
    replay = failing_with(RuntimeError("not permitted while capturing"), monkeypatch)
    with capture_logs() as logs:
        assert [replay(torch.ones(count, 1))[0].tolist() for count in (1, 5)] == [[[2]], [[2]] * 5]
    assert [(line["event"], line["error"]) for line in logs] == [
        ("graph_capture_failed", "not permitted while capturing")
    ]


def test_a_capture_that_runs_out_of_memory_is_left_to_the_halving_of_batches(monkeypatch):
    with pytest.raises(torch.OutOfMemoryError):
        failing_with(torch.OutOfMemoryError(), monkeypatch)(torch.ones(1, 1))


@pytest.mark.parametrize(
    ("error", "event"),
    [(0.1, "scores_match_the_cpu"), (50, "scores_differ_from_the_cpu"), (torch.nan, "scores_differ_from_the_cpu")],
)
def test_the_check_at_the_start_tells_rounding_from_wrong_scores(model_folder, monkeypatch, error, event):
    scorer = Scorer(load_model(model_folder, CPU))
    score = scorer.score
    monkeypatch.setattr(
        scorer, "score", lambda *batch: [each._replace(score=each.score + error) for each in score(*batch)]
    )
    with capture_logs() as logs:
        check_against_cpu(scorer, model_folder)
    assert [line["event"] for line in logs] == [event]


def test_the_gpu_check_runs_on_a_cpu_too(model_folder, capsys):
    assert gpu_check.measure(model_folder, pairs=32, rounds=1)
    printed = capsys.readouterr().out
    assert [printed.count(f"| {name} ") for name in ("Eager bfloat16 loop", "Our worker")] == [2, 2]
