"""From paired frames to scores: batch, decode and score on other threads while the loop goes on reading."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar, get_args

import structlog

from wood_monitor import metrics
from wood_monitor.daemon.crash_guard import CrashGuard
from wood_monitor.data.image_store import READERS, ImageStore, digest_of
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import LabelValue, Shadow
from wood_monitor.model.inputs.decoding import Decoded, Decoder, on_decoder_threads
from wood_monitor.settings import Settings
from wood_monitor.sources.full_passes import FullPasses
from wood_monitor.sources.inspection import BATCHES_AT_ONCE, DecodedPair, Inspector, ServingModels
from wood_monitor.sources.observation import Observation, Rejection
from wood_monitor.stream.batcher import Batcher
from wood_monitor.stream.join import Pair
from wood_monitor.stream.records import note_state

log = structlog.get_logger(__name__)

Result = TypeVar("Result")

# Batches this quick would end during a commit and leave the threads idle, so more of them are lined up.
QUICK_BATCH_S, QUICK_BATCHES_AT_ONCE = 1, 4


class _Queued(NamedTuple):
    """An image by URI is decoded as it is fetched, since its file may be huge."""

    pair: Pair
    decoded: Decoded | None = None
    decoder: Decoder | None = None
    image_digest: str | None = None  # Of the file that was fetched, which may be overwritten later.


class Worker:
    """Scores pairs in batches. They come back in the order in which they started, by the models of that moment."""

    def __init__(
        self,
        serving: Callable[[], ServingModels],
        store: ImageStore,
        settings: Settings,
        hint: Callable[[str], str] = lambda _: "",
        guard: CrashGuard | None = None,
    ) -> None:
        """A source's `hint` says whether it is `settled` or `moving`. It only saves work, so it may be out of date."""
        self._settings, self._hint = settings, hint
        self.batch_size = serving().current.batch_size
        self.serving = serving
        self._store, self._guard, self._passes = store, guard, FullPasses(lambda source: hint(source) == "settled")
        self._unfetched: deque[Pair] = deque()
        self._fetching: deque[Future[list[_Queued]]] = deque()
        self._fetchers = ThreadPoolExecutor(READERS, "fetcher")
        self._batcher = Batcher[_Queued](self.batch_size, settings.batch_wait_s)
        self._max_bytes = settings.max_waiting_bytes
        self._batched_bytes = self._batched_by_uri = 0
        self._threads = ThreadPoolExecutor(BATCHES_AT_ONCE, "worker")
        self._running: deque[Future[list[Observation]]] = deque()
        self._unwanted = 0
        self._batch_s = math.inf
        self.is_draining = False  # Once set, no further batch starts.

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def is_fetching(self) -> bool:
        """Whether an image is being read by its URI, which ends within `image_timeout_s`."""
        return not all(each.done() for each in self._fetching)

    @property
    def has_work(self) -> bool:
        """Whether any pair is queued, being fetched or being scored."""
        return bool(self._running or self._unfetched or self._fetching or len(self._batcher))

    @property
    def is_saturated(self) -> bool:
        """Whether every thread has a batch, and another full one is waiting."""
        return len(self._running) >= BATCHES_AT_ONCE and len(self._batcher) >= self.batch_size

    @property
    def has_room(self) -> bool:
        """Whether the queue is short enough to read more frames. The loop applies backpressure while it is not."""
        queued = len(self._unfetched) + len(self._batcher)
        return queued < 2 * self.batch_size and self._batched_bytes < self._max_bytes

    def submit(self, pairs: Iterable[Pair]) -> None:
        """Queue pairs for the next batches. It never blocks, so heed `has_room`."""
        now = time.monotonic()
        for pair in pairs:
            if pair.frame.image_uri:  # A slow store must not hold up other frames.
                self._unfetched.append(pair)
            else:
                self._batcher.add(_Queued(pair), now)
                self._batched_bytes += len(pair.frame.image)

    def start_batches(self) -> None:
        """Start the batches that are due, as far as threads are free."""
        if self.is_draining:
            return
        while self._fetching and self._fetching[0].done() and self._batched_by_uri < self.batch_size:
            self._batcher.add(self._fetching.popleft().result()[0], time.monotonic())
            self._batched_by_uri += 1
        while self._unfetched and len(self._fetching) < max(self.batch_size, READERS):
            self._fetching.append(
                self._fetchers.submit(self._guarded, "fetch", [_Queued(self._unfetched.popleft())], self._fetch)
            )
        while len(self._running) < self._most_batches() and (batch := self._batcher.take(time.monotonic())):
            self._batched_bytes -= sum(len(queued.pair.frame.image) for queued in batch)
            self._batched_by_uri -= sum(bool(queued.pair.frame.image_uri) for queued in batch)
            self._running.append(
                self._threads.submit(self._guarded, "score", batch, partial(self._score, self.serving()))
            )

    def poll(self, timeout_s: float | None) -> list[Observation]:
        """Start what is due, and return the oldest running batch if it ends in time.

        With it come any later ones that have finished, to share its transaction.
        """
        self.start_batches()
        if self._running:
            wait([self._running[0]], timeout_s)
        frames: list[Observation] = []
        while self._running and self._running[0].done():
            batch = self._running.popleft().result()
            if self._unwanted:
                self._unwanted -= 1
            else:
                metrics.BATCH_FRAMES.observe(len(batch))
                frames += batch
        self.start_batches()  # The next ones are scored while these commit.
        return frames

    def expect_suspects(self) -> None:
        """Call it when partitions are taken over, since their last owner may have died of one of their frames."""
        if self._guard:
            self._guard.be_wary()

    def discard_all(self) -> None:
        """Drop what is queued, and the results of what is running."""
        self._unfetched.clear()
        while self._fetching:
            self._fetching.pop().cancel()
        self._batcher.clear()
        self._batched_bytes = self._batched_by_uri = 0
        self._unwanted = len(self._running)

    def close(self) -> None:
        self._fetchers.shutdown(cancel_futures=True)
        self._threads.shutdown()

    def _most_batches(self) -> int:
        may_line_up = self._batch_s < QUICK_BATCH_S and len(self._batcher) >= self.batch_size
        return QUICK_BATCHES_AT_ONCE if may_line_up else BATCHES_AT_ONCE

    def _guarded(
        self, stage: str, batch: Sequence[_Queued], work: Callable[[Sequence[_Queued]], list[Result]]
    ) -> list[Result]:
        if not self._guard:
            return work(batch)
        # With its size, since a recreated topic has other frames at the same positions.
        names = [f"{each.pair.frame.position}/{len(each.pair.frame.image)}/{stage}" for each in batch]
        return self._guard.run(batch, names, work, _set_aside)

    def _fetch(self, batch: Sequence[_Queued]) -> list[_Queued]:
        inspector = self.serving().current
        return [self._decoded(inspector, each.pair) for each in batch]

    def _wants_view(self, inspector: Inspector, source: str) -> bool:
        return inspector.wants_view(source, self._hint(source) != "moving")

    def _decoded(self, inspector: Inspector, pair: Pair) -> _Queued:
        frame, digest = pair.frame, None
        try:
            if frame.problem:
                raise frame.problem.bare()
            image = self._store.image_of(frame)
            digest = digest_of(image) if frame.image_uri else None
            pixel_range = self._settings.of(frame.source).pixel_range
            for_view = self._wants_view(inspector, frame.source)
            decoded: Decoded = inspector.decoder.frame(image, frame.source, pixel_range, for_view)
        except UnreadableError as problem:
            decoded = problem.bare()
        return _Queued(pair, decoded, inspector.decoder, digest)

    def _decoded_for(self, inspector: Inspector, batch: Sequence[_Queued]) -> list[_Queued]:
        decoder = inspector.decoder
        waiting = [each.pair for each in batch if each.decoder != decoder]
        fresh = iter(on_decoder_threads(partial(self._decoded, inspector), waiting))
        return [each if each.decoder == decoder else next(fresh) for each in batch]

    def _score(self, serving: ServingModels, batch: Sequence[_Queued]) -> list[Observation]:
        """An unpaired frame is decoded too, so that an unreadable one is `rejected` either way."""
        started = time.monotonic()
        with metrics.DECODING_SECONDS.time():
            batch = self._decoded_for(serving.current, batch)
        with metrics.SCORING_SECONDS.time():
            pairs = self._decoded_pairs(batch)
            results = serving.current.inspect(pairs, self._passes, partial(self._wants_view, serving.current))
            for queued, result in zip(batch, results, strict=True):
                # An unreadable report rejects its frame, though only the report gets a dead letter.
                if not result.rejection and (report := queued.pair.report) and report.problem:
                    result.rejection = Rejection("unreadable_report", report.problem.detail)
            if serving.shadow:
                self._add_shadows(serving.shadow, batch, results)
        self._batch_s = (time.monotonic() - started) * self.batch_size / len(batch)
        return results

    def _add_shadows(self, shadow: Inspector, batch: Sequence[_Queued], results: Sequence[Observation]) -> None:
        try:
            found = shadow.first_verdicts(self._decoded_pairs(self._decoded_for(shadow, batch)))
        except Exception as error:  # A candidate must not stop the stream.
            log.error("shadow_failed", version=shadow.version, error=str(error))
            return
        for result, own in zip(results, found, strict=True):
            if own.status in get_args(LabelValue):
                result.shadow = Shadow.model_validate(own, from_attributes=True)

    def _decoded_pairs(self, batch: Sequence[_Queued]) -> list[DecodedPair]:
        pairs = []
        for pair, decoded, _, digest in batch:
            assert decoded is not None
            frame, report = pair.frame, pair.report and pair.report.position
            known = {"id": frame.id, "frame": frame.position, "report": report, "image_digest": digest}
            note = note_state(frame.note_need, pair.text)
            pairs.append(DecodedPair(decoded, frame.source, frame.time, note, pair.text, known))
        return pairs


def _set_aside(queued: _Queued) -> _Queued:
    problem = UnreadableError("crashed", "the process ended each time that it worked on this frame or its report")
    return _Queued(replace(queued.pair, frame=replace(queued.pair.frame, problem=problem)))
