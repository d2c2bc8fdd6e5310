"""deploy/, checked by its own tools and against our commands, settings and metrics. No container is run."""

import json
import re
import shlex
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import typer
import yaml
from prometheus_client import REGISTRY

from deploy_tools import provide_tools
from harness import eventually
from samples import belt_pairs
from wood_monitor import cli as monitor_cli
from wood_monitor import metrics  # noqa: F401, it fills the registry.
from wood_monitor.local.children import free_port
from wood_monitor.settings import load_settings, unknown_variables
from wood_trainer import cli as trainer_cli

DEPLOY = Path(__file__).parents[2] / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
# For each alert, series that fire it by the fifth day. Each has a sample a minute.
TROUBLES = {
    "WoodIncident": {'wood_alerts_total{state="firing"}': "3x5997 5x3"},
    "WoodDown": {"wood_model_info": "1x5985 stale"},
    "WoodFallingBehind": {"wood_unread_frames": "0+10x6000"},
    "WoodKafkaFailing": {"wood_kafka_timeouts_total": "0+1x6000"},
    "WoodRedisFailing": {"wood_redis_failures_total": "0+1x6000"},
    "WoodModelNotLoading": {"wood_model_behind": "1x6000"},
    "WoodRetrainFailed": {'wood_retrain_timestamp_seconds{outcome="failed"}': "359000x6000"},
    "WoodChallengerRefused": {'wood_retrain_timestamp_seconds{outcome="refused"}': "359000x6000"},
    "WoodRetrainStopped": {'wood_retrain_timestamp_seconds{outcome="promoted"}': "60x6000"},
}
CALM = {
    'wood_alerts_total{state="firing"}': "3x5997 4x3",
    'wood_silenced_alerts_total{state="firing"}': "0x5997 1x3",
    "wood_model_info": "1x6000",
    "wood_unread_frames": "50x6000",
    "wood_verdicts_total": "0+60x6000",
    **dict.fromkeys(["wood_recoveries_total", "wood_kafka_timeouts_total", "wood_redis_failures_total"], "1x6000"),
    "wood_model_behind": "0x6000",
    'wood_retrain_timestamp_seconds{outcome="promoted"}': "350000x6000",
    'wood_retrain_timestamp_seconds{outcome="failed"}': "30x6000",
    'wood_retrain_timestamp_seconds{outcome="refused"}': "0x6000",
}


@pytest.fixture(scope="module")
def tools():
    return provide_tools()


@pytest.fixture
def tool(tools):
    def run(name, *arguments):
        result = subprocess.run([tools[name], *arguments], capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


def parse(words):
    """As the command itself would, without running it."""
    program, name, *options = words
    app = {"wood-monitor": monitor_cli.app, "wood-trainer": trainer_cli.app}[Path(program).name]
    return typer.main.get_command(app).commands[name].make_context(name, options).params


def settings_from(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert unknown_variables() == []
    return load_settings()


def test_the_compose_services_fit_together(tool, monkeypatch):
    services = yaml.safe_load(tool("docker-compose", "-f", DEPLOY / "compose.yaml", "config"))["services"]
    monitor, retrain = (parse(services[name]["command"]) for name in ("monitor", "retrain"))
    assert str(monitor["model"]) == str(retrain["root"])
    settings = settings_from(services["monitor"]["environment"], monkeypatch)
    assert f"://{settings.kafka}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    (scraped,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert scraped["dns_sd_configs"] == [{"names": ["monitor"], "type": "A", "port": monitor["http_port"]}]
    mounted = re.findall(r"\./([\w/.]+):/", (DEPLOY / "compose.yaml").read_text())
    assert [(DEPLOY / name).exists() for name in mounted] == [True] * 4


def test_the_image_copies_what_exists_and_runs_as_a_user(monkeypatch):
    last_stage = (text := (DEPLOY / "Dockerfile").read_text()).rpartition("\nFROM")[2]
    copied = {name for names in re.findall(r"^COPY (?!--)(.*) \S+$", text, re.MULTILINE) for name in names.split()}
    assert copied == set(re.findall(r"!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text()))
    assert all((DEPLOY.parent / name).exists() for name in copied)
    assert int(re.search(r"^USER (\d+)", last_stage, re.MULTILINE)[1]) > 0
    assert f"EXPOSE {parse(json.loads(last_stage.partition('CMD')[2]))['http_port']}\n" in last_stage
    assert settings_from(dict(re.findall(r"ENV (WOOD_\w+)=(.*)", last_stage)), monkeypatch).http_host == "0.0.0.0"


def test_the_kubernetes_objects_fit_together(tool, monkeypatch):
    objects = {each["kind"]: each for each in yaml.safe_load_all(tool("kubectl", "kustomize", DEPLOY / "kubernetes"))}
    (monitor,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    (retrain,) = objects["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert parse(monitor["command"])["http_port"] == monitor["ports"][0]["containerPort"]
    assert str(parse(monitor["command"])["model"]) == str(parse(retrain["args"])["root"])
    variables = objects["ConfigMap"]["data"] | {each["name"]: "pod-1" for each in monitor["env"]}
    settings, trigger = (
        settings_from(variables, monkeypatch),
        objects["ScaledObject"]["spec"]["triggers"][0]["metadata"],
    )
    watched = trigger["bootstrapServers"], trigger["consumerGroup"], trigger["topic"]
    assert watched == (settings.kafka, settings.group, settings.topics["frames"])
    assert objects["ScaledObject"]["spec"]["maxReplicaCount"] <= settings.new_topic_partitions
    statuses = [subprocess.call([*retrain["command"], "sh", "-c", f"exit {status}"]) for status in (0, 1, 3, 4)]
    assert statuses == [0, 1, 0, 0]


def test_the_systemd_units_verify_and_name_real_commands(tool, tmp_path, monkeypatch):
    for unit in (*DEPLOY.glob("*.service"), *DEPLOY.glob("*.timer")):
        text = unit.read_text().replace("/opt/wood-monitor/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
        for command in re.findall(r"ExecStart=(.*)", text):
            assert str(parse(shlex.split(command))["config"]) == "/etc/wood-monitor.yaml"
        settings_from(dict(re.findall(r"Environment=(WOOD_\w+)=%(\w)", text)), monkeypatch)
    assert "wood-" not in tool("systemd-analyze", "verify", *tmp_path.iterdir())


def test_every_metric_that_is_named_exists_and_the_manual_lists_them_all():
    endings = {"counter": ["_total"], "histogram": ["", "_sum", "_count"], "gauge": [""]}
    ours = [family for family in REGISTRY.collect() if family.name.startswith("wood_") and "created" not in family.name]
    used = (DEPLOY / "prometheus/alerts.yml").read_text() + json.dumps(PANELS)
    assert set(re.findall(r"wood_\w+", used)) <= {each.name + end for each in ours for end in endings[each.type]}
    listed = re.findall(r"^\| `(wood_\w+)", (DEPLOY.parent / "docs/operations.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(each.name + endings[each.type][0] for each in ours)


def test_each_rule_fires_for_its_own_trouble_alone(tool, tmp_path):
    def case(series, firing):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "6000m"}
        inputs = [{"series": name, "values": values} for name, values in (CALM | series).items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query | {"exp_samples": samples}]}

    tool("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    rules = DEPLOY / "prometheus/alerts.yml"
    assert set(re.findall(r"alert: (\w+)", rules.read_text())) == set(TROUBLES)
    cases = [case({}, []), *(case(series, [name]) for name, series in TROUBLES.items())]
    suite = {"rule_files": [str(rules)], "evaluation_interval": "5m", "tests": cases}
    (tmp_path / "suite.yml").write_text(yaml.dump(suite))
    tool("promtool", "test", "rules", tmp_path / "suite.yml")


def test_a_real_prometheus_fills_every_panel_and_sees_the_first_incident(
    line, tools, registry, command, other_model_folder, tmp_path
):
    def answers(query):
        address = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        prometheus.check_running()
        try:
            with urllib.request.urlopen(address, timeout=5) as response:
                return json.load(response)["data"]["result"]
        except OSError:
            return []

    command("wood-trainer", "promote", other_model_folder, "--registry", registry.root, "--shadow")
    registry.add_report("promoted", b"{}")
    line.model, port = registry.root, free_port()
    daemon = line.start(alert_limit=2, fixed_view="auto")
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(DEPLOY / "prometheus/alerts.yml")],
        "scrape_configs": [{"job_name": "wood-monitor", "static_configs": [{"targets": [f"127.0.0.1:{daemon.port}"]}]}],
    }
    (tmp_path / "config.yml").write_text(yaml.dump(config))
    flags = f"--config.file={tmp_path}/config.yml", f"--storage.tsdb.path={tmp_path}/data"
    prometheus = line.stack.children.start(
        "Prometheus", [tools["prometheus"], *flags, f"--web.listen-address=127.0.0.1:{port}"]
    )
    try:
        eventually(lambda: answers('wood_model_info{role="shadow"}'))
        line.pairs("frozen", belt_pairs(1, seed=0) * 60)
        eventually(lambda: answers('ALERTS{alertname="WoodIncident", alertstate="firing"}'))
        queries = [target["expr"].replace("$__rate_interval", "1m") for panel in PANELS for target in panel["targets"]]
        eventually(lambda: all(map(answers, queries)))
        for path in re.findall(r"path: (/\w+)", (DEPLOY / "kubernetes/monitor.yaml").read_text()):
            assert daemon.get(path)[0] == 200
    finally:
        line.stack.children.stop(prometheus)
