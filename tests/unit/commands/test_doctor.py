import pytest

from wood_monitor.commands.doctor import _check_settings
from wood_monitor.settings import load_settings


@pytest.mark.parametrize(
    ("path", "warnings"), [("/api/v2/alerts", 1), ("/am/api/v2/alerts/?key=hunter2", 1), ("/api/v2/alerts/hook", 0)]
)
def test_doctor_warns_of_a_webhook_that_leads_to_alertmanagers_api(path, warnings):
    findings = list(_check_settings(load_settings(webhook_url=f"http://127.0.0.1{path}")))
    assert ["alertmanager_url" in finding.remedy for finding in findings] == [True] * warnings
    assert "hunter2" not in str(findings)
