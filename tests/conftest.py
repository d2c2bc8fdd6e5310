import inspect
import itertools
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock
from hypothesis import settings

from filming import station_pairs
from samples import belt_pairs, write_backbone, write_manifest, yard_pairs
from wood_monitor import cli as monitor_cli
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.loading import load_scorer
from wood_monitor.model.registry import Registry
from wood_monitor.settings import load_settings
from wood_trainer import cli as trainer_cli
from wood_trainer.fit import fit_model
from wood_trainer.job import Job
from wood_trainer.recipe import Recipe

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def _fixed_settings():
    """The developer's own settings stay out, and exact comparisons need one precision."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WOOD_")]:
            patch.delenv(name)
        patch.setenv("WOOD_PRECISION", "float32")
        patch.setenv("WOOD_DEVICE", "cpu")
        yield


@pytest.fixture(autouse=True)
def _same_footage(monkeypatch):
    """Or a test's frames would depend on the tests that its process ran before."""
    monkeypatch.setattr("filming._counter", itertools.count())


def made_once(make):
    """A fixture that one of the test processes makes in a folder, for all of them. `make` returns a path."""

    @pytest.fixture(scope="session", name=make.__name__)
    def fixture(request, tmp_path_factory):
        base, (_, *needs) = tmp_path_factory.getbasetemp(), inspect.signature(make).parameters
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"shared-{make.__name__}"
        given, result = [request.getfixturevalue(name) for name in needs], folder.with_suffix(".txt")
        with FileLock(folder.with_suffix(".lock")):
            if not result.exists():
                folder.mkdir()
                result.write_text(str(make(folder, *given)))
        return Path(result.read_text())

    return fixture


@made_once
def small_backbone(folder):
    return write_backbone(folder)


@made_once
def model_folder(folder, small_backbone):
    rows = read_manifest(write_manifest(folder / "pairs", belt_pairs(200, seed=1)))
    outliers = read_manifest(write_manifest(folder / "outliers", yard_pairs(16, seed=1)))
    fit_model(Job(rows, outliers, folder / "model"), Backbone(str(small_backbone), choose_hardware("cpu", "float32")))
    return folder / "model"


@pytest.fixture(scope="session")
def scorer(model_folder):
    return load_scorer(load_settings(model=model_folder))


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `wood-monitor ...` or `wood-trainer ...` in this process."""

    def run(program, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", [program, *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            {"wood-monitor": monitor_cli, "wood-trainer": trainer_cli}[program].main()
        return Result(stop.value.code, *capsys.readouterr())

    return run


@made_once
def other_model_folder(folder):
    """With another size of picture, and scores on another scale."""
    rows = read_manifest(write_manifest(folder / "pairs", belt_pairs(64, seed=2)))
    backbone = Backbone(str(write_backbone(folder / "backbone", image_size=48)), choose_hardware("cpu", "float32"))
    fit_model(Job(rows, [], folder / "model", recipe=Recipe(factors=False)), backbone)
    return folder / "model"


@made_once
def camera_model(folder):
    """Of the fixed cameras a and b. Its backbone takes pictures of the real size, which the view checks need."""
    columns = {"source": "a" * 40 + "b" * 40, "time": [*range(40)] * 2}
    rows = read_manifest(write_manifest(folder / "pairs", station_pairs(40, 0) + station_pairs(40, 1), **columns))
    small = write_backbone(folder / "backbone", image_size=224, patch_size=56)
    backbone = Backbone(str(small), choose_hardware("cpu", "float32"))
    fit_model(Job(rows, [], folder / "model").checked(backbone), backbone)
    return folder / "model"


@pytest.fixture
def registry(tmp_path, model_folder, command):
    assert command("wood-trainer", "promote", model_folder, "--registry", tmp_path / "registry").status == 0
    return Registry(tmp_path / "registry")
