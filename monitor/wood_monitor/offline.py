"""Verdicts for a manifest, with no server."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wood_monitor.core.decide import Subject, Threshold
from wood_monitor.core.threshold import Reference
from wood_monitor.errors import UnreadableError
from wood_monitor.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE, Status, Verdict
from wood_monitor.model.scorer import Scorer, load_scorer
from wood_monitor.settings import Settings
from wood_monitor.terminal import in_batches


def score_rows(rows: Sequence[Row], settings: Settings, out: Path) -> Counter[Status]:
    """Write one verdict for each row, in order. The threshold is the model's reference one."""
    scorer = load_scorer(settings)
    reference = Reference.from_scores(scorer.reference_scores, settings.false_alarm_rate)
    counts = Counter[Status]()
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8") as file:
        for batch in in_batches(rows, settings.batch_size, "Scoring"):
            for verdict in _judge(batch, scorer, Threshold(reference.threshold, "reference")):
                counts[verdict.status] += 1
                file.write(verdict.model_dump_json() + "\n")
    return counts


def _judge(rows: Sequence[Row], scorer: Scorer, threshold: Threshold) -> list[Verdict]:
    subjects = [Subject(row.id, row.source or DEFAULT_SOURCE, scorer.version) for row in rows]
    images, verdicts = {}, {}
    for index, row in enumerate(rows):
        try:
            images[index] = scorer.decode(row.read_image())
        except UnreadableError as problem:
            verdicts[index] = subjects[index].rejected(UnreadableError(problem.cause, f"{row.place}: {problem.detail}"))
    all_scores = scorer.score(list(images.values()), [rows[index].text for index in images])
    for index, scores in zip(images, all_scores, strict=True):
        verdicts[index] = subjects[index].scored(scores, threshold)
    return [verdicts[index] for index in range(len(rows))]
