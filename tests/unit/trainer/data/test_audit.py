import io
import json

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors

from samples import belt_pairs, saved_as, write_manifest
from wood_monitor.data.manifest import Row
from wood_trainer.data.audit import audit
from wood_trainer.data.lookalikes import earlier_lookalikes

PAIRS = belt_pairs(40, seed=6)


def test_sound_pairs_pass_though_their_pictures_are_much_alike(command, tmp_path):
    assert command("wood-trainer", "check", write_manifest(tmp_path, PAIRS))[:2] == (0, "")


def test_each_problem_is_found_at_its_line(command, tmp_path):
    def saved_again(number):
        return saved_as(Image.open(io.BytesIO(PAIRS[number][0])).resize((256, 256)), "JPEG", quality=70)

    extras = [
        (b"junk", "gear", ""),
        (PAIRS[0][0], PAIRS[0][1].upper(), "g0"),
        (PAIRS[1][0], "a second note, which is fine", "g1"),
        (PAIRS[2][0], "another note", "elsewhere"),
        (saved_again(3), "a copy in its own group, which is fine", "g3"),
        (saved_again(4), "a copy in another", "elsewhere"),
        (saved_again(5), "a copy in none", ""),
        (PAIRS[6][0], " -- ", "g6"),
    ]
    groups = [f"g{number}" for number in range(40)] + [group for *_, group in extras]
    manifest = write_manifest(tmp_path, PAIRS + [extra[:2] for extra in extras], group=groups)
    result = command("wood-trainer", "check", manifest, "--json")
    assert {problem["place"]: problem["kind"] for problem in json.loads(result.out)["problems"]} == {
        "line 41": "unreadable",
        "line 42": "duplicate",
        "line 44": "leak",
        "line 46": "leak",
        "line 47": "near_duplicate",
        "line 48": "uninformative_text",
    }
    assert (result.status, result.err.splitlines()[-1]) == (1, "6 of 48 pairs have a problem")


def test_a_text_that_most_images_have_is_uninformative(command, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    manifest = write_manifest(tmp_path, [(image, "No findings.") for image, _ in PAIRS[:20]] + PAIRS[20:])
    assert "line 1: its text comes with 50% of the images" in command("wood-trainer", "check", manifest).out


def test_the_lookalikes_are_those_that_comparing_every_two_finds():
    rng, thumbnails = np.random.default_rng(0), []
    for copies in [1, 2, 3, 6, 7, 12] * 6:
        picture = rng.integers(40, 200, (24, 24, 3))
        for _ in range(copies):
            thumbnails.append(picture + rng.normal(0, rng.uniform(0.3, 2), picture.shape).round())
            thumbnails[-1][:4, :4, 0] += rng.choice([0, 0, 0, 9, 14])  # A small part that moved.
    thumbnails = rng.permutation(thumbnails).astype(np.uint8)
    values, expected = thumbnails.reshape(len(thumbnails), -1).astype(int), []
    for index, own in enumerate(values):
        gaps = np.abs(values - own)
        nearest = np.square(gaps).sum(1).argsort(kind="stable")[1:6]
        if alike := [n for n in nearest if n < index and gaps[n].mean() < 2 and gaps[n].max() < 12]:
            expected.append((index, alike))
    assert len(expected) > 50
    assert earlier_lookalikes(thumbnails) == expected


def test_pictures_with_few_copies_are_not_compared_with_all_the_others(monkeypatch):
    monkeypatch.delattr(NearestNeighbors, "fit")
    images = [image for image, _ in PAIRS] + [saved_as(Image.open(io.BytesIO(PAIRS[3][0])), "PNG")]
    problems = audit([Row(f"line {n}", "", image, f"note {n}") for n, image in enumerate(images)])
    assert [(each.place, each.detail) for each in problems] == [
        ("line 40", "its image looks the same as that of line 3")
    ]
