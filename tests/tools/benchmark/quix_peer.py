"""Quix Streams' as-of join, exactly once, around our scorer. It keeps no thresholds and raises no alerts."""

import json
import tempfile
import time

from quixstreams import Application
from quixstreams.sinks import BatchingSink

from benchmark.workload import Run, peak_bytes
from wood_monitor.model.inputs.decoding import on_decoder_threads

GRACE_MS = 32_000


class Scoring(BatchingSink):
    """Quix batches across keys only in a sink. This one writes with the application's producer, in its transaction."""

    def __init__(self, scorer, application, topic):
        super().__init__()
        self._scorer, self._producer, self._topic = scorer, application._producer, topic
        self.ended, self.done = None, 0

    def write(self, batch):
        items, size = list(batch), self._scorer.batch_size
        for part in (items[start : start + size] for start in range(0, len(items), size)):
            images = on_decoder_threads(self._scorer.decode, [item.value["image"] for item in part])
            for item, scores in zip(
                part, self._scorer.score(images, [item.value["text"] for item in part]), strict=True
            ):
                verdict = scores._replace(region=scores.region and scores.region.model_dump())._asdict()
                del verdict["embedding"], verdict["sample"]
                self._producer.produce(self._topic, value=json.dumps(verdict), key=item.key)
        self.ended, self.done = time.perf_counter(), self.done + len(items)


def joined_by_quix(workload, kafka, prefix):
    with tempfile.TemporaryDirectory() as state:
        application = Application(
            kafka,
            consumer_group=prefix,
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_every=8 * workload.batch_size,
            commit_interval=1,
            state_dir=state,
            loglevel="ERROR",
        )
        frames, reports = (
            application.dataframe(application.topic(f"{prefix}.{role}", value_deserializer=kind))
            for role, kind in (("frames", "bytes"), ("reports", "string"))
        )
        sink = Scoring(workload.scorer(), application, f"{prefix}.verdicts")
        frames, reports = frames.apply(lambda image: {"image": image}), reports.apply(lambda text: {"text": text})
        frames.join_asof(reports, grace_ms=GRACE_MS).sink(sink)
        assign, assigned_at = application._on_assign, []  # Our daemon's clock starts at the same point.
        application._on_assign = lambda *change: (assign(*change), assigned_at.append(time.perf_counter()))
        application.run(count=len(workload.pairs), timeout=60, collect=False)
    assert sink.done == len(workload.pairs)
    return Run(sink.done / (sink.ended - assigned_at[0]), peak_bytes())
