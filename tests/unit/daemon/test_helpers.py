"""When a replica adds a process by itself."""

from types import SimpleNamespace

import pytest
import torch

from wood_monitor.daemon import capacity, helpers
from wood_monitor.daemon.helpers import OVERLOADED_S, Helpers, HelperStatus
from wood_monitor.settings import load_settings

GB = 2**30


@pytest.fixture
def started(monkeypatch):
    """The helpers, none of which is a real process."""
    found = []

    def start(*_):
        found.append(SimpleNamespace(process=SimpleNamespace(is_alive=lambda: True), listen=list, report=None))
        return found[-1]

    monkeypatch.setattr(helpers, "_Helper", start)
    return found


def test_auto_adds_one_process_for_each_lasting_overload_while_there_is_room(started):
    first = SimpleNamespace(is_overloaded=False)
    own = Helpers(None, load_settings(), lambda: first.is_overloaded, has_room=lambda processes: processes <= 3)

    def count_at(periods):
        own._tend(periods * OVERLOADED_S)
        return len(started)

    assert count_at(0) == 0
    first.is_overloaded = True
    assert (count_at(0.9), count_at(1)) == (0, 1)
    assert count_at(5) == 1  # The first helper is still loading its model.
    first.is_overloaded, started[0].report = False, HelperStatus(is_overloaded=True)
    assert (count_at(5.9), count_at(6)) == (1, 2)
    started[1].report = HelperStatus(is_healthy=False)
    assert (count_at(99), own.are_healthy()) == (2, False)


@pytest.mark.parametrize(
    ("device", "cores", "limit", "free_gpu_gb", "most"),
    [
        pytest.param("cpu", 64, "max", 80, 1, id="a CPU"),
        pytest.param("cuda", 64, "max", 80, 8, id="a large machine"),
        pytest.param("cuda", 6, "max", 80, 3, id="few cores"),
        pytest.param("cuda", 64, 11 * GB, 80, 2, id="a container's memory"),
        pytest.param("cuda", 64, "max", 8, 1, id="a small GPU"),
    ],
)
def test_the_scarcest_resource_limits_the_processes(monkeypatch, tmp_path, device, cores, limit, free_gpu_gb, most):
    (limit_file := tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(capacity, "MEMORY_LIMITS", [limit_file, tmp_path / "absent"])
    monkeypatch.setattr(capacity, "os", SimpleNamespace(sysconf={"SC_PAGE_SIZE": GB, "SC_PHYS_PAGES": 128}.get))
    monkeypatch.setattr(capacity.resource, "getrusage", lambda _: SimpleNamespace(ru_maxrss=3 * GB // 1024))
    monkeypatch.setattr(capacity.joblib, "cpu_count", lambda: cores)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 2 * GB)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gpu_gb * GB, 80 * GB))
    assert [count for count in range(2, 20) if capacity.has_room_for(count, torch.device(device))] == [
        *range(2, most + 1)
    ]
