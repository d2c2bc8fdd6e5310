"""Why one record got its verdict: its picture and text, where the damage is, and what normal looks like."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import redis
from numpy.typing import NDArray
from PIL import Image

from wood_monitor import packed_embeddings, redis_client
from wood_monitor.alerts.samples import Example, Examples
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.kafka.history import History, open_history
from wood_monitor.kafka.verdict_log import latest_verdicts
from wood_monitor.messages import OodReason, Position, Verdict
from wood_monitor.model.inputs.brightness import Scale, Scales
from wood_monitor.model.inputs.images import preview
from wood_monitor.model.registry import folder_of_version
from wood_monitor.settings import Settings, changed
from wood_monitor.stream.records import Frame, Record, parse_frame, parse_report

if TYPE_CHECKING:
    from wood_monitor.model.scorer import Scorer

NEIGHBOURS = 4
PICTURE_SIDE, THUMBNAIL_SIDE = 640, 240
MEANINGS: dict[str | None, str] = {
    None: "The pair looks normal.",
    "misaligned": "The text does not fit the picture.",
    "new_domain": "The pair is unlike those that the model was trained on.",
    "noisy": "The picture looks damaged.",
}


@dataclass(frozen=True)
class Neighbour:
    """A normal pair of the same source, and how similar its picture is to the explained one."""

    example: Example
    similarity: float
    text: str | None
    picture: Image.Image


@dataclass
class Explanation:
    """A verdict with its text, picture, heat map and nearest normal pairs. `gaps` say why any part is missing."""

    verdict: Verdict
    text: str | None = None
    picture: Image.Image | None = None
    heat: NDArray[np.float32] | None = None
    neighbours: list[Neighbour] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        """The reason for the verdict, in plain words."""
        fault = self.verdict.diagnosis.summary if self.verdict.diagnosis else ""
        if self.verdict.status == "unpaired":
            return f"No report came for this frame within the join window. {fault}".strip()
        if self.verdict.status == "rejected":
            return f"It was not scored: {self.verdict.detail}."
        if self.verdict.view == "learning" and not fault:
            return "The camera's view was still being learned, so only a covered lens or a failed light would show."
        return fault or MEANINGS[self.verdict.reason]

    @property
    def shares(self) -> dict[OodReason, float]:
        """Each factor's part of the odds, the largest first. The score is the factors' logsumexp."""
        factors = self.verdict.factors or {}
        total = np.logaddexp.reduce(list(factors.values()))
        return {name: float(np.exp(factors[name] - total)) for name in sorted(factors, key=lambda name: -factors[name])}


class Explainer:
    """Builds explanations from the records that Kafka still holds and the normal examples in Redis."""

    def __init__(self, history: History, store: ImageStore, examples: Examples, settings: Settings) -> None:
        self._history, self._store, self._examples, self._settings = history, store, examples, settings

    def explain(self, verdict: Verdict, scorer: "Scorer") -> Explanation:
        """Fetch the verdict's pair, find its damage with `scorer`, and add the nearest normal examples."""
        found, pixel_range = Explanation(verdict), self._settings.of(verdict.source).pixel_range
        scale = scorer.backbone.scales.of(verdict.source, pixel_range)
        frame, found.text = self._pairs([verdict])[0]
        try:
            image = self._image(frame)
            found.picture = preview(image, PICTURE_SIDE, scale)
        except UnreadableError as error:
            found.gaps.append(f"There is no picture: {error.detail}.")
            return found
        if found.text is None and verdict.score is not None and verdict.report:
            found.gaps.append("Kafka no longer holds the report.")
        if scorer.version != verdict.model_version:
            found.gaps.append(f"The heat map and examples are those of the model {scorer.version}.")
        pixels = scorer.decode(image, verdict.source, pixel_range)
        found.heat = scorer.find_damage(pixels)
        try:
            found.neighbours = self._nearest(verdict, scorer.score([pixels], [""])[0].embedding, scorer.version, scale)
            if not found.neighbours:
                found.gaps.append("No normal example of this source is known to this model.")
        except redis.RedisError as error:
            found.gaps.append(f"There are no normal examples, since Redis failed: {error}")
        return found

    def thumbnail(self, record_id: str, position: Position, scales: Scales) -> Image.Image:
        """Fetch the frame at that position as a small picture. Raises UnreadableError if it is gone or unreadable."""
        frame, _ = self._pair(record_id, next(iter(self._history.at([position])), None), None)
        source = frame.source if frame else ""
        return preview(self._image(frame), THUMBNAIL_SIDE, scales.of(source, self._settings.of(source).pixel_range))

    def _nearest(self, verdict: Verdict, own: bytes, version: str, scale: Scale) -> list[Neighbour]:
        normal = [each for each in self._examples.normal(verdict.source, version) if each[0].frame != verdict.frame]
        similarities = (
            packed_embeddings.unpack(stored for _, stored in normal)[0] @ packed_embeddings.unpack([own])[0][0]
        )
        nearest = [(normal[place][0], float(similarities[place])) for place in np.argsort(-similarities)[:NEIGHBOURS]]
        pairs = self._pairs([example for example, _ in nearest])
        neighbours = []
        for (example, similarity), (frame, text) in zip(nearest, pairs, strict=True):
            with suppress(UnreadableError):
                neighbours.append(
                    Neighbour(example, similarity, text, preview(self._image(frame), THUMBNAIL_SIDE, scale))
                )
        return neighbours

    def _pairs(self, wanted: Sequence[Verdict | Example]) -> list[tuple[Frame | None, str | None]]:
        """Each one's frame and text, where Kafka still holds them."""
        positions = [position for each in wanted for position in (each.frame, each.report) if position]
        records: dict[Position | None, Record] = {record.position: record for record in self._history.at(positions)}
        return [self._pair(each.id, records.get(each.frame), records.get(each.report)) for each in wanted]

    def _pair(self, record_id: str, framed: Record | None, reported: Record | None) -> tuple[Frame | None, str | None]:
        frame = parse_frame(framed, self._settings) if framed else None
        report = parse_report(reported, self._settings) if reported else None
        # A topic that was made anew has other records at the same positions.
        if frame and frame.id != record_id:
            frame = None
        if report and not report.problem and report.key == (frame.key if frame else record_id.encode()):
            return frame, report.text
        return frame, frame.text if frame else None

    def _image(self, frame: Frame | None) -> bytes:
        if frame is None:
            raise UnreadableError("missing_image", "Kafka no longer holds the frame")
        if frame.problem:
            raise frame.problem
        return self._store.image_of(frame)


def explain_record(settings: Settings, record_id: str) -> Explanation:
    """Explain the latest verdict for an id, with the model that gave it if the registry still has that."""
    models, store = settings.model_folder(), ImageStore(settings)
    with open_history(settings) as history, redis_client.connected(settings) as client:
        if not (verdict := latest_verdicts(history, settings, [record_id]).get(record_id)):
            raise WoodError(f"{settings.topics['verdicts']} holds no verdict for {record_id}")

        from wood_monitor.model.scorer import load_scorer

        own = folder_of_version(models, verdict.model_version)
        scorer = load_scorer(changed(settings, {"model": own if own.is_dir() else models}))
        return Explainer(history, store, Examples(client, settings), settings).explain(verdict, scorer)
