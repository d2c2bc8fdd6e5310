"""deploy/, checked by its own tools and against our commands, settings and metrics. No container is run."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import typer
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from prometheus_client import REGISTRY

from deploy_tools import provide_tools
from harness import eventually
from samples import belt_pairs
from wood_monitor import cli as monitor_cli
from wood_monitor import metrics  # noqa: F401, it fills the registry.
from wood_monitor.local.children import free_port
from wood_monitor.messages import PROBLEM_KINDS
from wood_monitor.settings import load_settings, unknown_variables
from wood_trainer import cli as trainer_cli

DEPLOY = Path(__file__).parents[2] / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
# For each alert, series that fire it by the fifth day. Each has a sample a minute.
TROUBLES = {
    "WoodIncident": {'wood_open_incidents{reason="noisy"}': "1x6000"},
    "WoodStalled": {'wood_problem{kind="stalled"}': "0x5999 1"},
    "WoodBehind": {'wood_problem{kind="behind"}': "0x5999 1"},
    "WoodProblem": {'wood_problem{kind="redis"}': "0x5999 1"},
    "WoodFramesLost": {"wood_lost_frames_total": "7x5990 9x9"},
    "WoodWebhookFailing": {'wood_webhook_posts_total{outcome="delivered"}': "9x6000"},
    "WoodWebhookRefused": {'wood_webhook_posts_total{outcome="refused"}': "1x5990 2x9"},
    "WoodDown": {"wood_model_info": "1x5800 stale"},
    "WoodFallingBehind": {"wood_unread_frames": "0+10x6000"},
    "WoodKafkaFailing": {"wood_kafka_timeouts_total": "0+1x6000"},
    "WoodRedisFailing": {"wood_redis_failures_total": "0+1x6000"},
    "WoodModelNotLoading": {"wood_model_behind": "1x6000"},
    "WoodRetrainFailed": {'wood_retrain_timestamp_seconds{outcome="failed"}': "359000x6000"},
    "WoodChallengerRefused": {'wood_retrain_timestamp_seconds{outcome="refused"}': "359000x6000"},
    "WoodRetrainStopped": {'wood_retrain_timestamp_seconds{outcome="promoted"}': "60x6000"},
}
CALM = {
    'wood_alerts_total{state="firing"}': "3x5999 4",
    'wood_silenced_alerts_total{state="firing"}': "0x5999 1",
    'wood_open_incidents{reason="silent"}': "1x6000",
    "wood_silenced_open_incidents": "1x6000",
    **{f'wood_problem{{kind="{kind}"}}': "0x6000" for kind in PROBLEM_KINDS},
    "wood_lost_frames_total": "7x6000",
    'wood_webhook_posts_total{outcome="failed"}': "0+1x6000",
    'wood_webhook_posts_total{outcome="delivered"}': "0+1x6000",
    'wood_webhook_posts_total{outcome="refused"}': "1x6000",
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


@pytest.fixture
def kubernetes(tool):
    """The objects, by kind. The Deployments that are off at first are under their names."""
    objects = yaml.safe_load_all(tool("kubectl", "kustomize", DEPLOY / "kubernetes"))
    return {
        each["metadata"]["name"] if each.get("spec", {}).get("replicas") == 0 else each["kind"]: each
        for each in objects
    }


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
    services = yaml.safe_load(tool("docker-compose", "-f", DEPLOY / "compose.yaml", "--profile", "cameras", "config"))[
        "services"
    ]
    monitor, retrain, capture = (parse(services[name]["command"]) for name in ("monitor", "retrain", "capture"))
    assert [each["target"] for each in services["capture"]["volumes"]] == [str(capture["config"])]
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


@pytest.mark.parametrize(("backend", "has_compiler"), [("cpu", False), ("cu132", True)])
def test_only_the_cuda_image_installs_a_compiler(backend, has_compiler):
    last_stage = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM")[2].replace("\\\n", "")
    (step,) = re.findall(r"^ARG TORCH_BACKEND.*^RUN (if [^\n]*)", last_stage, re.MULTILINE | re.DOTALL)
    only_printed = re.sub(r"\b(apt-get|rm) ", r"echo \1 ", step)
    printed = subprocess.check_output(["/bin/sh", "-c", only_printed], env={"TORCH_BACKEND": backend}, text=True)
    assert ({"gcc", "libc6-dev"} <= set(printed.split())) == has_compiler


def test_the_images_pins_satisfy_the_projects_ranges_with_any_build_of_torch():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    _, *lines = (DEPLOY / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []  # No address, no `+cpu`.
    pins, dockerfile = dict(line.split("==") for line in lines), (DEPLOY / "Dockerfile").read_text()
    assert [name for name in pins if re.match("nvidia|cuda|triton", name)] == []
    assert "--constraints constraints.txt" in dockerfile
    extras = [
        project["optional-dependencies"][name] for name in ",".join(re.findall(r"EXTRAS=(\S+)", dockerfile)).split(",")
    ]
    for wanted in map(Requirement, set(project["dependencies"]).union(*extras)):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin, f"{wanted} has no pin; run `make constraints`"
        assert pin in wanted.specifier, f"{wanted} is pinned to {pin}; run `make constraints`"


def test_every_pod_on_the_claim_runs_as_the_images_user(kubernetes):
    user = re.search(r"^USER (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1]
    for owner in (kubernetes["Deployment"], kubernetes["wood-setup"], kubernetes["CronJob"]["spec"]["jobTemplate"]):
        assert "{runAsUser}:{runAsGroup}".format(**owner["spec"]["template"]["spec"]["securityContext"]) == user


def test_keda_logs_in_with_the_monitors_own_credentials(kubernetes, monkeypatch):
    (trigger,), login = kubernetes["ScaledObject"]["spec"]["triggers"], kubernetes["TriggerAuthentication"]
    assert trigger["authenticationRef"]["name"] == login["metadata"]["name"]
    pod = kubernetes["Deployment"]["spec"]["template"]["spec"]
    (variables,) = (each["secretRef"]["name"] for each in pod["containers"][0]["envFrom"] if "secretRef" in each)
    (files,) = (each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each)
    references = login["spec"]["secretTargetRef"]
    assert {each["name"] for each in references} == {variables, files}
    given = {each["key"]: each["parameter"] for each in references if each["name"] == variables}
    settings = settings_from(given | {"WOOD_KAFKA_SECURITY_PROTOCOL": "sasl_ssl"}, monkeypatch)
    assert (settings.kafka_username, settings.kafka_password.get_secret_value()) == ("username", "password")


def test_the_kubernetes_objects_fit_together(kubernetes, monkeypatch):
    (monitor,) = kubernetes["Deployment"]["spec"]["template"]["spec"]["containers"]
    (retrain,) = kubernetes["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert parse(monitor["command"])["http_port"] == monitor["ports"][0]["containerPort"]
    assert str(parse(monitor["command"])["model"]) == str(parse(retrain["args"])["root"])
    (capture,) = kubernetes["wood-capture"]["spec"]["template"]["spec"]["containers"]
    assert (parse(capture["command"])["fast"], capture["envFrom"][0]) == (False, monitor["envFrom"][0])
    variables = kubernetes["ConfigMap"]["data"] | {each["name"]: "pod-1" for each in monitor["env"]}
    settings, trigger = (
        settings_from(variables, monkeypatch),
        kubernetes["ScaledObject"]["spec"]["triggers"][0]["metadata"],
    )
    watched = trigger["bootstrapServers"], trigger["consumerGroup"], trigger["topic"]
    assert watched == (settings.kafka, settings.group, settings.topics["frames"])
    assert kubernetes["ScaledObject"]["spec"]["maxReplicaCount"] <= settings.new_topic_partitions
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
    suite = {"rule_files": [str(rules)], "evaluation_interval": "2h", "tests": cases}
    (tmp_path / "suite.yml").write_text(yaml.dump(suite))
    tool("promtool", "test", "rules", tmp_path / "suite.yml")


def test_the_rules_keep_monitors_apart_and_last_as_long_as_the_trouble(tool, tmp_path):
    def case(alert, series, firing_at):
        """`firing_at` has the jobs for which it fires, by the minute."""
        query = f'count by (job) (ALERTS{{alertname="{alert}", alertstate="firing"}})'
        checks = [
            {
                "expr": query,
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": f'{{job="{job}"}}', "value": 1} for job in jobs],
            }
            for minute, jobs in firing_at.items()
        ]
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}

    incident = {
        'wood_open_incidents{job="a", reason="noisy"}': "0x9 1x59 0x20",
        'wood_silenced_open_incidents{job="a"}': "0x39 1x9 0x40",
        'wood_open_incidents{job="b", reason="noisy"}': "2x90",
        'wood_silenced_open_incidents{job="b"}': "2x90",
    }
    brief = {
        'wood_alerts_total{job="a", state="firing"}': "0x9 1x20",
        'wood_silenced_alerts_total{job="a", state="firing"}': "0x30",
    }
    replicas = {
        'wood_model_info{job="a", instance="1"}': "1x9 stale",
        'wood_model_info{job="a", instance="2"}': "1x29 stale _x49 1x20",
        'wood_model_info{job="b", instance="3"}': "1x100",
    }
    cases = [
        case("WoodIncident", incident, {5: [], 10: ["a"], 35: ["a"], 45: [], 60: ["a"], 75: []}),
        case("WoodIncident", brief, {10: ["a"], 15: []}),
        case("WoodDown", replicas, {25: [], 40: ["a"], 75: ["a"], 90: []}),
        case("WoodDown", {}, {10: [""]}),
        case("WoodFramesLost", {'wood_lost_frames_total{job="a"}': "_x10 5x90"}, {15: ["a"], 80: []}),
    ]
    suite = yaml.dump({"rule_files": [str(DEPLOY / "prometheus/alerts.yml")], "tests": cases})
    (tmp_path / "suite.yml").write_text(suite.replace('{job=""}', "{}"))
    tool("promtool", "test", "rules", tmp_path / "suite.yml")


def test_a_real_prometheus_fills_every_panel_and_sees_the_first_incident(
    line, tools, registry, command, monitor, other_model_folder, tmp_path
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
    daemon = line.start()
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
        line.pairs("frozen", belt_pairs(1, seed=0) * 60, "belt")
        eventually(lambda: answers('ALERTS{alertname="WoodIncident", alertstate="firing"}'))
        queries = [target["expr"].replace("$__rate_interval", "1m") for panel in PANELS for target in panel["targets"]]
        eventually(lambda: all(map(answers, queries)))
        for path in re.findall(r"path: (/\w+)", (DEPLOY / "kubernetes/monitor.yaml").read_text()):
            assert daemon.get(path)[0] == 200
        eventually(lambda: answers("sum(wood_open_incidents) > 0 and sum(wood_silenced_open_incidents) == 0"))
        assert monitor("silence", "belt", "--for", "1h").status == 0
        eventually(lambda: answers("sum(wood_silenced_open_incidents) == sum(wood_open_incidents) > 0"))
    finally:
        line.stack.children.stop(prometheus)
