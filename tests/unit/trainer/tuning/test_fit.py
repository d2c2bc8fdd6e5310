"""The `light` and `paper` presets, on a small random backbone."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from harness import eventually
from samples import belt_pairs, write_backbone, write_manifest
from wood_monitor.data.manifest import read_manifest
from wood_monitor.local.children import free_port
from wood_monitor.model.hardware import choose_hardware
from wood_trainer.heads.training import new_heads
from wood_trainer.recipe import Recipe, Tuning, learning_rate_factor
from wood_trainer.tuning import steps
from wood_trainer.tuning.encoders import TunableBackbone
from wood_trainer.tuning.process_group import ProcessGroup

STEPS = 12


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_manifest(tmp_path_factory.mktemp("pairs"), belt_pairs(101, seed=14))


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("deep"), layers=3)


@pytest.fixture
def options(manifest, backbone):
    return ["fit", manifest, "--preset=paper", f"--backbone={backbone}", f"--steps={STEPS}", "--no-warm-start"]


def weights_of(model):
    return load_file(model / "backbone/model.safetensors") | load_file(model / "heads.safetensors")


def new_tuner(manifest, backbone, tuning, hardware):
    torch.manual_seed(0)
    recipe = Recipe(dropout=0)
    encoders = TunableBackbone(str(backbone), hardware)
    return steps.Tuner(
        read_manifest(manifest), [], encoders, new_heads(32, recipe), recipe, tuning, ProcessGroup(), seed=0
    )


def test_the_learning_rate_steps_down_twice():
    factors = [learning_rate_factor(step, 100) for step in (0, 59, 60, 84, 85, 99)]
    assert factors == pytest.approx([1, 1, 0.3, 0.3, 0.09, 0.09])


@pytest.mark.parametrize(("preset", "kind"), [("light", "siglip"), ("paper", "siglip"), ("light", "clip")])
def test_a_preset_tunes_its_layers_and_the_model_serves_its_reference_scores(command, manifest, tmp_path, preset, kind):
    backbone, out = write_backbone(tmp_path / "backbone", kind, layers=3), tmp_path / "model"
    options = ["--preset", preset, "--backbone", backbone, "--steps", 2]
    assert command("wood-trainer", "fit", manifest, "--out", out, *options).status == 0
    before, after = load_file(backbone / "model.safetensors"), weights_of(out)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    for encoder in ("vision_model", "text_model"):
        layers = [f"{encoder}.encoder.layers.{layer}.mlp.fc1.weight" in changed for layer in range(3)]
        assert layers == [preset == "paper", True, True]
        assert (f"{encoder}.embeddings.position_embedding.weight" in changed) == (preset == "paper")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backbone", "model"]

    evaluated = command("wood-trainer", "evaluate", manifest, "--model", out, "--json")
    assert list(json.loads(evaluated.out)["methods"]) == ["this model", "pretrained cosine"]
    shutil.rmtree(backbone)
    assert "no baselines" in command("wood-trainer", "evaluate", manifest, "--model", out).err
    command("wood-monitor", "score", manifest, "--model", out, "--out", tmp_path / "v.jsonl")
    served = torch.tensor([json.loads(line)["score"] for line in (tmp_path / "v.jsonl").read_text().splitlines()])
    reference = load_file(out / "reference.safetensors")["scores"]
    assert len(reference) == 21
    assert (reference[:, None] - served).abs().amin(1).max() < 0.001


@pytest.mark.long
def test_a_retrained_model_keeps_its_tuned_encoders_and_says_where_they_came_from(command, backbone, tmp_path):
    base, more = (write_manifest(tmp_path / str(seed), belt_pairs(100, seed)) for seed in (1, 2))
    tuned, registry = tmp_path / "tuned", tmp_path / "registry"
    command("wood-trainer", "fit", base, "--out", tuned, "--preset", "light", "--backbone", backbone, "--steps", 1)
    command("wood-trainer", "promote", tuned, "--registry", registry)
    command("wood-trainer", "retrain", "--registry", registry, "--data", more)
    challenger = registry / "work/challenger"
    before, after = (json.loads((each / "model.json").read_text())["training"] for each in (tuned, challenger))
    assert (after["tuning"], after["pretrained_backbone"]) == (before["tuning"], str(backbone))
    old, new = weights_of(tuned), weights_of(challenger)
    assert all(torch.equal(old[name], new[name]) for name in load_file(backbone / "model.safetensors"))


def test_micro_batches_give_the_gradient_of_the_whole_batch(manifest, backbone, monkeypatch):
    def gradients(micro_batch):
        monkeypatch.setattr(steps, "MICRO_BATCH", micro_batch)
        tuner = new_tuner(manifest, backbone, Tuning(None), choose_hardware("cpu", "float32"))
        tuner.step(0, 1)
        return torch.cat([state["exp_avg"].flatten() for state in tuner.optimiser.state.values()])

    whole = gradients(128)
    assert (gradients(7) - whole).norm() < 1e-4 * whole.norm()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_in_bfloat16_steps_lower_the_loss_and_the_weights_stay_float32(manifest, backbone, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    tuner = new_tuner(manifest, backbone, Tuning(None, learning_rate=1e-4), choose_hardware(device, "bfloat16"))
    losses = [tuner.step(0, 1) for _ in range(3)]
    assert losses[0] > losses[1] > losses[2]
    assert {weights.dtype for weights in tuner.weights.values()} == {torch.float32, torch.bool}


@pytest.mark.long
def test_a_killed_run_resumes_to_the_same_model_and_no_other_run_takes_its_place(command, options, tmp_path):
    assert command("wood-trainer", *options, "--out", tmp_path / "whole").status == 0
    again, log = [*options, "--out", tmp_path / "resumed", "--checkpoint-minutes=0"], tmp_path / "log"
    with log.open("w") as file, subprocess.Popen([sys.executable, "-m", "wood_trainer", *again], stderr=file) as run:
        try:
            eventually(lambda: "steps: 25%" in log.read_text())
        finally:
            run.kill()
    assert not (tmp_path / "resumed").exists()

    assert "from a run with other data or options" in command("wood-trainer", *again, "--seed=1").err
    assert "Resuming after step" in command("wood-trainer", *again).err
    torch.testing.assert_close(weights_of(tmp_path / "resumed"), weights_of(tmp_path / "whole"), rtol=0, atol=0)


def test_a_damaged_checkpoint_is_named_and_kept(command, options, tmp_path):
    (tmp_path / "model.checkpoint").mkdir()
    (tmp_path / "model.checkpoint/state.safetensors").write_bytes(b"half a file")
    result = command("wood-trainer", *options, "--out", tmp_path / "model")
    assert (result.status, "model.checkpoint is damaged" in result.err) == (1, True)
    assert (tmp_path / "model.checkpoint/state.safetensors").read_bytes() == b"half a file"


@pytest.mark.long
def test_two_processes_train_the_model_that_one_does(command, options, backbone, tmp_path):
    assert command("wood-trainer", *options, "--out", tmp_path / "one").status == 0
    torchrun = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    arguments = [sys.executable, "-m", *torchrun, "-m", "wood_trainer", *options, "--out", tmp_path / "two"]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Wrote model") == 1

    start, one, two = load_file(backbone / "model.safetensors"), *(weights_of(tmp_path / n) for n in ("one", "two"))
    moved, apart = (torch.cat([(one[name] - other[name]).flatten() for name in start]).norm() for other in (start, two))
    assert apart < 0.05 * moved
