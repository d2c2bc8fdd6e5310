"""A backbone whose weights can change."""

from pathlib import Path

from torch import nn

from wood_monitor.model.backbone import Backbone


class TunableBackbone(Backbone):
    def thaw(self, last_layers: int | None) -> dict[str, nn.Parameter]:
        """Let both encoders' last layers learn, or all of each, and return those weights by name."""
        if last_layers is None:
            for part in self._model.children():
                part.requires_grad_(True)
        else:
            for encoder in (self._model.vision_model, self._model.text_model):
                encoder.encoder.layers[-last_layers:].requires_grad_(True)
        self.revision = None  # No published commit has these weights, so the model folder gets a copy.
        return {name: weights for name, weights in self._model.named_parameters() if weights.requires_grad}

    def freeze(self) -> None:
        self._model.requires_grad_(False).zero_grad()

    def copy_to(self, folder: Path) -> None:
        for part in (self._model, self._tokenizer, self._processor):
            part.save_pretrained(folder)

    def _round_weights(self) -> None:
        """An update of 5e-6 would vanish in bfloat16. The products are still computed in it."""
