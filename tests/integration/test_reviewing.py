"""Labels, in a real browser: many at once, remembered, withdrawn, and of use to a retraining."""

import json
import re
from contextlib import closing

import pytest

from browser import loaded_pictures, press, shows, watched_page
from harness import Line, eventually
from samples import thumbnails, yard_pairs
from wood_monitor.kafka.history import open_history
from wood_monitor.kafka.label_log import labels_in, read_decisions
from wood_monitor.messages import Verdict
from wood_monitor.settings import load_settings
from wood_trainer.retraining.labelled import read_labelled
from wood_trainer.retraining.traffic import collect

FOREIGN = thumbnails(yard_pairs(110, seed=5), 96)


@pytest.fixture(scope="module")
def line(stack, model_folder, calm_pairs, tmp_path_factory):
    with closing(Line(stack, "reviewing", model_folder)) as line:
        line.calm, line.files = calm_pairs, tmp_path_factory.mktemp("files")
        line.settings = load_settings(kafka=stack.kafka_address, prefix=line.prefix, image_roots=[str(line.files)])
        line.daemon = line.start(image_roots=line.files)
        line.pairs("calm", calm_pairs, "calm")
        line.pairs("foreign", FOREIGN, "yard")
        line.verdicts(122)
        line.read("alerts", 1)
        yield line


@pytest.fixture
def page(browser, line):
    with watched_page(browser, line.daemon) as page:
        yield page


def labels_of(line):
    with open_history(line.settings) as history:
        return {label.id: label for label in labels_in(read_decisions(history, line.settings)).values()}


def learned_from(line, folder):
    collect(line.settings, folder)
    return {row.id: (row.label, row.read_image(), row.text) for _, row in read_labelled(folder, 500)}


def saved(page, button=None):
    if button:
        page.get_by_role("button", name=button, exact=True).click()
    page.locator("form.review:not([aria-busy])").wait_for()


def test_every_flagged_record_can_be_reached_and_many_labelled_at_once(line, page):
    flagged = {each["id"] for each in line.read("verdicts") if each["source"] == "yard" and each["status"] == "ood"}
    shows(page, "/review?name=yard", f"0 of {len(flagged)} are labelled")
    page.goto("/")
    with page.expect_navigation():  # The keys do nothing until the page's script has loaded.
        page.get_by_role("link", name="Review its flagged records").click()
    first = page.locator(".choice bdi").all_inner_texts()
    for key in (
        "ArrowRight",
        "Shift+ArrowRight",
        "ArrowRight",
        "ArrowRight",
        "Space",
        "f",
        "n",
    ):  # It goes on to the next.
        page.keyboard.press(key)
    saved(page)
    expected = {first[0]: "ood", first[1]: "ood", first[3]: "ood", first[4]: "ok"}
    assert {name: label.label for name, label in labels_of(line).items()} == expected
    assert page.locator(".choice .label").all_inner_texts() == ["faulty", "faulty", "faulty", "normal"]

    line.pairs("later", FOREIGN[:3], "yard")
    line.verdicts(125)
    page.get_by_role("link", name="Next").click()
    second = page.locator(".choice bdi").all_inner_texts()
    assert (len(flagged) > 100, sorted(first + second)) == (True, sorted(flagged))
    page.get_by_role("button", name="Choose all").click()
    page.get_by_label("Why").fill("a new fence")
    saved(page, "Normal")
    assert {name for name, label in labels_of(line).items() if label.why == "a new fence"} == set(second)
    shows(page, "/source?name=yard", f"Labelled {len(second)} records as normal a new fence", ".decisions")


def test_keys_that_are_pressed_while_a_label_is_saving_reach_their_own_records(line, page):
    held = []
    page.route("**/labels?*", lambda route: route.continue_() if held else held.append(route))
    page.goto("/review?name=yard")
    page.get_by_role("button", name="Normal").click()
    assert page.get_by_role("alert").inner_text() == "Choose some pictures first."
    names = page.locator(".choice bdi").all_inner_texts()
    page.locator(".choice input").nth(20).focus()
    for key in ("n", "ArrowRight", "f"):
        page.keyboard.press(key)
    page.wait_for_timeout(300)
    held[0].continue_()
    saved(page)
    labels = labels_of(line)
    assert [name in labels and labels[name].label for name in names[20:23]] == ["ok", False, "ood"]


def test_a_held_key_labels_one_record_and_no_key_runs_on_into_the_pages_last(line, page):
    page.goto("/review?name=yard")
    names, before = page.locator(".choice bdi").all_inner_texts(), labels_of(line)
    page.locator(".choice input").nth(40).focus()
    for _ in range(5):
        page.keyboard.down("n")
    page.keyboard.up("n")
    page.locator(".choice input").last.focus()
    for key in ("n", "ArrowRight", "f"):
        page.keyboard.press(key)
    saved(page)
    fresh = {name: each.label for name, each in labels_of(line).items() if name not in before}
    assert fresh == {names[40]: "ok", names[-1]: "ok"}


def test_review_shows_each_records_note_and_cause(line, page):
    page.goto("/review?name=yard")
    card = page.locator(".choice", has_text="foreign-109")
    verdict = Verdict(**next(each for each in line.read("verdicts") if each["id"] == "foreign-109"))
    assert (card.locator("q").inner_text(), card.locator("strong").inner_text()) == (FOREIGN[109][1], verdict.title)
    assert verdict.title in (
        "Unfamiliar part",
        "Unfamiliar picture",
        "Note does not fit",
        "Picture degraded",
        "Unknown note",
    )


def test_an_incident_about_notes_never_quotes_a_right_one(line, page):
    images, texts = zip(*line.calm, strict=True)
    wrong = [(image, text) for image in images for text in texts if (image, text) not in line.calm]
    line.pairs("mixed", wrong, "bench")
    card = page.locator(".incidents li", has_text="bench")
    eventually(lambda: page.goto("/incidents?name=bench") and card.locator("q").count())

    line.pairs("mended", [line.calm[0]], "bench")
    eventually(lambda: page.goto("/source?name=bench") and "mended-0" in page.locator("figure").first.inner_html())
    shown = re.search(r"mixed-(\d+)", card.locator("figure").last.inner_html())
    assert shown, "the incident shows the right pair"
    assert card.locator("q").inner_text() == wrong[int(shown[1])][1]


def test_a_label_is_shown_corrected_and_withdrawn(line, page, monitor, tmp_path):
    eventually(lambda: page.goto("/record?id=calm-0") and page.locator(".gallery a").count())
    example = page.locator(".gallery a").first.get_attribute("href")
    page.goto(example)
    name = page.locator("h1 bdi").inner_text()
    press(page, "Normal")
    press(page, "Faulty")
    page.go_back()
    page.get_by_text("Labelled as faulty").wait_for()
    assert learned_from(line, tmp_path)[name][0] == "ood"
    page.goto("/record?id=calm-0")
    assert example not in [each.get_attribute("href") for each in page.locator(".gallery a").all()]

    page.goto(example)
    press(page, "Withdraw")
    assert (page.get_by_role("status").count(), name in learned_from(line, tmp_path)) == (0, False)
    assert "has no label, so nothing" in monitor("label", name, "none").err
    assert monitor("label", name, "ok").status == 0
    assert learned_from(line, tmp_path)[name][0] == "ok"
    assert monitor("label", name, "none", "--why", "unsure").status == 0
    assert f"label withdrawn {name}  unsure" in monitor("tail", "--only", "labels", "--no-follow").out


def test_an_overwritten_file_is_neither_shown_nor_learned_as_the_frame_that_was_judged(line, page, tmp_path):
    count, file = len(line.read("verdicts")), line.files / "latest.jpg"
    for number, (image, text) in enumerate(FOREIGN[:2]):
        file.write_bytes(image)
        line.frame(f"uri-{number}", json.dumps({"image_uri": str(file), "text": text}).encode(), "by-uri")
        line.read("verdicts", count + number + 1)
    shows(page, "/review?name=by-uri", "0 of 2")
    assert loaded_pictures(page, ".gallery") == [True, False]
    page.get_by_role("button", name="Choose all").click()
    saved(page, "Faulty")
    assert page.locator(".choice .label").all_inner_texts() == ["faulty", "faulty, pair not kept"]
    file.write_bytes(line.calm[0][0])
    shows(page, "/record?id=uri-0", "There is no picture: the file at its image_uri has changed")
    learned = learned_from(line, tmp_path)
    assert (learned["uri-1"], "uri-0" in learned) == (("ood", *FOREIGN[1]), False)


def test_a_labelled_pair_outlasts_retention_and_a_late_label_says_that_it_came_too_late(line, page, monitor, tmp_path):
    assert monitor("label", "calm-10", "ok").err == "Labelled 1 as ok\n"
    line.expire("frames")
    page.goto("/record?id=calm-10")
    press(page, "Faulty")
    assert "the next retrain will use it" in page.get_by_role("status").inner_text()
    assert (page.locator("blockquote").inner_text(), loaded_pictures(page, ".record")) == (
        line.calm[10][1],
        [True, True],
    )
    assert learned_from(line, tmp_path)["calm-10"] == ("ood", *line.calm[10])

    page.goto("/record?id=later-0")
    press(page, "Faulty")
    assert "could not be kept (Kafka no longer holds the frame)" in page.get_by_role("status").inner_text()
    assert "later-1: Its pair could not be kept" in monitor("label", "later-1", "ok").err
