"""The pretrained dual encoder: pixels and text to unit vectors."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from wood_monitor.data.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.encoders.cpu_threads import Encode, Runner, cpu_thread_count, on_cpu_threads
from wood_monitor.model.encoders.graphs import Graphs
from wood_monitor.model.encoders.image import EncodedImages, ImageEncoder
from wood_monitor.model.encoders.merging import IMAGE_TOKENS, PATCH_LAYERS, KeptTokens
from wood_monitor.model.encoders.text import TextEncoder
from wood_monitor.model.hardware import Hardware
from wood_monitor.model.inputs.brightness import Scales
from wood_monitor.model.inputs.decoding import Decoder
from wood_monitor.model.inputs.images import Pixels, decode
from wood_monitor.model.inputs.texts import Chunker, Chunks
from wood_monitor.model.pretrained import Pretrained, load_pretrained
from wood_monitor.settings.pictures import RangeSetting

# The most pixels' or tokens' values that one core takes at once: eight of the default backbone's images.
PIECE_VALUES = 1_250_000
LARGEST_BATCH = 256


class Encoders(NamedTuple):
    """The forward passes that a backbone runs.

    `encode_image` takes pixels and `encode_text` token ids, each with how many tokens to keep.
    """

    encode_image: Callable[[Tensor, Sequence[int]], EncodedImages]
    find_patches: Callable[[Tensor], Tensor]
    encode_text: Callable[[Tensor, Sequence[int]], Tensor]


class Backbone:
    """A frozen CLIP or SigLIP model. It returns float32 on the CPU, except through a runner.

    `revision` is None for a folder. `lean` says whether to merge tokens, or gives a stored model's counts. By default
    they are merged if an image has as many as the default backbone's.
    """

    def __init__(
        self, name: str, hardware: Hardware, revision: str | None = None, lean: bool | KeptTokens | None = None
    ) -> None:
        self.name, self.hardware = name, hardware
        pretrained, self.revision = load_pretrained(name, revision)
        vision, text = pretrained.model.config.vision_config, pretrained.model.config.text_config
        self.side: int = vision.image_size
        self.chunker = Chunker(pretrained.tokenizer, text.max_position_embeddings)
        self.scales = Scales()
        self.resample = Image.Resampling(pretrained.processor.resample)
        patches = (self.side // vision.patch_size) ** 2
        image_values = max(3 * self.side**2, patches * vision.hidden_size)
        self._image_piece = max(1, PIECE_VALUES // image_values)
        text_piece = max(1, PIECE_VALUES // (text.max_position_embeddings * text.hidden_size))
        if lean is None:
            lean = patches >= IMAGE_TOKENS[0] and vision.num_hidden_layers > PATCH_LAYERS
        self.kept_tokens = KeptTokens.lean(pretrained.model.config) if lean is True else lean or None
        self._kept = kept = self.kept_tokens or KeptTokens()
        self._encoders = encoders = self._build_encoders(pretrained)
        self._run_images = self.image_runner(lambda encoded: encoded)
        self._run_patches = self.patch_runner(lambda patches: [patches])
        self._run_chunks = self._runner(lambda ids: [encoders.encode_text(ids, kept.text)], text_piece)

    @property
    def batch_size(self) -> int:
        """Enough images to keep the hardware busy."""
        on_gpu = self.hardware.device.type == "cuda"
        return LARGEST_BATCH if on_gpu else min(cpu_thread_count() * self._image_piece, LARGEST_BATCH)

    @property
    def execution_path(self) -> str:
        """A description of the device, precision and kernels that it runs on."""
        return str(self.hardware)

    @property
    def decoder(self) -> Decoder:
        return Decoder((self.side, self.resample), self.scales)

    def with_scales(self, scales: Scales) -> Self:
        """The same encoders, for a model that brings deep frames to 8 bits by these scales."""
        if scales == self.scales:
            return self
        twin = copy.copy(self)
        twin.scales = scales
        return twin

    def copy_to(self, folder: Path) -> None:
        """Save the pretrained model, tokenizer and processor into a folder."""
        load_pretrained(self.name, self.revision)[0].save(folder)

    def decode(self, data: bytes, source: str = DEFAULT_SOURCE, pixel_range: RangeSetting = "model") -> Pixels:
        """Decode a source's image file to pixels of this backbone's size. Raises UnreadableError."""
        return decode(data, self.side, self.resample, self.scales.of(source, pixel_range))

    def decode_row(self, row: Row) -> Pixels:
        """Read and decode a row's image, on the model's own scale for its source."""
        return self.decoder.row(row).pixels

    def image_runner(self, keep: Callable[[EncodedImages], Sequence[Tensor]]) -> Runner:
        """Make a runner that encodes images, and returns only what `keep` makes of the output.

        `keep` runs beside the encoder, on its device, so that the patches need not leave it.
        """
        encode_image, kept = self._encoders.encode_image, self._kept.image
        return self._runner(lambda pixels: keep(encode_image(pixels, kept)), self._image_piece)

    def patch_runner(self, keep: Callable[[Tensor], Sequence[Tensor]]) -> Runner:
        """Like `image_runner`, but it runs only the early layers, and `keep` gets their patches."""
        find_patches = self._encoders.find_patches
        return self._runner(lambda pixels: keep(find_patches(pixels)), self._image_piece)

    def encode_with_patches(self, images: Sequence[Pixels]) -> EncodedImages:
        return EncodedImages(*(each.cpu() for each in self._run_images(images)()))

    def encode_images(self, images: Sequence[Pixels]) -> Tensor:
        """(N, D) unit vectors."""
        return self.encode_with_patches(images).vectors

    def encode_patches(self, images: Sequence[Pixels]) -> Tensor:
        """The patches of `encode_with_patches` alone, for a quarter of the work."""
        return self._run_patches(images)()[0].cpu()

    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """(N, D) unit vectors, for texts that `normalise_text` returned."""
        return self.encode_chunks(self.chunker.split_all(texts))

    def encode_chunks(self, texts: Sequence[Chunks]) -> Tensor:
        """(N, D) unit vectors, for texts that the chunker has split."""
        return _encode_chunks(self._run_chunks, texts)

    def find_terms(self, texts: Sequence[str]) -> Tensor:
        """(N, TERM_BUCKETS) which hashed tokens and token pairs occur in texts that `normalise_text` returned."""
        return torch.from_numpy(np.stack([text.terms for text in self.chunker.split_all(texts)]))

    def probe(self) -> tuple[Tensor, Tensor]:
        """Encode a fixed pair, merging no tokens. Model folders store the result, so this pair can never change."""
        rows, columns = np.mgrid[: self.side, : self.side]
        pixels = np.stack([rows * 3, columns * 5, rows ^ columns], axis=-1).astype(np.uint8)
        encode_image = self._runner(lambda pixels: self._encoders.encode_image(pixels, ()), 1)
        encode_text = self._runner(lambda ids: [self._encoders.encode_text(ids, ())], 1)
        return encode_image([pixels])()[0].cpu(), _encode_chunks(
            encode_text, [self.chunker.split("a test card with 3 coloured stripes")]
        )

    def _build_encoders(self, pretrained: Pretrained) -> Encoders:
        images = ImageEncoder(pretrained.model, pretrained.processor, self.hardware)
        return Encoders(images, images.patches, TextEncoder(pretrained.model, self.hardware))

    def _runner(self, encode: Encode, largest_piece: int) -> Runner:
        device = self.hardware.device
        return Graphs(encode, device) if device.type == "cuda" else on_cpu_threads(encode, largest_piece)


def _encode_chunks(run: Runner, texts: Sequence[Chunks]) -> Tensor:
    """A long text's vector is the mean of its chunks'."""
    vectors = run(list(np.array([chunk for text in texts for chunk in text.token_ids])))()[0].cpu()
    owners = torch.tensor([number for number, text in enumerate(texts) for _ in text.token_ids])
    return functional.normalize(vectors.new_zeros(len(texts), vectors.shape[1]).index_add(0, owners, vectors))
