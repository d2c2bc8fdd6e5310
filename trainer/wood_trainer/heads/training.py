"""Train the heads on encoded examples."""

import torch
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.heads import Heads
from wood_trainer.data.examples import Examples
from wood_trainer.heads.batches import NEW_DOMAIN, NOISY, NORMAL, Batch, draw_batch
from wood_trainer.heads.losses import classifier_loss, contrastive_loss, joint_loss, softmax_loss
from wood_trainer.recipe import Recipe, learning_rate_factor

# Its sigmoid is exactly 1 in float32.
OPEN_GATE_LOGIT = 30.0


def new_heads(width: int, recipe: Recipe) -> Heads:
    """Make untrained heads, with their gates fixed open if the recipe has none."""
    heads = Heads(width, recipe.dropout)
    if not recipe.gates:
        for tower in (heads.image_tower, heads.text_tower):
            tower.gate.requires_grad_(False)
            tower.gate.weight.zero_()
            tower.gate.bias.fill_(OPEN_GATE_LOGIT)
    return heads


def adapt_to_data(heads: Heads, examples: Examples, has_outliers: bool) -> None:
    """Standardise the heads' inputs on `examples`, and let them name `new_domain` only if there are outliers."""
    heads.image_tower.standardise_on(examples.images)
    heads.text_tower.standardise_on(examples.texts)
    heads.known_reasons[NEW_DOMAIN] = has_outliers


def train_heads(examples: Examples, outliers: Examples | None, recipe: Recipe) -> Heads:
    """Train new heads on encoded pairs and faults made from them, and return them frozen.

    Randomness comes from torch's global generator, which the caller seeds.
    """
    heads = new_heads(examples.images.shape[1], recipe)
    adapt_to_data(heads, examples, outliers is not None)
    parts = [examples, outliers] if outliers else [examples]
    all_images, all_texts = torch.cat([part.images for part in parts]), torch.cat([part.texts for part in parts])

    def learning_rate(name: str) -> float:
        if name.startswith("reason."):
            return recipe.reason_learning_rate
        return recipe.adapter_learning_rate if ".adapter." in name else recipe.learning_rate

    groups = [{"params": [weights], "lr": learning_rate(name)} for name, weights in heads.named_parameters()]
    optimiser = torch.optim.Adam(groups, fused=True)
    steps = recipe.steps(len(examples))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: learning_rate_factor(step, steps))
    outlier_count, damaged_rows = len(all_images) - len(examples), examples.has_damaged_copy.nonzero()[:, 0]
    for _ in range(steps):
        batch = draw_batch(examples.links, outlier_count, recipe.batch_size, recipe.ood_share, damaged_rows)
        images, noisy = all_images[batch.image_rows], batch.kinds == NOISY
        images[noisy] = examples[batch.image_rows[noisy]].damaged_images
        optimiser.zero_grad()
        batch_loss(heads, images, all_texts[batch.text_rows], batch, recipe).backward()
        optimiser.step()
        schedule.step()
    return heads.eval().requires_grad_(False)


def batch_loss(heads: Heads, images: Tensor, texts: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    """The joint objective for the batch's (N, D) vectors, plus the loss of naming each fault."""
    outputs = heads(images, texts)
    is_ood = batch.kinds != NORMAL
    similarity = outputs.images @ outputs.texts.T
    if recipe.hinge:
        contrastive = contrastive_loss(similarity, is_ood, batch.interchangeable, recipe.margin)
    else:
        contrastive = softmax_loss(similarity, is_ood, batch.interchangeable)
    classifier = classifier_loss(outputs.normal_logits, is_ood, outputs.gates, recipe.sparsity)
    naming = functional.cross_entropy(outputs.reason_logits[is_ood], batch.kinds[is_ood])
    return joint_loss(contrastive, classifier, recipe.classifier_weight) + naming
