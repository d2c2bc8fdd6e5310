"""A planned change raises every score by 4, where a fault raises them by 3.3 more."""

import uuid

import numpy as np
import pytest

from scores import NOW, delivered, observed
from wood_monitor.alerts.rebaselines import Rebaselines
from wood_monitor.messages import Rebaseline
from wood_monitor.settings import load_settings


@pytest.fixture
def stream():
    rng = np.random.default_rng(0)

    def run(states, mean, count):
        """Return the alerts' states, and the threshold at the end."""
        for _ in range(count // 50):
            states.record(uuid.uuid4().hex, {"cam": observed(rng.normal(mean, 1, 50).tolist())}, NOW)
        return [alert.state for alert in delivered(states)], states.thresholds(["cam"])["cam"].value

    return run


@pytest.fixture
def rebaselined(new_states, stream, client, prefix):
    states = new_states()
    assert stream(states, 4, 200)[0] == ["firing"]
    Rebaselines(client, load_settings(prefix=prefix)).request(Rebaseline(source="cam", at=NOW))
    assert stream(states, 4, 50) == (["resolved"], pytest.approx(5.645, abs=0.7))
    return states


def test_the_changed_source_stays_quiet_and_a_later_fault_fires(rebaselined, stream):
    assert stream(rebaselined, 4, 3000) == ([], pytest.approx(5.645, abs=0.25))
    assert stream(rebaselined, 7.3, 100)[0] == ["firing"]


def test_the_baseline_belongs_to_its_model_and_the_next_one_is_never_blind(rebaselined, new_states, stream):
    assert stream(new_states(model="next"), 3.3, 100) == (["firing"], pytest.approx(1.645, abs=0.01))
