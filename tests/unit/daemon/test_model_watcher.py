"""A replica's models, as the registry changes."""

import shutil
import weakref
from contextlib import closing

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from samples import belt_pairs, scores_of
from wood_monitor import Detector
from wood_monitor.daemon.model_watcher import ModelWatcher
from wood_monitor.daemon.worker import Worker
from wood_monitor.data.image_store import ImageStore
from wood_monitor.settings import load_settings
from wood_monitor.stream.join import Pair
from wood_monitor.stream.records import Frame

((IMAGE, TEXT),) = belt_pairs(1, seed=3)


@pytest.fixture
def settings(registry, tmp_path):
    return load_settings(model=registry.root, batch_wait_s=0, image_roots=[str(tmp_path)])


@pytest.fixture
def models(settings):
    return ModelWatcher(settings)


@pytest.fixture
def promote_other(command, registry, other_model_folder):
    def run(*flags):
        assert command("wood-trainer", "promote", other_model_folder, "--registry", registry.root, *flags).status == 0
        return registry.read().changes[-1].version

    return run


def one_job(models, settings, frame, meanwhile=lambda: None):
    with closing(Worker(lambda: models.serving, ImageStore(settings), settings)) as worker:
        worker.submit([Pair(frame)])
        worker.start_batches()
        for fetching in worker._fetching:
            fetching.result()
        meanwhile()
        worker.start_batches()
        (job,) = worker.poll(None)
    return job


def test_the_old_model_is_freed_without_a_collection(models, promote_other):
    old, version = weakref.ref(models.serving.current.scorer.backbone), promote_other()
    models.follow_registry()
    assert (models.serving.current.scorer.version, old()) == (version, None)
    assert REGISTRY.get_sample_value("wood_model_info", {"role": "current", "version": version}) == 1


def test_a_version_that_does_not_load_is_reported_once_and_a_restart_serves_the_old_one_too(
    models, settings, registry, promote_other
):
    first, bad = registry.current(), promote_other()
    (registry.folder_of(bad) / "heads.safetensors").write_text("cut short")
    with capture_logs() as logs:
        models.follow_registry()
        models.follow_registry()
    (failure,) = logs
    assert (failure["event"], failure["version"]) == ("model_load_failed", bad)
    assert "heads.safetensors" in failure["error"]
    assert models.serving.current.scorer.version == ModelWatcher(settings).serving.current.scorer.version == first
    assert REGISTRY.get_sample_value("wood_model_behind") == 1
    registry.roll_back("")
    models.follow_registry()
    assert REGISTRY.get_sample_value("wood_model_behind") == 0


def test_a_registry_that_vanishes_stops_nothing(models, registry):
    before = models.serving
    shutil.rmtree(registry.root)
    models.follow_registry()
    assert models.serving is before


def test_a_shadow_that_is_promoted_is_not_loaded_again(models, promote_other, command, registry):
    version = promote_other("--shadow")
    models.follow_registry()
    shadow = models.serving.shadow
    assert command("wood-trainer", "promote", version, "--registry", registry.root).status == 0
    models.follow_registry()
    assert models.serving == (shadow, None)


def test_a_shadow_scores_at_its_own_size_and_its_failure_costs_no_verdict(
    models, registry, settings, promote_other, monkeypatch
):
    promote_other("--shadow")
    models.follow_registry()
    frame = Frame(None, 0, None, "a", "", IMAGE, TEXT)
    folders = (registry.folder_of(each.scorer.version) for each in models.serving)
    expected = [pytest.approx(Detector(folder).score(IMAGE, TEXT).score, abs=1e-3) for folder in folders]
    job = one_job(models, settings, frame)
    assert [job.scores.score, job.shadow.score] == expected
    monkeypatch.setattr(models.serving.shadow.scorer, "score", None)
    job = one_job(models, settings, frame)
    assert [job.scores.score, job.shadow] == [expected[0], None]


def test_an_image_fetched_before_a_swap_is_scored_at_the_new_size(models, settings, promote_other, tmp_path):
    (tmp_path / "a.jpg").write_bytes(IMAGE)
    version = promote_other()
    job = one_job(models, settings, Frame(None, 0, None, "a", "", text=TEXT, image_uri="a.jpg"), models.follow_registry)
    scorer = models.serving.current.scorer
    assert (job.model_version, job.scores.score) == (
        version,
        pytest.approx(scores_of(scorer, [(IMAGE, TEXT)])[0].score),
    )
