"""The yardsticks: transformers as its own examples use it, and the machine's matrix products."""

import io
import time

import torch
from PIL import Image
from torch.nn import functional

from benchmark.workload import COMPARED_PAIRS, Run, peak_bytes
from wood_monitor.model.encoders.layers import Dense
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.pretrained import load_pretrained
from wood_monitor.settings import load_settings

LONGEST_RUN_S = 20
PRODUCT_SIDE = 2048


def our_hardware():
    settings = load_settings()
    return choose_hardware(settings.device, settings.precision)


class PlainEncoder:
    def __init__(self, backbone_files, dtype):
        (model, self._tokenizer, self._processor), _ = load_pretrained(*backbone_files)
        self._model = model.to(our_hardware().device, dtype)

    @torch.inference_mode()
    def __call__(self, pairs):
        model, length = self._model, self._model.config.text_config.max_position_embeddings
        pixels = self._processor([Image.open(io.BytesIO(image)) for image, _ in pairs], return_tensors="pt")
        ids = self._tokenizer(
            [text for _, text in pairs], padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        images = model.get_image_features(pixels.pixel_values.to(model.device, model.dtype)).pooler_output
        texts = model.get_text_features(ids.input_ids.to(model.device)).pooler_output
        return functional.normalize(torch.stack([images, texts], 1).float(), dim=-1).cpu()


def plain_loop(workload, dtype=torch.float32, longest_s=LONGEST_RUN_S):
    encode = PlainEncoder(workload.backbone_files(), dtype)
    vectors = encode(workload.warm_up())[:COMPARED_PAIRS]
    done, started = 0, time.perf_counter()
    for batch in workload.batches():
        done += len(encode(batch))
        if time.perf_counter() - started > longest_s:
            break
    return Run(done / (time.perf_counter() - started), peak_bytes(), vectors.numpy())


def product_limit(workload):
    """The pairs a second if the backbone's arithmetic ran at the best rate of one large product."""
    hardware = our_hardware()
    left, right = torch.randn(2, *[PRODUCT_SIDE * (4 if hardware.device.type == "cuda" else 1)] * 2).unbind()
    multiply, left = Dense(right, None, hardware), left.to(hardware.device, hardware.dtype)
    seconds = []
    for _ in range(20):
        started = time.perf_counter()
        [multiply(left) for _ in range(3)][-1][0, 0].item()
        seconds.append((time.perf_counter() - started) / 3)
    rate = 2 * len(left) ** 3 / min(seconds)
    config = load_pretrained(*workload.backbone_files())[0].model.config
    vision, text = config.vision_config, config.text_config
    work = _operations(vision, (vision.image_size // vision.patch_size) ** 2)
    work += _operations(text, text.max_position_embeddings)
    return Run(rate / work, 0, notes={"GFLOP/s": rate / 1e9, "GFLOP in a pair": work / 1e9})


def _operations(config, tokens):
    width = config.hidden_size
    return 2 * config.num_hidden_layers * tokens * width * (4 * width + 2 * config.intermediate_size + 2 * tokens)
