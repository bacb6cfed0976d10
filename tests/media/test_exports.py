"""Towers from ONNX exports, against transformers."""

import copy
import functools
import re
import shutil

import numpy as np
import pytest
import torch
from media.test_families import AS_THEY_ARE, RESIZED, check, make, showing  # noqa: F401
from onnxruntime.transformers.float16 import convert_float_to_float16
from support import exports, tiny, traces
from transformers.vision_utils import get_vision_position_ids

NAMES = [
    ("^blocks", "layers"),
    (r"(norm\d)", r"\1_layernorm"),
    (r"(qkv|attn.proj|fc\d).weight", r"\1.MatMul.weight"),
    (r"(qkv|proj|fc\d).bias", r"\1.Add.bias"),
    ("patch_embed.proj", "embeddings.patch_embed"),
    ("merger.norm", "layers.merger.merger_norm_layernorm"),
    ("merger.linear_fc", "merger.linear"),
    ("^", "model."),
]


@pytest.fixture(scope="module")
def exported(qwen, tmp_path_factory):
    """Gives a folder with the builder's text model, and the tower's weights with any others."""
    built = tmp_path_factory.mktemp("built")
    text = exports.build(qwen.model, built).model
    tower = {
        functools.reduce(lambda name, change: re.sub(*change, name), NAMES, name): tensor.flatten(1)
        if tensor.ndim > 2
        else tensor
        for name, tensor in qwen.model.model.visual.state_dict().items()
    }
    tower["model.pos_embed.weight"] = tower["model.pos_embed.weight"], 1

    def publish(folder, **more):
        shutil.copytree(qwen.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        exports.skeleton(tower | more, folder / "onnx/vision_encoder_fp16.onnx")
        exports.save(copy.deepcopy(text), folder / "onnx/model.onnx")
        return folder

    return publish


def test_images(read, qwen, exported, tmp_path):
    inputs = qwen.inputs(showing(RESIZED), images=RESIZED)
    tokens = inputs["input_ids"][0].tolist()
    check(read, exported(tmp_path / "m"), showing(RESIZED), "cpu", tokens, qwen.logits(inputs))


def test_an_unknown_tower_stops_only_images(read, exported, tmp_path):
    folder = exported(tmp_path / "m", turn=torch.randn(36, 36))
    assert read(folder, [{"role": "user", "content": "Hello"}])[0]
    assert "turn has no place" in read(folder, showing(RESIZED), status=1)["message"]


def with_traced_text(model, folder):
    shutil.copytree(model.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    return traces.put(traces.text(copy.deepcopy(model.model)), folder)


@pytest.mark.parametrize("name", ["gemma4-small", "gemma4", "gemma4-unified", "qwen3vl"])
def test_traced_towers(read, make, tmp_path, name):  # noqa: F811
    images, model = AS_THEY_ARE.get(name, RESIZED), make(name)
    inputs = model.inputs(showing(images), images=[images])
    given = inputs["pixel_values"], inputs.get("image_position_ids")
    if name == "qwen3vl":  # Or the trace would be for these sizes alone.
        given = given[0], inputs["image_grid_thw"], get_vision_position_ids(inputs["image_grid_thw"], 2)
    folder = with_traced_text(model, tmp_path / "m")
    traces.put(traces.trace(traces.Features(model.model), given), folder, "vision_encoder")
    check(read, folder, showing(images), "cpu", inputs["input_ids"][0].tolist(), model.logits(inputs))


@pytest.mark.parametrize("newer", [False, True])
def test_minicpms_tower(read, minicpm, tmp_path, newer):
    graph = traces.trace(traces.Crops(minicpm.model), (torch.randn(2, 3, 24, 40),), [0, 2, 3], newer)
    crop = torch.randn(1, 3, 16, 56)
    strip = crop.unflatten(2, (8, 2)).transpose(2, 3).flatten(3)
    want = minicpm.model.model.get_image_features(strip, torch.tensor([[8, 28]])).pooler_output[0]
    assert tiny.row_errors(traces.run(graph, crop.numpy())[0], want.detach().numpy()).max() < 1e-5

    folder = traces.put(graph, with_traced_text(minicpm, tmp_path / "m"), "vision_encoder")
    inputs = minicpm.inputs(showing(RESIZED), images=RESIZED)
    check(read, folder, showing(RESIZED), "cpu", inputs["input_ids"][0].tolist(), minicpm.logits(inputs))
    whole = read(folder, showing(RESIZED), "--lossless")[1]
    traces.put(convert_float_to_float16(graph, keep_io_types=True), folder, "vision_encoder_fp16")
    assert 0 < np.max(tiny.row_errors(read(folder, showing(RESIZED), "--lossless")[1], whole)) < 1e-2


def test_a_built_decoder_between_traces(read, qwen, minicpm, tmp_path):
    """MiniCPM-V's three graphs."""
    whole, own = copy.deepcopy(qwen.model), minicpm.model
    whole.model.language_model, whole.lm_head = own.model.language_model, own.lm_head
    folder = tmp_path / "m"
    exports.publish(exports.build(whole, tmp_path), folder, split=True)
    shutil.copytree(
        minicpm.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
    )
    traces.put(
        traces.trace(own.get_input_embeddings(), (torch.tensor([[1, 2]]),), [1]), folder, "embed_tokens_q2f16"
    )
    traces.put(
        traces.trace(traces.Crops(own), (torch.randn(2, 3, 24, 40),), [0, 2, 3]), folder, "vision_encoder"
    )
    inputs = minicpm.inputs(showing(RESIZED), images=RESIZED)
    check(read, folder, showing(RESIZED), "cpu", inputs["input_ids"][0].tolist(), minicpm.logits(inputs))
