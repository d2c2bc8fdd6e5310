import re
from pathlib import Path

import pytest

import settings_page
from wood_monitor.commands.budget import trials_of
from wood_monitor.errors import WoodError
from wood_monitor.settings import Settings, load_settings, unknown_variables

ROOT = Path(__file__).parents[2]
OAUTH = "kafka_security_protocol: sasl_ssl\nkafka_sasl_mechanism: oauthbearer\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "settings.yaml"


def test_flags_beat_variables_and_variables_beat_the_file(file, monkeypatch):
    file.write_text("prefix: file\nbatch_size: 3\nalert_limit: 7\n")
    monkeypatch.setenv("WOOD_PREFIX", "variable")
    monkeypatch.setenv("WOOD_BATCH_SIZE", "5")
    settings = load_settings(file, prefix="flag", kafka=None)
    assert (settings.prefix, settings.batch_size, settings.alert_limit) == ("flag", 5, 7)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(file, encoding):
    file.write_bytes("prefix: line4\r\nlog_level: DEBUG\r\n".encode(encoding))
    assert (load_settings(file).prefix, load_settings(file).log_level) == ("line4", "debug")


def test_a_source_gets_its_globs_in_order_and_then_its_own_name(file):
    file.write_text(
        "view_alert_s: 9\n"
        "sources:\n"
        "  dock-1: {alert_limit: 1}\n"
        "  'dock-*': {alert_limit: 2, notes: false}\n"
        "  '*-3': {alert_limit: 3}\n"
    )
    found = [load_settings(file).of(source) for source in ("dock-1", "dock-2", "dock-3", "gate")]
    assert [(each.alert_limit, each.notes) for each in found] == [(1, False), (2, False), (3, False), (50, True)]
    assert {each.view_alert_s for each in found} == {9}


@pytest.mark.parametrize("name", ["7", "007", "1.10", "no", "12:30"])
def test_a_sources_name_is_text_whatever_yaml_would_make_of_it(file, name):
    file.write_text(f"sources:\n  {name}:\n    notes: false\n")
    assert load_settings(file).of(name).notes is False


def test_a_value_that_budget_tries_holds_for_every_source():
    settings = load_settings(sources={"gate": {"view_alert_s": 60, "notes": False}})
    tried = [each.of("gate") for each in trials_of(settings, ["view_alert_s=120"]).values()]
    assert [(each.view_alert_s, each.notes) for each in tried] == [(60, False), (120, False)]


def test_topics_follow_the_prefix_unless_named():
    settings = load_settings(prefix="a", alerts_topic="a.verdicts")
    names = ["frames", "reports", "verdicts", "verdicts", "dead-letters", "observations", "state"]
    assert list(settings.topics.values()) == [f"a.{name}" for name in names]
    assert settings.group == "a-monitor"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("batch_sise: 3", "batch_sise: no such setting"),
        ("sources: {gate: {batch_size: 3}}", "sources: gate: batch_size: should be one of notes"),
        ("sources: {gate: {view_alert_frames: 0}}", "sources: gate: view_alert_frames: .*greater than"),
        ("sources: {gate: {view_ignore: [dark]}}", "sources: gate: view_ignore.0: .*too_dark"),
        ("view_ignore: other_view", "ignore `moved`"),
        ("sources: [gate]", "sources: .*dictionary"),
        ("ignore_patterns: ['lot (']", "ignore_patterns.*regular expression"),
        ("batch_size: 0", "batch_size: .*greater than or equal to 1"),
        ("false_alarm_rate: 5%", "false_alarm_rate: .*number"),
        ("join_window_s: .nan", "join_window_s: .*finite"),
        ("kafka: localhost", "kafka: should be HOST:PORT"),
        ("kafka: localhost:99999", "kafka: should be HOST:PORT"),
        ("verdicts_topic: wood.frames", "must differ from every other topic"),
        ("webhook_url: example.org/hunter2", "webhook_url: should be an http"),
        ("alertmanager_url: http://a:9093, b:9093/hunter2", "alertmanager_url: should be an http"),
        ("alertmanager_url: ['http://me:[hunter2]@a']", "alertmanager_url: should be an http"),
        ("image_roots: [frames]", "image_roots.0: should be an absolute path or s3://"),
        ("kafka_security_protocol: SASL_SSL", "needs kafka_username and kafka_password"),
        ("kafka_username: me\nkafka_password: hunter2", "need kafka_security_protocol sasl_ssl"),
        ("kafka_sasl_mechanism: OAUTHBEARER", "oauthbearer needs kafka_security_protocol sasl_ssl or sasl_plaintext"),
        ("kafka_oauth_client_secret: hunter2", "kafka_oauth_client_secret needs kafka_sasl_mechanism oauthbearer"),
        (f"{OAUTH}kafka_oauth_client_secret: hunter2", "needs kafka_oauth_token_url, kafka_oauth_client_id and"),
        (f"{OAUTH}kafka_password: hunter2", "oauthbearer takes no kafka_username or kafka_password"),
        (f"{OAUTH}kafka_oauth_token_file: t\nkafka_oauth_scope: s", "kafka_oauth_scope has no use with"),
        ("kafka_oauth_token_url: hunter2", "kafka_oauth_token_url: should be an http"),
        ("kafka_oauth_extensions: logicalCluster", "kafka_oauth_extensions.logicalCluster: .*NAME=VALUE"),
        ("kafka_oauth_extensions: {auth: hunter2}", "not `auth`"),
        ("kafka_security_protocol: sasl_plaintext\nkafka_sasl_mechanism: aws_msk_iam", "protocol sasl_ssl$"),
        ("kafka_ca_file: ca.pem", "need kafka_security_protocol ssl"),
        ("- a list", "name: value"),
        ("prefix: a\nredis: redis://:hunter2@host: 1", "not YAML, line 2"),
    ],
)
def test_a_bad_setting_is_named_on_one_line_without_its_value(file, content, message):
    file.write_text(content)
    with pytest.raises(WoodError, match=message) as error:
        load_settings(file)
    assert "\n" not in str(error.value)
    assert "hunter2" not in str(error.value)


def test_a_variable_lists_image_roots_with_commas(monkeypatch):
    monkeypatch.setenv("WOOD_IMAGE_ROOTS", "/frames, s3://bucket/line 1")
    assert load_settings().image_roots == ("/frames", "s3://bucket/line 1")


def test_a_misspelt_variable_is_noticed(monkeypatch):
    monkeypatch.setenv("WOOD_BATCH_SISE", "3")
    assert unknown_variables() == ["WOOD_BATCH_SISE"]


def test_the_example_file_holds_the_defaults():
    assert load_settings(ROOT / "config/default.yaml") == load_settings()


@pytest.mark.parametrize(("name", "prefix"), [("inspection", "line-4"), ("radiology", "radiology")])
def test_each_other_example_loads(name, prefix):
    assert load_settings(ROOT / f"config/{name}.yaml").prefix == prefix


def test_the_manual_is_current_and_describes_every_setting():
    assert settings_page.PAGE.read_text() == settings_page.current_text(), "run `make docs`"
    listed = re.findall(r"^\| `(\w+)` \|.*\. \|$", settings_page.PAGE.read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(Settings.model_fields)


@pytest.mark.parametrize("clash", [{"labels_topic": "wood.alerts"}, {"verdicts_topic": "wood.labels"}])
def test_labels_never_share_a_topic(clash):
    settings = load_settings(**clash)
    with pytest.raises(WoodError, match="labels_topic is compacted"):
        assert settings.labels


@pytest.mark.parametrize(
    "slip",
    ["cameras: {a: {url:rtsp://u:SECRET@h/x}}", "cameras: {a: {url: rtsp://u:x,SECRET@h/x}}", "a:rtsp://u:SECRET@h: 1"],
)
def test_a_slip_that_turns_a_url_into_a_name_shows_no_password(tmp_path, slip):
    (tmp_path / "wood.yaml").write_text(slip)
    with pytest.raises(WoodError, match="<part of a URL>") as raised:
        load_settings(tmp_path / "wood.yaml")
    assert "SECRET" not in str(raised.value)
