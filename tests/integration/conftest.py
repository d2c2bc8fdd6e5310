import json
import uuid
from contextlib import ExitStack, closing

import pytest

from browser import chromium
from harness import Line, Site
from inboxes import Chat
from samples import belt_pairs, verdicts_of
from staging import cameras
from wood_monitor.local.servers import local_stack
from wood_monitor.redis_client import connect
from wood_monitor.settings import load_settings


@pytest.fixture(scope="session")
def stack():
    with local_stack() as servers:
        yield servers


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def line_on(request, prefix):
    """Makes a line on any servers."""
    with ExitStack() as lines:

        def make(servers, **options):
            model = request.getfixturevalue("model_folder")
            return lines.enter_context(closing(Line(servers, prefix, model, **options)))

        yield make


@pytest.fixture
def line(stack, line_on):
    return line_on(stack)


@pytest.fixture
def site(line, camera_model):
    """The fixed cameras a to d on the line, under a model that knows the views of a and b."""
    line.model = camera_model
    return Site(line, cameras(4))


@pytest.fixture
def client(stack):
    with connect(load_settings(redis=stack.redis_url)) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def chat():
    with closing(Chat()) as chat:
        yield chat


@pytest.fixture
def monitor(line, command):
    """Runs a command against the line's servers."""
    return lambda *arguments: command("wood-monitor", *arguments, "--redis", line.stack.redis_url, *line.flags)


@pytest.fixture
def fleet(monitor):
    """Gives what `status --json` says, with the sources by name."""

    def read():
        status = json.loads(monitor("status", "--json").out)
        return status | {"sources": {each["source"]: each for each in status["sources"]}}

    return read


@pytest.fixture(scope="session")
def calm_pairs(scorer):
    """Twelve, of which none scores high by chance, so that they become normal examples."""
    pairs = belt_pairs(24, seed=5)
    return [pair for _, pair in sorted(zip((each.score for each in verdicts_of(scorer, pairs)), pairs, strict=True))][
        :12
    ]
