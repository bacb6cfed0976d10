"""The tensors and settings of the everyday models, at their real shapes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

VOCAB = 248320
HEAD_DIM, GDN_DIM, GDN_K_HEADS, CONV_WIDTH = 256, 128, 16, 4
RESIDUAL_GAIN = 0.25  # Small enough that the token, not a shared drift, steers the router.

Value = str | bool | int | float | list[str] | list[int] | list[float]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    ffn: int  # Per expert in a MoE model.
    heads: int
    kv_heads: int
    gdn_v_heads: int
    tied: bool
    experts: int = 0
    experts_used: int = 0
    mtp: bool = False
    attention_every: int = 4


SHAPES = {
    "tiny": Shape(4, 256, 512, 4, 2, 32, tied=True),
    "tiny-moe": Shape(4, 256, 256, 4, 2, 32, tied=False, experts=32, experts_used=4),
    "0.8b": Shape(24, 1024, 3584, 8, 2, 16, tied=True),
    "4b": Shape(32, 2560, 9216, 16, 4, 32, tied=True),
    "27b": Shape(64, 5120, 17408, 24, 4, 48, tied=False),
    "35b-a3b": Shape(40, 2048, 512, 16, 2, 32, tied=False, experts=256, experts_used=8),
    "35b-a3b-quarter": Shape(10, 2048, 512, 16, 2, 32, tied=False, experts=256, experts_used=8),
}


SHAPES |= {f"{name}-mtp": replace(shape, mtp=True) for name, shape in SHAPES.items()}


@dataclass(frozen=True)
class Format:
    type_id: int
    block_weights: int
    block_bytes: int
    unit_rms: float  # RMS of the weights of a random block whose scale is 1.
    scale_at: int = 0  # Which half of the block that scale is.


F32, F16 = Format(0, 1, 4, 1.0), Format(1, 1, 2, 1.0)
Q4_0, Q8_0 = Format(2, 32, 18, 4.64), Format(8, 32, 34, 73.9)
Q4_K, Q6_K = Format(12, 256, 144, 223.0), Format(14, 256, 210, 1365.0, -1)
Q2_K, IQ4_XS = Format(10, 256, 84, 9.8, -2), Format(23, 256, 136, 1300.0)
PQ2_0, Q5_0, MXFP4 = Format(142, 128, 34, 0.71), Format(6, 32, 22, 9.25), Format(39, 32, 17, 2.93)


@dataclass(frozen=True)
class Recipe:
    file_type: int
    base: Format
    head: Format
    sensitive: Format | None = None  # For some matrices of some layers.


# The first three are what llama-quantize picks without an importance matrix. The rest show one type's speed.
RECIPES = {
    "q4_0": Recipe(2, Q4_0, Q6_K),
    "q8_0": Recipe(7, Q8_0, Q8_0),
    "q4_k_m": Recipe(15, Q4_K, Q6_K, Q6_K),
    "q2_k": Recipe(10, Q2_K, Q6_K),
    "iq4_xs": Recipe(30, IQ4_XS, Q6_K),
    "pq2_0": Recipe(1024, PQ2_0, PQ2_0),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # Fastest-varying first.
    fmt: Format
    std: float
    mean: float = 0.0  # F32 only.

    @property
    def nbytes(self) -> int:
        return math.prod(self.dims) // self.fmt.block_weights * self.fmt.block_bytes


@dataclass(frozen=True)
class Model:
    architecture: str
    settings: dict[str, Value]
    tensors: list[Tensor]  # The embedding first.


def sensitive_format(recipe: Recipe, layer: int, layers: int) -> Format:
    edge = layers // 8
    promoted = not edge <= layer < layers - edge or (layer - edge) % 3 == 2
    return recipe.sensitive if promoted and recipe.sensitive else recipe.base


def layer_tensors(s: Shape, i: int, base: Format, sensitive: Format) -> Iterator[Tensor]:
    def matrix(name: str, *dims: int, fmt: Format = base, gain: float = 1.0) -> Tensor:
        return Tensor(f"blk.{i}.{name}.weight", dims, fmt, gain / math.sqrt(dims[0]))

    def norm(name: str, size: int) -> Tensor:
        return Tensor(f"blk.{i}.{name}.weight", (size,), F32, 0.05, mean=1.0)

    def ffn(suffix: str, *experts: int) -> Iterator[Tensor]:
        yield matrix(f"ffn_gate{suffix}", s.width, s.ffn, *experts)
        yield matrix(f"ffn_up{suffix}", s.width, s.ffn, *experts)
        yield matrix(f"ffn_down{suffix}", s.ffn, s.width, *experts, fmt=sensitive, gain=RESIDUAL_GAIN)

    yield norm("attn_norm", s.width)
    if i == s.layers:
        yield matrix("nextn.eh_proj", 2 * s.width, s.width)
        yield from (norm(f"nextn.{name}", s.width) for name in ("enorm", "hnorm", "shared_head_norm"))
    if (i + 1) % s.attention_every == 0 or i == s.layers:
        yield matrix("attn_q", s.width, 2 * s.heads * HEAD_DIM)
        yield matrix("attn_k", s.width, s.kv_heads * HEAD_DIM)
        yield matrix("attn_v", s.width, s.kv_heads * HEAD_DIM, fmt=sensitive)
        yield norm("attn_q_norm", HEAD_DIM)
        yield norm("attn_k_norm", HEAD_DIM)
        yield matrix("attn_output", s.heads * HEAD_DIM, s.width, gain=RESIDUAL_GAIN)
    else:
        v_width = s.gdn_v_heads * GDN_DIM
        qkv_width = 2 * GDN_K_HEADS * GDN_DIM + v_width
        yield matrix("attn_qkv", s.width, qkv_width, fmt=sensitive)
        yield matrix("attn_gate", s.width, v_width)
        yield matrix("ssm_alpha", s.width, s.gdn_v_heads)
        yield matrix("ssm_beta", s.width, s.gdn_v_heads)
        yield matrix("ssm_conv1d", CONV_WIDTH, qkv_width, fmt=F32)
        yield Tensor(f"blk.{i}.ssm_a", (s.gdn_v_heads,), F32, 0.25, mean=-0.5)  # Always negative.
        yield Tensor(f"blk.{i}.ssm_dt.bias", (s.gdn_v_heads,), F32, 1.0, mean=-2.0)
        yield norm("ssm_norm", GDN_DIM)
        yield matrix("ssm_out", v_width, s.width, gain=RESIDUAL_GAIN)
    yield norm("post_attention_norm", s.width)
    if s.experts:
        yield matrix("ffn_gate_inp", s.width, s.experts, fmt=F32)
        yield matrix("ffn_gate_inp_shexp", s.width, fmt=F32)
        yield from ffn("_shexp")
        yield from ffn("_exps", s.experts)
    else:
        yield from ffn("")


def model_tensors(s: Shape, quant: str) -> Iterator[Tensor]:
    recipe = RECIPES[quant]
    base, head = recipe.base, recipe.head
    yield Tensor("token_embd.weight", (s.width, VOCAB), head if s.tied else base, 1.0)
    # Zero-mean, so that a tied model does not simply predict its input token.
    yield Tensor("output_norm.weight", (s.width,), F32, 2 / math.sqrt(s.width))
    if not s.tied:
        yield Tensor("output.weight", (s.width, VOCAB), head, 1.0)
    for i in range(s.layers + s.mtp):
        yield from layer_tensors(s, i, base, sensitive_format(recipe, i, s.layers))


def qwen(s: Shape, quant: str) -> Model:
    model: dict[str, Value] = {
        "block_count": s.layers + s.mtp,
        "context_length": 262144,
        "embedding_length": s.width,
        "full_attention_interval": s.attention_every,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": HEAD_DIM,
        "attention.value_length": HEAD_DIM,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 1e7,
        "ssm.conv_kernel": CONV_WIDTH,
        "ssm.state_size": GDN_DIM,
        "ssm.group_count": GDN_K_HEADS,
        "ssm.time_step_rank": s.gdn_v_heads,
        "ssm.inner_size": s.gdn_v_heads * GDN_DIM,
    }
    if s.mtp:
        model["nextn_predict_layers"] = 1
    if s.experts:
        model |= {"expert_count": s.experts, "expert_used_count": s.experts_used}
        model |= {"expert_feed_forward_length": s.ffn, "expert_shared_feed_forward_length": s.ffn}
    else:
        model["feed_forward_length"] = s.ffn
    return Model("qwen35moe" if s.experts else "qwen35", model, list(model_tensors(s, quant)))


class Sheet:
    """Lists the tensors of one of the other families, in the types that llama-quantize would pick."""

    def __init__(self, quant: str, layers: int, width: int, vocabulary: int, tied: bool) -> None:
        self.recipe, self.layers, self.width = RECIPES[quant], layers, width
        self.tensors: list[Tensor] = []
        self.prefix, self.sensitive = "", self.recipe.base
        self.matrix("token_embd", width, vocabulary, fmt=self.recipe.head if tied else None)
        self.vector("output_norm.weight", width, mean=0, std=2)
        if not tied:
            self.matrix("output", width, vocabulary, fmt=self.recipe.head)

    def each_layer(self) -> Iterator[int]:
        for i in range(self.layers):
            self.prefix = f"blk.{i}."
            self.sensitive = sensitive_format(self.recipe, i, self.layers)
            self.vector("attn_norm.weight", self.width)
            yield i

    def vector(self, name: str, *dims: int, mean: float = 1, std: float = 0.05) -> None:
        self.tensors.append(Tensor(self.prefix + name, dims, F32, std, mean))

    def matrix(self, name: str, *dims: int, fmt: Format | None = None, gain: float = 1) -> None:
        fmt = fmt or self.recipe.base
        if dims[0] % fmt.block_weights:
            fmt = Q8_0 if fmt is Q6_K else Q5_0
        self.tensors.append(Tensor(f"{self.prefix}{name}.weight", dims, fmt, gain / math.sqrt(dims[0])))

    def attention(self, queries: int, keys: int, parts: str = "kv") -> None:
        self.matrix("attn_q", self.width, queries)
        for part in parts:
            self.matrix(f"attn_{part}", self.width, keys, fmt=self.sensitive if part == "v" else None)
        self.matrix("attn_output", queries, self.width, gain=RESIDUAL_GAIN)

    def network(
        self, suffix: str, inner: int, *experts: int, gated: bool = True, fmt: Format | None = None
    ) -> None:
        if experts:
            self.matrix("ffn_gate_inp", self.width, *experts, fmt=F32)
        for part in ("gate", "up") if gated else ("up",):
            self.matrix(f"ffn_{part}{suffix}", self.width, inner, *experts, fmt=fmt)
        self.matrix(
            f"ffn_down{suffix}", inner, self.width, *experts, fmt=fmt or self.sensitive, gain=RESIDUAL_GAIN
        )

    def model(self, architecture: str, settings: dict[str, Value]) -> Model:
        common: dict[str, Value] = {
            "block_count": self.layers,
            "context_length": 131072,
            "embedding_length": self.width,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "attention.layer_norm_epsilon": 1e-5,
        }
        return Model(architecture, common | settings, self.tensors)


def gemma4(quant: str, small: bool) -> Model:
    """E2B, or else 26B-A4B."""
    layers, width, heads, period, shared, own = (
        (35, 1536, 8, 5, 20, 256) if small else (30, 2816, 16, 6, 0, 0)
    )
    sliding = [int((i + 1) % period > 0) for i in range(layers)]
    kv_heads = [1 if small else 8 if slides else 2 for slides in sliding]
    inner = [6144 * (1 + (i >= layers - shared)) if small else 2112 for i in range(layers)]
    s = Sheet(quant, layers, width, 262144, tied=True)
    s.vector("rope_freqs.weight", 256)
    if small:
        s.matrix("per_layer_token_embd", layers * own, 262144)
        s.matrix("per_layer_model_proj", width, layers * own)
        s.vector("per_layer_proj_norm.weight", own)
    for i in s.each_layer():
        head = 256 if sliding[i] else 512
        s.attention(heads * head, kv_heads[i] * head, "kv" if small or sliding[i] else "k")
        s.vector("attn_q_norm.weight", head)
        s.vector("attn_k_norm.weight", head, mean=head**-0.5, std=0.002)
        s.vector("layer_output_scale.weight", 1)
        s.network("", inner[i])
        for name in ("post_attention_norm", "post_ffw_norm", *["post_norm"] * small):
            s.vector(f"{name}.weight", width, mean=RESIDUAL_GAIN)
        s.vector("ffn_norm.weight", width)
        if small:
            s.matrix("inp_gate", width, own)
            s.matrix("proj", own, width)
            continue
        for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            s.vector(f"{name}.weight", width)
        s.vector("ffn_gate_inp.scale", width, mean=math.sqrt(width))
        s.vector("ffn_down_exps.scale", 128)
        s.network("_exps", 704, 128)
    settings: dict[str, Value] = {
        "feed_forward_length": inner,
        "embedding_length_per_layer_input": own,
        "final_logit_softcapping": 30.0,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.shared_kv_layers": shared,
        "attention.sliding_window": 512 if small else 1024,
        "attention.sliding_window_pattern": sliding,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        settings |= {key: 512, f"{key}_swa": 256}
    if not small:
        settings |= {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 704}
    return s.model("gemma4", settings)


def gpt_oss(quant: str) -> Model:
    """The experts are MXFP4 in every published quant."""
    s = Sheet(quant, 24, 2880, 201088, tied=False)
    for _ in s.each_layer():
        s.attention(4096, 512)
        s.vector("attn_sinks.weight", 64)
        s.vector("post_attention_norm.weight", s.width)
        s.network("_exps", 2880, 32, fmt=MXFP4)
        for name, size in dict(
            attn_q=4096, attn_k=512, attn_v=512, attn_output=2880, ffn_gate_inp=32
        ).items():
            s.vector(f"{name}.bias", size, mean=0, std=0.002)
        for part in ("gate", "up", "down"):
            s.vector(f"ffn_{part}_exps.bias", 2880, 32, mean=0, std=0.002)
    settings: dict[str, Value] = {
        "attention.head_count": 64,
        "attention.head_count_kv": 8,
        "attention.key_length": 64,
        "attention.value_length": 64,
        "attention.sliding_window": 128,
        "rope.freq_base": 1.5e5,
        "feed_forward_length": 2880,
        "expert_feed_forward_length": 2880,
        "expert_count": 32,
        "expert_used_count": 4,
    }
    return s.model("gpt-oss", settings)


def nemotron_nano(quant: str) -> Model:
    pattern = "MEMEM*" + "EMEMEM*" * 4 + "EMEMEMEM*EMEMEMEME"
    s = Sheet(quant, len(pattern), 2688, 131072, tied=False)
    for i in s.each_layer():
        if pattern[i] == "*":
            s.attention(4096, 256)
        elif pattern[i] == "E":
            s.network("_exps", 1856, 128, gated=False)
            s.network("_shexp", 3712, gated=False)
            s.vector("exp_probs_b.bias", 128, mean=0, std=0.002)
        else:
            s.matrix("ssm_in", s.width, 4096 + 6144 + 64)
            s.matrix("ssm_conv1d", 4, 6144, fmt=F32)
            s.vector("ssm_conv1d.bias", 6144, mean=0)
            s.vector("ssm_dt.bias", 64, mean=-2, std=1)
            s.vector("ssm_a", 1, 64, mean=-0.5, std=0.25)
            s.vector("ssm_d", 1, 64)
            s.vector("ssm_norm.weight", 512, 8)
            s.matrix("ssm_out", 4096, s.width, gain=RESIDUAL_GAIN)
    settings: dict[str, Value] = {
        "attention.head_count": 32,
        "attention.head_count_kv": [2 * (kind == "*") for kind in pattern],
        "attention.key_length": 128,
        "attention.value_length": 128,
        "feed_forward_length": [1856 * (kind == "E") for kind in pattern],
        "expert_count": 128,
        "expert_used_count": 6,
        "expert_feed_forward_length": 1856,
        "expert_shared_feed_forward_length": 3712,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 8,
        "ssm.time_step_rank": 64,
        "ssm.inner_size": 4096,
    }
    return s.model("nemotron_h_moe", settings)
