import subprocess
import sys
import uuid
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

import first_release
from browser import chromium
from harness import Line
from samples import belt_pairs, scores_of, write_manifest, yard_pairs
from scores import EXACT_QUANTILES
from wood_monitor.local.servers import local_stack
from wood_monitor.redis_client import connect
from wood_monitor.settings import load_settings
from wood_monitor.sources.rules import ModelFacts
from wood_monitor.sources.store import SourceStates


@pytest.fixture(scope="session")
def stack():
    with local_stack() as servers:
        yield servers


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def release(tmp_path_factory, small_backbone):
    """The first release's code, from the repository's history, and a model that it has fitted."""
    folder = tmp_path_factory.mktemp("release")
    environment = first_release.check_out(folder)
    pairs, outliers = write_manifest(folder / "p", belt_pairs(200, 1)), write_manifest(folder / "o", yard_pairs(16, 1))
    fit = ["fit", pairs, "--outliers", outliers, "--backbone", small_backbone, "--out", folder / "model"]
    subprocess.run([sys.executable, "-m", "wood_trainer", *fit], env=environment, check=True)
    return SimpleNamespace(code=folder / "monitor", model=folder / "model")


@pytest.fixture
def line_on(request, prefix):
    """Makes a line on any servers."""
    with ExitStack() as lines:

        def make(servers, **options):
            if not request.config.getoption("--against-release"):
                return lines.enter_context(
                    closing(Line(servers, prefix, request.getfixturevalue("model_folder"), **options))
                )
            release = request.getfixturevalue("release")
            line = lines.enter_context(closing(Line(servers, prefix, release.model, **options)))
            line.code = release.code
            return line

        yield make


@pytest.fixture
def line(stack, line_on):
    return line_on(stack)


@pytest.fixture
def client(stack):
    with connect(load_settings(redis=stack.redis_url)) as client:
        yield client


@pytest.fixture
def new_states(client, prefix):
    def build(rate=0.05, model="m", seeds=None):
        settings = load_settings(prefix=prefix, false_alarm_rate=rate)
        return SourceStates(client, settings, ModelFacts.of(model, EXACT_QUANTILES, seeds, settings))

    return build


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def monitor(line, command):
    """Runs a command against the line's servers."""
    return lambda *arguments: command("wood-monitor", *arguments, "--redis", line.stack.redis_url, *line.flags)


@pytest.fixture(scope="session")
def calm_pairs(scorer):
    """Twelve, of which none scores high by chance, so that they become normal examples."""
    pairs = belt_pairs(24, seed=5)
    return [pair for _, pair in sorted(zip((each.score for each in scores_of(scorer, pairs)), pairs, strict=True))][:12]
