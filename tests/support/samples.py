"""Small random backbones, and rendered pairs to train them on."""

import io
import json

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from wood_monitor.local.demo import scenes
from wood_monitor.settings import load_settings
from wood_monitor.sources.inspection import DecodedPair, Inspector

LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}


def write_backbone(folder, kind="siglip", seed=0, layers=1, projection_dim=24, **sizes):
    """`sizes` replace those of either encoder's configuration."""
    notes = " ".join([*scenes.COLOURS, *scenes.PARTS, *scenes.NOTES, *scenes.YARD_NOTES]).replace(",", "")
    vocabulary = {word: index for index, word in enumerate(["<pad>", "<unk>", *sorted(set(notes.split())), "<eos>"])}
    end = vocabulary["<eos>"]
    words = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single="$A <eos>", special_tokens=[("<eos>", end)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", eos_token="<eos>"
    )
    tokens = {"vocab_size": len(vocabulary), "pad_token_id": 0, "bos_token_id": None, "eos_token_id": end}
    text = LAYERS | tokens | {"num_hidden_layers": layers, "max_position_embeddings": 16}
    vision = LAYERS | {"num_hidden_layers": layers, "image_size": 32, "patch_size": 8}
    text, vision = ({name: sizes.get(name, size) for name, size in each.items()} for each in (text, vision))
    torch.manual_seed(seed)
    if kind == "siglip":
        model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=vision))
        square = dict.fromkeys(("height", "width"), vision["image_size"])
        processor = transformers.SiglipImageProcessorPil(size=square, resample=sizes.get("resample", Image.BICUBIC))
    else:
        config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=projection_dim)
        model, processor = transformers.CLIPModel(config), transformers.CLIPImageProcessorPil()
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
    return folder


def belt_pairs(count, seed):
    rng = np.random.default_rng(seed)
    return [scenes.belt_pair(rng) for _ in range(count)]


def yard_pairs(count, seed):
    rng = np.random.default_rng(seed)
    return [scenes.yard_pair(rng) for _ in range(count)]


def thumbnails(pairs, side):
    return [(saved_as(Image.open(io.BytesIO(image)).resize((side, side)), "JPEG"), text) for image, text in pairs]


def write_manifest(folder, pairs, **columns):
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for number, (image, text) in enumerate(pairs):
        (folder / f"{number}.jpg").write_bytes(image)
        extras = {name: values[number] for name, values in columns.items()}
        lines.append(json.dumps({"id": f"p{number}", "image": f"{number}.jpg", "text": text, **extras}) + "\n")
    (folder / "pairs.jsonl").write_text("".join(lines))
    return folder / "pairs.jsonl"


def saved_as(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def scores_of(scorer, pairs):
    return scorer.score([scorer.decode(image) for image, _ in pairs], [text for _, text in pairs])


def decoded_by(scorer, image):
    return scorer.backbone.decoder.frame(image, "default", "model")


def verdicts_of(scorer, pairs, source="default"):
    """With the model's calibration, which `scores_of` leaves out."""
    decoded = [DecodedPair(decoded_by(scorer, image), source, 0, "present", text, {"id": ""}) for image, text in pairs]
    return Inspector(scorer, load_settings()).first_verdicts(decoded)
