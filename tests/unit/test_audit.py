import io
import json

from PIL import Image

from samples import belt_pairs, saved_as, write_manifest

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
