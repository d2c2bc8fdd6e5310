"""The GPU's path, on a stand-in that refuses what CUDA refuses."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import mock_cuda
from harness import Line, eventually
from samples import belt_pairs, verdicts_of, write_manifest
from wood_monitor.model.loading import load_scorer
from wood_monitor.model.registry import Registry
from wood_monitor.settings import load_settings

ON_A_GPU = (
    f"import sys; sys.path.append({str(Path(mock_cuda.__file__).parent)!r}); import mock_cuda; mock_cuda.install()"
)


@pytest.fixture(autouse=True)
def fault(tmp_path, monkeypatch):
    (file := tmp_path / "fault").touch()
    monkeypatch.setenv("MOCK_CUDA_FAULT", str(file))
    monkeypatch.setenv("WOOD_DEVICE", "auto")
    monkeypatch.setenv("WOOD_PRECISION", "auto")
    return file


def on_a_gpu(program, *arguments, **settings):
    variables = os.environ | {f"WOOD_{name.upper()}": value for name, value in settings.items()}
    command = [sys.executable, "-c", f"{ON_A_GPU}\n{program}", *map(str, arguments)]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def score(model, pairs, folder, **settings):
    """The scores, or None, and what was said."""
    flags = write_manifest(folder / "scored", pairs), "--model", model, "--out", (out := folder / "verdicts.jsonl")
    done = on_a_gpu("from wood_monitor.cli import main; main()", "score", *flags, **settings)
    return None if done.returncode else [
        json.loads(line)["score"] for line in out.read_text().splitlines()
    ], done.stderr


def same_as(scorer, pairs):
    return pytest.approx([each.score for each in verdicts_of(scorer, pairs)], abs=0.2, rel=0.03)


def test_the_stand_in_refuses_mixed_devices_and_waits_in_a_capture():
    program = """
import torch
values = torch.ones(3, device="cuda")
def captured(work):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        work()
mistakes = [lambda: values + torch.ones(3), values.numpy]
mistakes += [lambda work=work: captured(work) for work in (values.tolist, values.nonzero, lambda: values[values > 0])]
for work in (*mistakes, lambda: captured(values.sum)):
    try:
        work()
    except (RuntimeError, TypeError):
        print("refused")
    else:
        print("done")
"""
    assert on_a_gpu(program).stdout.split() == ["refused"] * 5 + ["done"]


def test_a_model_is_fitted_and_scores_there_as_it_does_on_the_cpu(small_backbone, tmp_path):
    flags = "--backbone", small_backbone, "--out", (model := tmp_path / "model")
    manifest, pairs = write_manifest(tmp_path / "pairs", belt_pairs(24, seed=1)), belt_pairs(9, seed=2)
    fitted = on_a_gpu("from wood_trainer.cli import main; main()", "fit", manifest, *flags)
    assert (fitted.returncode, "cuda bfloat16, CUDA graphs" in fitted.stderr) == (0, True), fitted.stderr
    scores, said = score(model, pairs, tmp_path, precision="float32")
    assert scores == same_as(load_scorer(load_settings(model=model)), pairs), said
    assert ("scores_match_the_cpu" in said, "graph_capture_failed" in fitted.stderr + said) == (True, False)


@pytest.mark.parametrize(
    ("kind", "event", "error"),
    [
        ("no kernels", "gpu_unusable", "device is cuda, but torch cannot use that GPU: CUDA error: no kernel image"),
        ("wrong sums", "scores_differ_from_the_cpu", "differ from the CPU's; try"),
    ],
)
def test_a_bad_gpu_gives_way_to_the_cpu_unless_it_was_asked_for(
    model_folder, scorer, tmp_path, fault, kind, event, error
):
    fault.write_text(kind)
    scores, said = score(model_folder, pairs := belt_pairs(3, seed=2), tmp_path)
    assert (scores, event in said) == (same_as(scorer, pairs), True), said
    scores, said = score(model_folder, pairs, tmp_path, device="cuda")
    assert (scores, error in said) == (None, True), said


def test_the_daemon_swaps_models_under_load_but_never_to_one_that_scores_wrongly(
    stack, prefix, model_folder, other_model_folder, camera_model, command, tmp_path, fault
):
    def promote(folder):
        assert command("wood-trainer", "promote", folder, "--registry", registry.root).status == 0

    def send():
        pairs = belt_pairs(8, seed=len(sent))
        sent.update(zip(line.pairs(str(len(sent)), pairs), pairs, strict=True))
        return daemon.child.check_running() or True

    registry, sent = Registry(tmp_path / "models"), {}
    promote(model_folder)
    with closing(Line(stack, prefix, registry.root)) as line:
        line.forks = False
        daemon = line.start(ON_A_GPU, precision="float32", batch_size=8, processes=1, fixed_view=False)
        daemon.wait_until_ready()
        send()
        line.verdicts(len(sent))
        promote(other_model_folder)
        eventually(lambda: send() and daemon.events("model_changed"))
        send()
        verdicts = line.verdicts(len(sent))
        fault.write_text("wrong sums")
        promote(camera_model)
        assert "differ from the CPU's" in eventually(lambda: daemon.events("model_load_failed"))[0]["error"]
        assert (len(daemon.events("model_changed")), daemon.events("graph_capture_failed")) == (1, [])
    for folder in (model_folder, other_model_folder):
        scorer = load_scorer(load_settings(model=folder))
        own = [key for key in verdicts if verdicts[key]["model_version"] == scorer.version]
        assert len(own) >= 8
        assert [verdicts[key]["score"] for key in own] == same_as(scorer, [sent[key] for key in own])
