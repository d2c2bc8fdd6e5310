"""Our forward pass against transformers' own, and the threads that run it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from structlog.testing import capture_logs
from torch.nn import functional

from samples import belt_pairs, write_backbone
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.encoders import layers
from wood_monitor.model.encoders.cpu_threads import on_cpu_threads
from wood_monitor.model.encoders.layers import Dense
from wood_monitor.model.encoders.merging import PATCH_LAYERS
from wood_monitor.model.hardware import Hardware, choose_hardware
from wood_monitor.model.pretrained import load_pretrained
from wood_monitor.model.text_cache import TextCache

CPU = choose_hardware("cpu", "float32")
CUDA = pytest.param(
    "cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
)
PAIRS = belt_pairs(5, seed=0)


@pytest.fixture(scope="module", params=["siglip", "clip", "clip with a misstated end"])
def pretrained(request, tmp_path_factory):
    """With no bias or norm at its starting value, where leaving it out would go unseen."""
    folder = write_backbone(tmp_path_factory.mktemp("backbone"), request.param.split()[0], layers=5)
    parts, _ = load_pretrained(str(folder), None)
    for weights in parts.model.parameters():
        weights += 0.1 * torch.randn_like(weights)
    if "misstated" in request.param:
        parts.model.config.text_config.eos_token_id = 2
    parts.save(folder := tmp_path_factory.mktemp("shaken"))
    return str(folder)


@pytest.mark.parametrize(("capability", "kernels"), [("AVX512", "oneDNN on AVX512"), ("AVX2", "plain torch")])
def test_float32_takes_onednn_only_with_avx512(monkeypatch, capability, kernels):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert str(choose_hardware("cpu", "float32")) == f"cpu float32, {kernels}"


@pytest.mark.parametrize("missing", ["_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported"])
def test_a_torch_that_lacks_a_private_operator_multiplies_with_public_ones(monkeypatch, missing):
    names = {"_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported"} - {missing}
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**{n: getattr(torch.ops.mkldnn, n) for n in names}))
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    for precision in ("float32", "bfloat16"):
        dense = Dense(torch.tensor([[1.0, 2.0]]), torch.tensor([3.0]), choose_hardware("cpu", precision))
        assert dense(torch.tensor([[4.0, 5.0]])).item() == 17


@pytest.mark.parametrize("missing", ["_is_avx512_bf16_supported", "_is_amx_tile_supported"])
@pytest.mark.parametrize(("has_amx", "precision"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_torch_that_lacks_a_private_probe_still_chooses_the_precision(monkeypatch, missing, has_amx, precision):
    monkeypatch.delattr(torch.cpu, missing)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_tile": has_amx})
    assert choose_hardware("cpu").dtype == precision


@pytest.mark.parametrize("device", ["cpu", "cpu without oneDNN", CUDA])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_every_path_gives_the_librarys_own_outputs(pretrained, monkeypatch, device, precision, tolerance):
    if "without" in device:
        monkeypatch.setattr(Hardware, "has_onednn", False)
    elif torch.backends.cpu.get_cpu_capability() == "AVX2":  # oneDNN works there too, so it can be tested.
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    backbone = Backbone(pretrained, choose_hardware(device.split()[0], precision))
    images, texts = [backbone.decode(image) for image, _ in PAIRS], ["", "gear", *(text for _, text in PAIRS)]
    (model, tokenizer, processor), _ = load_pretrained(pretrained, None)
    pixels = processor(images, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
    seen = model.get_image_features(pixels, output_hidden_states=True)
    read = model.get_text_features(tokenizer(texts, padding="max_length", max_length=16, return_tensors="pt").input_ids)

    vectors, patches = backbone.encode_with_patches(images)
    assert (vectors - functional.normalize(seen.pooler_output)).norm(dim=1).max() < tolerance
    assert (backbone.encode_texts(texts) - functional.normalize(read.pooler_output)).norm(dim=1).max() < tolerance
    expected = seen.hidden_states[PATCH_LAYERS][:, -16:]
    assert (patches - expected).norm() / expected.norm() < max(tolerance, 1e-3)  # They are rounded to float16.


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_batches_of_any_size_from_several_threads_get_their_own_outputs(small_backbone, device):
    backbone = Backbone(str(small_backbone), choose_hardware(device, "float32"))
    images = list(np.random.default_rng(0).integers(0, 256, (300, 32, 32, 3), np.uint8))
    alone = torch.cat([backbone.encode_images([image]) for image in images])
    with ThreadPoolExecutor(4) as threads:
        sizes = [300, 1, 129, 5, 17, 128, 3, 70]
        for size, found in zip(
            sizes, threads.map(lambda size: backbone.encode_images(images[-size:]), sizes), strict=True
        ):
            torch.testing.assert_close(found, alone[-size:], atol=1e-4, rtol=0)


@pytest.fixture
def compiled_gap(small_backbone):
    """How far the compiled encoders' vectors are from the eager ones', over batches of several sizes."""

    def gap(device):
        eager, compiled = (
            Backbone(str(small_backbone), choose_hardware(device, "float32", on)) for on in (False, True)
        )
        images, texts = [eager.decode(image) for image, _ in PAIRS], [text for _, text in PAIRS]
        found, expected = (
            torch.cat([torch.cat([own.encode_images(images[:n]), own.encode_texts(texts[:n])]) for n in (5, 1, 3)])
            for own in (compiled, eager)
        )
        return (found - expected).abs().max()

    yield gap
    torch.compiler.reset()
    layers._compiled_forward.cache_clear()


def test_a_layer_compiles_as_one_graph(compiled_gap):
    graphs = []
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        assert compiled_gap("cpu") < 1e-4
    assert {str(graph.graph).count("functional.layer_norm") for graph in graphs} == {2}


def test_without_a_compiler_the_encoders_say_so_and_run_eagerly(compiled_gap):
    def no_compiler(*_):
        raise FileNotFoundError("g++")

    with torch.compiler.set_stance(force_backend=no_compiler), capture_logs() as lines:
        assert compiled_gap("cpu") < 1e-4
    assert {line["event"] for line in lines} == {"compile_failed"}


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.long), CUDA])
def test_compiled_kernels_give_the_same_vectors(compiled_gap, device):
    with capture_logs() as lines:
        assert compiled_gap(device) < 1e-4
    assert not lines


@pytest.mark.parametrize("count", [1, 2, 7, 25])
def test_no_piece_is_over_its_limit_and_the_rows_keep_their_order(count):
    def encode(piece):
        return piece, torch.tensor([len(piece)])

    rows, sizes = on_cpu_threads(encode, largest_piece=3)(list(np.arange(count)[:, None]))()
    assert rows.flatten().tolist() == list(range(count))
    assert sizes.max() <= 3


def test_cpu_threads_fill_a_quota_side_by_side_on_one_thread_each_and_leave_training_its_threads():
    program = """
import threading, joblib, numpy, torch
from wood_monitor.model.encoders.cpu_threads import on_cpu_threads

torch.set_num_threads(6)
joblib.cpu_count = lambda: 3
all_three = threading.Barrier(3, timeout=60)
run = on_cpu_threads(lambda piece: [torch.tensor([all_three.wait() * 0 + torch.get_num_threads()])], largest_piece=8)
print(run(list(numpy.zeros((6, 1))))()[0].tolist(), torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1, 1, 1] 6\n"


@pytest.fixture
def counted(small_backbone, monkeypatch):
    """A cache of two texts, and how many each call of the encoder was given."""
    backbone, counts = Backbone(str(small_backbone), CPU), []
    encode = backbone.encode_chunks
    monkeypatch.setattr(backbone, "encode_chunks", lambda texts: counts.append(len(texts)) or encode(texts))
    return TextCache(backbone, size=2), counts


def test_a_text_is_encoded_again_only_once_newer_ones_have_pushed_it_out(counted):
    cache, counts = counted
    gear, same, _ = cache.encode(["red gear", "Red  GEAR", "bolt"])
    for text in ("red gear", "blue", "red gear", "bolt"):
        cache.encode([text])
    assert gear is same
    assert counts == [2, 1, 1]


def test_a_batch_with_more_texts_than_the_cache_holds_gets_them_all(counted):
    cache, counts = counted
    (gear,) = cache.encode(["gear"])
    encoded = cache.encode(["bolt", "nut", "washer", "gear", "bolt"])
    assert (encoded[3] is gear, encoded[4] is encoded[0], counts) == (True, True, [1, 3])


def test_batches_that_bring_the_same_text_at_once_encode_it_once(counted):
    cache, counts = counted
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: (together.wait(), cache.encode(["red gear"])), range(4)))
    assert counts == [1]
