"""The one path from decoded pairs to scores, for files and streams alike."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor

from wood_monitor.messages import OOD_REASONS, Scores
from wood_monitor.model.artifact import Model, load_model
from wood_monitor.model.backbone import normalise_text
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.heads import Scoring, ood_log_odds
from wood_monitor.model.images import Pixels
from wood_monitor.settings import Settings

TEXT_CACHE_SIZE = 4096


class Scorer:
    """`decode` may run on any thread, and `score` on one at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._scoring = Scoring(model.description.temperature, model.description.without)
        self._text_vectors: OrderedDict[str, Tensor] = OrderedDict()
        self.version = model.description.version
        self.hardware = model.backbone.hardware
        self.reference_scores = model.reference_scores

    def decode(self, image: bytes) -> Pixels:
        """Raises UnreadableError. It is apart from `score` so that one bad image cannot fail a batch."""
        return self._model.backbone.decode(image)

    def score(self, images: Sequence[Pixels], texts: Sequence[str]) -> list[Scores]:
        if not images:
            return []
        return self.score_vectors(self._model.backbone.encode_images(images), self._encode_texts(texts))

    def score_vectors(self, images: Tensor, texts: Tensor) -> list[Scores]:
        """For (N, D) outputs of this model's backbone."""
        outputs = self._model.heads(images, texts)
        contrastive, classifier = self._scoring.logits(outputs.similarity.double(), outputs.normal_logits.double())
        score = ood_log_odds(contrastive, classifier)
        numbers = torch.stack([score, score.sigmoid(), contrastive.sigmoid(), classifier.sigmoid()], 1)
        return [
            Scores(OOD_REASONS[reason], *row)
            for row, reason in zip(numbers.tolist(), outputs.reason_logits.argmax(1).tolist(), strict=True)
        ]

    def _encode_texts(self, texts: Sequence[str]) -> Tensor:
        cache = self._text_vectors
        texts = [normalise_text(text) for text in texts]
        if unseen := [text for text in dict.fromkeys(texts) if text not in cache]:
            cache.update(zip(unseen, map(Tensor.clone, self._model.backbone.encode_texts(unseen)), strict=True))
        for text in texts:
            cache.move_to_end(text)
        vectors = torch.stack([cache[text] for text in texts])
        while len(cache) > TEXT_CACHE_SIZE:
            cache.popitem(last=False)
        return vectors


def load_scorer(settings: Settings) -> Scorer:
    return Scorer(load_model(settings.model_folder(), choose_hardware(settings.device, settings.precision)))
