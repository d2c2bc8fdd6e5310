"""The parts of the GPU's path that a CPU can run."""

import pytest
import torch
from structlog.testing import capture_logs

import gpu_check
from wood_monitor.model.encoders.graphs import SIZES, Replayer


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


def test_the_gpu_check_runs_on_a_cpu_too(model_folder, capsys):
    assert gpu_check.measure(model_folder, pairs=32, rounds=1)
    printed = capsys.readouterr().out
    assert [printed.count(f"| {name} ") for name in ("Eager bfloat16 loop", "Our worker")] == [2, 2]
