"""What whoever is on call sees and decides, in a real browser: outages, states, and decisions about a source."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import requests

from browser import loaded_pictures, press, shows, watched_page
from filming import station_pairs
from harness import eventually
from wood_monitor.kafka.history import open_history
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.settings import load_settings
from wood_trainer.retraining.report import Report
from wood_trainer.retraining.traffic import collect


@contextmanager
def hung(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def reloads_to(page, condition):
    """By the page's own reloading, with its clock run on."""

    def after_a_while():
        with page.expect_event("requestfinished", lambda request: request.resource_type == "fetch"):
            page.clock.run_for(15_000)
        page.wait_for_timeout(200)
        return condition()

    eventually(after_a_while)


def status_of(monitor, source):
    return next(each for each in json.loads(monitor("status", "--json").out)["sources"] if each["source"] == source)


def test_no_page_looks_well_while_a_server_hangs_and_reloading_goes_on(line, camera_model, browser):
    line.model = camera_model
    daemon = line.start(stall_timeout_s=90).wait_until_ready()
    line.pairs("calm", station_pairs(3, 0, seed=1), "a", partition=0)
    with watched_page(browser, daemon) as page:
        page.clock.install()
        shows(page, "/", "ok", ".wall .tag")
        page.get_by_label("Source name").fill("half a na")
        with hung(line.stack.redis):
            reloads_to(page, lambda: "Redis failed" in page.locator("#stale").inner_text())
        reloads_to(page, page.locator("#stale").is_hidden)

        with hung(line.stack.kafka), ThreadPoolExecutor(60) as threads:
            thumbnail = f"{daemon.address}/picture?id=calm-0&partition=0&offset=0"
            pictures = [threads.submit(requests.get, thumbnail) for _ in range(60)]
            assert "Labels and rebaselines may be missing" in requests.get(f"{daemon.address}/source?name=a").text
            assert {each.result().status_code for each in pictures} == {503}
            reloads_to(page, lambda: "Frames are going unjudged" in page.locator("#health").inner_text())
            assert page.locator(".wall .tag").all_inner_texts() == ["unknown"]
            assert page.title().startswith("Not judging")
        assert page.get_by_label("Source name").input_value() == "half a na"

        daemon.kill()
        page.clock.run_for(30_000)
        page.get_by_text("The monitor does not answer").wait_for()


def test_an_incident_shows_before_and_now_recovers_and_ends_when_its_source_is_retired(
    line, camera_model, browser, monitor
):
    def send(name, pairs, first_s, step_s):
        for number, pair in enumerate(pairs):
            line.pairs(f"{name}-{number}", [pair], "a", timestamp_ms=round(1000 * (start + first_s + step_s * number)))

    line.model = camera_model
    daemon, start = line.start().wait_until_ready(), time.time() - 12
    send("calm", station_pairs(12, 0, seed=1), 0, 0.1)
    with watched_page(browser, daemon) as page:
        shows(page, "/", "ok", ".wall .tag")
        line.verdicts(12)
        send("foreign", station_pairs(10, 1, seed=2), 2, 1)
        (firing,) = line.read("alerts", 1)
        line.verdicts(22)
        eventually(lambda: page.goto("/") and loaded_pictures(page, ".pair") == [True, True])
        before, now = (each.get_attribute("src") for each in page.locator(".pair img").all())
        assert ("id=calm-" in before, "id=foreign-" in now) == (True, True)
        send("mended", station_pairs(12, 0, seed=3), 12, 0.1)
        shows(page, "/", "recovering", ".incidents .tag")
        assert "It is recovering" in monitor("status").out

        page.goto("/source?name=a")
        press(page, "Retire…")
        line.verdicts(34)
        page.get_by_label("Why").fill("the line was closed")
        press(page, "Retire")
        assert "Retired\tthe line was closed" in page.locator(".decisions").inner_text()
        assert [(each["incident_id"], each["state"]) for each in line.read("alerts", 2)[1:]] == [
            (firing["incident_id"], "resolved")
        ]
        shows(page, "/incidents", "During", ".resolved")
        assert page.locator(".pair img").first.get_attribute("src") == before
        shows(page, "/", "Sources (0)")


def test_a_silent_source_is_retired_for_good_by_the_command(line, calm_pairs, monitor, client):
    line.start(silent_after_s=2)
    line.pairs("last", calm_pairs[:2], "gone")
    line.read("alerts", 1)
    assert monitor("retire", "gone", "--why", "sold").err == "Retired gone. Incidents resolved: 1.\n"
    assert [each["state"] for each in line.read("alerts", 2)] == ["firing", "resolved"]
    assert client.keys(f"{line.prefix}:*:gone") == [f"{line.prefix}:v1:journal:gone".encode()]
    assert "knows no source called gone" in monitor("retire", "gone").err
    line.pairs("other", calm_pairs[:2], "other")
    assert [each["source"] for each in line.read("alerts", 3)] == ["gone", "gone", "other"]


def test_a_rebaselined_camera_says_that_it_is_learning_and_can_be_taken_back(
    line, browser, monitor, camera_model, tmp_path
):
    def send(name, pairs):
        count = len(line.read("verdicts"))
        line.pairs(name, pairs, "a")
        return line.read("verdicts", count + len(pairs))[-1]

    line.model = camera_model
    daemon = line.start().wait_until_ready()
    send("usual", station_pairs(3, 0, seed=1))
    with watched_page(browser, daemon) as page:
        shows(page, "/source?name=a", "a ok", "h1")
        press(page, "Rebaseline…")
        page.get_by_label("Why").fill("by mistake")
        press(page, "Rebaseline")
        assert (status_of(monitor, "a")["state"], status_of(monitor, "a")["rebaseline_pending"]) == ("learning", True)
        send("again", station_pairs(12, 0, seed=2))
        shows(page, "/", "For now only a covered, dark or dazzled lens would show", ".wall")
        assert send("turned", station_pairs(10, 1, seed=3))["status"] == "ok"
        shows(page, "/source?name=a", "Its view changed while it was learning")
        assert "learning" in monitor("status").out
        assert monitor("rebaseline", "a").status == 0
        send("once-more", station_pairs(2, 1, seed=5))

        press(page, "Undo the rebaseline…")
        press(page, "Undo")
        verdict = send("still-turned", station_pairs(2, 1, seed=4))
        assert (verdict["view"], verdict["status"]) == ("ready", "ood")
        page.goto(f"/record?id={verdict['id']}")
        assert all("id=usual-" in each.get_attribute("href") for each in page.locator(".gallery a").all())
    assert "no rebaseline in the last day" in monitor("rebaseline", "a", "--undo").err
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
    with open_history(settings) as history:
        assert [bool(each.undone_at) for each in read_decisions(history, settings)] == [True, True]
    assert collect(settings, tmp_path).left_out["during an incident"] >= 24


def test_a_double_click_decides_once_and_a_silence_is_not_replaced_unasked(line, calm_pairs, browser, monitor):
    def twice(path, **form):
        with ThreadPoolExecutor(2) as threads:
            answers = threads.map(lambda _: requests.post(f"{daemon.address}/{path}?name=cam", form), range(2))
            return [answer.status_code for answer in answers]

    daemon = line.start().wait_until_ready()
    line.pairs("calm", calm_pairs)
    with watched_page(browser, daemon) as page:
        shows(page, "/decide?name=cam&action=silence", "Silence cam?")
        assert monitor("silence", "cam", "--for", "7d", "--why", "first").status == 0
        page.get_by_label("Why").fill("second")
        press(page, "Silence")
        assert "Nothing was changed. It is already silenced until" in page.get_by_role("status").inner_text()
        assert status_of(monitor, "cam")["silence"]["why"] == "first"
        press(page, "Replace the silence")
        assert "UTC (second)" in monitor("silence", "cam", "--for", "1h").err

        assert twice("silence", hours=0) + twice("rebaseline", why="once") == [200] * 4
        shows(page, "/source?name=cam", "Rebaselined once", ".decisions")
        assert (page.get_by_text("Rebaselined").count(), page.get_by_text("Ended the silence").count()) == (1, 1)


def test_the_models_are_shown_and_normal_examples_outlast_a_swap(
    line, calm_pairs, browser, registry, other_model_folder, command
):
    line.model = registry.root
    daemon = line.start().wait_until_ready()
    line.pairs("calm", calm_pairs)
    refused = Report(started_at=datetime.now(UTC), outcome="refused", reason="it catches <b>fewer</b>")
    registry.add_report("refused", refused.model_dump_json().encode())
    with watched_page(browser, daemon) as page:
        eventually(lambda: page.goto("/record?id=calm-0") and page.locator(".gallery a").count())
        assert (
            command(
                "wood-trainer", "promote", other_model_folder, "--registry", registry.root, "--why", "lighter"
            ).status
            == 0
        )
        shows(page, "/models", f"Serving {registry.current()}")
        assert "refused\tit catches <b>fewer</b>" in page.locator("main").inner_text()
        assert "lighter" in page.locator(".decisions").last.inner_text()
        page.goto("/record?id=calm-0")
        assert set(loaded_pictures(page, ".gallery")) == {True}


def test_a_decision_that_has_to_wait_says_so_and_is_carried_out_later(line, calm_pairs, monitor):
    daemon = line.start().wait_until_ready()
    line.pairs("first", calm_pairs[:2])
    eventually(lambda: daemon.get("/source?name=cam")[0] == 200)
    line.frame("waiting", calm_pairs[2][0])
    eventually(lambda: "wood_waiting_frames 1" in daemon.get("/metrics")[1])
    assert "Your decision was queued" in requests.post(f"{daemon.address}/rebaseline?name=cam").text
    line.report("waiting", calm_pairs[2][1])
    eventually(lambda: status_of(monitor, "cam")["rebaseline_pending"])
