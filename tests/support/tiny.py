"""Tiny random checkpoints, made and run by transformers. Every shape is odd and every parameter random."""

import numpy as np
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

COMMON = dict(vocab_size=331, max_position_embeddings=512, rms_norm_eps=1e-3, bos_token_id=1, eos_token_id=2)
ODD = dict(hidden_size=42, num_attention_heads=6, num_key_value_heads=2, num_hidden_layers=2)
# Rows that whole K-quant blocks divide.
BLOCKED = dict(
    hidden_size=256, num_attention_heads=4, num_key_value_heads=2, head_dim=64, num_hidden_layers=2
)
HYBRID = dict(
    num_hidden_layers=4,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=16,
    linear_value_head_dim=16,
    head_dim=32,
    rope_parameters=dict(
        rope_type="default", rope_theta=5e3, partial_rotary_factor=0.5, mrope_section=[3, 3, 2]
    ),
)
BLOCKED_HYBRID = (
    HYBRID
    | BLOCKED
    | dict(num_hidden_layers=4, linear_num_value_heads=4, linear_key_head_dim=64, linear_value_head_dim=64)
)
BLOCKED_HYBRID["rope_parameters"] = HYBRID["rope_parameters"] | dict(partial_rotary_factor=0.25)
ROUTED = dict(num_experts=7, num_experts_per_tok=3, moe_intermediate_size=19)
EXPERTS = ROUTED | dict(shared_expert_intermediate_size=27)
LLAMA, QWEN3 = ODD | dict(intermediate_size=75, head_dim=12), ODD | dict(intermediate_size=53, head_dim=20)


def rope(kind, **parameters):
    return dict(rope_parameters=dict(rope_type=kind, rope_theta=2e3, **parameters))


# name: (model type, settings)
MODELS = {
    "llama": ("llama", LLAMA | dict(attention_bias=True, mlp_bias=True)),
    "llama-tied-linear": ("llama", LLAMA | dict(tie_word_embeddings=True) | rope("linear", factor=3.0)),
    "llama3": (
        "llama",
        LLAMA
        | rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    ),
    "qwen3": ("qwen3", QWEN3 | dict(tie_word_embeddings=True)),
    "qwen3-yarn": ("qwen3", QWEN3 | rope("yarn", factor=4.0, original_max_position_embeddings=128)),
    "qwen2": ("qwen2", ODD | dict(hidden_size=60, intermediate_size=75)),
    "qwen3moe": ("qwen3_moe", QWEN3 | ROUTED | dict(norm_topk_prob=True)),
    # llama.cpp's converter takes this epsilon, and the next model's base and context, for granted.
    "olmoe": (
        "olmoe",
        ODD
        | dict(hidden_size=60, num_key_value_heads=6, intermediate_size=19, rms_norm_eps=1e-5)
        | dict(num_experts=7, num_experts_per_tok=3),
    ),
    "hunyuan-dense": (
        "hunyuan_v1_dense",
        QWEN3
        | dict(tie_word_embeddings=True, max_position_embeddings=32768)
        | dict(rope_parameters=dict(rope_type="dynamic", rope_theta=1e4, alpha=30.0, factor=1.0)),
    ),
    "qwen35": ("qwen3_5_text", ODD | HYBRID | dict(intermediate_size=61, tie_word_embeddings=True)),
    "qwen35-irregular": (
        "qwen3_5_text",
        ODD
        | HYBRID
        | dict(
            intermediate_size=61, linear_key_head_dim=10, linear_value_head_dim=14, linear_conv_kernel_dim=3
        )
        | dict(attention_bias=True, layer_types=["full_attention", "linear_attention"] * 2),
    ),
    "qwen35moe": ("qwen3_5_moe_text", ODD | HYBRID | EXPERTS),
    "llama-blocked": ("llama", BLOCKED | dict(intermediate_size=512)),
    "qwen3-blocked": ("qwen3", BLOCKED | dict(intermediate_size=256, tie_word_embeddings=True)),
    "qwen35-blocked": ("qwen3_5_text", BLOCKED_HYBRID | dict(intermediate_size=256)),
    "qwen35moe-blocked": (
        "qwen3_5_moe_text",
        BLOCKED_HYBRID
        | EXPERTS
        | dict(num_experts=4, moe_intermediate_size=256, shared_expert_intermediate_size=256),
    ),
}
PLAIN = dict(attn_implementation="eager", experts_implementation="eager")
TOKENS = np.random.default_rng(7).integers(0, COMMON["vocab_size"], 150)  # More than two KV pages.


def randomise(model, seed=0):
    torch.manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn_like(parameter)
        if name.endswith("A_log"):
            parameter.data = noise - 2  # Slow enough for the state to matter.
        elif parameter.ndim == 1:
            parameter.data = parameter.data.round().clamp(0, 1) * ("norm" in name) + 0.3 * noise
        else:
            parameter.data = noise / parameter.shape[-1] ** 0.5
    return model.eval()


def make(name):
    model_type, settings = MODELS[name]
    config = transformers.AutoConfig.for_model(model_type, **(COMMON | settings))
    return randomise(transformers.AutoModelForCausalLM.from_config(config, **PLAIN))


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor(np.array([tokens]))).logits[0].float().numpy()


def row_errors(got, want):
    """Each position's distance from the expected logits, over their length."""
    assert got.shape == want.shape and np.isfinite(got).all()
    return np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)
