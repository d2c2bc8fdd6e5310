"""What the daemon notes in Redis for the console and the diagnoses."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence

import redis

from wood_monitor.alerts.samples import EmbeddedVerdict, Examples
from wood_monitor.daemon.worker import ScoredFrame
from wood_monitor.messages import Verdict
from wood_monitor.settings import Settings
from wood_monitor.sources.trends import Trends


class Journal:
    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client = client
        self._trends, self._examples = Trends(client, settings), Examples(client, settings)

    def note(self, batch: Sequence[ScoredFrame], verdicts: Sequence[Verdict], suspicious: Collection[str]) -> None:
        """May raise redis.RedisError."""
        by_source, embedded, now = defaultdict(list), defaultdict(list), time.time()
        for scored, verdict in zip(batch, verdicts, strict=True):
            if scored.pair.frame.has_known_source:
                by_source[verdict.source].append(verdict)
            if scored.scores and verdict.score is not None:
                embedded[verdict.source].append(
                    EmbeddedVerdict(verdict, scored.pair.frame.time, scored.scores.embedding)
                )
        writes = self._client.pipeline(transaction=False)
        self._trends.note_sources(writes, list(by_source), now)
        for source, own in by_source.items():
            self._trends.add(writes, source, own, now)
        for source, pairs in embedded.items():
            self._examples.add(writes, pairs, source not in suspicious, now)
        writes.execute()
