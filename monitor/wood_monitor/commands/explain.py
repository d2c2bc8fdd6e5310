"""Why one record got its verdict: its picture and text, where the damage is, and what normal looks like."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import redis
from numpy.typing import NDArray
from PIL import Image

from wood_monitor import packed_embeddings, redis_client
from wood_monitor.alerts.samples import Example, Examples
from wood_monitor.commands.pairs import PairFinder
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.kafka.history import History, open_history
from wood_monitor.kafka.label_log import labels_in, read_decisions
from wood_monitor.kafka.labelled_pairs import read_kept_pairs
from wood_monitor.kafka.verdict_log import latest_verdicts
from wood_monitor.messages import Decision, Label, OodReason, Position, Verdict
from wood_monitor.model.inputs.brightness import Scale, Scales
from wood_monitor.model.inputs.images import preview
from wood_monitor.model.registry import folder_of_version
from wood_monitor.settings import Settings, changed

if TYPE_CHECKING:
    from wood_monitor.model.scorer import Scorer

NEIGHBOURS = 4
# Of an earlier model's examples, this many are encoded again while the new model has too few of its own.
BORROWED_EXAMPLES = 6
PICTURE_SIDE, THUMBNAIL_SIDE = 640, 320
MEANINGS: dict[str | None, str] = {
    None: "The pair looks normal.",
    "misaligned": "The text does not fit the picture.",
    "new_domain": "The pair is unlike those that the model was trained on.",
    "noisy": "The picture looks damaged.",
}


@dataclass(frozen=True)
class Neighbour:
    """A normal pair of the same source, and how similar its picture is. A frame with no note gets the latest ones."""

    example: Example
    similarity: float | None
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
    label: Label | None = None
    gaps: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        """The reason for the verdict, in plain words."""
        fault = self.verdict.diagnosis.summary if self.verdict.diagnosis else ""
        if self.verdict.status == "unpaired":
            return f"No report came for this frame within the join window. {fault}".strip()
        if self.verdict.status == "rejected":
            return f"It was not scored: {self.verdict.detail}."
        if self.verdict.learned is not None and not fault:
            return "The source's notes and things were still being learned, so they were not checked."
        if self.verdict.view == "undecided" and not self.verdict.checked:
            return "The source was new, so nothing was checked yet."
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
        self._history, self._examples, self._settings = history, examples, settings
        self._pairs = PairFinder(history, store, settings)

    def explain(self, verdict: Verdict, scorer: "Scorer | None", decisions: Sequence[Decision]) -> Explanation:
        """Fetch the verdict's pair, find its damage with `scorer`, and add the nearest normal examples."""
        found, pixel_range = Explanation(verdict), self._settings.of(verdict.source).pixel_range
        scale, labels = scales_of(scorer).of(verdict.source, pixel_range), labels_in(decisions)
        found.label = labels.get((verdict.frame, verdict.id)) if verdict.frame else None
        try:
            image = self._fetch(found)
            found.picture = preview(image, PICTURE_SIDE, scale)
        except UnreadableError as error:
            found.gaps.append(f"There is no picture: {error.detail}.")
            return found
        if found.text is None and verdict.score is not None and verdict.report:
            found.gaps.append("Kafka no longer holds the report.")
        try:
            unfit = {verdict.frame, *(label.frame for label in labels.values() if label.label == "ood")}
            if scorer:
                if scorer.version != verdict.model_version:
                    found.gaps.append(f"The heat map and examples are those of the model {scorer.version}.")
                found.heat = scorer.find_damage(pixels := scorer.decode(image, verdict.source, pixel_range))
            if scorer and verdict.p_ood is not None:
                nearest = _nearest(
                    self._normal(verdict.source, scorer, unfit), scorer.score([pixels], [""])[0].embedding
                )
            else:
                normal = (
                    each for each in self._examples.normal_under_any_model(verdict.source) if each.frame not in unfit
                )
                nearest = [(each, None) for each in islice(normal, NEIGHBOURS)]
            found.neighbours = self._with_pictures(nearest, scale)
            if not found.neighbours:
                found.gaps.append("No normal example of this source is known.")
        except redis.RedisError as error:
            found.gaps.append(f"There are no normal examples, since Redis failed: {error}")
        return found

    def thumbnail(self, example: Example, scales: Scales) -> Image.Image:
        """Fetch a frame as a small picture. Raises UnreadableError if it is gone, changed or unreadable."""
        ((frame, _),) = self._pairs.find([example])
        source = frame.source if frame else ""
        return preview(
            self._pairs.image(frame, example), THUMBNAIL_SIDE, scales.of(source, self._settings.of(source).pixel_range)
        )

    def _fetch(self, found: Explanation) -> bytes:
        """Fill in the text and return the image, from the copy that a label keeps if there is one."""
        for _, kept in read_kept_pairs(self._history, [found.label] if found.label else []):
            found.text = kept.text
            return kept.image
        ((frame, found.text),) = self._pairs.find([found.verdict])
        return self._pairs.image(frame, found.verdict)

    def _normal(self, source: str, scorer: "Scorer", unfit: Collection[Position | None]) -> list[tuple[Example, bytes]]:
        """With their packed embeddings under this model."""
        normal = [each for each in self._examples.normal(source, scorer.version) if each[0].frame not in unfit]
        if len(normal) >= NEIGHBOURS:
            return normal
        taken = {*unfit, *(example.frame for example, _ in normal)}
        earlier = (each for each in self._examples.normal_under_any_model(source) if each.frame not in taken)
        borrowed = list(islice(earlier, BORROWED_EXAMPLES))
        for example, (frame, _) in zip(borrowed, self._pairs.find(borrowed), strict=True):
            with suppress(UnreadableError):
                pixels = scorer.decode(self._pairs.image(frame, example), source, self._settings.of(source).pixel_range)
                normal.append((example, scorer.score([pixels], [""])[0].embedding))
        return normal

    def _with_pictures(self, nearest: Sequence[tuple[Example, float | None]], scale: Scale) -> list[Neighbour]:
        pairs = self._pairs.find([example for example, _ in nearest])
        neighbours = []
        for (example, similarity), (frame, text) in zip(nearest, pairs, strict=True):
            with suppress(UnreadableError):
                picture = preview(self._pairs.image(frame, example), THUMBNAIL_SIDE, scale)
                neighbours.append(Neighbour(example, similarity, text, picture))
        return neighbours


def scales_of(scorer: "Scorer | None") -> Scales:
    """By which its deep frames are shown."""
    return scorer.backbone.scales if scorer else Scales()


def _nearest(normal: Sequence[tuple[Example, bytes]], own: bytes) -> list[tuple[Example, float | None]]:
    similarities = packed_embeddings.unpack(stored for _, stored in normal)[0] @ packed_embeddings.unpack([own])[0][0]
    return [(normal[place][0], float(similarities[place])) for place in np.argsort(-similarities)[:NEIGHBOURS]]


def explain_record(settings: Settings, record_id: str) -> Explanation:
    """Explain the latest verdict for an id, with the model that gave it if the registry still has that."""
    models, store = settings.model and settings.model_folder(), ImageStore(settings)
    with open_history(settings) as history, redis_client.connected(settings) as client:
        if not (verdict := latest_verdicts(history, settings, [record_id]).get(record_id)):
            raise WoodError(f"{settings.topics['verdicts']} holds no verdict for {record_id}")

        scorer = None
        if models:
            from wood_monitor.model.loading import load_scorer

            own = folder_of_version(models, verdict.model_version)
            scorer = load_scorer(changed(settings, {"model": own if own.is_dir() else models}))
        decisions, gaps = [], []
        try:
            decisions = read_decisions(history, settings)
        except WoodError as error:
            gaps = [f"The labels cannot be read: {error}."]
        found = Explainer(history, store, Examples(client, settings), settings).explain(verdict, scorer, decisions)
        found.gaps += gaps
        return found
