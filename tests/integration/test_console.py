"""The console in a real browser, with `status` and `explain`, on two replicas and a stream with faults."""

import json
import re
import threading
from contextlib import closing
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from PIL import Image

from browser import NARROW, WIDE, loaded_pictures, press, shows, watched_page
from harness import Line, eventually
from samples import belt_pairs, yard_pairs
from wood_monitor.kafka.history import open_history
from wood_monitor.kafka.label_log import read_decisions
from wood_monitor.messages import TITLES
from wood_monitor.settings import load_settings

ODD_SOURCE = '<img src=x onerror="alert(1)">&a=b/../#?\x1b[2J'
ODD_ID = "</title><script>alert(1)</script> 100%+"
ODD_TEXT = "<b>bold</b> {{ 7 * 7 }} &amp; größe"
TOKEN = "a token with größe in it"
CALM = belt_pairs(40, seed=5)


@pytest.fixture(scope="module")
def line(stack, model_folder):
    with closing(Line(stack, "console", model_folder)) as line:
        line.open, line.guarded = line.start(), line.start(http_token=f"{TOKEN}\n")
        for daemon in (line.open, line.guarded):
            eventually(lambda own=daemon: 0 < len([{"partitions": []}, *own.events("ready")][-1]["partitions"]) < 3)
        line.pairs("calm", CALM, "calm")
        line.pairs("foreign", [(image, ODD_TEXT) for image, _ in yard_pairs(80, seed=5)], ODD_SOURCE)
        line.verdicts(120)
        line.pairs(ODD_ID, [(yard_pairs(1, seed=6)[0][0], ODD_TEXT)], ODD_SOURCE)
        line.pairs("again", CALM[-1:], "calm")
        line.frame("junk", b"no picture", "calm")
        line.report("junk", "a gear")
        line.verdicts(123)
        line.read("alerts", 1)
        yield line


@pytest.fixture
def page(browser, line):
    with watched_page(browser, line.open) as page:
        yield page


def decisions_of(line):
    settings = load_settings(kafka=line.stack.kafka_address, prefix=line.prefix)
    with open_history(settings) as history:
        return read_decisions(history, settings)


def sources_of(monitor):
    return {each["source"]: each for each in json.loads(monitor("status", "--json").out)["sources"]}


def test_status_counts_the_verdicts_of_both_replicas(line, monitor):
    calm = [each for each in line.read("verdicts") if each["source"] == "calm" and each["score"] is not None]
    sources = sources_of(monitor)
    assert [(name, each["state"]) for name, each in sources.items()] == [(ODD_SOURCE, "incident"), ("calm", "ok")]
    assert sources["calm"]["flag_rate"] == sum(each["status"] == "ood" for each in calm) / 41
    assert sources["calm"]["threshold"] == pytest.approx(calm[-1]["threshold"], abs=0.01)
    assert "\x1b" not in (table := monitor("status").out)
    assert "Open incidents" in table
    reason = line.read("alerts")[0]["reason"]
    eventually(lambda: f'wood_open_incidents{{reason="{reason}"}} 1.0' in line.guarded.get("/metrics")[1])


def test_an_incident_leads_to_its_records_and_users_text_stays_text(line, page):
    page.goto("/")
    assert page.locator(".wall a bdi").all_inner_texts() == [ODD_SOURCE.replace("\x1b", "\\x1b"), "calm"]
    page.locator(".examples a").first.click()
    assert page.locator("h1 bdi").inner_text() == line.read("alerts")[0]["example_ids"][0]
    assert page.locator("blockquote").inner_text() == ODD_TEXT
    shares = [float(bar.get_attribute("value")) for bar in page.locator("progress").all()]
    assert (len(shares), sum(shares)) == (3, pytest.approx(1))
    page.locator("h1 + p a").click()
    page.locator(".gallery a").first.click()
    assert page.title() == f"{ODD_ID}-0 · wood-monitor"
    assert page.locator(".record img").evaluate_all("all => all.map(each => each.naturalWidth > 0)") == [True, True]


def test_a_tile_says_its_cause_in_plain_words_and_a_normal_record_shows_no_fault(line, page, monitor):
    page.goto("/")
    title = page.locator(".wall .firing .incident").inner_text()
    assert (title in TITLES.values(), sources_of(monitor)[ODD_SOURCE]["causes"]) == (True, [title])
    assert page.locator(".incidents .incident").inner_text() == title
    normal = next(each for each in line.read("verdicts") if each["status"] == "ok")
    page.goto(f"/record?id={normal['id']}")
    assert (page.locator("h1 .tag").inner_text(), page.locator("progress").count()) == ("Normal", 0)


def test_times_are_in_the_readers_zone_and_a_reload_keeps_the_focus(line, browser):
    with browser.new_context(base_url=line.open.address, timezone_id="Asia/Kolkata") as context:
        (page := context.new_page()).clock.install()
        page.goto("/source?name=calm")
        page.get_by_role("button", name="Retire…").focus()
        page.evaluate("document.querySelector('#state h1').append('old')")
        page.clock.fast_forward(20_000)
        page.locator("#state h1", has_not_text="old").wait_for()
        assert page.evaluate("document.activeElement.value") == "retire"
        moment = datetime.fromisoformat((time := page.locator("footer time")).get_attribute("datetime"))
        assert time.inner_text() == f"{moment + timedelta(hours=5.5):%F %T} GMT+5:30"


@pytest.mark.parametrize("viewport", [WIDE, NARROW], ids=["wide", "narrow"])
def test_each_page_fits_the_screen_and_its_pictures_load(page, viewport):
    page.set_viewport_size(viewport)
    page.goto("/")
    odd_source = page.locator(".wall a").first.get_attribute("href")
    odd_pages = [odd_source.replace("source?", start) for start in ("review?", "decide?action=silence&", "source?")]
    for path in ("/", "/incidents", "/models", "/record?id=again-0", "/record?id=junk", *odd_pages):
        assert page.goto(path).status == 200
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    assert loaded_pictures(page, ".gallery") == [True] * 12


def test_a_record_shows_its_nearest_normal_example_in_the_console_and_in_explain(line, page, monitor, tmp_path):
    known = json.loads(explain(line, monitor, "again-0", tmp_path, "--json").out)["nearest"]
    line.pairs("copy", [CALM[int(known[-1]["id"].removeprefix("calm-"))]], "calm")
    line.verdicts(124)
    found = json.loads(explain(line, monitor, "copy-0", tmp_path, "--json").out)
    assert (found["nearest"][0]["id"], found["nearest"][0]["text"]) == (known[-1]["id"], found["text"])
    assert found["nearest"][0]["similarity"] == pytest.approx(1, abs=0.001)
    assert Image.open(found["picture"]).format == "PNG"
    page.goto("/record?id=copy-0")
    assert page.locator(".gallery bdi").all_inner_texts() == [each["text"] for each in found["nearest"]]


def explain(line, monitor, record_id, folder, *flags):
    return monitor("explain", record_id, "--model", line.model, "--out", folder / "why.png", *flags)


def test_explain_says_what_is_missing(line, monitor, tmp_path):
    result = explain(line, monitor, "junk", tmp_path)
    assert (result.status, "It was not scored" in result.out, "There is no picture" in result.err) == (0, True, True)
    assert explain(line, monitor, "nothing", tmp_path).err == "error: console.verdicts holds no verdict for nothing\n"
    assert list(tmp_path.iterdir()) == []


def test_the_buttons_label_silence_and_rebaseline(line, page, monitor):
    page.goto("/")
    page.get_by_label("Record id").fill(f"{ODD_ID}-0")
    page.get_by_role("button", name="Explain").click()
    page.get_by_label("Why").fill("größe")
    page.get_by_label("Why").press("Enter")
    page.get_by_role("button", name="Faulty").click()
    assert "Labelled as faulty" in page.get_by_role("status").inner_text()
    page.locator("h1 + p a").click()
    press(page, "Silence…")
    page.get_by_label("Why").fill(ODD_TEXT)
    press(page, "Silence")
    assert sources_of(monitor)[ODD_SOURCE]["silence"]["why"] == ODD_TEXT
    assert re.fullmatch(
        rf"It is silenced until .* UTC \({re.escape(ODD_TEXT)}\)\.", page.get_by_role("status").inner_text()
    )
    assert page.locator(".incidents .idle").all_inner_texts() == ["silenced"]
    press(page, "Change the silence…")
    assert page.get_by_label("Why").input_value() == ODD_TEXT
    page.keyboard.press("Backspace")  # The former reason is selected, so that a new one replaces it.
    with page.expect_navigation():
        page.get_by_label("Why").press("Enter")
    assert sources_of(monitor)[ODD_SOURCE]["silence"] is None
    press(page, "Rebaseline…")
    page.get_by_label("Why").fill("a new product")
    press(page, "Rebaseline")
    assert "rebaseline pending" in page.locator("h1").inner_text()
    label, rebaseline = decisions_of(line)
    assert (label.id, label.label, label.why) == (f"{ODD_ID}-0", "ood", "größe")
    assert (rebaseline.source, rebaseline.why) == (ODD_SOURCE, "a new product")
    assert page.locator(".decisions td:last-child").all_inner_texts() == ["a new product", "", ODD_TEXT, "größe"]
    line.pairs("changed", yard_pairs(1, seed=7), ODD_SOURCE)
    shows(page, "/incidents", "UTC, for ", ".resolved")
    assert sources_of(monitor)[ODD_SOURCE]["state"] == "learning"
    assert "It is learning its baseline" in sources_of(monitor)[ODD_SOURCE]["notes"][0]


def test_a_link_names_the_very_frame_where_an_id_is_used_again(line, page):
    for text, (image, _) in zip(("first", "second"), yard_pairs(2, seed=8), strict=True):
        count = len(line.read("verdicts"))
        line.report("same", text)
        line.frame("same", image, "reusing")
        line.read("verdicts", count + 1)
    eventually(lambda: page.goto("/source?name=reusing") and page.locator(".gallery a").count() == 2)
    page.locator(".gallery a").last.click()
    assert page.locator("blockquote").inner_text() == "first"


def test_an_incidents_example_is_its_own_sources_where_another_uses_the_same_id(line, page):
    example, count = line.read("alerts")[0]["example_ids"][0], len(line.read("verdicts"))
    page.goto("/incidents")
    address_at_any_time = re.sub("&before=[^&]*", "", page.locator(".examples a").first.get_attribute("href"))
    line.report(example, "another camera's note")
    line.frame(example, CALM[0][0], "reusing")
    line.read("verdicts", count + 1)
    page.goto(address_at_any_time)
    assert page.locator("blockquote").inner_text() == ODD_TEXT

    page.get_by_label("Record id").fill(f" {example} ")
    press(page, "Explain")
    assert page.locator(".gallery bdi").all_inner_texts() == ["reusing", ODD_SOURCE.replace("\x1b", "\\x1b")]
    assert page.locator(".gallery a").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    page.locator(".gallery a").first.click()
    assert page.locator("blockquote").inner_text() == "another camera's note"
    assert re.search(r"at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", page.locator("h1 + p").inner_text())


def test_sources_sort_as_people_count_and_keep_their_spelling(line, page):
    persian = "دوربین\u200cها"  # noqa: RUF001
    for source in ("camera-10", "Camera-2", persian):
        line.pairs(source, CALM[:1], source)
    eventually(lambda: page.goto("/?find=camera") and page.locator(".wall li").count() == 2)
    assert page.locator(".wall a bdi").all_inner_texts() == ["Camera-2", "camera-10"]
    assert (loaded_pictures(page, ".wall"), page.get_by_text("Last frame").count()) == ([True, True], 2)
    shows(page, "/", persian, ".wall")


def test_a_days_axis_has_dates_and_a_nested_error_page_its_style(page):
    page.goto("/source?name=calm&hours=24")
    assert re.fullmatch(r"\d\d \w{3} \d\d:\d\d", page.locator(".axis.x span").first.inner_text())
    assert page.goto("/no/such/page").status == 404
    assert page.locator("header").evaluate("header => getComputedStyle(header).display") == "flex"


def test_another_sites_form_changes_nothing(line, page, monitor):
    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            target = f"{line.open.address}/silence?name=calm"
            self.wfile.write(f'<form method=post action="{target}"><button name=hours value=2>Go</button>'.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        for host in ("localhost", "127.0.0.1"):
            page.goto(f"http://{host}:{site.server_port}/")
            page.get_by_role("button").click()
            assert "came from another site" in page.get_by_role("alert").inner_text()
        site.shutdown()
    old_browser = {"Origin": "http://localhost:1"}
    assert requests.post(f"{line.open.address}/silence?name=calm", {"hours": 2}, headers=old_browser).status_code == 403
    assert sources_of(monitor)["calm"]["silence"] is None


def test_a_token_guards_all_but_the_probes_and_metrics(line, browser):
    base = line.guarded.address
    assert {requests.get(base + path).status_code for path in ("/healthz", "/readyz", "/metrics")} == {200}
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic ?"}):
        pages = (
            "/",
            "/incidents",
            "/source?name=calm",
            "/record?id=calm-0",
            "/picture",
            "/review",
            "/models",
            "/decide",
        )
        answers = [requests.get(base + path, headers=headers) for path in pages]
        answers += [
            requests.post(base + path, headers=headers)
            for path in ("/label", "/labels", "/silence", "/rebaseline", "/undo", "/retire")
        ]
        assert {answer.status_code for answer in answers} == {401}
    assert requests.get(base, headers={"Authorization": f"Bearer {TOKEN}".encode()}).status_code == 200
    with browser.new_context(http_credentials={"username": "anyone", "password": TOKEN}) as context:
        assert "calm" in context.new_page().goto(base).text()


def test_without_a_token_it_answers_only_to_a_local_name(line):
    assert requests.get(line.open.address, headers={"Host": "localhost:9"}).status_code == 200
    assert requests.get(line.open.address, headers={"Host": "console.invalid"}).status_code == 403
    assert requests.get(line.open.address, headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 403


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/source?name=nobody", 404, "knows no source called nobody"),
        ("/source?name=calm&hours=99", 400, "hours: Input should be less"),
        ("/record?id=nothing", 404, "no recent verdict"),
        ("/record?id=calm-0&before=nan", 400, "before: "),
        ("/picture?id=calm-0&partition=0&offset=99999", 404, "no longer holds"),
        ("/picture?id=another&partition=0&offset=0", 404, "no longer holds"),
    ],
)
def test_a_mistake_gets_a_page_that_names_it(line, path, status, words):
    answer = requests.get(line.open.address + path)
    assert (answer.status_code, words in answer.text) == (status, True)
