"""Each family against transformers, from folders."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import tiny
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

LOSSLESS = 1e-4  # Float32 rounding in transformers, which the delta rule's norm magnifies.
FAST = 2e-2  # Halves in the KV cache, or on a GPU's tensor cores.


@pytest.mark.parametrize("name", tiny.MODELS)
@pytest.mark.parametrize("chunk", [1, 37, 512])
def test_lossless_matches_transformers(weir_logits, tiny_model, name, chunk):
    folder, want = tiny_model(name)
    assert tiny.row_errors(weir_logits(folder, "--lossless", "--prefill-chunk", chunk), want).max() < LOSSLESS


@pytest.mark.parametrize("name", tiny.MODELS)
@pytest.mark.parametrize("chunk", [1, 512])
def test_fast_path_matches_transformers(weir_logits, tiny_model, name, chunk):
    folder, want = tiny_model(name)
    errors = tiny.row_errors(weir_logits(folder, "--prefill-chunk", chunk), want)
    # Rounding may send a token to another expert, which no tolerance covers.
    assert np.quantile(errors, 0.9 if "moe" in name else 1) < FAST


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_half_precision(weir_logits, tmp_path, dtype):
    tiny.make("qwen35moe").to(dtype).save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    want = tiny.logits(
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32, **tiny.PLAIN)
    )
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), want).max() < LOSSLESS


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_published_layout(weir_logits, tmp_path, name):
    """The text model nested beside a vision tower and a draft head, with its experts fused."""
    model_type, settings = tiny.MODELS[name]
    vision = dict(
        depth=1,
        hidden_size=16,
        intermediate_size=16,
        num_heads=2,
        out_hidden_size=42,
        num_position_embeddings=4,
    )
    tied = settings.get("tie_word_embeddings", False)
    config = transformers.AutoConfig.for_model(
        model_type.removesuffix("_text"),
        text_config=tiny.COMMON | settings,
        vision_config=vision,
        tie_word_embeddings=tied,
    )
    model = tiny.randomise(transformers.AutoModelForImageTextToText.from_config(config, **tiny.PLAIN))
    tensors = {k: v.clone() for k, v in model.state_dict().items() if not (tied and k == "lm_head.weight")}
    assert ("moe" in name) == any(k.endswith("experts.gate_up_proj") for k in tensors)
    config.save_pretrained(tmp_path)
    save_file(tensors | {"mtp.fc.weight": torch.zeros(3, 5)}, tmp_path / "model.safetensors")
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), tiny.logits(model)).max() < LOSSLESS


def test_gemma_as_published(weir_logits, tmp_path):
    """Beside a vision tower, with the older settings for full layers, and keys that no layer uses."""
    model = tiny.make("gemma4", num_kv_shared_layers=2)
    text = json.loads(model.config.to_json_string(use_diff=False))
    assert text.pop("per_layer_config")
    text |= dict(global_head_dim=24, num_global_key_value_heads=1)
    (tmp_path / "config.json").write_text(json.dumps(dict(model_type="gemma4", text_config=text)))
    tensors = {"model.language_model." + k: v for k, v in model.model.state_dict().items()}
    unused = ["language_model.layers.3.self_attn.k_proj", "vision_tower.input_proj", "embed_audio.projection"]
    save_file(
        tensors | {f"model.{name}.weight": torch.ones(3, 5) for name in unused},
        tmp_path / "model.safetensors",
    )
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), tiny.logits(model)).max() < LOSSLESS


def test_mistral_small_as_published(weir_logits, tmp_path):
    config = transformers.AutoConfig.for_model("mistral", **tiny.COMMON, **tiny.QWEN3, sliding_window=37)
    model = tiny.randomise(transformers.AutoModelForCausalLM.from_config(config, **tiny.PLAIN))
    (tmp_path / "config.json").write_text(
        json.dumps(dict(model_type="mistral3", text_config=config.to_dict()))
    )
    tensors = {"language_model." + k: v for k, v in model.state_dict().items()}
    save_file(tensors | {"multi_modal_projector.norm.weight": torch.ones(3)}, tmp_path / "model.safetensors")
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), tiny.logits(model)).max() < LOSSLESS


def test_gpt_oss_as_published(weir, weir_logits, tmp_path):
    """With its experts in MXFP4."""
    model = tiny.make("gpt-oss-moe", hidden_size=96, intermediate_size=64)
    tensors, random = dict(model.state_dict()), torch.Generator().manual_seed(1)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = (weights := tensors.pop(name)).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), generator=random, dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], generator=random, dtype=torch.uint8)
        weights.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        tensors |= {name + "_blocks": blocks, name + "_scales": scales}
    model.config.save_pretrained(tmp_path)
    tiny.edit_config(tmp_path, dict(quantization_config=dict(quant_method="mxfp4")))
    save_file(tensors, tmp_path / "model.safetensors")
    want = tiny.logits(model)
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), want).max() < LOSSLESS
    assert np.median(tiny.row_errors(weir_logits(tmp_path), want)) < FAST

    save_file(tensors | {name + "_scales": scales[:, 1:].clone()}, tmp_path / "model.safetensors")
    assert (
        f"{name}_scales"
        in weir("logits", tmp_path, "--tokens", "1", "--out", tmp_path / "out", status=1).stderr
    )


def test_settings_with_a_bare_infinity(weir_logits, tiny_model, tmp_path):
    """As Nemotron's first folders have, beside a pattern of letters."""
    source, want = tiny_model("nemotron-h")
    folder = shutil.copytree(source, tmp_path / "model")
    older = dict(layers_block_type=None, hybrid_override_pattern="M-*M", time_step_limit=[0, float("inf")])
    tiny.edit_config(folder, older)
    assert tiny.row_errors(weir_logits(folder, "--lossless"), want).max() < LOSSLESS


def test_older_config_spelling(weir_logits, tiny_model, tmp_path):
    folder, want = tiny_model("llama-tied-linear")
    config = json.loads((folder / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config |= {"rope_theta": rope["rope_theta"], "rope_scaling": {"type": "linear", "factor": rope["factor"]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tensors = load_file(folder / "model.safetensors") | {
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(6)
    }
    save_file(tensors, tmp_path / "model.safetensors")
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), want).max() < LOSSLESS


@pytest.mark.parametrize("name", ["qwen35moe", "qwen35moe-blocked"])
def test_reproducible_bits(weir_logits, tiny_gguf, name):
    model = tiny_gguf(name, "Q4_K_M")
    first = weir_logits(model, "--prefill-chunk", 1, "--threads", 1)
    for chunk, threads in [(5, 2), (64, 3), (512, 2)]:
        assert np.array_equal(
            weir_logits(model, "--reproducible", "--prefill-chunk", chunk, "--threads", threads), first
        )


def test_slow_shape_is_logged(weir, tiny_model, tmp_path):
    done = weir("logits", tiny_model("qwen35-irregular")[0], "--tokens", "1,2", "--out", tmp_path / "out")
    assert "general" in done.stderr


CHANGES = [
    ({"model_type": "mamba7"}, "UNSUPPORTED", "mamba7"),
    ({"hidden_act": "gelu"}, "UNSUPPORTED", "hidden_act"),
    ({"rope_parameters": {"rope_type": "longrope"}}, "UNSUPPORTED", "longrope"),
    ({"quantization_config": {"quant_method": "awq"}}, "UNSUPPORTED", "awq"),
    ({"num_hidden_layers": 3}, "BAD_MODEL", "layers.2.input_layernorm.weight is missing"),
    ({"num_hidden_layers": 1}, "BAD_MODEL", "layers.1."),
    ({"hidden_size": 48}, "BAD_MODEL", "embed_tokens.weight is 42 x 331"),
    ({"vocab_size": 400}, "BAD_MODEL", "embed_tokens"),
    ({"num_key_value_heads": 3}, "BAD_MODEL", "k_proj"),
    ({"num_attention_heads": 0}, "BAD_MODEL", "num_attention_heads"),
    ({"intermediate_size": 2**40}, "BAD_MODEL", "intermediate_size"),
    ({"hidden_size": None}, "BAD_MODEL", "hidden_size is missing"),
    ({"rms_norm_eps": "small"}, "BAD_MODEL", "rms_norm_eps"),
]
OWN_CHANGES = [
    ("gemma4", {"hidden_activation": "silu"}, "UNSUPPORTED", "hidden_activation"),
    ("gemma4", {"use_bidirectional_attention": "all"}, "UNSUPPORTED", "use_bidirectional_attention"),
    ("gemma4", {"per_layer_config": {"1": {"sliding_window": 3}}}, "UNSUPPORTED", "per_layer_config"),
    ("gemma4", {"layer_types": ["chunked_attention"] * 4}, "BAD_MODEL", "layer_types"),
    ("gemma4", {"layer_types": ["sliding_attention"]}, "BAD_MODEL", "layer 1"),
    ("gemma4", {"num_kv_shared_layers": 3}, "BAD_MODEL", "no earlier layer"),
    ("gemma4", {"rope_parameters": {"rope_theta": 1e4}}, "BAD_MODEL", "rope_parameters.full_attention"),
    ("gpt-oss-moe", {"swiglu_limit": 5.0}, "UNSUPPORTED", "swiglu_limit"),
    ("gpt-oss-moe", {"quantization_config": {"quant_method": "awq"}}, "UNSUPPORTED", "awq"),
    ("lfm2moe", {"use_expert_bias": False}, "BAD_MODEL", "expert_bias has no place"),
    ("nemotron-h", {"time_step_limit": [0.0, 0.1]}, "UNSUPPORTED", "time_step_limit"),
    ("nemotron-h", {"n_groups": 4}, "BAD_MODEL", "6 heads in 4 groups"),
    ("lfm2", {"is_causal": False}, "UNSUPPORTED", "is_causal"),
    ("mistral3", {"per_layer_config": {"0": {"sliding_window": 3}}}, "UNSUPPORTED", "per_layer_config"),
    ("cohere2moe", {"rope_parameters": {"sliding_attention": {"rope_theta": 9}}}, "UNSUPPORTED", "sliding"),
    ("granite-h", {"position_embedding_type": "alibi"}, "UNSUPPORTED", "position_embedding_type"),
    ("glm-moe", {"scoring_func": "sqrtsoftplus"}, "UNSUPPORTED", "scoring_func"),
    ("glm-moe", {"kv_lora_rank": 20}, "BAD_MODEL", "kv_a_proj_with_mqa"),
    ("qwen3next-moe", {"mlp_only_layers": [1]}, "UNSUPPORTED", "mlp_only_layers"),
    ("bailingmoe2", {"topk_group": 5}, "BAD_MODEL", "groups"),
]


@pytest.mark.parametrize("name, change, code, named", [("llama", *case) for case in CHANGES] + OWN_CHANGES)
def test_mismatched_config_is_named(weir, tiny_model, tmp_path, name, change, code, named):
    folder = shutil.copytree(tiny_model(name)[0], tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    done = weir("logits", folder, "--tokens", "1", "--out", tmp_path / "out", "--json", status=1)
    error = json.loads(done.stdout)["error"]
    assert error["code"] == code and named in error["message"] and error["remedy"]
