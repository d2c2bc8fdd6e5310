"""One optimiser step through both encoders and the heads."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from wood_monitor.data.manifest import Row
from wood_monitor.model.heads import Heads
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.inputs.texts import normalise_text
from wood_trainer.corruptions.damage import PAPER_FAULTS, damage
from wood_trainer.data.links import Links
from wood_trainer.heads.batches import NOISY, Batch, draw_batch
from wood_trainer.heads.training import batch_loss
from wood_trainer.recipe import Recipe, Tuning
from wood_trainer.tuning.encoders import TunableBackbone
from wood_trainer.tuning.process_group import ProcessGroup

Input = TypeVar("Input", Pixels, str)

MICRO_BATCH = 16
# A chunk of text needs about a quarter of the memory that an image does.
CHUNKS_PER_IMAGE = 4


class Tuner:
    """Trains the encoders and the heads together, one batch at a time.

    A step's randomness comes from its number, so a resumed or shared run draws the same batches.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        outlier_rows: Sequence[Row],
        backbone: TunableBackbone,
        heads: Heads,
        recipe: Recipe,
        tuning: Tuning,
        processes: ProcessGroup,
        seed: int,
    ) -> None:
        self._rows, self._links, self._outlier_count = [*rows, *outlier_rows], Links.of(rows), len(outlier_rows)
        self._backbone, self._heads = backbone, heads
        self._recipe, self._tuning, self._processes, self._seed = recipe, tuning, processes, seed
        # The adapters stand in for tuning, and stay as the warm start left them.
        for tower in (heads.image_tower, heads.text_tower):
            tower.adapter.requires_grad_(False)
        self._encoder_weights = backbone.thaw(tuning.last_layers)
        self.weights = self._encoder_weights | heads.state_dict(prefix="heads.", keep_vars=True)
        self._rates = (tuning.learning_rate, tuning.reason_learning_rate)
        joint = [weights for name, weights in self.weights.items() if not name.startswith("heads.reason.")]
        groups = [[weights for weights in joint if weights.requires_grad], list(heads.reason.parameters())]
        self.optimiser = torch.optim.Adam([{"params": group} for group in groups], fused=True)

    def step(self, number: int, learning_rate_factor: float) -> float:
        """Draw batch `number`, take one optimiser step on it, and return the loss from before the step."""
        torch.manual_seed(int(np.random.default_rng([self._seed, number]).integers(2**32)))
        batch = draw_batch(self._links, self._outlier_count, self._recipe.batch_size, self._tuning.ood_share)
        places = self._processes.share(len(batch.kinds)).tolist()
        with ThreadPoolExecutor() as pool:
            pixels = list(pool.map(lambda place: self._picture(batch, place, number), places))
        notes = [normalise_text(self._rows[batch.text_rows[place]].text) for place in places]
        images = self._processes.gather(self._encode(self._backbone.encode_images, pixels), len(batch.kinds))
        chunks = max(len(self._backbone.chunker.split(note).token_ids) for note in notes)
        weight = math.ceil(chunks / CHUNKS_PER_IMAGE)
        texts = self._processes.gather(self._encode(self._backbone.encode_texts, notes, weight), len(batch.kinds))

        loss = batch_loss(self._heads, images, texts, batch, self._recipe)
        loss.backward()
        # Every process has the heads' whole gradient, but only its own share of the encoders'.
        self._processes.add_up(weights.grad for weights in self._encoder_weights.values() if weights.grad is not None)
        for group, rate in zip(self.optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * learning_rate_factor
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()

    def _picture(self, batch: Batch, place: int, step: int) -> Pixels:
        pixels = self._backbone.decode_row(self._rows[batch.image_rows[place]])
        if batch.kinds[place] != NOISY:
            return pixels
        return damage(pixels, np.random.default_rng([self._seed, step, place]), PAPER_FAULTS).pixels

    def _encode(self, encode: Callable[[Sequence[Input]], Tensor], inputs: Sequence[Input], weight: int = 1) -> Tensor:
        """The hinges compare every pair with every other, so gradients cannot be accumulated batch by batch.

        Instead, each micro-batch's activations are dropped, and computed again when its gradient is due.
        Those of the last layers alone are small enough to keep, unless an input takes the memory of `weight` images.
        """
        size = max(1, MICRO_BATCH // weight)
        parts = [inputs[start : start + size] for start in range(0, len(inputs), size)]
        if self._tuning.last_layers is not None and weight == 1:
            return torch.cat([encode(part) for part in parts])
        return torch.cat([checkpoint(encode, part, use_reentrant=False) for part in parts])
