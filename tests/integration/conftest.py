import uuid
from contextlib import closing

import pytest

from harness import Line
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


@pytest.fixture
def line(stack, prefix, model_folder):
    with closing(Line(stack, prefix, model_folder)) as line:
        yield line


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
