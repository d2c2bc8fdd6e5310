"""The one path from decoded pairs to scores, for files and streams alike."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np
import structlog
import torch
from numpy.typing import NDArray
from torch import Tensor

from wood_monitor import packed_embeddings
from wood_monitor.errors import WoodError
from wood_monitor.messages import DEFAULT_SOURCE, OOD_REASONS, Region, Sample, Scores
from wood_monitor.model.artifact import Model
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.encoders.graphs import SIZES
from wood_monitor.model.factors.damage import ImageFeatures, damaged_boxes, image_features_of, textures_of, worst_heat
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.model.scoring_head import Columns, ScoringHead
from wood_monitor.model.text_cache import TextCache
from wood_monitor.settings.pictures import RangeSetting
from wood_monitor.stations.things import VECTOR_TYPE

log = structlog.get_logger(__name__)

# Only torch's own allocator has a class of error for it.
LACK_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")


class Scorer:
    """Runs a loaded model on batches of decoded pairs. Several threads may use it at once, unless it has a `cache`."""

    def __init__(self, model: Model, batch_size: int | None = None, cache: CachedEncoder | None = None) -> None:
        self.model = model
        self._head = ScoringHead(model, model.backbone.hardware.device)
        self._texts = TextCache(model.backbone, encoder=cache)
        self._largest_batch: int | None = None
        self.version = model.description.version
        self.backbone = model.backbone
        self.hardware = model.backbone.hardware
        self.batch_size = batch_size or model.backbone.batch_size
        self.reference_scores = model.reference_scores
        self.seeds, self.stations = model.seeds, model.stations
        self.can_judge_notes = model.factors is None or model.description.training.get("has_notes", True)
        self.finds_damage, self._cache = model.factors is not None, cache
        patch_classifiers = self._head.factors.patch_classifiers if self._head.factors else None
        self._encode_images = model.backbone.image_runner(
            lambda encoded: list(vars(image_features_of(encoded, patch_classifiers)).values())
        )
        if patch_classifiers:
            self._find_damage = model.backbone.patch_runner(
                lambda patches: [textures_of(patches), patch_classifiers.heat(patches)]
            )

    def warm(self) -> None:
        """Meet every shape of batch now, so that no frame waits for a graph to be captured.

        The largest comes first, so that those after it fit into its memory.
        """
        backbone = self.backbone
        on_a_cpu = [self.batch_size, 2, 1] if self.hardware.compiles else [1]  # A row alone is compiled apart.
        sizes = SIZES[::-1] if self.hardware.device.type == "cuda" else on_a_cpu
        try:
            for size in sizes:  # However small the batch, since a long text has many chunks.
                backbone.encode_texts([""] * size)
        except torch.OutOfMemoryError as error:
            raise WoodError(f"{self.hardware.device} has too little free memory for the text encoder") from error
        for size in dict.fromkeys(min(size, self.batch_size) for size in sizes):
            images = [np.zeros((backbone.side, backbone.side, 3), np.uint8)] * size
            self.score(images, [""] * size)
            self.score_pictures(images)

    def decode(self, image: bytes, source: str = DEFAULT_SOURCE, pixel_range: RangeSetting = "model") -> Pixels:
        """Decode an image file to the pixels that `score` takes. `pixel_range` is the source's setting.

        Raises UnreadableError. It is apart from `score` so that one bad image cannot fail a batch.
        """
        return self.backbone.decode(image, source, pixel_range)

    def reading_of(self, note: str) -> str:
        """The note as this model reads it."""
        return normalise_text(self.model.description.reading_of(note))

    def text_vectors(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """(N, D) unit vectors."""
        return np.stack([text.vector for text in self._texts.encode(texts)])

    def score(self, images: Sequence[Pixels], texts: Sequence[str]) -> list[Scores]:
        """Score each image with its text. A batch that the GPU has no memory for is scored in parts."""
        return self._in_parts(len(images), lambda part: self._score_at_once(images[part], texts[part]))

    def score_pictures(self, images: Sequence[Pixels]) -> Sequence[Scores | None]:
        """Score images for damage alone, in a quarter of the work. A model with no factors gives None for each."""
        if (factors := self._head.factors) is None:
            return [None] * len(images)

        def at_once(part: slice) -> list[Scores]:
            if self._cache:
                patches = self._cache.patches(images[part]).to(self.hardware.device)
                textures, heat = textures_of(patches), factors.patch_classifiers.heat(patches)
            else:
                textures, heat = self._find_damage(images[part])()
            ratios = factors.damage_ratio(textures, heat)
            found = zip(ratios.tolist(), damaged_boxes(heat).tolist(), strict=True)
            return [Scores("noisy", score, region=_region(box)) for score, box in found]

        return self._in_parts(len(images), at_once)

    def score_encoded(
        self, features: ImageFeatures, texts: Tensor, terms: Tensor, notes: Sequence[str]
    ) -> list[Scores]:
        """Score pairs that this model's backbone has already encoded, whose texts were these `notes`."""
        columns = Columns(*(column.cpu() for column in self._head(features, texts, terms)))
        reasons = [OOD_REASONS[index] for index in columns.evidence.argmax(1).tolist()]
        scores, evidence, chances = columns.scores.tolist(), columns.evidence.tolist(), columns.chances.tolist()
        cosines, boxes = columns.cosines.tolist(), columns.boxes.tolist()
        vectors = features.vectors.cpu().float().numpy().astype(VECTOR_TYPE)
        embeddings = packed_embeddings.pack(columns.images.numpy(), columns.texts.numpy())

        def scores_in(row: int) -> Scores:
            factors = dict(zip(OOD_REASONS, evidence[row], strict=True)) if self.model.factors else None
            sample = Sample(
                vectors[row].tobytes(), notes[row], cosines[row], tuple(evidence[row]) if factors else (0, 0, 0)
            )
            plain = Scores(reasons[row], scores[row], *chances[row])._replace(embedding=embeddings[row], sample=sample)
            return plain._replace(factors=factors, region=_region(boxes[row])) if factors else plain

        return list(map(scores_in, range(len(scores))))

    def find_damage(self, image: Pixels) -> NDArray[np.float32] | None:
        """The log-odds that each patch is damaged, as a square. A model with no factors cannot tell."""
        if self.model.factors is None:
            return None
        (heat,) = worst_heat(ImageFeatures(*self._encode_images([image])()).heat)
        return np.asarray(heat.detach().cpu(), np.float32).reshape(math.isqrt(len(heat)), -1)

    def _in_parts(self, count: int, score: Callable[[slice], list[Scores]]) -> list[Scores]:
        """A batch that the GPU has no memory for is halved, and later ones stay that small."""
        scores: list[Scores] = []
        while len(scores) < count:
            size = min(self._largest_batch or count, count - len(scores))
            try:
                scores += score(slice(len(scores), len(scores) + size))
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and not LACK_OF_MEMORY.search(str(error)):
                    raise
                if size == 1:
                    raise WoodError(f"{self.hardware.device} has too little free memory to score one pair") from error
                self._largest_batch = size // 2
                log.warning("batch_halved", batch_size=self._largest_batch)
        return scores

    def _start_encoding(self, images: Sequence[Pixels]) -> Callable[[], ImageFeatures]:
        if cache := self._cache:
            return lambda: image_features_of(cache.images(images), self.model.patch_classifiers)
        encoding = self._encode_images(images)
        return lambda: ImageFeatures(*encoding())

    def _score_at_once(self, images: Sequence[Pixels], texts: Sequence[str]) -> list[Scores]:
        encoding = self._start_encoding(images)
        encoded = self._texts.encode(list(map(self.model.description.reading_of, texts)))
        vectors, terms = np.stack([text.vector for text in encoded]), np.stack([text.terms for text in encoded])
        notes = list(map(self.reading_of, texts))
        found = self.score_encoded(encoding(), torch.from_numpy(vectors), torch.from_numpy(terms), notes)
        return [
            scores._replace(text_truncated=True) if text.truncated else scores
            for scores, text in zip(found, encoded, strict=True)
        ]


def _region(box: Sequence[float]) -> Region:
    return Region(left=box[0], top=box[1], right=box[2], bottom=box[3])
