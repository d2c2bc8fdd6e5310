"""The default backbone, downloaded once. It has traps that a random one cannot show."""

import io
import socket
import time

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageFilter

from browser import shows, watched_page
from samples import belt_pairs, saved_as, scores_of, write_manifest, yard_pairs
from wood_monitor.data.manifest import read_manifest
from wood_monitor.local.demo import scenes
from wood_monitor.model.artifact import load_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.model.loading import load_scorer
from wood_monitor.model.registry import Registry
from wood_monitor.settings import DEFAULT_BACKBONE, load_settings
from wood_trainer.fit import fit_model
from wood_trainer.job import Job


@pytest.fixture(scope="module")
def backbone():
    return Backbone(DEFAULT_BACKBONE, choose_hardware("cpu", "float32"))


def test_whole_vectors_are_the_librarys_own_and_the_default_ones_are_near_them(backbone):
    image, text = scenes.belt_pair(np.random.default_rng(0))
    where = {"revision": backbone.revision}
    inputs = transformers.AutoProcessor.from_pretrained(DEFAULT_BACKBONE, **where)(
        images=[Image.open(io.BytesIO(image))], text=[text], padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(DEFAULT_BACKBONE, **where)(**inputs)
    whole = Backbone(DEFAULT_BACKBONE, backbone.hardware, backbone.revision, lean=False)
    for each, (least, most) in ((whole, (0.999, 1.001)), (backbone, (0.9, 0.9999))):
        assert least < each.encode_images([each.decode(image)]) @ expected.image_embeds[0] < most
        assert least < each.encode_texts([text]) @ expected.text_embeds[0] < most


def test_a_note_reads_the_same_in_any_case_and_beside_any_other(backbone):
    (alone,) = backbone.encode_texts([normalise_text("red gear, größe 3")])
    texts = ["Red  GEAR,\r\nGro\u0308ße 3 ", "a long report " * 500]
    assert backbone.encode_texts(list(map(normalise_text, texts)))[0] @ alone > 0.9999


def test_the_end_of_a_long_report_counts(backbone):
    opening = "the scan was taken in the usual way, and compared with the one from last year. " * 5
    vectors = backbone.encode_texts([opening + "a red bicycle by a wall", opening + "two dogs swimming in a lake"])
    assert vectors[0] @ vectors[1] < 0.99


@pytest.mark.long
@pytest.mark.parametrize("outlier_count", [0, 8])
def test_each_fault_gets_its_reason_even_where_all_pictures_are_alike(backbone, tmp_path, outlier_count):
    rows = read_manifest(write_manifest(tmp_path, belt_pairs(64, seed=1) + yard_pairs(outlier_count, seed=1)))
    fit_model(Job(rows[:64], rows[64:], tmp_path / "model", cache=tmp_path.parent / "encodings.db"), backbone)
    scorer = load_scorer(load_settings(model=tmp_path / "model"))
    assert load_model(tmp_path / "model", backbone.hardware, backbone).backbone is backbone  # As in a swap.
    smeared = [(scenes.smeared(Image.open(io.BytesIO(image))), text) for image, text in belt_pairs(4, seed=2)]
    rng = np.random.default_rng(2)
    swapped = [(image, scenes.belt_pair(rng, unlike=text)[1]) for image, text in belt_pairs(4, seed=2)]
    found = scores_of(scorer, smeared + yard_pairs(4, seed=2) + swapped)
    assert [scores.reason for scores in found] == 4 * ["noisy"] + 4 * ["new_domain"] + 4 * ["misaligned"]
    assert min(scores.score for scores in found) > np.quantile(scorer.reference_scores, 0.95)

    ((image, text),) = belt_pairs(1, seed=3)
    picture, top_right = Image.open(io.BytesIO(image)), (scenes.SIDE // 2, 0, scenes.SIDE, scenes.SIDE // 3)
    picture.paste(picture.filter(ImageFilter.GaussianBlur(6)).crop(top_right), top_right)
    (scores,) = scores_of(scorer, [(saved_as(picture, "JPEG", quality=92), text)])
    heat = scorer.find_damage(scorer.decode(saved_as(picture, "JPEG", quality=92)))
    assert heat[:4, 8:].mean() > 0 > heat[6:].mean()
    assert list(scores.region.model_dump().values()) == pytest.approx([1 / 2, 0, 1, 1 / 3], abs=0.15)


def test_a_downloaded_revision_loads_without_the_network(backbone, monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket.socket, "send", refuse)  # For a connection that the download left open.
    monkeypatch.setattr(socket.socket, "sendall", refuse)
    assert torch.equal(Backbone(DEFAULT_BACKBONE, backbone.hardware, backbone.revision).probe()[1], backbone.probe()[1])
    assert attempts == []


def test_a_pinned_revision_in_bfloat16_passes_the_probe_of_float32(backbone):
    reduced = Backbone(DEFAULT_BACKBONE, choose_hardware("cpu", "bfloat16"), backbone.revision)
    assert len(backbone.revision) == 40
    for vector, expected in zip(reduced.probe(), backbone.probe(), strict=True):
        assert not torch.equal(vector, expected)
        assert vector[0] @ expected[0] > 0.999


@pytest.mark.long
def test_the_console_shows_where_the_damage_is_and_follows_a_change_of_cause(backbone, line, browser, tmp_path):
    def send(name, own, other):
        count = len(line.read("verdicts"))
        for number, pairs in enumerate(zip(own, other, strict=True)):
            for source, pair in zip(("left", "right"), pairs, strict=True):
                line.pairs(f"{name}-{source}-{number}", [pair], source)
            time.sleep(1)  # A view is learned, and its incidents fire, by the seconds as well as the frames.
        line.verdicts(count + 2 * len(own))

    def with_notes_of(pairs, others):
        return [(image, text) for (image, _), (_, text) in zip(pairs, others, strict=False)]

    rows = read_manifest(write_manifest(tmp_path, belt_pairs(64, seed=1)))
    fit_model(Job(rows, [], tmp_path / "model", cache=tmp_path.parent / "encodings.db"), backbone)
    line.model = tmp_path / "model"
    daemon = line.start(threads=2, precision="auto")
    left, right = belt_pairs(49, seed=20), belt_pairs(49, seed=21)
    with watched_page(browser, daemon) as page:
        picture, top_right = Image.open(io.BytesIO(left[0][0])), (scenes.SIDE // 2, 0, scenes.SIDE, scenes.SIDE // 3)
        picture.paste(picture.filter(ImageFilter.GaussianBlur(6)).crop(top_right), top_right)
        line.pairs("smeared", [(saved_as(picture, "JPEG", quality=92), left[0][1])], "smeared")
        line.verdicts(1)
        page.goto("/record?id=smeared-0")
        heat = np.asarray(Image.open(io.BytesIO(page.get_by_alt_text("Its heat map").screenshot())), float)
        redness, side = heat[..., 0] - heat[..., 1], len(heat)
        assert redness[: side // 4, -side // 3 :].mean() > 20 > 4 * redness[side // 2 :].mean()

        send("usual", belt_pairs(50, seed=22), belt_pairs(50, seed=23))
        send("swapped", with_notes_of(left[:30], right), with_notes_of(right[:30], left))
        shows(page, "/source?name=left", "left's notes fit right", ".firing .cause")
        send("mended", left[30:36], right[30:36])
        send("late", with_notes_of(left[1:], left), right[1:])
        shows(page, "/source?name=left", "notes run one record behind", ".firing .cause")


@pytest.mark.long
def test_a_new_part_that_is_labelled_in_the_console_passes_after_a_retrain(backbone, line, browser, command, tmp_path):
    rng, registry = np.random.default_rng(3), Registry(tmp_path / "models")
    usual, springs = (
        [scenes.station_pair(rng, 0, is_new=new) for _ in range(n)] for new, n in ((False, 96), (True, 36))
    )
    manifest = write_manifest(tmp_path, usual[:80], source=["cam"] * 80, time=range(80))
    assert command("wood-trainer", "fit", manifest, "--out", tmp_path / "model").status == 0
    assert command("wood-trainer", "promote", tmp_path / "model", "--registry", registry.root).status == 0
    line.model = registry.root
    daemon = line.start(threads=2)

    def flagged(name, pairs):
        count, ids = len(line.read("verdicts")), line.pairs(name, pairs)
        return sum(line.verdicts(count + len(ids))[each]["status"] == "ood" for each in ids)

    assert flagged("usual", usual[80:]) <= 2
    assert (count := flagged("new", springs[:24])) >= 22
    with watched_page(browser, daemon) as page:
        line.producer.send(f"{line.prefix}.frames", usual[0][0], b"bare", [("source", b"cam"), ("note", b"optional")])
        line.verdicts(41)
        shows(page, "/record?id=bare", "Latest normal examples")
        assert (page.locator("progress").count(), "similarity" in page.locator("main").inner_text()) == (0, False)

        page.goto("/review?name=cam")
        assert page.locator(".choice", has_text="spring").count() == count
        page.get_by_role("button", name="Choose all").click()
        page.get_by_role("button", name="Normal").click()
        page.locator("form.review:not([aria-busy])").wait_for()
        assert command("wood-trainer", "retrain", "--registry", registry.root, *line.flags).status == 0
        shows(page, "/models", f"Serving {registry.current()}")
    assert flagged("same", springs[:24]) <= 2
    assert flagged("others", springs[24:]) <= 2
