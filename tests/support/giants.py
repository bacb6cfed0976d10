"""What transformers lacks of the giant models: Ling 3.0, and the forms that the others are published in."""

import re
import types

import torch
import transformers
from safetensors.torch import load_file, save_file
from support.deepseek import write_gguf
from torch import nn

LING_HEAD = 16


def ling_limits(config):
    """For each layer, on the routed experts and on the others."""
    layers = range(config.num_hidden_layers)
    return [0.5 * (i % 3) for i in layers], [0.4 * (i % 2) for i in layers]


def clamped(gate, up, limit):
    gate = nn.functional.silu(gate)
    return gate.clamp(max=limit) * up.clamp(-limit, limit) if limit else gate * up


class LingExperts(nn.Module):
    def __init__(self, plain, limit):
        super().__init__()
        self.gate_up_proj, self.down_proj, self.limit = plain.gate_up_proj, plain.down_proj, limit

    def forward(self, x, picks, weights):
        hidden = clamped(*torch.einsum("rpoi,ri->rpo", self.gate_up_proj[picks], x).chunk(2, -1), self.limit)
        return torch.einsum("rpoi,rpi,rp->ro", self.down_proj[picks], hidden, weights)


def ling_delta(config, index):
    """GLM-5.3-Flash's, with one matrix in place of each pair."""
    own = dict(hidden_size=config.hidden_size, rms_norm_eps=config.rms_norm_eps, linear_head_dim=LING_HEAD)
    own |= dict(linear_num_heads=config.num_attention_heads, linear_lower_bound=config.kda_lower_bound)
    own |= dict(linear_conv_kernel_dim=config.short_conv_kernel_size)
    glm = transformers.models.glm5_next.modeling_glm5_next
    delta = glm.Glm5NextTextLinearAttention(transformers.Glm5NextTextConfig(**own), index)
    delta.g_a_proj, delta.forget_gate.f_a_proj = (
        nn.Linear(config.hidden_size, delta.qkv_dim, False) for _ in "gf"
    )
    delta.g_b_proj = delta.forget_gate.f_b_proj = nn.Identity()
    mix = delta.forward
    delta.forward = lambda hidden_states, **_: (mix(hidden_states), None)
    return delta


def gate_heads(attention, config):
    attention.g_proj = nn.Linear(config.hidden_size, config.num_attention_heads, False)
    seen = {}

    def gated(_, inputs):
        gates = attention.g_proj(seen["hidden_states"]).sigmoid()
        return inputs[0] * gates.repeat_interleave(config.v_head_dim, -1)

    attention.register_forward_pre_hook(lambda _, args, settings: seen.update(settings), with_kwargs=True)
    attention.o_proj.register_forward_pre_hook(gated)


def ling_attends(config, index):
    group = config.layer_group_size
    return (index + 1) % group == 0 or index >= config.num_hidden_layers // group * group


def as_ling(model):
    config = model.config
    for index, (layer, routed, other) in enumerate(
        zip(model.model.layers, *ling_limits(config), strict=True)
    ):
        if ling_attends(config, index):
            gate_heads(layer.self_attn, config)
        else:
            layer.self_attn = ling_delta(config, index)
        dense = getattr(layer.mlp, "shared_experts", layer.mlp)
        dense.forward = types.MethodType(
            lambda self, x, limit=other: self.down_proj(clamped(self.gate_proj(x), self.up_proj(x), limit)),
            dense,
        )
        if dense is not layer.mlp:
            layer.mlp.experts = LingExperts(layer.mlp.experts, routed)
    return model


def rename_as_ling(folder, config):
    """Returns the changes to its settings."""
    names = dict(embed_tokens="word_embeddings", self_attn="attention", e_score_correction_bias="expert_bias")
    names |= dict(g_a_proj="g_proj", f_a_proj="f_proj")
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        name = ".".join(names.get(part, part) for part in name.split(".") if part != "forget_gate")
        if "o_proj" in name and ling_attends(config, int(name.split(".")[2])):
            name = name.replace("o_proj", "dense")
        if "conv1d" in name:
            tensors |= {
                name.replace("conv1d", f"{x}_conv1d"): t.clone()
                for x, t in zip("qkv", tensor.chunk(3), strict=True)
            }
        else:
            tensors[name] = tensor
    save_file(tensors, folder / "model.safetensors")
    routed, other = ling_limits(config)
    changes = dict(model_type="bailing_hybrid", architectures=["BailingMoeV3ForCausalLM"], head_dim=LING_HEAD)
    changes |= dict(no_kda_lora=True, kda_safe_gate=True, gated_attention_proj_granularity_type="head_wise")
    changes |= dict(num_experts=config.n_routed_experts, num_shared_experts=1, score_function="sigmoid")
    changes |= dict(
        moe_shared_expert_intermediate_size=config.moe_intermediate_size, num_nextn_predict_layers=0
    )
    changes |= dict(expert_swiglu_limit_list=routed, share_expert_swiglu_limit_list=other)
    return changes | dict(n_routed_experts=None, n_shared_experts=None)


def publish_deepseek4(model, folder):
    """Rewrites a saved folder with DeepSeek's own names, its experts in FP4 and its other matrices in FP8.
    The model's weights are changed to what those stand for."""
    fp4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    tensors = {}
    for index, layer in enumerate(model.model.layers):
        gates, ups = layer.mlp.experts.gate_up_proj.data.chunk(2, 1)
        for part, stack in dict(w1=gates, w3=ups, w2=layer.mlp.experts.down_proj.data).items():
            for expert, matrix in enumerate(stack):
                codes = torch.randint(16, matrix.shape, dtype=torch.uint8)
                exponents = torch.randint(122, 124, (len(matrix), matrix.shape[1] // 32), dtype=torch.uint8)
                matrix.copy_(fp4[codes.long()] * torch.exp2(exponents - 127.0).repeat_interleave(32, 1))
                stem = f"layers.{index}.ffn.experts.{expert}.{part}"
                tensors[f"{stem}.weight"] = (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int8)
                tensors[f"{stem}.scale"] = exponents.view(torch.float8_e8m0fnu)
        matrix = layer.self_attn.q_b_proj.weight.data
        scales = torch.exp2(-3.0 - torch.arange(-(-len(matrix) // 128))[:, None])
        by_row = scales.repeat_interleave(128, 0)[: len(matrix)]
        codes = tensors[f"layers.{index}.attn.wq_b.weight"] = (matrix / by_row).to(torch.float8_e4m3fn)
        tensors[f"layers.{index}.attn.wq_b.scale"] = scales.to(torch.float8_e8m0fnu)
        matrix.copy_(codes.float() * by_row)
    for name, tensor in load_file(folder / "model.safetensors").items():
        name = name.removeprefix("model.").replace("embed_tokens", "embed").replace("hc_head.hc_", "hc_head_")
        tensors.setdefault(name.replace("attn.norm", "attn.kv_norm"), tensor)
    save_file(tensors, folder / "model.safetensors")


GLM_NAMES = dict(embed_tokens="token_embd", norm="output_norm", lm_head="output", input_layernorm="attn_norm")
GLM_NAMES |= dict(
    post_attention_layernorm="ffn_norm", o_proj="attn_output", o_norm="ssm_norm", b_proj="ssm_beta"
)
GLM_NAMES |= {f"{x}_proj": f"attn_{x}" for x in ("q", "k", "v", "q_a", "q_b")}
GLM_NAMES |= {f"{x}_layernorm": f"attn_{x}_norm" for x in ("q_a", "kv_a")}
GLM_NAMES |= {f"{x}_proj": f"ssm_{x}" for x in ("f_a", "f_b", "g_a", "g_b")}
GLM_NAMES |= {f"{x}_conv1d": f"ssm_conv1d_{x}" for x in "qkv"}
GLM_NAMES |= {f"{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")}
GLM_NAMES |= {f"shared_experts.{x}_proj": f"ffn_{x}_shexp" for x in ("gate", "up", "down")}
GLM_NAMES |= {
    "indexer.wq_b": "indexer.attn_q_b",
    "indexer.wk": "indexer.attn_k",
    "indexer.weights_proj": "indexer.proj",
}
GLM_NAMES |= {f"indexer.index_kpool_compress_{x}": f"indexer_compressor_{x}" for x in ("ape", "gate")}
GLM_NAMES |= dict(kv_a_proj_with_mqa="attn_kv_a_mqa", gate="ffn_gate_inp")


def glm_next_tensors(folder, config):
    stored = load_file(folder / "model.safetensors")
    for name, tensor in stored.items():
        layer, stem, kind = re.fullmatch(
            r"(?:model.language_model.)?(?:layers.(\d+).)?(?:self_attn.|mlp.)?(.*?)(?:.(weight|bias))?", name
        ).groups()
        block = f"blk.{layer}." if layer else ""
        if stem == "A_log":
            yield block + "ssm_a", -tensor.exp()
        elif stem in ("dt", "gate.e_score_correction"):
            yield block + ("ssm_dt.bias" if stem == "dt" else "exp_probs_b.bias"), tensor
        elif stem == "kv_b_proj":
            heads = tensor.unflatten(0, (config.num_attention_heads, -1))
            yield block + "attn_k_b.weight", heads[:, : config.qk_nope_head_dim].mT
            yield block + "attn_v_b.weight", heads[:, config.qk_nope_head_dim :]
        elif stem.startswith("experts.0."):
            all = [
                stored[name.replace("experts.0.", f"experts.{i}.")] for i in range(config.n_routed_experts)
            ]
            yield f"{block}ffn_{stem[10:-5]}_exps.weight", torch.stack(all)
        elif not stem.startswith(("experts.", "model.visual")):
            yield f"{block}{GLM_NAMES.get(stem, stem)}.{kind or 'weight'}", tensor


def write_glm_next(folder, config, architecture, path):
    """With the names and keys that llama.cpp's loader asks for."""
    c = config
    settings = dict(block_count=c.num_hidden_layers, context_length=512, embedding_length=c.hidden_size)
    settings |= dict(
        feed_forward_length=c.intermediate_size, leading_dense_block_count=1, expert_shared_count=1
    )
    settings |= dict(expert_count=c.n_routed_experts, expert_used_count=c.num_experts_per_tok)
    settings |= dict(expert_feed_forward_length=c.moe_intermediate_size, expert_weights_norm=True)
    settings |= dict(
        expert_weights_scale=c.routed_scaling_factor, swiglu_clamp_exp=[c.swiglu_limit] * c.num_hidden_layers
    )
    attention = dict(head_count=c.num_attention_heads, layer_norm_rms_epsilon=c.rms_norm_eps)
    attention |= dict(
        head_count_kv=[int("sparse" in kind) for kind in c.layer_types], q_lora_rank=c.q_lora_rank
    )
    attention |= dict(
        kv_lora_rank=c.kv_lora_rank, key_length_mla=c.qk_nope_head_dim, value_length_mla=c.v_head_dim
    )
    groups = {
        "attention": attention,
        "attention.indexer": dict(
            head_count=c.index_n_heads, key_length=c.index_head_dim, top_k=c.index_topk, kpool=c.index_kpool
        ),
        "hyper_connection": dict(count=c.hc_mult, sinkhorn_iterations=c.hc_sinkhorn_iters, epsilon=c.hc_eps),
        "kda": dict(head_dim=c.linear_head_dim, gate_lower_bound=c.linear_lower_bound),
        "ssm": dict(conv_kernel=c.linear_conv_kernel_dim),
        "rope": dict(dimension_count=0),
    }
    settings |= {f"{group}.{key}": value for group in groups for key, value in groups[group].items()}
    settings = {f"{architecture}.{key}": value for key, value in settings.items()}
    return write_gguf(path, architecture, settings, dict(glm_next_tensors(folder, config)))
