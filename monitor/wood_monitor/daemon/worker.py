"""From paired frames to scores: batch, decode and score on other threads while the loop goes on reading."""

import time
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

from crc32c import crc32c

from wood_monitor.core.batcher import Batcher
from wood_monitor.core.join import Pair
from wood_monitor.edge import metrics
from wood_monitor.edge.image_store import READERS, ImageStore
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import Scores
from wood_monitor.model.decoding import Decoded, decode_each, decode_one
from wood_monitor.model.scorer import BATCHES_AT_ONCE, Scorer
from wood_monitor.settings import Settings


@dataclass
class Job:
    """Ends with `scores`, with a `problem`, or with neither if the frame is unpaired."""

    pair: Pair
    problem: UnreadableError | None = None
    scores: Scores | None = None
    picture_digest: str | None = None  # Equal for equal pixels, whatever the files' own timestamps say.


class _Queued(NamedTuple):
    """An image by URI is decoded as it is fetched, since its file may be huge."""

    pair: Pair
    decoded: Decoded | None = None


class Worker:
    """Batches come back in the order in which they started."""

    def __init__(self, scorer: Scorer, store: ImageStore, settings: Settings) -> None:
        self.batch_size = scorer.batch_size
        self._scorer = scorer
        self._store = store
        self._unfetched: deque[Pair] = deque()
        self._fetching: deque[Future[_Queued]] = deque()
        self._fetchers = ThreadPoolExecutor(READERS, "fetcher")
        self._batcher = Batcher[_Queued](self.batch_size, settings.batch_wait_s)
        self._max_bytes = settings.max_waiting_bytes
        self._batched_bytes = self._batched_by_uri = 0
        self._threads = ThreadPoolExecutor(BATCHES_AT_ONCE, "worker")
        self._running: deque[Future[list[Job]]] = deque()
        self._unwanted = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def is_saturated(self) -> bool:
        return len(self._running) == BATCHES_AT_ONCE and len(self._batcher) >= self.batch_size

    @property
    def has_room(self) -> bool:
        queued = len(self._unfetched) + len(self._batcher)
        return queued < 2 * self.batch_size and self._batched_bytes < self._max_bytes

    def add(self, pairs: Iterable[Pair]) -> None:
        now = time.monotonic()
        for pair in pairs:
            if pair.frame.image_uri:  # A slow store must not hold up other frames.
                self._unfetched.append(pair)
            else:
                self._batcher.add(_Queued(pair, pair.frame.problem), now)
                self._batched_bytes += len(pair.frame.image)

    def feed(self) -> None:
        """Start the batches that are due, as far as threads are free."""
        while self._fetching and self._fetching[0].done() and self._batched_by_uri < self.batch_size:
            self._batcher.add(self._fetching.popleft().result(), time.monotonic())
            self._batched_by_uri += 1
        while self._unfetched and len(self._fetching) < max(self.batch_size, READERS):
            self._fetching.append(self._fetchers.submit(self._fetch, self._unfetched.popleft()))
        while len(self._running) < BATCHES_AT_ONCE and (batch := self._batcher.take(time.monotonic())):
            self._batched_bytes -= sum(len(pair.frame.image) for pair, _ in batch)
            self._batched_by_uri -= sum(bool(pair.frame.image_uri) for pair, _ in batch)
            self._running.append(self._threads.submit(self._score, batch))

    def finished(self, timeout_s: float | None) -> list[Job]:
        """Return the oldest running batch if it ends in time."""
        if not self._running or not wait([self._running[0]], timeout_s).done:
            return []
        jobs = self._running.popleft().result()
        if not self._unwanted:
            return jobs
        self._unwanted -= 1
        return []

    def discard_all(self) -> None:
        self._unfetched.clear()
        while self._fetching:
            self._fetching.pop().cancel()
        self._batcher.clear()
        self._batched_bytes = self._batched_by_uri = 0
        self._unwanted = len(self._running)

    def close(self) -> None:
        self._fetchers.shutdown(cancel_futures=True)
        self._threads.shutdown()

    def _fetch(self, pair: Pair) -> _Queued:
        decoded = decode_one(lambda uri: self._scorer.decode(self._store.read(uri)), pair.frame.image_uri or "")
        return _Queued(pair, decoded)

    def _score(self, batch: Sequence[_Queued]) -> list[Job]:
        """An unpaired frame is decoded too, so that an unreadable one is `rejected` either way."""
        fresh = iter(decode_each(self._scorer.decode, [pair.frame.image for pair, known in batch if known is None]))
        jobs, scorable = [], []
        for pair, decoded in batch:
            picture = next(fresh) if decoded is None else decoded
            if isinstance(picture, UnreadableError):
                jobs.append(Job(pair, problem=picture))
                continue
            # Getting the interpreter's lock back would take longer than the sum does.
            jobs.append(Job(pair, picture_digest=f"{crc32c(picture.data, gil_release_mode=0):08x}"))
            if pair.text is not None:
                scorable.append((jobs[-1], picture, pair.text))
        if scorable:
            scored_jobs, images, texts = zip(*scorable, strict=True)
            with metrics.SCORING_SECONDS.time():
                for job, scores in zip(scored_jobs, self._scorer.score(images, texts), strict=True):
                    job.scores = scores
        return jobs
