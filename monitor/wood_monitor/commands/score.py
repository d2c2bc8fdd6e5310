"""Verdicts for a manifest, with no server."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from wood_monitor.data.manifest import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE, Status, Verdict
from wood_monitor.model.inputs.decoding import decode_each
from wood_monitor.model.scorer import BATCHES_AT_ONCE, Scorer, load_scorer
from wood_monitor.settings import Settings
from wood_monitor.sources.threshold import Reference
from wood_monitor.sources.verdict import Subject, Threshold
from wood_monitor.terminal import in_batches


class FileJudge:
    """Its threshold is the model's reference one."""

    def __init__(self, settings: Settings) -> None:
        self._scorer = load_scorer(settings)
        reference = Reference.from_scores(self._scorer.reference_scores, settings.false_alarm_rate)
        self._threshold = Threshold(reference.threshold, "reference")
        self.batch_size = self._scorer.batch_size

    def verdicts(self, batches: Iterable[Sequence[Row]]) -> Iterator[Verdict]:
        running: deque[Future[list[Verdict]]] = deque()
        with ThreadPoolExecutor(BATCHES_AT_ONCE) as threads:
            for batch in batches:
                running.append(threads.submit(_judge, batch, self._scorer, self._threshold))
                if len(running) == BATCHES_AT_ONCE:
                    yield from running.popleft().result()
            for last in running:
                yield from last.result()


def score_rows(rows: Sequence[Row], settings: Settings, out: Path) -> Counter[Status]:
    """Write one verdict for each row, in order."""
    judge, counts = FileJudge(settings), Counter[Status]()
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8") as file:
        for verdict in judge.verdicts(in_batches(rows, judge.batch_size, "Scoring")):
            counts[verdict.status] += 1
            file.write(verdict.model_dump_json() + "\n")
    return counts


def _judge(rows: Sequence[Row], scorer: Scorer, threshold: Threshold) -> list[Verdict]:
    subjects = [Subject(row.id, row.source or DEFAULT_SOURCE, scorer.version) for row in rows]
    images, verdicts = {}, {}
    for index, decoded in enumerate(decode_each(lambda row: scorer.decode(row.read_image()), rows)):
        if isinstance(decoded, UnreadableError):
            detail = f"{rows[index].place}: {decoded.detail}"
            verdicts[index] = subjects[index].rejected(UnreadableError(decoded.cause, detail))
        else:
            images[index] = decoded
    all_scores = scorer.score(list(images.values()), [rows[index].text for index in images])
    for index, scores in zip(images, all_scores, strict=True):
        verdicts[index] = subjects[index].scored(scores, threshold)
    return [verdicts[index] for index in range(len(rows))]
