"""Tiny random checkpoints, made and run by transformers. Every shape is odd and every parameter random."""

import copy
import json

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import deepseek, giants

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


def kinds(letters):
    names = dict(s="sliding_attention", f="full_attention", l="linear_attention", c="conv")
    return dict(num_hidden_layers=len(letters), layer_types=[names[letter] for letter in letters])


YARN = dict(factor=4.0, original_max_position_embeddings=128)
GEMMA = (
    QWEN3
    | kinds("sfsf")
    | dict(sliding_window=37, global_head_dim=24, hidden_size_per_layer_input=0, final_logit_softcapping=3.0)
)
GEMMA["rope_parameters"] = dict(
    sliding_attention=dict(rope_type="default", rope_theta=700.0),
    full_attention=dict(rope_type="proportional", rope_theta=3e3, partial_rotary_factor=0.25),
)
LFM2 = ODD | kinds("cfc") | dict(hidden_size=60, intermediate_size=100, norm_eps=1e-3)
NEMOTRON = QWEN3 | dict(mamba_num_heads=6, mamba_head_dim=10, ssm_state_size=12, n_groups=2, chunk_size=32)
NEMOTRON |= dict(layer_norm_epsilon=1e-3, num_hidden_layers=4)
NEMOTRON_EXPERTS = ROUTED | dict(n_routed_experts=7, moe_shared_expert_intermediate_size=27)
NEMOTRON_EXPERTS |= dict(routed_scaling_factor=2.5, layers_block_type=["mamba", "moe", "attention", "moe"])
GRANITE = ODD | dict(hidden_size=60, intermediate_size=35, embedding_multiplier=3.0, logits_scaling=1.5)
GRANITE |= dict(residual_multiplier=0.6, attention_multiplier=0.2)
GRANITE_H = GRANITE | kinds("lfl") | dict(mamba_n_heads=5, mamba_d_state=12, mamba_chunk_size=32)
LATENT = ODD | dict(num_key_value_heads=6, num_hidden_layers=3, intermediate_size=53)
LATENT |= dict(kv_lora_rank=22, qk_nope_head_dim=14, qk_rope_head_dim=8, v_head_dim=18)
LATENT |= dict(num_experts_per_tok=3, moe_intermediate_size=19, routed_scaling_factor=1.8)
GROUPED = dict(n_routed_experts=12, n_group=4, topk_group=2, first_k_dense_replace=1)
COHERE = QWEN3 | kinds("fsf") | dict(sliding_window=37, logit_scale=0.5, num_experts=7, num_experts_per_tok=3)
COHERE |= dict(mlp_layer_types=["dense", "sparse", "sparse"], prefix_dense_intermediate_size=61)

# name: (model type, settings). These have blocks that Llama and Qwen lack.
UNUSUAL = {
    "gemma4": ("gemma4_text", GEMMA | dict(attention_k_eq_v=True, num_global_key_value_heads=1)),
    "gemma4-small": (
        "gemma4_text",
        GEMMA
        | kinds("ssfsf")
        | dict(hidden_size_per_layer_input=10, vocab_size_per_layer_input=331)
        | dict(num_kv_shared_layers=2, use_double_wide_mlp=True),
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA
        | kinds("sf")
        | dict(enable_moe_block=True, num_experts=7, top_k_experts=3, moe_intermediate_size=19),
    ),
    "gpt-oss-moe": (
        "gpt_oss",
        QWEN3
        | dict(intermediate_size=19, num_local_experts=7, num_experts_per_tok=3, sliding_window=37)
        | rope("yarn", truncate=False, **YARN),
    ),
    "lfm2": ("lfm2", LFM2 | dict(block_multiple_of=7)),
    "lfm2moe": ("lfm2_moe", LFM2 | ROUTED | dict(num_dense_layers=1, conv_L_cache=4)),
    "nemotron-h": ("nemotron_h", NEMOTRON | dict(layers_block_type=["mamba", "mlp", "attention", "mamba"])),
    "nemotron-h-moe": ("nemotron_h", NEMOTRON | NEMOTRON_EXPERTS),
    "nemotron-h-moe-latent": ("nemotron_h", NEMOTRON | NEMOTRON_EXPERTS | dict(moe_latent_size=26)),
    "granite": ("granite", GRANITE),
    "granite-h": (
        "granitemoehybrid",
        GRANITE_H | dict(num_local_experts=0, num_experts_per_tok=0, shared_intermediate_size=35),
    ),
    "granite-h-moe": (
        "granitemoehybrid",
        GRANITE_H | dict(num_local_experts=7, num_experts_per_tok=3, shared_intermediate_size=27),
    ),
    "glm-moe": ("glm4_moe_lite", LATENT | dict(q_lora_rank=26, n_routed_experts=7)),
    "deepseek-moe": (
        "deepseek_v3",
        LATENT
        | GROUPED
        | dict(q_lora_rank=None, n_shared_experts=2)
        | rope("yarn", mscale=1.0, mscale_all_dim=1.0, **YARN),
    ),
    "mistral3": (
        "ministral3",
        QWEN3
        | rope(
            "yarn",
            factor=16.0,
            original_max_position_embeddings=32,
            llama_4_scaling_beta=0.3,
            mscale=1.0,
            mscale_all_dim=1.0,
        ),
    ),
    "ernie-moe": (
        "ernie4_5_moe",
        ODD
        | dict(hidden_size=60, intermediate_size=76, moe_intermediate_size=19, moe_num_experts=7, moe_k=3),
    ),
    "mellum-moe": (
        "mellum",
        QWEN3
        | ROUTED
        | kinds("sf")
        | dict(sliding_window=37)
        | dict(
            rope_parameters=dict(
                full_attention=dict(rope_type="yarn", rope_theta=2e3, **YARN),
                sliding_attention=dict(rope_type="default", rope_theta=700.0),
            )
        ),
    ),
    "cohere2moe": ("cohere2_moe", COHERE | dict(expert_selection_fn="sigmoid", norm_topk_prob=False)),
    "cohere2moe-centred": (
        "cohere2_moe",
        COHERE | dict(rms_norm_eps=None, layer_norm_eps=1e-3, num_shared_experts=2),
    ),
    "muse-glimmer": (
        "muse_glimmer_text",
        QWEN3
        | kinds("sf")
        | dict(
            sliding_window=37, layer_rope_theta=[1e4, 0], final_logit_softcapping=3.0, output_multiplier=0.8
        ),
    ),
    # transformers lacks Flint. `make` gives its GLM-4.5 gpt-oss's attention, and `save` Flint's names.
    "flint-moe": (
        "glm4_moe",
        QWEN3
        | dict(num_hidden_layers=3, use_qk_norm=True, first_k_dense_replace=1, n_shared_experts=2)
        | dict(n_routed_experts=7, num_experts_per_tok=3, moe_intermediate_size=19, partial_rotary_factor=1.0)
        | dict(no_rope_layer_indices=[1], sliding_window=37, mlp_only_layers=[0])
        | kinds("sfs"),
    ),
    # transformers lacks Ling 2.0, but its GLM-4.5 does the same arithmetic. `save` gives it Ling's names.
    "bailingmoe2": (
        "glm4_moe",
        ODD
        | GROUPED
        | dict(hidden_size=72, head_dim=12, intermediate_size=53, use_qk_norm=True)
        | dict(num_experts_per_tok=3, moe_intermediate_size=19, routed_scaling_factor=2.5),
    ),
}
# Few enough picks that the indexers drop most tokens, and enough heads that their scores seldom tie at zero.
INDEXER = dict(index_n_heads=16, index_head_dim=12, index_topk=24)
CLAMPED = dict(swiglu_limit=0.8, hc_mult=3, hc_sinkhorn_iters=3, hc_eps=1e-2)
FLASH_NEXT = (
    ODD | HYBRID | EXPERTS | kinds("llfl") | dict(hc_count=3, hc_lowrank=11, output_gate_type="sigmoid")
)
FLASH_NEXT |= dict(indexer_n_heads=16, indexer_kv_heads=1, indexer_head_dim=20)
FLASH_NEXT |= dict(indexer_budget=24, indexer_compress_ratio=4)
FLASH_NEXT |= dict(ple_layer_ids=[2], ple_embed_dim=30, heads_per_ngram=3, ngram_vocab_size_base=50)
FLASH_NEXT |= dict(make_ngram_vocab_size_divisible_by=8, split_ngram_parts=4)
FLASH_NEXT |= dict(eos_token_id=99)  # It is among TOKENS, and cuts n-grams short.
DEEPSEEK4 = dict(hidden_size=64, num_attention_heads=6, head_dim=24, q_lora_rank=26, qk_rope_head_dim=8)
DEEPSEEK4 |= dict(o_groups=2, o_lora_rank=13, sliding_window=19, compress_rope_theta=3e3, rope_theta=700.0)
DEEPSEEK4 |= dict(n_routed_experts=7, num_experts_per_tok=3, moe_intermediate_size=32, num_hash_layers=1)
DEEPSEEK4 |= dict(num_hidden_layers=4, compress_ratios=[0, 4, 128, 4], num_nextn_predict_layers=0)
DEEPSEEK4 |= dict(rope_scaling=dict(type="yarn", beta_fast=32.0, beta_slow=1.0, **YARN))
DEEPSEEK41 = DEEPSEEK4 | INDEXER | CLAMPED | dict(num_hash_layers=0, routed_scaling_factor=1.5)
DEEPSEEK41 |= dict(num_hidden_layers=8, compress_ratios=[0, 2, 2, 2, 1, 1, 1, 1], scoring_func="sqrtsoftplus")
DEEPSEEK41 |= dict(kv_source_layer_ids=[1, 3, 4], index_source_layer_ids=[1, 3, 4, 6])
DEEPSEEK41 |= dict(candidate_source_layer_id=4, candidate_block_size=3, candidate_topk_blocks=14)
DEEPSEEK41 |= dict(engram_layer_ids=[1, 5], engram_max_ngram_size=4, engram_n_heads=2, engram_head_dim=32)
DEEPSEEK41 |= dict(engram_vocab_size=50, engram_num_embeddings=[384, 562], engram_pad_token_id=97)
GLM_NEXT = (
    LATENT | INDEXER | CLAMPED | kinds("lflf") | dict(q_lora_rank=26, qk_rope_head_dim=0, index_kpool=4)
)
GLM_NEXT |= dict(n_routed_experts=7, mlp_layer_types=["dense"] + ["sparse"] * 3, pad_token_id=None)
GLM_NEXT |= dict(linear_num_heads=6, linear_head_dim=10, linear_lower_bound=-2.0)
LING = LATENT | GROUPED | dict(q_lora_rank=26, num_hidden_layers=4, layer_group_size=3, rms_norm_eps=1e-6)
LING |= dict(kda_lower_bound=-2.0, short_conv_kernel_size=3)
# name: (model type, settings). These attend sparsely, or have several residual streams.
GIANTS = {
    "qwen4exp-moe": ("qwen4_exp_text", FLASH_NEXT),
    "glm-dsa-moe": (
        "glm_moe_dsa",
        LATENT
        | INDEXER
        | dict(q_lora_rank=26, n_routed_experts=7, first_k_dense_replace=1)
        | dict(indexer_types=["full", "shared", "full"]),
    ),
    "glm5next-moe": ("glm5_next_text", GLM_NEXT),
    # transformers lacks Ling 3.0. `make` builds it of DeepSeek V3's layers and GLM-5.3-Flash's.
    "bailingmoe3-moe": ("deepseek_v3", LING),
    "deepseek4-moe": ("deepseek_v4", DEEPSEEK4 | INDEXER | CLAMPED | dict(index_topk=9, hc_mult=4)),
    "deepseek41-moe": ("deepseek_v41", DEEPSEEK41),
}
# name: (model type, settings)
MODELS = (
    {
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
                intermediate_size=61,
                linear_key_head_dim=10,
                linear_value_head_dim=14,
                linear_conv_kernel_dim=3,
            )
            | dict(attention_bias=True, layer_types=["full_attention", "linear_attention"] * 2),
        ),
        "qwen35moe": ("qwen3_5_moe_text", ODD | HYBRID | EXPERTS),
        "qwen3next-moe": (
            "qwen3_next",
            ODD | HYBRID | EXPERTS | rope("default", partial_rotary_factor=0.5),
        ),
        "qwen3vl": ("qwen3_vl_text", QWEN3 | rope("default", mrope_section=[4, 3, 3])),
        "qwen3vlmoe": ("qwen3_vl_moe_text", QWEN3 | ROUTED | rope("default", mrope_section=[4, 3, 3])),
        "ernie": ("ernie4_5", QWEN3),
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
    | UNUSUAL
    | GIANTS
)
# `weir convert` refuses these folders.
NOT_CONVERTED = [
    "qwen3vlmoe",
    "gpt-oss-moe",
    "glm-moe",
    "deepseek-moe",
    *(name for name in GIANTS if name != "qwen4exp-moe"),
]
PLAIN = dict(attn_implementation="eager", experts_implementation="eager")
TOKENS = np.random.default_rng(7).integers(0, COMMON["vocab_size"], 150)  # More than two KV pages.


def randomise(model, seed=0):
    torch.manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn_like(parameter)
        if name.endswith("A_log"):
            parameter.data = noise - 2  # Slow enough for the state to matter.
        elif parameter.ndim == 1:
            # Only a norm's own values are read. Others may never have been set.
            parameter.data = (parameter.data.round().clamp(0, 1) if "norm" in name else 0) + 0.3 * noise
        else:
            parameter.data = noise / parameter.shape[-1] ** 0.5
        if name.endswith("experts.gate_up_proj") and model.config.model_type == "gpt_oss":
            parameter.data *= 4  # Enough to meet the clamp.
        if name.endswith("k_norm.weight") and "gemma" in model.config.model_type:
            parameter.data /= len(parameter) ** 0.5  # Gemma leaves the scaling of scores to these weights.
    for name, buffer in model.named_buffers():
        if name.endswith(("expert_bias", "e_score_correction_bias")):
            buffer.copy_(0.1 * torch.randn_like(buffer))
        elif name.endswith("tid2eid"):
            buffer.copy_(torch.rand(len(buffer), model.config.n_routed_experts).topk(buffer.shape[1]).indices)
        elif name.endswith("layer_scalar"):
            buffer.copy_(0.5 + torch.rand_like(buffer))
    return model.eval()


# Text models that have a head only as part of a whole: its other settings.
TOWER = dict(hidden_size=16, intermediate_size=16)
QWEN_TOWER = dict(
    vision_config=TOWER | dict(depth=1, num_heads=2, out_hidden_size=42, deepstack_visual_indexes=[0])
)
WHOLES = {
    "muse_glimmer_text": dict(
        vision_config=TOWER | dict(num_hidden_layers=1, num_attention_heads=2),
        projector_hidden_size=8,
        out_hidden_size=64,
    ),
    "glm5_next_text": dict(
        vision_config=TOWER | dict(depth=1, num_heads=2, out_hidden_size=42, projection_intermediate_size=16)
    ),
    "qwen3_vl_text": QWEN_TOWER,
    "qwen3_vl_moe_text": QWEN_TOWER,
}


def attend_as_flint(module, query, key, value, mask, **settings):
    behind = torch.arange(key.shape[2])[-query.shape[2] :, None] - torch.arange(key.shape[2])
    slides = module.config.layer_types[module.layer_idx] == "sliding_attention"
    unseen = (behind < 0) | (slides & (behind >= module.config.sliding_window))
    mask = torch.where(unseen, -torch.inf, 0)[None, None]
    return transformers.models.gpt_oss.modeling_gpt_oss.eager_attention_forward(
        module, query, key, value, mask, **settings
    )


def attending_as_flint(model):
    def unturned(module, args, settings):
        cosines, sines = settings["position_embeddings"]
        return args, settings | dict(position_embeddings=(torch.ones_like(cosines), torch.zeros_like(sines)))

    transformers.AttentionInterface.register("flint", attend_as_flint)
    model.config._attn_implementation = "flint"
    for index, layer in enumerate(model.model.layers):
        layer.self_attn.sinks = torch.nn.Parameter(torch.zeros(model.config.num_attention_heads))
        if index in model.config.no_rope_layer_indices:
            layer.self_attn.register_forward_pre_hook(unturned, with_kwargs=True)
    return model


def make(name, **changes):
    model_type, settings = MODELS[name]
    settings = copy.deepcopy(COMMON | settings | changes)
    if model_type == "deepseek_v41":
        return deepseek.V41(settings)
    if model_type in WHOLES:
        whole = copy.deepcopy(WHOLES[model_type]) | dict(text_config=settings)
        config = transformers.AutoConfig.for_model(model_type.removesuffix("_text"), **whole)
        return randomise(transformers.AutoModelForImageTextToText.from_config(config, **PLAIN))
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, **PLAIN)
    if "layer_group_size" in settings:
        return randomise(giants.as_ling(model))
    return randomise(attending_as_flint(model) if "no_rope_layer_indices" in settings else model)


def edit_config(folder, changes):
    """A setting that is changed to None is left out."""
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None or key not in changes}
    (folder / "config.json").write_text(json.dumps(kept))


def renamed(folder, names):
    stored = load_file(folder / "model.safetensors")
    return {".".join(names.get(part, part) for part in name.split(".")): stored[name] for name in stored}


def rename_as_flint(folder, config):
    names = dict(
        sinks="softmax_offset", shared_experts="shared_expert", e_score_correction_bias="expert_bias"
    )
    save_file(renamed(folder, names), folder / "model.safetensors")
    changes = dict(model_type="flint", architectures=["FlintForCausalLM"], router_score_function="sigmoid")
    changes |= dict(shared_expert_intermediate_size=config.n_shared_experts * config.moe_intermediate_size)
    changes |= dict(num_experts=config.n_routed_experts, router_expert_bias=True, softmax_type="learnable")
    unknown = ["n_routed_experts", "n_shared_experts", "first_k_dense_replace", "num_nextn_predict_layers"]
    edit_config(folder, changes | dict.fromkeys(unknown))


def rename_as_ling(folder, config):
    names = dict(embed_tokens="word_embeddings", self_attn="attention", o_proj="dense")
    names |= dict(q_norm="query_layernorm", k_norm="key_layernorm", e_score_correction_bias="expert_bias")
    tensors = renamed(folder, names)
    for stem in (f"model.layers.{i}.attention." for i in range(config.num_hidden_layers)):
        tensors[stem + "query_key_value.weight"] = torch.cat(
            [tensors.pop(f"{stem}{x}_proj.weight") for x in "qkv"]
        )
    save_file(tensors, folder / "model.safetensors")
    edit_config(
        folder,
        dict(model_type="bailing_moe", architectures=["BailingMoeV2ForCausalLM"], score_function="sigmoid")
        | dict(num_experts=config.n_routed_experts, num_shared_experts=config.n_shared_experts)
        | dict(n_routed_experts=None, n_shared_experts=None, num_nextn_predict_layers=0),
    )


def save(model, folder):
    model.save_pretrained(folder)
    if model.config.model_type == "glm4_moe":
        (rename_as_flint if hasattr(model.config, "no_rope_layer_indices") else rename_as_ling)(
            folder, model.config
        )
    if hasattr(model.config, "layer_group_size"):
        edit_config(folder, giants.rename_as_ling(folder, model.config))
    if model.config.model_type == "qwen3_vl_moe":  # As published, whichever way transformers saves them.
        experts = {
            k: v.transpose(1, 2).contiguous() for k, v in model.state_dict().items() if ".experts." in k
        }
        save_file(load_file(folder / "model.safetensors") | experts, folder / "model.safetensors")
    return folder


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor(np.array([tokens])), use_cache=False).logits[0].float().numpy()


def row_errors(got, want):
    """Each position's distance from the expected logits, over their length."""
    assert got.shape == want.shape and np.isfinite(got).all()
    return np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)
