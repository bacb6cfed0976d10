"""The same for the giant sparse models. Sizes that are not published are transformers' defaults."""

from dataclasses import replace

from synth_shapes import (
    F32,
    Q4_0,
    Q8_0,
    RESIDUAL_GAIN,
    VOCAB,
    Format,
    Model,
    Shape,
    Sheet,
    Tensor,
    Value,
    layer_tensors,
    qwen,
)

I32 = Format(26, 1, 4, 1.0)
STREAMS = 4


def flash_next(quant: str, layers: int, ngram_rows: int) -> Model:
    """Its experts are of the recipe's type, or Q4_0 where their rows are too short, and the rest Q8_0."""
    shape = Shape(layers, 2560, 640, 24, 2, 48, tied=False, experts=512, experts_used=10)
    shape = replace(shape, attention_every=min(layers, 4))
    sparse = [(i + 1) % shape.attention_every == 0 for i in range(layers)]
    s, wide = Sheet(quant, layers, shape.width, VOCAB, tied=False), STREAMS * shape.width

    def blend(stem: str) -> None:
        s.vector(f"{stem}_norm.weight", wide)
        s.matrix(f"{stem}_down", wide, 320, fmt=Q8_0)
        s.matrix(f"{stem}_up", 320, wide, fmt=Q8_0)

    s.tensors = [replace(t, fmt=Q8_0) for t in s.tensors if "norm" not in t.name]
    blend("output_hc")
    s.tensors.append(Tensor("per_layer_token_embd.weight", (160, 16 * ngram_rows), Q8_0, 1.0))
    for i in range(layers):
        s.prefix = f"blk.{i}."
        for t in layer_tensors(shape, i, Q8_0, Q8_0):
            if "_exps" in t.name:
                t = replace(t, fmt=Q4_0 if t.dims[0] % s.recipe.base.block_weights else s.recipe.base)
            if not t.name.endswith((".attn_norm.weight", ".post_attention_norm.weight")):
                s.tensors.append(t)
        for half in "hc_attn", "hc_ffn":
            blend(half)
            s.matrix(f"{half}_inject", wide, STREAMS, fmt=F32)
        for part, heads in (("q", 4), ("k", 1)) if sparse[i] else ():
            s.matrix(f"indexer.{part}_proj", s.width, heads * 128, fmt=Q8_0)
            s.vector(f"indexer.{part}_norm.weight", 128)
        if i == min(layers - 1, 1):
            s.matrix("ple_key", s.width, wide, fmt=Q8_0)
            s.matrix("ple_value", s.width, s.width, fmt=Q8_0)
            s.matrix("ple_conv1d", 4, wide, fmt=F32)
            for part in "key", "query", "conv":
                s.vector(f"ple_norm_{part}.weight", wide)
    settings: dict[str, Value] = {
        "hyper_connection.count": STREAMS,
        "hyper_connection.low_rank": 320,
        "attention.compress_ratios": [4 * kind for kind in sparse],
        "embedding_length_per_layer_input": 160,
        "ple.layers": [min(layers - 1, 1)],
        "ple.eos_token_id": 0,
        "ple.layer_multipliers": [2147483629, 1990012357, 1234567891],
        "ple.head_offsets": [i * ngram_rows for i in range(16)],
        "ple.head_vocab_sizes": [ngram_rows - 2 * i - 1 for i in range(16)],
    }
    return Model("qwen4exp", qwen(shape, quant).settings | settings | indexer(4, 2048), s.tensors)


def indexer(heads: int, budget: int) -> dict[str, Value]:
    return {
        "attention.indexer.head_count": heads,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": budget,
    }


def routed(s: Sheet, layer: int, dense: int, experts: int, picks: int, inner: int = 2048) -> dict[str, Value]:
    s.vector("ffn_norm.weight", s.width)
    if layer < dense:
        s.network("", 12288)
    else:
        s.network("_exps", inner, experts)
        s.network("_shexp", inner)
        s.vector("exp_probs_b.bias", experts, mean=0, std=0.002)
    return {
        "feed_forward_length": 12288,
        "leading_dense_block_count": dense,
        "expert_count": experts,
        "expert_used_count": picks,
        "expert_feed_forward_length": inner,
        "expert_shared_count": 1,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
    }


def latent(s: Sheet, heads: int, q_rank: int, still: int, turning: int, value: int) -> dict[str, Value]:
    s.matrix("attn_q_a", s.width, q_rank)
    s.vector("attn_q_a_norm.weight", q_rank)
    s.matrix("attn_q_b", q_rank, heads * (still + turning))
    s.matrix("attn_kv_a_mqa", s.width, 512 + turning)
    s.vector("attn_kv_a_norm.weight", 512)
    s.matrix("attn_k_b", still, 512, heads, fmt=Q8_0)
    s.matrix("attn_v_b", 512, value, heads)
    s.matrix("attn_output", heads * value, s.width, gain=RESIDUAL_GAIN)
    return {
        "attention.head_count": heads,
        "attention.q_lora_rank": q_rank,
        "attention.kv_lora_rank": 512,
        "attention.key_length_mla": still + turning,
        "attention.value_length_mla": value,
        "rope.dimension_count": turning,
    }


def weighted_indexer(s: Sheet, q_rank: int, heads: int, keys: bool = True) -> None:
    s.matrix("indexer.attn_q_b", q_rank, heads * 128)
    s.matrix("indexer.proj", s.width, heads, fmt=F32)
    if keys:
        s.matrix("indexer.attn_k", s.width, 128)
        s.vector("indexer.k_norm.weight", 128)
        s.vector("indexer.k_norm.bias", 128, mean=0)


def balanced(s: Sheet, stem: str, kinds: int = 3) -> None:
    scores = STREAMS if kinds == 1 else STREAMS * (2 + STREAMS)
    s.matrix(f"{stem}_fn", STREAMS * s.width, scores, fmt=F32)
    s.vector(f"{stem}_base.weight", scores, mean=0)
    s.vector(f"{stem}_scale.weight", kinds)


def channel_delta(s: Sheet, heads: int, low_rank: bool) -> dict[str, Value]:
    inner = heads * 128
    s.attention(inner, inner)
    for part in "qkv":
        s.matrix(f"ssm_conv1d_{part}", 4, inner, fmt=F32)
    for part in "fg":
        s.matrix(f"ssm_{part}_a", s.width, 128 if low_rank else inner)
        if low_rank:
            s.matrix(f"ssm_{part}_b", 128, inner)
    s.matrix("ssm_beta", s.width, heads)
    s.vector("ssm_a", heads, mean=-0.5, std=0.25)
    s.vector("ssm_dt.bias", inner, mean=-2, std=1)
    s.vector("ssm_norm.weight", 128)
    return {"kda.head_dim": 128, "kda.gate_lower_bound": -5.0}


def glm(quant: str) -> Model:
    s, own = Sheet(quant, 78, 6144, 154880, tied=False), [int(i < 3 or i % 4 == 2) for i in range(78)]
    settings = indexer(32, 2048) | {"attention.indexer.types": own}
    for i in s.each_layer():
        settings |= latent(s, 64, 2048, 192, 64, 256) | routed(s, i, 3, 256, 8)
        if own[i]:
            weighted_indexer(s, 2048, 32)
    return s.model("glm-dsa", settings)


def glm_flash(quant: str) -> Model:
    s, attends = Sheet(quant, 45, 4096, 154880, tied=False), [int(i % 4 == 3) for i in range(45)]
    settings = indexer(32, 2048)
    settings |= {"attention.head_count_kv": attends, "attention.indexer.kpool": 4, "swiglu_clamp_exp": 10.0}
    for i in s.each_layer():
        balanced(s, "hc_attn")
        balanced(s, "hc_ffn")
        settings |= latent(s, 64, 1536, 256, 0, 256) if attends[i] else channel_delta(s, 64, low_rank=True)
        settings |= routed(s, i, 3, 288, 8)
        if attends[i]:
            weighted_indexer(s, 1536, 32)
            s.matrix("indexer_compressor_gate", s.width, 128)
            s.vector("indexer_compressor_ape.weight", 128, 4, mean=0)
    return s.model("glm5-next", settings)


def ling(quant: str) -> Model:
    s, attends = Sheet(quant, 42, 2560, 157184, tied=False), [int(i % 6 == 5) for i in range(42)]
    settings: dict[str, Value] = {"attention.head_count_kv": attends}
    for i in s.each_layer():
        settings |= latent(s, 32, 768, 128, 64, 128) if attends[i] else channel_delta(s, 32, low_rank=False)
        settings |= routed(s, i, 2, 512, 8, inner=768)
        if attends[i]:
            s.matrix("attn_gate", s.width, 32)
    return s.model("bailingmoe3", settings)


def narrow_layer(s: Sheet, q_rank: int) -> dict[str, Value]:
    """DeepSeek's streams and attention, without any compression."""
    balanced(s, "hc_attn")
    balanced(s, "hc_ffn")
    for name, inputs, outputs in (
        ("q_a", s.width, q_rank),
        ("q_b", q_rank, 32768),
        ("kv", s.width, 512),
        ("output_a", 4096, 8192),
    ):
        s.matrix(f"attn_{name}", inputs, outputs)
    s.matrix("attn_output_b", 8192, s.width, gain=RESIDUAL_GAIN)
    for name, size in ("q_a_norm", q_rank), ("kv_a_norm", 512), ("sinks", 64):
        s.vector(f"attn_{name}.weight", size)
    return {
        "attention.head_count": 64,
        "attention.key_length": 512,
        "attention.sliding_window": 128,
        "attention.q_lora_rank": q_rank,
        "attention.output_group_count": 8,
        "attention.output_lora_rank": 1024,
        "attention.compress_rope_freq_base": 160000.0,
        "rope.freq_base": 10000.0,
        "rope.dimension_count": 64,
        "swiglu_clamp_exp": 10.0,
    }


def deepseek4(quant: str) -> Model:
    s, ratios = Sheet(quant, 43, 4096, 129280, tied=False), [0, 0] + [4, 128] * 20 + [4]

    def compressor(stem: str, width: int, ratio: int) -> None:
        for part in "kv", "gate":
            s.matrix(f"{stem}_compressor_{part}", s.width, width * (1 + (ratio == 4)))
        s.vector(f"{stem}_compressor_ape.weight", width * (1 + (ratio == 4)), ratio, mean=0)
        s.vector(f"{stem}_compressor_norm.weight", width)

    balanced(s, "output_hc", kinds=1)
    settings = indexer(64, 512)
    for i in s.each_layer():
        settings |= narrow_layer(s, 1024)
        if ratios[i]:
            compressor("attn", 512, ratios[i])
        if ratios[i] == 4:
            compressor("indexer", 128, 4)
            weighted_indexer(s, 1024, 64, keys=False)
        settings |= routed(s, i, 0, 256, 6)
        if i < 3:
            s.tensors[-1] = Tensor(
                f"blk.{i}.ffn_gate_tid2eid.weight", (6, 129280), I32, 128 / 3**0.5, mean=128
            )
    return s.model("deepseek4", settings | {"attention.compress_ratios": ratios, "hash_layer_count": 3})


def deepseek41(quant: str, share: int) -> Model:
    """With one in every `share` of its layers, and fewer rows in its tables if that is not all."""
    kept, size = range(0, 40, share), 16_000_000 // share**3
    s, ratios = (
        Sheet(quant, len(kept), 5120, 129280, tied=False),
        [0 if i < 2 else 2 if i < 20 else 1 for i in kept],
    )
    compressing, picking, with_tables = (
        [-(-i // share) for i in layers]
        for layers in ((2, 8, 14, 20), (2, 8, 14, 20, 24, 28, 32, 36), (1, 14))
    )
    s.tensors.append(Tensor("per_layer_token_embd.weight", (256, 48 * size), s.recipe.base, 1.0))
    settings = indexer(32, 512)
    for i in s.each_layer():
        settings |= narrow_layer(s, 1280) | routed(s, i, 0, 384, 6, 2304)
        if i in compressing:
            for part in ("kv", "gate")[: ratios[i]]:
                s.matrix(f"attn_compressor_{part}", s.width, 512)
            s.vector("attn_compressor_norm.weight", 512)
            s.matrix("indexer.attn_k", 512, 128)
            s.vector("indexer.k_norm.weight", 128)
        if i in picking:
            weighted_indexer(s, 1280, 32, keys=False)
        if i in with_tables:
            s.matrix("engram_kv", 24 * 256, (STREAMS + 1) * s.width)
            s.vector("engram_gate.weight", s.width, STREAMS)
    own: dict[str, Value] = {
        "attention.compress_ratios": ratios,
        "attention.indexer.candidate_source_layer": compressing[-1],
        "embedding_length_per_layer_input": 256,
        "ple.layers": with_tables,
        "ple.ngram_size": 4,
        "ple.heads_per_ngram": 8,
        "ple.layer_multipliers": [2147483629 - 123456782 * i for i in range(8)],
        "ple.head_offsets": [i * size for i in range(48)],
        "ple.head_vocab_sizes": [size] * 48,
        "engram.pad_token_id": 2,
        "engram.token_map": list(range(129280)),
    }
    return s.model("deepseek41", settings | own)
