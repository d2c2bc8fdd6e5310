"""Cameras with no model, whose false alarms are accepted by a command, a label or a button."""

import io
import json

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from browser import loaded_pictures, press, shows, watched_page
from harness import Line, Site, eventually
from samples import saved_as
from staging import cameras
from wood_monitor.model.registry import Registry


@pytest.fixture
def line(stack, prefix):
    line = Line(stack, prefix, model=None)
    yield line
    line.close()


@pytest.fixture
def site(line):
    return Site(line, cameras(1))


def paged_by_a_lorry(site):
    """Return the incident's id, and the ids of its frames."""
    first = site.judge(50, a="normal")["a"]
    assert {(each["status"], each["model_version"]) for each in first} == {("ok", "none")}
    assert (first[0]["checked"], first[-1]["checked"]) == ([], ["picture"])
    frames = [each["id"] for each in site.judge(12, a="lorry")["a"]]
    return site.incidents("firing", 1)["a"][0], frames


def statuses(site, look):
    return {each["status"] for each in site.judge(12, a=look)["a"]}


def problems(monitor):
    return json.loads(monitor("status", "--json").out or "{}").get("problems", [])


def alerts(site, count):
    return [(each["state"], each["accepted"]) for each in site.line.read("alerts", count)]


def test_an_accepted_scene_outlasts_a_restart_an_empty_redis_and_a_first_model(site, client, monitor, model_folder):
    daemon = site.line.start()
    incident, _ = paged_by_a_lorry(site)
    eventually(lambda: incident[:8] in monitor("status").out)
    assert "has not been accepted" in monitor("accept", incident, "--undo").err
    assert "knows no incident" in monitor("accept", "no-such-id").err
    assert "normal too" in monitor("accept", incident[:8], "--why", "deliveries").err
    assert alerts(site, 2) == [("firing", False), ("resolved", True)]
    assert statuses(site, "lorry") == {"ok"}

    daemon.kill()
    client.flushall()
    site.line.model = model_folder
    site.line.start(notes=False)
    assert [statuses(site, look) for look in ("lorry", "normal", "lorry", "defocused")] == [{"ok"}] * 3 + [{"ood"}]
    site.judge(12, a="normal")
    eventually(lambda: monitor("accept", incident, "--undo").status == 0)
    assert statuses(site, "lorry") == {"ood"}
    assert alerts(site, 5)[2:] == [("firing", False), ("resolved", False), ("firing", False)]


def test_a_label_has_the_same_effect_and_the_other_commands_need_no_model(site, monitor, tmp_path):
    site.line.start()
    _, frames = paged_by_a_lorry(site)
    explained = json.loads(monitor("explain", frames[0], "--out", tmp_path / "why.png", "--json").out)
    assert explained["summary"] == "Something large stands in front of the camera."
    (tallies,) = (each["settings"] for each in json.loads(monitor("budget", "--json").out)["sources"].values())
    assert tallies["current"] == {"incidents": 1, "flagged": 12}
    assert monitor("label", *frames, "ok").status == 0
    assert alerts(site, 2) == [("firing", False), ("resolved", True)]
    assert statuses(site, "lorry") == {"ok"}
    assert monitor("label", *frames, "none").status == 0
    eventually(lambda: site.judge(1, a="lorry")["a"][0]["status"] == "ood")


def test_a_labelled_deep_frame_is_accepted_at_the_brightness_that_the_daemon_gave_it(site, monitor):
    def deep(look):
        image, note = shoot(look)
        return saved_as(Image.fromarray(np.asarray(Image.open(io.BytesIO(image)).convert("L"), "u2") * 4), "PNG"), note

    shoot, site.cameras["a"].shoot = site.cameras["a"].shoot, deep
    site.line.start(pixel_range="[0, 1800]")  # As with a model's range, `label` is not told of it.
    _, frames = paged_by_a_lorry(site)
    assert monitor("label", *frames, "ok").status == 0
    assert alerts(site, 2) == [("firing", False), ("resolved", True)]
    assert statuses(site, "lorry") == {"ok"}


def test_notes_that_no_model_can_judge_are_a_visible_problem(site, monitor):
    site.line.start(notes=True, stall_timeout_s=20)
    assert {each["status"] for each in site.judge(5, a="normal")["a"]} == {"ok"}
    eventually(lambda: [each["kind"] for each in problems(monitor)] == ["notes"])


def test_the_console_accepts_an_incident_takes_that_back_and_shows_the_mask(site, browser):
    daemon = site.line.start(sources=json.dumps({"a": {"mask": [[0.75, 0, 1, 0.1]]}}))
    paged_by_a_lorry(site)
    with watched_page(browser, daemon) as page:
        shows(page, "/source?name=a", "This is normal too")
        assert all(loaded_pictures(page, "#state"))
        picture, mask = (page.locator(f"#state {part}").bounding_box() for part in ("img", "rect"))
        assert (mask["x"] - picture["x"], mask["height"]) == pytest.approx(
            (0.75 * picture["width"], 0.1 * picture["height"]), abs=1
        )
        press(page, "This is normal too…")
        page.get_by_label("Why").fill("<b>deliveries</b>")
        press(page, "Accept")
        shows(page, "/source?name=a", "accepted", ".incidents .tag")
        assert "<b>deliveries</b>" in page.locator(".decisions").inner_text()
        assert statuses(site, "lorry") == {"ok"}
        press(page, "Undo…")
        press(page, "Take back")
        assert statuses(site, "lorry") == {"ood"}
        shows(page, "/models", "Only the pictures are checked")
        shows(page, f"/record?id={site.judge(1, a='lorry')['a'][0]['id']}", "Latest normal examples")


def test_an_incident_lasts_until_its_repair_and_a_retired_cameras_is_only_closed(site, browser):
    daemon = site.line.start()
    paged_by_a_lorry(site)
    site.judge(30, a="normal")
    site.judge(12, a="defocused")
    with watched_page(browser, daemon) as page:
        shows(page, "/incidents", "Out of focus", ".firing")
        assert "for 12 s." in page.locator(".resolved").inner_text()
        page.goto("/source?name=a")
        press(page, "Retire…")
        page.get_by_label("Why").fill("  ")
        assert not page.get_by_label("Why").evaluate("field => field.checkValidity()")
        page.get_by_label("Why").fill("taken down")
        press(page, "Retire")
        shows(page, "/incidents", "Out of focus closed")
        assert page.goto("/decide?name=a&action=retire").status == 200
        assert "taken down" in page.locator(".decisions").inner_text()


def test_the_first_retrain_shows_while_it_runs(line, browser, tmp_path):
    (registry := Registry(tmp_path / "models")).create()
    with watched_page(browser, line.start(data=tmp_path).wait_until_ready()) as page:
        with FileLock(registry.retraining_lock):
            shows(page, "/models", "One is running now. None has ended yet.")
        shows(page, "/models", "Retraining None has run.")


def test_each_of_six_incidents_has_its_card_and_a_slow_picture_is_asked_for_again(line, browser):
    site, daemon = Site(line, cameras(6)), line.start()
    site.judge(50, **dict.fromkeys(site.cameras, "normal"))
    site.judge(12, **dict.fromkeys(site.cameras, "defocused"))
    site.incidents("firing", 6)
    with watched_page(browser, daemon) as page:
        shows(page, "/", " ".join(["Out of focus"] * 6), ".incidents .incident")
        assert page.locator(".wall .incident").all_inner_texts() == ["Out of focus"] * 6
        page.route("**/picture?*", lambda route: route.fulfill(status=503), times=4)
        page.reload()
        page.wait_for_function("() => [...document.images].some(each => each.tries)")
        eventually(lambda: all(loaded_pictures(page, "main")), timeout_s=12)  # Before the page reloads itself.
