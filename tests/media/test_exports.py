"""Qwen3.5's tower from an ONNX export, against transformers."""

import copy
import functools
import re
import shutil

import pytest
import torch
from media.test_families import RESIZED, check, showing
from support import exports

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

    def make(folder, **more):
        shutil.copytree(qwen.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        exports.skeleton(tower | more, folder / "onnx/vision_encoder_fp16.onnx")
        exports.save(copy.deepcopy(text), folder / "onnx/model.onnx")
        return folder

    return make


def test_images(read, qwen, exported, tmp_path):
    inputs = qwen.inputs(showing(RESIZED), images=RESIZED)
    tokens = inputs["input_ids"][0].tolist()
    check(read, exported(tmp_path / "m"), showing(RESIZED), "cpu", tokens, qwen.logits(inputs))


def test_an_unknown_tower_stops_only_images(read, exported, tmp_path):
    folder = exported(tmp_path / "m", turn=torch.randn(36, 36))
    assert read(folder, [{"role": "user", "content": "Hello"}])[0]
    assert "turn has no place" in read(folder, showing(RESIZED), status=1)["message"]
