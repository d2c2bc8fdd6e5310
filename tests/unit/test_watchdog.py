import subprocess
import sys

HANGS = """
import time
from wood_monitor.daemon.watchdog import Watchdog

watchdog = Watchdog(timeout_s=2)
watchdog.start()
for _ in range(25):
    time.sleep(0.1)
    watchdog.note_progress()
print("outlived its timeout, healthy:", watchdog.is_healthy(), flush=True)
while watchdog.is_healthy():
    time.sleep(0.01)
print("unhealthy", flush=True)
time.sleep(60)
"""


def test_a_process_that_stops_making_progress_turns_unhealthy_and_then_exits():
    result = subprocess.run([sys.executable, "-c", HANGS], capture_output=True, text=True)
    assert result.stdout.splitlines()[:2] == ["outlived its timeout, healthy: True", "unhealthy"]
    assert result.returncode == 3
