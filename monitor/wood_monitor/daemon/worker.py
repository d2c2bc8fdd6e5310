"""From paired frames to scores: decode, batch, and score on a thread while the loop goes on reading."""

import hashlib
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from wood_monitor.core.batcher import Batcher
from wood_monitor.core.join import Pair
from wood_monitor.edge import metrics
from wood_monitor.edge.image_store import READERS, ImageStore
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import Scores
from wood_monitor.model.images import Pixels
from wood_monitor.model.scorer import Scorer


@dataclass
class Job:
    """Ends with `scores`, with a `problem`, or with neither if the frame is unpaired."""

    pair: Pair
    pixels: Pixels | None = None
    problem: UnreadableError | None = None
    scores: Scores | None = None

    @property
    def picture_digest(self) -> str | None:
        """Equal for equal pixels, whatever the files' own timestamps say."""
        return None if self.pixels is None else hashlib.blake2b(self.pixels.tobytes(), digest_size=8).hexdigest()


class Worker:
    def __init__(self, scorer: Scorer, store: ImageStore, batch_size: int, max_wait_s: float) -> None:
        self._scorer = scorer
        self._store = store
        self._encoded: deque[Pair] = deque()
        self._fetching: deque[Future[Job]] = deque()
        self._fetchers = ThreadPoolExecutor(READERS, "fetcher")
        self._batcher = Batcher[Job](batch_size, max_wait_s)
        self._thread = ThreadPoolExecutor(1, "worker")
        self._running: Future[list[Job]] | None = None
        self._discard_running = False

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    @property
    def has_room(self) -> bool:
        return len(self._encoded) < self._batcher.size

    def add(self, pairs: Iterable[Pair]) -> None:
        self._encoded.extend(pairs)

    def feed(self) -> None:
        """Start the next batch if the thread is free, and decode the one after while it runs."""
        self._start_batch()
        while len(self._batcher) < self._batcher.size:
            if self._fetching and self._fetching[0].done():
                self._batcher.add(self._fetching.popleft().result(), time.monotonic())
            elif not self._encoded or len(self._fetching) >= max(self._batcher.size, READERS):
                break
            elif self._encoded[0].frame.image_uri:  # A slow store must not hold up the loop.
                self._fetching.append(self._fetchers.submit(self._decode, self._encoded.popleft()))
            else:
                self._batcher.add(self._decode(self._encoded.popleft()), time.monotonic())
        self._start_batch()

    def finished(self, timeout_s: float | None) -> list[Job]:
        """Return the running batch if it ends in time."""
        if self._running is None or not wait([self._running], timeout_s).done:
            return []
        jobs, self._running = self._running.result(), None
        return [] if self._discard_running else jobs

    def discard_all(self) -> None:
        self._encoded.clear()
        while self._fetching:
            self._fetching.pop().cancel()
        self._batcher.clear()
        self._discard_running = True

    def close(self) -> None:
        self._fetchers.shutdown(cancel_futures=True)
        self._thread.shutdown()

    def _start_batch(self) -> None:
        if self._running is None and (jobs := self._batcher.take(time.monotonic())):
            self._running, self._discard_running = self._thread.submit(self._score, jobs), False

    def _decode(self, pair: Pair) -> Job:
        """An unpaired frame is decoded too, so that an unreadable one is `rejected` either way."""
        try:
            if pair.frame.problem:
                return Job(pair, problem=pair.frame.problem)
            image = self._store.read(pair.frame.image_uri) if pair.frame.image_uri else pair.frame.image
            return Job(pair, pixels=self._scorer.decode(image))
        except UnreadableError as problem:
            return Job(pair, problem=UnreadableError(problem.cause, problem.detail))  # Without its traceback's bytes.

    def _score(self, jobs: list[Job]) -> list[Job]:
        ready = [(job, job.pixels, job.pair.text) for job in jobs]
        scorable = [(job, pixels, text) for job, pixels, text in ready if pixels is not None and text is not None]
        if scorable:
            scored_jobs, images, texts = zip(*scorable, strict=True)
            with metrics.SCORING_SECONDS.time():
                for job, scores in zip(scored_jobs, self._scorer.score(images, texts), strict=True):
                    job.scores = scores
        return jobs
