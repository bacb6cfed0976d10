"""ONNX exports against onnxruntime, and graphs that must be refused."""

import copy
import functools
import json
import re

import numpy as np
import pytest
import torch
from onnx import helper
from support import exports, tiny

TOKENS = tiny.TOKENS[:40].tolist()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    once = functools.cache(lambda name: exports.build(name, tmp_path_factory.mktemp(name)))
    return lambda name="qwen3-blocked": copy.deepcopy(once(name))


def assert_same(weir_logits, model, whole, limit=1e-4, fast=True):
    want = exports.logits(whole, TOKENS)
    assert tiny.row_errors(weir_logits(model, "--lossless", tokens=TOKENS), want).max() < limit
    if fast:
        assert tiny.row_errors(weir_logits(model, "--device", "cpu", tokens=TOKENS), want).max() < 5e-2


@pytest.mark.parametrize(
    "name, tied",
    [
        ("llama-blocked", False),
        ("qwen2", False),
        ("qwen35-blocked", False),
        ("lfm2", True),
        ("granite", False),
        ("granite-h", False),
        ("ernie", False),
        ("hunyuan-dense", False),
        ("mistral3", False),
        ("qwen3vl", False),
        ("gemma4", True),
    ],
)
def test_floats_as_the_builder_writes_them(weir_logits, tmp_path, name, tied):
    exports.build(name, tmp_path, tied=tied)
    assert_same(weir_logits, tmp_path / "built", tmp_path / "built/model.onnx")


@pytest.mark.parametrize("precision", ["fp32", "int4"])
@pytest.mark.parametrize("name", ["qwen35moe-blocked", "lfm2moe"])
def test_mixtures(weir_logits, tmp_path, name, precision):
    export = exports.with_short_scales(exports.build(name, tmp_path, precision))
    assert_same(weir_logits, tmp_path / "m", exports.publish(export, tmp_path / "m"), fast=False)


def test_qwen3_with_experts(weir_logits, tmp_path):
    whole = exports.publish(exports.with_experts(tmp_path), tmp_path / "m", bits=4, group=32, zeros=None)
    assert_same(weir_logits, tmp_path / "m", whole, fast=False)


def test_experts_with_biases_and_zero_points(weir_logits, built, tmp_path):
    export = built("gpt-oss-moe")
    for node in export.model.graph.node:
        if node.op_type == "MoE":  # The builder leaves it out.
            node.attribute.append(helper.make_attribute("swiglu_limit", 7.0))
    whole = exports.publish(export, tmp_path / "m", bits=4, group=32, zeros=(0, 15))
    assert_same(weir_logits, tmp_path / "m", whole, fast=False)


def test_gemmas_mixture_and_its_conversion(weir, weir_logits, tmp_path):
    """onnxruntime lacks its experts' activation, so the reference is transformers."""
    exports.build(model := exports.make("gemma4-moe", tied=True), tmp_path)
    weir("convert", tmp_path / "built", "--quant", "F32", "--out", tmp_path / "m.gguf")
    for path in tmp_path / "built", tmp_path / "m.gguf":
        assert tiny.row_errors(weir_logits(path, "--lossless"), tiny.logits(model)).max() < 1e-4


def test_four_bits_as_the_builder_writes_them(weir_logits, tmp_path):
    """Its scales have 32 bits, and rounding one to 16 moves it by up to 5e-4."""
    exports.build("qwen3-blocked", tmp_path, "int4", tied=True)
    assert_same(weir_logits, path := tmp_path / "built/model.onnx", path, 2e-3)


@pytest.mark.parametrize(
    "bits, group, zeros, stored",
    [
        (4, 32, None, "Q4_0"),
        (4, 256, (0, 15), "Q5_0"),
        (2, 64, None, "Q2_0"),
        (2, 128, (1, 2), "PQ2_0"),
        (2, 32, (0, 3), "Q4_0"),
        (8, 32, None, "Q8_0"),
    ],
)
def test_codes_and_zero_points(weir, weir_logits, built, tmp_path, bits, group, zeros, stored):
    whole = exports.publish(built(), tmp_path / "m", bits=bits, group=group, zeros=zeros)
    assert_same(weir_logits, tmp_path / "m", whole)
    told = weir("describe", tmp_path / "m/onnx/model_q4.onnx", "--json").stdout
    assert json.loads(told)["format"] == "onnx" and f'"{stored}"' in told


@pytest.mark.parametrize("name, split", [("qwen3-blocked", False), ("qwen35-blocked", True)])
def test_two_bits_with_rotations(weir, weir_logits, built, tmp_path, name, split):
    whole = exports.publish(
        exports.rotated(built(name)), tmp_path / "m", split, bits=2, group=128, zeros=(1, 1)
    )
    # Eight-bit activations move this random hybrid's logits by 4%, whatever the format of its weights.
    assert_same(weir_logits, tmp_path / "m", whole, fast=name == "qwen3-blocked")
    assert (
        "rotations"
        in weir("convert", tmp_path / "m", "--quant", "F16", "--out", tmp_path / "m.gguf", status=1).stderr
    )


@pytest.mark.parametrize("name", ["qwen3-blocked", "qwen35-blocked"])
def test_rotations_in_two_factors(weir_logits, built, tmp_path, name):
    whole = exports.publish(exports.factored(built(name)), tmp_path / "m", bits=2, group=128, zeros=None)
    assert_same(weir_logits, tmp_path / "m", whole, fast=False)


def test_gemma_with_embeddings_for_each_layer(weir_logits, tmp_path):
    """The builder cannot export it, so the reference is transformers."""
    model = tiny.make("gemma4-small")
    model.config.save_pretrained(tmp_path)
    stored, text = model.model.state_dict(), model.config
    tables = {
        "model_embed_tokens_weight": (stored.pop("embed_tokens.weight"), text.hidden_size**0.5),
        "model_embed_tokens_per_layer_weight": (
            stored.pop("embed_tokens_per_layer.weight"),
            text.hidden_size_per_layer_input**0.5,
        ),
        "model_per_layer_projection_MatMul_weight": stored.pop("per_layer_model_projection.weight"),
    }
    weights = {
        "model.layers.5.final_norm_layernorm.weight": stored.pop("norm.weight"),
        "lm_head_MatMul_weight": model.lm_head.weight,
    }
    for name in [name for name in stored if ".gate_proj" in name]:
        stored[name.replace("gate", "gate_up")] = torch.cat(
            [stored.pop(name), stored.pop(name.replace("gate", "up"))]
        )
    for name, tensor in stored.items():
        name = re.sub(r"([qk]_norm)", r"\1.layernorm", name.replace("self_attn", "attn"))
        if tensor.ndim == 2:
            name = name.replace("per_layer", "per_layer.per_layer").replace("weight", "MatMul.weight")
        weights[f"model.{name}"] = tensor
    exports.skeleton(tables, tmp_path / "onnx/embed_tokens_q4f16.onnx")
    exports.skeleton(weights, tmp_path / "onnx/decoder_model_merged_q4f16.onnx")
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), tiny.logits(model)).max() < 1e-4


def inserting(op, *constants, before="down_proj/MatMul"):
    def spoil(export):
        def change(node):
            if not node.name.endswith(f"layers.1/mlp/{before}"):
                return [node]
            names = [one if isinstance(one, str) else export.constant("added", one) for one in constants]
            extra = helper.make_node(op, [node.input[0], *names], ["extra"], "extra")
            node.input[0] = "extra"
            return [extra, node]

        return export.rewrite(change)

    return spoil


SPOILS = {
    "another rotation": lambda export: exports.rotated(export, np.eye(64, dtype=np.float32)),
    "a rotation that stretches": lambda export: exports.rotated(export, exports.hadamard(64)),
    "factors that do not meet": lambda export: exports.factored(export, between=[-1, 8, 32]),
    "signs alone": inserting("Mul", np.float32([1, -1] * 128)),
    "a factor": inserting("Mul", np.float32(2)),
    "another order": inserting("Gather", np.arange(256)[::-1]),
    "an unknown operator": inserting("FastWalshHadamard"),
    "a rotated gate": inserting("MatMul", exports.hadamard(256) / 16, before="act_fn/Sigmoid"),
    "by the same matrix": lambda export: inserting("MatMul", "H", before="act_fn/Sigmoid")(
        exports.rotated(export)
    ),
}


@pytest.mark.parametrize("spoil", SPOILS)
def test_unknown_layouts_are_refused(weir, built, tmp_path, spoil):
    exports.publish(SPOILS[spoil](built()), tmp_path / "m")
    error = json.loads(weir("plan", tmp_path / "m", "--json", status=1).stdout)["error"]
    assert error["code"] == "UNSUPPORTED" and "layout" in error["message"] and "GGUF" in error["remedy"]


def test_experts_that_are_arranged_otherwise_are_refused(weir, built, tmp_path):
    export = built("lfm2moe")
    for node in export.model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "swiglu_fusion":
                attribute.i = 2
    exports.publish(export, tmp_path / "m")
    assert "interleave" in weir("plan", tmp_path / "m", status=1).stderr


def test_damage_is_survived(weir, built, tmp_path):
    exports.publish(exports.rotated(built()), tmp_path / "m", bits=2, group=128, zeros=(1, 1))
    path, rng, refused = tmp_path / "m/onnx/model_q4.onnx", np.random.default_rng(5), 0
    sound, command = (
        path.read_bytes(),
        ("logits", path, "--lossless", "--tokens", "1", "--out", tmp_path / "out"),
    )
    for _ in range(120):
        damaged = np.frombuffer(sound, np.uint8).copy()
        damaged[rng.integers(len(sound), size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged)
        refused += weir(*command, status=(0, 1)).returncode
    assert refused > 20
    for damaged, words in (
        (sound[: len(sound) // 2], "cut short"),
        (sound.replace(b"model_q4.", b"../el_q4."), "outside"),
    ):
        path.write_bytes(damaged)
        assert words in weir(*command, status=1).stderr
    path.write_bytes(sound)
    path.with_suffix(".onnx_data").write_bytes(b"short")
    assert "cut short" in weir(*command, status=1).stderr
