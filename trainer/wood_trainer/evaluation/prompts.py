"""The baselines that read each patch or learn a prompt. They need transformers' own modules, and no cache helps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wood_monitor.model.backbone import Backbone
from wood_monitor.model.inputs.images import Pixels
from wood_monitor.model.pretrained import load_pretrained
from wood_monitor.terminal import progress
from wood_trainer.evaluation.baselines import mcm

SHOTS = 16
STEPS, LEARNING_RATE = 40, 5e-3
# LoCoOp's settings: a patch is background if its picture's category is not among this share of its likeliest.
FOREGROUND_SHARE, BACKGROUND_WEIGHT = 0.2, 0.25


class Seen(NamedTuple):
    """N images' unit vectors, and each patch's own in the same space."""

    whole: Tensor  # (N, D)
    patches: Tensor  # (N, P, D)


def gl_mcm(seen: Seen, prompts: Tensor) -> Tensor:
    """MCM of the whole picture plus that of its surest patch (Miyai et al., 2023)."""
    return mcm(seen.whole, prompts) + mcm(seen.patches, prompts).amin(1)


def background_entropy(logits: Tensor, ids: Tensor) -> Tensor:
    """From (N, P, C) logits, the mean entropy of the patches that do not show their picture's category."""
    likeliest = logits.topk(max(1, round(FOREGROUND_SHARE * logits.shape[-1]))).indices
    is_background = (likeliest != ids[:, None, None]).all(-1)
    entropy = -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)
    return (entropy * is_background).sum() / is_background.sum().clamp(min=1)


class Prompted:
    """A frozen backbone with one text for each category, whose shared opening words can be learned."""

    def __init__(self, backbone: Backbone, texts: Sequence[str]) -> None:
        (model, _, self._processor), _ = load_pretrained(backbone.name, backbone.revision)
        self._hardware, self._model = backbone.hardware, model.to(backbone.hardware.device)
        ids = [text.token_ids[0] for text in backbone.chunker.split_all(texts)]
        self._ids = torch.tensor(ids, device=backbone.hardware.device)

    @torch.no_grad()
    def see(self, images: Sequence[Pixels]) -> Seen:
        """A patch's vector is what its last token would give, if it were pooled alone."""
        model, device = self._model, self._hardware.device
        mean, deviation = torch.tensor([self._processor.image_mean, self._processor.image_std], device=device)
        scaled = (torch.from_numpy(np.stack(images)).to(device) / 255 - mean) / deviation
        with self._autocast():
            output = model.get_image_features(scaled.permute(0, 3, 1, 2))
            tokens = output.last_hidden_state
            if model.config.model_type == "clip":
                patches = model.visual_projection(model.vision_model.post_layernorm(tokens[:, 1:]))
            else:
                head = model.vision_model.head  # Attention over one token is that token's value.
                weight, bias = (
                    each.chunk(3)[2] for each in (head.attention.in_proj_weight, head.attention.in_proj_bias)
                )
                patches = head.attention.out_proj(functional.linear(tokens, weight, bias))
                patches = patches + head.mlp(head.layernorm(patches))
        return Seen(*(functional.normalize(each.float(), dim=-1).cpu() for each in (output.pooler_output, patches)))

    def prompts(self, offsets: Tensor | float = 0.0) -> Tensor:
        """(C, D) the texts' unit vectors, with `offsets` added to their tokens' embeddings."""
        embedding = self._model.text_model.embeddings.token_embedding
        with embedding.register_forward_hook(lambda _module, _ids, tokens: tokens + offsets), self._autocast():
            return functional.normalize(self._model.get_text_features(self._ids).pooler_output.float()).cpu()

    def learn(self, seen: Seen, ids: Tensor, background_weight: float) -> Tensor:
        """The prompts of CoOp (Zhou et al., 2022), or with a `background_weight` of LoCoOp (Miyai et al., 2023)."""
        is_shared = (self._ids == self._ids[0]).all(0).cumprod(0)[:, None]
        width = self._model.config.text_config.hidden_size
        offsets = nn.Parameter(torch.zeros(len(is_shared), width, device=self._hardware.device))
        optimiser, scale = torch.optim.Adam([offsets], LEARNING_RATE), float(self._model.logit_scale.exp())
        for _ in progress(range(STEPS), STEPS, "Learning a prompt"):
            prompts = scale * self.prompts(is_shared * offsets).T
            loss = functional.cross_entropy(seen.whole @ prompts, ids)
            if background_weight:
                loss = loss - background_weight * background_entropy(seen.patches @ prompts, ids)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return self.prompts(is_shared * offsets.detach())

    def _autocast(self) -> Any:
        return torch.autocast(self._hardware.device.type, torch.bfloat16, enabled=self._hardware.dtype != torch.float32)
