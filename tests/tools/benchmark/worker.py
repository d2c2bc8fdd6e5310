"""Our worker alone, from the files' bytes to scores. It needs no network and no server."""

import time
from contextlib import closing

import numpy as np
import torch

from benchmark.workload import COMPARED_PAIRS, Run, peak_bytes
from samples import scores_of, verdicts_of
from wood_monitor.daemon.worker import Worker
from wood_monitor.data.image_store import ImageStore
from wood_monitor.model.factors.damage import ImageFeatures
from wood_monitor.model.inputs.decoding import on_decoder_threads
from wood_monitor.settings import load_settings
from wood_monitor.sources.inspection import Inspector, ServingModels
from wood_monitor.stream.join import Pair
from wood_monitor.stream.records import Frame


def worker_alone(workload):
    scorer = workload.scorer()
    pairs = [Pair(Frame(None, 0, None, "", "", image, text)) for image, text in workload.pairs]
    settings = load_settings(batch_wait_s=0)
    serving = ServingModels(Inspector(scorer, settings))
    with closing(Worker(lambda: serving, ImageStore(settings), settings)) as worker:
        scores, started = [], time.perf_counter()
        worker.submit(pairs)
        worker.start_batches()
        while worker.is_busy:
            scores += [frame.scores.score for frame in worker.poll(None)]
            worker.start_batches()
        seconds = time.perf_counter() - started
    assert len(scores) == len(pairs)
    sample = range(0, len(pairs), len(pairs) // 4 + 1)
    moved = max(abs(verdicts_of(scorer, [workload.pairs[index]])[0].score - scores[index]) for index in sample)
    notes = _stages(scorer, workload.batches()[0]) | {"largest difference of a timed score from its own alone": moved}

    backbone, (images, texts) = scorer.backbone, zip(*workload.pairs[:COMPARED_PAIRS], strict=True)
    vectors = torch.stack([backbone.encode_images(list(map(scorer.decode, images))), backbone.encode_texts(texts)], 1)
    # We differ from transformers on purpose where it would crop a picture or cut a text, and where we merge tokens.
    return Run(len(pairs) / seconds, peak_bytes(), vectors.numpy(), must_match=False, notes=notes)


def _stages(scorer, batch):
    """Each stage alone, on one batch."""
    backbone, milliseconds = scorer.backbone, {}

    def timed(stage, work):
        started = time.perf_counter()
        result = work()
        milliseconds[f"ms a pair in {stage}"] = 1000 * (time.perf_counter() - started) / len(batch)
        return result

    images = timed("decoding", lambda: on_decoder_threads(scorer.decode, [image for image, _ in batch]))
    features = timed("the image encoder", lambda: ImageFeatures(*scorer._encode_images(images)()))
    chunks = timed("the tokenizer", lambda: backbone.chunker.split_all([text for _, text in batch]))
    texts = timed("the text encoder", lambda: backbone.encode_chunks(chunks))
    terms = torch.from_numpy(np.stack([text.terms for text in chunks]))
    timed("the heads and factors", lambda: scorer.score_encoded(features, texts, terms, [""] * len(texts)))
    return milliseconds


def parity(workload):
    """How far the chosen path's scores lie from float32's on the CPU, and from its own for each pair alone."""
    pairs = workload.pairs[: 2 * COMPARED_PAIRS]

    def scores(batches, **settings):
        scorer = workload.scorer(**settings)
        return np.array([found.score for batch in batches for found in scores_of(scorer, batch)])

    together, alone = scores([pairs]), scores([[pair] for pair in pairs])
    exact = scores([pairs], device="cpu", precision="float32", compile_encoders=False)
    return {
        "largest difference from float32": np.abs(together - exact).max(),
        "percent within 0.2 + 3% of float32": 100 * np.isclose(together, exact, rtol=0.03, atol=0.2).mean(),
        "largest difference from a batch of one": np.abs(together - alone).max(),
    }
