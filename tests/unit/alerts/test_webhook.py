"""The words in which the webhook tells of an alert."""

from datetime import UTC, datetime

import pytest

from wood_monitor.alerts.webhook import notification
from wood_monitor.messages import Alert
from wood_monitor.settings import load_settings

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("reason", "frames", "summary"),
    [
        ("noisy", 60, "cam: noisy, 60 of 60 frames flagged"),
        ("unpaired", 60, "cam: unpaired, 60 of 60 frames had no report"),
        ("frozen", 60, "cam: frozen, 60 of 60 frames repeated the picture"),
        ("lost", 1200, "cam: lost, 1,200 frames"),
        ("silent", 0, "cam: silent"),
    ],
)
def test_the_summary_says_what_the_counts_mean(reason, frames, summary):
    alert = Alert(
        incident_id="1",
        state="firing",
        source="cam",
        reason=reason,
        frames=frames,
        flagged=frames,
        reasons={reason: frames},
        example_ids=[],
        started_at=NOON,
        fired_at=NOON,
        model_version="v",
    )
    assert notification(alert, load_settings())["commonAnnotations"]["summary"] == summary
