"""Files from llama.cpp's converter, which reorders tensors. LLAMA_CPP_SOURCE is its checkout."""

import os
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
from support import giants, tiny

SOURCE = os.environ.get("LLAMA_CPP_SOURCE")


# The tiny checkpoints have no tokenizer. It runs apart, since it brings its own gguf package.
CONVERT = """
import json, sys, traceback
from pathlib import Path
source, *folders = map(Path, sys.argv[1:])
sys.path[:0] = [str(source), str(source / "gguf-py")]
import conversion, gguf
conversion.get_model_class("LlamaForCausalLM").set_vocab = bare = lambda self: self._set_vocab_none()
for folder in folders:
    words = folder / "tokenizer.json"  # Gemma's converter counts them.
    words.write_text(json.dumps(dict(model=dict(vocab=[""] * 331), added_tokens=[])))
    config = json.loads((folder / "config.json").read_text())
    try:
        base = conversion.get_model_class(config["architectures"][0])
        own = dict(model_arch=base.model_arch, no_mtp=True, set_vocab=bare)
        type("Bare", (base,), own)(folder, gguf.LlamaFileType.ALL_F32, folder.with_suffix(".gguf")).write()
    except Exception:
        folder.with_suffix(".failure").write_text(traceback.format_exc())
    words.unlink()
"""


def nemotron(pattern):
    dense = dict(num_experts_per_tok=None, n_routed_experts=None) if "E" not in pattern else {}
    older = dict(layers_block_type=None, hybrid_override_pattern=pattern, num_hidden_layers=len(pattern))
    return older | dense | dict(norm_eps=1e-3, mamba_d_head=10, time_step_limit=[0, float("inf")])


GRANITE = dict(layer_types=["mamba", "attention", "mamba"])
# The converter expects settings as the published models spell them, which Weir must read too.
AS_PUBLISHED = {
    "nemotron-h": nemotron("M-*M"),
    "nemotron-h-moe": nemotron("ME*E"),
    "nemotron-h-moe-latent": nemotron("ME*E"),
    "granite-h": GRANITE,
    "granite-h-moe": GRANITE,
    "glm-moe": dict(mlp_layer_types=None, first_k_dense_replace=1),
    "glm-dsa-moe": dict(mlp_layer_types=None, num_nextn_predict_layers=0),
    "mistral3": dict(architectures=["Ministral3ForCausalLM"]),
}
NAMES = [
    "llama",
    "llama3",
    "qwen2",
    "qwen3-yarn",
    "qwen3moe",
    "olmoe",
    "hunyuan-dense",
    "qwen35",
    "qwen35moe",
]
NAMES += ["qwen3next-moe", "qwen3vl", "qwen3vlmoe", "ernie"]
NAMES += ["glm-dsa-moe", "bailingmoe3-moe"]
NAMES += [name for name in tiny.UNUSUAL if name != "flint-moe"]  # The converter of August 2026 lacks it.


@pytest.fixture(scope="module")
def theirs(tiny_model, tmp_path_factory):
    """By name, the folder that was converted and the file."""
    if not SOURCE:
        pytest.skip("LLAMA_CPP_SOURCE is not set")
    root = tmp_path_factory.mktemp("theirs")
    for name in NAMES:
        tiny.edit_config(shutil.copytree(tiny_model(name)[0], root / name), AS_PUBLISHED.get(name, {}))
    subprocess.run([sys.executable, "-c", CONVERT, SOURCE, *(root / name for name in NAMES)], check=True)

    def get(name):
        failure = root / f"{name}.failure"
        assert not failure.exists(), failure.read_text()
        return root / name, root / f"{name}.gguf"

    return get


@pytest.mark.parametrize("name", NAMES)
def test_converted_file_matches_transformers(weir_logits, tiny_model, theirs, name):
    for model in theirs(name):
        assert tiny.row_errors(weir_logits(model, "--lossless"), tiny_model(name)[1]).max() < 1e-4


def test_deepseek4_as_published(weir_logits, tmp_path):
    model = tiny.make("deepseek4-moe")
    folder = tiny.save(model, tmp_path / "model")
    giants.publish_deepseek4(model, folder)
    saved = dict.fromkeys(["layer_types", "mlp_layer_types", "compress_rates", "rope_parameters"])
    quantised = dict(quantization_config=dict(quant_method="fp8", weight_block_size=[128, 128]))
    tiny.edit_config(folder, saved | tiny.DEEPSEEK4 | quantised)
    models = [folder]
    if SOURCE:
        subprocess.run([sys.executable, "-c", CONVERT, SOURCE, folder], check=True)
        models.append(folder.with_suffix(".gguf"))
    for each in models:
        assert tiny.row_errors(weir_logits(each, "--lossless"), tiny.logits(model)).max() < 1e-4


def tensors_of(path):
    """Gate and up matrices apart, as a file may have them either way."""
    tensors = {t.name: t.data for t in gguf.GGUFReader(path).tensors}
    for name in [name for name in tensors if "gate_up" in name]:
        for part, half in zip(("gate", "up"), np.split(tensors.pop(name), 2, axis=1), strict=True):
            tensors[name.replace("gate_up", part)] = half
    return tensors


@pytest.mark.parametrize("name", [name for name in NAMES if name not in tiny.NOT_CONVERTED])
def test_weir_writes_the_same_tensors(tiny_gguf, theirs, name):
    ours, expected = tensors_of(tiny_gguf(name)), tensors_of(theirs(name)[1])
    assert ours.keys() == expected.keys()
    for key in ours:
        assert np.allclose(ours[key].squeeze(), expected[key].squeeze(), rtol=1e-5, atol=0), key
