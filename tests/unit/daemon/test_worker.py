import threading
from contextlib import closing

import pytest
from PIL import Image

from samples import belt_pairs, verdicts_of, write_backbone, write_manifest
from wood_monitor.daemon.worker import Worker
from wood_monitor.data.image_store import ImageStore
from wood_monitor.data.manifest import read_manifest
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.inputs.images import decode
from wood_monitor.model.loading import load_scorer
from wood_monitor.settings import load_settings
from wood_monitor.sources.inspection import Inspector, ServingModels
from wood_monitor.stream.join import Pair
from wood_monitor.stream.records import Frame
from wood_monitor.views.picture import Picture
from wood_trainer.fit import fit_model
from wood_trainer.job import Job
from wood_trainer.recipe import Recipe

PAIRS = belt_pairs(4, seed=4)


def framed(pairs):
    return [Pair(Frame(None, 0, None, text, "", image, text)) for image, text in pairs]


def new_worker(scorer, settings):
    serving = ServingModels(Inspector(scorer, settings))
    return Worker(lambda: serving, ImageStore(settings), settings)


@pytest.fixture
def worker(scorer, monkeypatch, tmp_path):
    monkeypatch.setattr(scorer, "batch_size", 2)
    settings = load_settings(batch_wait_s=0, max_waiting_bytes=10**6, image_roots=[str(tmp_path)])
    with closing(new_worker(scorer, settings)) as worker:
        yield worker


def test_two_batches_run_at_once_and_come_back_in_order(worker, scorer, monkeypatch):
    score, second_is_done = scorer.score, threading.Event()

    def first_comes_last(images, texts):
        if texts[0] == "first":
            assert second_is_done.wait(60)
        scores = score(images, texts)
        second_is_done.set()
        return scores

    monkeypatch.setattr(scorer, "score", first_comes_last)
    names = ["first", "second", "third", "fourth"]
    worker.submit(framed((image, name) for (image, _), name in zip(PAIRS, names, strict=True)))
    worker.start_batches()
    assert [job.id for _ in range(2) for job in worker.poll(None)] == names


def test_both_running_batches_are_discarded_and_the_next_one_is_not(worker, scorer):
    worker.submit(framed(PAIRS))
    worker.start_batches()
    worker.discard_all()
    worker.submit(framed([(b"not a picture", "gear"), PAIRS[0]]))
    jobs = []
    while worker.is_busy:
        jobs += worker.poll(None)
        worker.start_batches()
    bad, good = jobs
    assert (bad.rejection.cause, bad.scores) == ("not_an_image", None)
    assert good.scores.score == pytest.approx(verdicts_of(scorer, PAIRS[:1])[0].score, abs=0.01)


def test_a_frame_by_uri_gets_its_turn_in_an_endless_backlog_of_others(worker, tmp_path):
    (tmp_path / "a.jpg").write_bytes(PAIRS[0][0])
    worker.submit([Pair(Frame(None, 0, None, "by URI", "", text="gear", image_uri="a.jpg"))])

    def next_batch_has_it():
        while worker.has_room:
            worker.submit(framed(PAIRS[:1]))
        worker.start_batches()
        return any(job.id == "by URI" and job.scores for job in worker.poll(None))

    assert any(next_batch_has_it() for _ in range(500))


def test_a_large_frame_takes_up_the_room_until_its_batch_starts(worker):
    worker.submit(framed([(bytes(10**6), "gear")]))
    assert not worker.has_room
    worker.start_batches()
    assert worker.has_room


def test_a_view_gets_the_same_picture_from_a_model_of_larger_input(tmp_path):
    backbone = write_backbone(tmp_path / "backbone", image_size=384, patch_size=96)
    rows = read_manifest(write_manifest(tmp_path / "pairs", belt_pairs(120, seed=2)))
    job = Job(rows, [], tmp_path / "model", recipe=Recipe(factors=False))
    fit_model(job, Backbone(str(backbone), choose_hardware("cpu", "float32")))
    settings = load_settings(model=job.out, batch_wait_s=0)
    scorer = load_scorer(settings)
    with closing(new_worker(scorer, settings)) as worker:
        worker.submit(framed(PAIRS[:1]))
        inspector = worker.serving().current
        frames = [*worker.poll(None), *inspector.inspect([inspector.pair_of(rows[0])], None, lambda _: True)]
    for frame, image in zip(frames, (PAIRS[0][0], rows[0].read_image()), strict=True):
        assert frame.view_input.picture.pack() == Picture.of(decode(image, 224, Image.Resampling.BILINEAR)).pack()
