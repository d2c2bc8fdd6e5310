"""Times the loop's work, and ends a process that has hung: a Kafka commit or a GPU call cannot be interrupted."""

import os
import sys
import threading
import time
import traceback
from pathlib import Path

import structlog

log = structlog.get_logger(__name__)

STOP_TIMEOUT_S = 25
HUNG_EXIT_STATUS = 3
HANGS = "a batch or a commit has not returned"


class Watchdog:
    """A thread that ends the process if the loop stands still for `timeout_s`, or a requested stop takes too long."""

    def __init__(self, timeout_s: float) -> None:
        self.stop_requested_at: float | None = None
        self._timeout_s = timeout_s
        self._last_progress = self._last_turn = time.monotonic()
        self._cause = HANGS

    def start(self) -> None:
        self.note_progress()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def note_progress(self) -> None:
        """Note that verdicts were committed, or that none is owed."""
        self._last_progress = self._last_turn = time.monotonic()
        self._cause = HANGS

    def note_stall(self, cause: str) -> None:
        """Note that the loop is turning, but that verdicts are owed and none comes."""
        self._last_turn, self._cause = time.monotonic(), cause

    def stall(self, longer_than_s: float) -> str | None:
        """What is wrong, if there has been no progress for that long."""
        if time.monotonic() - self._last_progress > longer_than_s:
            return f"No frame is being judged: {self._cause}"
        return None

    def request_stop(self) -> None:
        """Ask the loop to stop, and start the deadline for it. It takes no lock, so a signal handler may call it."""
        self.stop_requested_at = self.stop_requested_at or time.monotonic()

    def is_healthy(self) -> bool:
        """Whether there was progress within half the timeout, so that a probe sees a hang before the process ends."""
        return time.monotonic() - self._last_progress < self._timeout_s / 2

    def _watch(self) -> None:
        while True:
            time.sleep(min(1.0, self._timeout_s / 4))
            now = time.monotonic()
            stalled_s = now - self._last_turn
            if stalled_s > self._timeout_s or now - (self.stop_requested_at or now) > STOP_TIMEOUT_S:
                stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
                place = [f"{Path(call.filename).name}:{call.name}" for call in stack[-8:]]
                log.error("hung", stalled_s=round(stalled_s), stopping=self.stop_requested_at is not None, place=place)
                os._exit(HUNG_EXIT_STATUS)
