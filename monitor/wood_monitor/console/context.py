"""What all the console's pages share."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

import redis
from cachetools import LRUCache
from fastapi import Response

from wood_monitor.alerts.samples import Example, Examples
from wood_monitor.commands.pairs import PairFinder
from wood_monitor.commands.status import Health, read_health
from wood_monitor.console import rendering
from wood_monitor.console.kafka_lane import KafkaLane
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import WoodError
from wood_monitor.kafka.history import History
from wood_monitor.kafka.label_log import DecisionLog
from wood_monitor.messages import Decision, Position
from wood_monitor.settings import Settings

if TYPE_CHECKING:
    from wood_monitor.model.scorer import Scorer

DOUBLE_CLICK_S = 3
KEPT_NOTES, NOTE_LENGTH = 1000, 200


class Context:
    """`scorer` returns the serving model's scorer."""

    def __init__(
        self, settings: Settings, client: redis.Redis, store: ImageStore, scorer: Callable[[], "Scorer | None"]
    ) -> None:
        self.settings, self.client, self.store, self.scorer = settings, client, store, scorer
        self.examples = Examples(client, settings)
        self._lane, self._log = KafkaLane(settings), DecisionLog(settings)
        self._decisions: list[Decision] = []
        self._notes_lane = KafkaLane(settings)
        # Only that lane uses them. They go by id too, since a topic that is made anew repeats its positions.
        self._notes = LRUCache[tuple[Position, str], str](KEPT_NOTES)
        self._lock = threading.Lock()
        self._last_request: Hashable = None
        self._last_done: Future[tuple[float, object]] = Future()

    def page(self, template: str, status: int = 200, health: Health | None = None, **values: object) -> Response:
        """Render a page under the banner of the monitor's own health."""
        with suppress(redis.RedisError):  # The banner then says so.
            health = health or read_health(self.client, self.settings, time.time())
        return rendering.page(template, status, None, health=health, **values)

    def decisions(self, patience_s: float) -> tuple[list[Decision], str | None]:
        """The labels topic's decisions. If it cannot be read: those last known, and a warning that says why."""
        try:
            self._decisions = self._lane.run(self._log.read, patience_s)
        except WoodError as error:
            return self._decisions, f"Labels and rebaselines may be missing here: {error}."
        return self._decisions, None

    def notes(self, examples: Sequence[Example], patience_s: float) -> dict[Position, str]:
        """The notes of those that have one, by their frames. If Kafka is slow, the page does without."""

        def read(history: History) -> dict[Position, str]:
            unread = [each for each in examples if (each.frame, each.id) not in self._notes]
            pairs = PairFinder(history, self.store, self.settings).find(unread) if unread else []
            self._notes.update(
                ((each.frame, each.id), (text or "")[:NOTE_LENGTH])
                for each, (_, text) in zip(unread, pairs, strict=True)
            )
            return {each.frame: note for each in examples if (note := self._notes.get((each.frame, each.id)))}

        with suppress(WoodError):
            return self._notes_lane.run(read, patience_s) if examples else {}
        return {}

    def once(self, request: Hashable, action: Callable[[], object]) -> object:
        """Do it, unless the same request is being done or has only just been. Then share that one's outcome."""
        with self._lock:
            done = self._last_done
            is_recent = not done.done() or (
                not done.exception() and time.monotonic() - done.result()[0] < DOUBLE_CLICK_S
            )
            if not (is_repeat := request == self._last_request and is_recent):
                self._last_request, self._last_done = request, (done := Future())
        if not is_repeat:
            try:
                outcome = action()
                done.set_result((time.monotonic(), outcome))
            except Exception as error:
                done.set_exception(error)
        return done.result()[1]
