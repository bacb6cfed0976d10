"""ONNX exports that torch.onnx has traced, against transformers, or onnxruntime if they are quantised."""

import json

import numpy as np
import pytest
from models.test_onnx import TOKENS, inserting
from onnxruntime.transformers import optimizer
from support import exports, tiny, traces

DENSE = """llama-tied-linear qwen2 qwen35 granite granite-h gemma4-small lfm2 hunyuan-dense ernie mistral3
muse-glimmer"""
MIXTURES = """qwen3moe qwen35moe qwen3next-moe olmoe gemma4-moe gpt-oss-moe lfm2moe nemotron-h-moe
granite-h-moe glm-moe deepseek-moe mellum-moe cohere2moe"""


def check(weir_logits, graph, model, folder, want=None):
    model.config.save_pretrained(folder)
    want = tiny.logits(model, TOKENS) if want is None else want
    got = weir_logits(traces.put(graph, folder), "--lossless", tokens=TOKENS)
    assert tiny.row_errors(got, want).max() < 1e-4


@pytest.mark.parametrize("name", f"{DENSE} {MIXTURES}".split())
def test_families(weir_logits, tmp_path, name):
    model = tiny.make(name)
    check(weir_logits, traces.text(model), model, tmp_path)


@pytest.mark.parametrize("name", ["ernie-moe", "gemma4-small"])
def test_the_newer_exporter(weir_logits, tmp_path, name):
    model = tiny.make(name)
    check(weir_logits, traces.text(model, newer=True), model, tmp_path)


@pytest.mark.parametrize("name", ["bailingmoe2", "bailingmoe3-moe"])
def test_ling(weir_logits, tmp_path, name):
    model = tiny.make(name)
    want = tiny.logits(model, TOKENS)
    (tiny.save(model, tmp_path) / "model.safetensors").unlink()
    got = weir_logits(traces.put(traces.ling(model), tmp_path), "--lossless", tokens=TOKENS)
    assert tiny.row_errors(got, want).max() < 1e-4


def test_nothing_worked_out_ahead(weir_logits, tmp_path):
    """Then the graph transposes the weights, and adds 1 to those of the norms."""
    model = tiny.make("qwen35", tie_word_embeddings=True)
    check(weir_logits, traces.text(model, do_constant_folding=False), model, tmp_path)


@pytest.mark.parametrize("newer", [False, True])
def test_equal_parameters_are_stored_once(weir_logits, tmp_path, newer):
    model = tiny.make("qwen2")
    first, second = model.model.layers
    for part in "input_layernorm", "self_attn.k_proj":
        second.get_submodule(part).load_state_dict(first.get_submodule(part).state_dict())
    check(weir_logits, traces.text(model, newer), model, tmp_path)


def test_fused_and_in_four_bits(weir_logits, tmp_path):
    """As the masked diffusion models are published."""
    model = tiny.make("qwen3-blocked", rms_norm_eps=1e-6)  # The optimiser knows a norm by it.
    sizes = model.config.num_attention_heads, model.config.hidden_size
    fused = optimizer.optimize_by_fusion(traces.text(model), "qwen3", *sizes).model
    graph = traces.in_four_bits(fused, tmp_path)
    assert {"SimplifiedLayerNormalization", "MatMulNBits"} < {node.op_type for node in graph.graph.node}
    check(weir_logits, graph, model, tmp_path, traces.run(graph, np.array([TOKENS]))[0])


def test_a_masked_diffusion_model_writes_as_its_folder_does(weir, tmp_path):
    from engine.test_diffusion import VOCABULARY, add_tokenizer, canvases

    model = tiny.make("qwen3", vocab_size=VOCABULARY)
    tiny.edit_config(add_tokenizer(tiny.save(model, tmp_path)), dict(model_type="a2d-qwen3"))
    want = canvases(weir, tmp_path, 12, "--lossless")
    (tmp_path / "model.safetensors").unlink()
    assert want and canvases(weir, traces.put(traces.text(model), tmp_path), 12, "--lossless") == want


def in_module(module, spoil):
    def rename(export):
        (added,) = (node for node in spoil(export).model.graph.node if node.name == "extra")
        added.name = f"/wrapped/model/layers.1/{module}/{added.op_type}_9"
        return export

    return rename


SIGNS, TURN = np.float32([1, -1] * 128), exports.hadamard(256) / 16
SPOILS = {
    "signs": inserting("Mul", SIGNS),
    "signs in a norm": in_module("input_layernorm", inserting("Mul", SIGNS)),
    "signs in a projection": in_module("mlp/down_proj", inserting("Mul", SIGNS)),
    "a rotation": inserting("MatMul", TURN),
    "a rotation in a projection": in_module("mlp/down_proj", inserting("MatMul", TURN)),
    "a rotation beside one": in_module("mlp", inserting("MatMul", TURN)),
    "a permutation matrix": inserting("MatMul", np.eye(256, dtype=np.float32)[::-1]),
    "another order": inserting("Gather", np.arange(256)[::-1]),
    "an unknown operator": inserting("FastWalshHadamard"),
}


@pytest.mark.parametrize("spoil", SPOILS)
def test_what_has_no_place_is_refused(weir, tmp_path, spoil):
    (model := tiny.make("qwen3-blocked")).config.save_pretrained(tmp_path)
    traces.put(SPOILS[spoil](exports.Export(traces.text(model), tmp_path)).model, tmp_path)
    error = json.loads(weir("plan", tmp_path, "--json", status=1).stdout)["error"]
    assert error["code"] == "UNSUPPORTED" and "GGUF" in error["remedy"], error
