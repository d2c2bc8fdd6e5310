"""Each switch of the paper's Tables 5 to 8 reaches the weights and the served score."""

import math

import pytest
import torch

from samples import belt_pairs, scores_of, write_manifest
from wood_monitor.model.artifact import load_model
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.scorer import Scorer

VECTORS = torch.nn.functional.normalize(torch.randn(2, 6, 32, generator=torch.Generator().manual_seed(0)), dim=-1)


@pytest.fixture
def fit(command, small_backbone, tmp_path):
    manifest = write_manifest(tmp_path, belt_pairs(24, seed=4))

    def run(*switches):
        out = tmp_path / "_".join(["model", *switches])
        result = command("wood-trainer", "fit", manifest, "--out", out, "--backbone", small_backbone, *switches)
        assert result.status == 0
        return load_model(out, choose_hardware("cpu", "float32"))

    return run


@pytest.mark.parametrize(
    ("switch", "kept", "dropped"), [("classifier", "p_cl", "p_bc"), ("contrastive", "p_bc", "p_cl")]
)
def test_a_head_that_is_left_out_has_no_say(fit, switch, kept, dropped):
    model = fit(f"--no-{switch}")
    assert model.description.without == switch
    for scores in scores_of(Scorer(model), belt_pairs(6, seed=5)):
        assert scores.factors is None
        assert scores.score == pytest.approx(math.log(scores.p_ood / (1 - scores.p_ood)))
        assert getattr(scores, dropped) == 1
        assert scores.p_ood == pytest.approx(1 - getattr(scores, kept))


def test_without_sparsity_every_gate_is_open(fit):
    assert (fit("--no-factors", "--no-sparsity").heads(*VECTORS).gates == 1).all()


def test_the_hinge_and_its_margin_change_the_adapters(fit):
    usual = fit("--no-factors").heads.image_tower.adapter.weight
    for switch in ("--no-hinge", "--margin=0.6"):
        assert (fit("--no-factors", switch).heads.image_tower.adapter.weight - usual).norm() > 0.1 * usual.norm()


def test_lambda_is_recorded_and_at_an_end_leaves_a_head_out(fit):
    assert fit("--no-factors", "--lambda=0.8").description.training["recipe"]["classifier_weight"] == 0.8
    assert fit("--lambda=1").description.without == "contrastive"
