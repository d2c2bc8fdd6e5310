"""The one path from decoded pairs to scores, for files and streams alike."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import structlog
import torch
from torch import Tensor

from wood_monitor.errors import WoodError
from wood_monitor.messages import OOD_REASONS, Scores
from wood_monitor.model.artifact import Model, load_model
from wood_monitor.model.factors.damage import Looks, damaged_region, look_at
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.heads import Scoring, ood_log_odds
from wood_monitor.model.images import Pixels
from wood_monitor.model.texts import normalise_text
from wood_monitor.settings import Settings

log = structlog.get_logger(__name__)

TEXT_CACHE_SIZE = 4096


class EncodedText(NamedTuple):
    vector: Tensor
    terms: Tensor
    truncated: bool


class Scorer:
    """`decode` may run on any thread, and `score` on one at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._scoring = Scoring(model.description.temperature, model.description.without)
        self._texts: OrderedDict[str, EncodedText] = OrderedDict()
        self._largest_batch: int | None = None
        self.version = model.description.version
        self.hardware = model.backbone.hardware
        self.reference_scores = model.reference_scores

    def decode(self, image: bytes) -> Pixels:
        """Raises UnreadableError. It is apart from `score` so that one bad image cannot fail a batch."""
        return self._model.backbone.decode(image)

    def score(self, images: Sequence[Pixels], texts: Sequence[str]) -> list[Scores]:
        """A batch that the GPU has no memory for is halved, and later ones stay that small."""
        scores: list[Scores] = []
        while len(scores) < len(images):
            part = slice(len(scores), len(scores) + (self._largest_batch or len(images)))
            try:
                scores += self._score_at_once(images[part], texts[part])
            except torch.OutOfMemoryError as error:
                if len(images[part]) == 1:
                    raise WoodError(f"{self.hardware.device} has too little free memory to score one pair") from error
                self._largest_batch = len(images[part]) // 2
                log.warning("batch_halved", batch_size=self._largest_batch)
        return scores

    def _score_at_once(self, images: Sequence[Pixels], texts: Sequence[str]) -> list[Scores]:
        looks, encoded = look_at(self._model.backbone.see(images), self._model.judges), self._encode_texts(texts)
        vectors, terms = torch.stack([text.vector for text in encoded]), torch.stack([text.terms for text in encoded])
        found = self.score_encoded(looks, vectors, terms)
        return [scores._replace(text_truncated=text.truncated) for scores, text in zip(found, encoded, strict=True)]

    def score_encoded(self, looks: Looks, texts: Tensor, terms: Tensor) -> list[Scores]:
        """For outputs of this model's backbone."""
        outputs = self._model.heads(looks.vectors, texts)
        contrastive, classifier = self._scoring.logits(outputs.similarity.double(), outputs.normal_logits.double())
        log_odds = ood_log_odds(contrastive, classifier)
        numbers = torch.stack([log_odds, log_odds.sigmoid(), contrastive.sigmoid(), classifier.sigmoid()], 1)
        reasons = outputs.reason_logits.argmax(1).tolist()
        papers = [Scores(OOD_REASONS[reason], *row) for reason, row in zip(reasons, numbers.tolist(), strict=True)]
        if self._model.factors is None:
            return papers
        ratios = self._model.factors.ratios(looks, texts, terms, outputs)
        return list(map(_fused, papers, ratios, looks.heat.mean(2).amax(1)))

    def _encode_texts(self, texts: Sequence[str]) -> list[EncodedText]:
        cache, backbone = self._texts, self._model.backbone
        texts = [normalise_text(text) for text in texts]
        if unseen := [text for text in dict.fromkeys(texts) if text not in cache]:
            split = [backbone.chunker.split(text) for text in unseen]
            for text, chunks, vector in zip(unseen, split, backbone.encode_chunks(split), strict=True):
                cache[text] = EncodedText(vector.clone(), torch.from_numpy(chunks.terms), chunks.truncated)
        for text in texts:
            cache.move_to_end(text)
        encoded = [cache[text] for text in texts]
        while len(cache) > TEXT_CACHE_SIZE:
            cache.popitem(last=False)
        return encoded


def _fused(paper: Scores, ratios: Tensor, heat: Tensor) -> Scores:
    reason = OOD_REASONS[int(ratios.argmax())]
    return paper._replace(
        reason=reason,
        score=float(ratios.logsumexp(0)),
        factors=dict(zip(OOD_REASONS, ratios.tolist(), strict=True)),
        region=damaged_region(heat) if reason == "noisy" else None,
    )


def load_scorer(settings: Settings) -> Scorer:
    return Scorer(load_model(settings.model_folder(), choose_hardware(settings.device, settings.precision)))
