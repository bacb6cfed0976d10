"""Compact keys and values, and YaRN at the user's wish, against transformers."""

import functools
import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from support import tiny
from transformers.models.llama.modeling_llama import eager_attention_forward

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E5M3 = (torch.arange(248, dtype=torch.int16) << 7).view(torch.float16).float()


def as_int8(x):
    scale = (x.abs().amax(-1, keepdim=True) / 127).half().float()
    return (x / scale).round().clamp(-127, 127) * scale


def as_fp8(x):
    """240 is 1.875 times a power of two."""
    scale = (x.abs().amax(-1, keepdim=True) / 1.875).half().float() / 128
    return (x / scale).clamp(-240, 240).to(torch.float8_e4m3fn).float() * scale


def as_fp4(x):
    below = torch.bucketize((x.abs().amax(-1, keepdim=True) / 12).half().float(), E5M3, right=True) - 1
    scales = 2 * E5M3[torch.stack([below, below + 1, below + 4])]
    tries = x.sign() * E2M1[((x.abs() / scales)[..., None] - E2M1).abs().argmin(-1)] * scales
    best = (tries - x).square().sum(-1, keepdim=True).argmin(0, keepdim=True)
    return tries.take_along_dim(best, 0)[0]


LLOYD = torch.tensor([6, 18, 31, 44, 58, 75, 96, 127.0])


def nearest_levels(x):
    return x.sign() * LLOYD[(x.abs()[..., None] - LLOYD).abs().argmin(-1)]


def nearest_patterns(x):
    """Tries every pattern of IQ2_XS with the values' signs, one of them turned if their count is odd."""
    gguf.quants.IQ2_XS.init_grid()
    patterns = torch.tensor(gguf.quants.IQ2_XS.grid.reshape(-1, 8))
    groups = torch.nn.functional.pad(x, (0, -x.shape[-1] % 8)).reshape(-1, 8)
    signs = 1 - 2.0 * (groups < 0)
    tries = signs[:, None] * (1 - 2 * torch.eye(8) * (signs.prod(-1) < 0)[:, None, None])
    best = (patterns.square().sum(-1) - 2 * (tries * groups[:, None]) @ patterns.T).flatten(1).argmin(-1)
    found = tries[torch.arange(len(best)), best // len(patterns)] * patterns[best % len(patterns)]
    return found.reshape(*x.shape[:-1], -1)[..., : x.shape[-1]]


def coarsely(nearest, spread, x):
    levels = nearest(x * spread / x.square().mean(-1, keepdim=True).sqrt())
    return levels * (x.square().sum(-1, keepdim=True) / (x * levels).sum(-1, keepdim=True)).half().float()


K4, VQ2 = (
    (functools.partial(coarsely, *how), 4096) for how in [(nearest_levels, 46.5), (nearest_patterns, 21.5)]
)
COARSE = dict(k4v2=(K4, VQ2), vq2=(VQ2, VQ2))
INT8, FP8, FP4 = (as_int8, 64), (as_fp8, 4096), (as_fp4, 16)
DTYPES = dict(int8=(INT8, INT8), fp8=(FP8, FP8), nvfp4=(FP4, FP4), k8v4=(FP8, FP4))


def cached(x, rounding, span):
    """What a head's vectors are worth after a stay in the cache, as docs/long-contexts.md describes it."""
    width, block = x.shape[-1], torch.ones(1, 1)
    while width % (2 * len(block)) == 0:
        block = torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, block)
    rotation = torch.kron(torch.eye(width // len(block)), block)
    return torch.cat([rounding(part) for part in (x @ rotation).split(span, -1)], -1) @ rotation


def rounded_attention(formats, module, query, key, value, mask, **others):
    causal = torch.full((key.shape[-2],) * 2, -torch.inf).triu(1)
    key, value = cached(key, *formats[0]), cached(value, *formats[1])
    return eager_attention_forward(module, query, key, value, causal, **others)


def one_layer(**shape):
    """A value on the edge of two codes may take either, so what makes keys and values is exact in halves."""
    model = tiny.make("llama", num_hidden_layers=1, **shape)
    model.model.embed_tokens.weight.data.sign_()
    for weight in model.model.layers[0].parameters():
        weight.data = weight.data.bfloat16().float()
    return model


def allowance(weir_logits, device, folder, want, exact, **how):
    """A twentieth of the format's own error. A GPU's halves add what they cost with no format at all."""
    halves = (
        tiny.row_errors(weir_logits(folder, "--device", device, **how), exact).mean()
        if device == "cuda"
        else 0
    )
    assert halves < 2e-3
    return tiny.row_errors(want, exact).mean() / 20 + halves


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head_dim", [22, 160])
def test_compact_formats_round_as_described(weir_logits, device, tmp_path, dtype, head_dim):
    model = one_layer(head_dim=head_dim)
    folder, exact = tiny.save(model, tmp_path), tiny.logits(model)
    transformers.AttentionInterface.register("rounded", functools.partial(rounded_attention, DTYPES[dtype]))
    model.config._attn_implementation = "rounded"
    want = tiny.logits(model)
    allowed = allowance(weir_logits, device, folder, want, exact)
    for how in ["--prefill-chunk", 1], ["--kernels", "generic" if device == "cpu" else "sm80"], []:
        got = weir_logits(folder, "--device", device, "--kv-dtype", dtype, *how)
        assert tiny.row_errors(got, want).mean() < allowed


def tailed_attention(formats, module, query, key, value, mask, scaling, **others):
    """The first page and the twelve before a row's own come from the int8 copy."""
    places = torch.arange(key.shape[-2])
    exact = (places < 64) | (places // 64 + 12 >= places[:, None] // 64)
    keys, values = (
        [cached(x, *how).repeat_interleave(module.num_key_value_groups, 1) for how in (INT8, own)]
        for x, own in zip((key, value), formats, strict=True)
    )
    scores = scaling * torch.where(exact, query @ keys[0].mT, query @ keys[1].mT)
    weights = scores.masked_fill(places > places[:, None], -torch.inf).softmax(-1)
    return ((weights * exact) @ values[0] + (weights * ~exact) @ values[1]).transpose(1, 2).contiguous(), None


@pytest.mark.parametrize("dtype, head_dim", [("k4v2", 22), ("k4v2", 72), ("vq2", 72)])
def test_coarse_formats_keep_a_finer_tail(weir_logits, device, tmp_path, dtype, head_dim):
    """The ring comes round once."""
    model = one_layer(
        head_dim=head_dim, num_attention_heads=2, num_key_value_heads=1, max_position_embeddings=4096
    )
    tokens = np.random.default_rng(1).integers(0, 331, 2200)
    folder, exact = tiny.save(model, tmp_path), tiny.logits(model, tokens)
    transformers.AttentionInterface.register("tailed", functools.partial(tailed_attention, COARSE[dtype]))
    model.config._attn_implementation = "tailed"
    want = tiny.logits(model, tokens)
    allowed = allowance(weir_logits, device, folder, want, exact, tokens=tokens)
    for how in ["--reproducible"], ["--prefill-chunk", 4096]:
        got = weir_logits(folder, "--device", device, "--kv-dtype", dtype, *how, tokens=tokens)
        assert tiny.row_errors(got, want).mean() < allowed


def test_bytes_for_each_token(weir, device, tmp_path):
    folder = tiny.save(tiny.make("llama", head_dim=256, num_hidden_layers=1, num_key_value_heads=1), tmp_path)

    def context_bytes(dtype, tokens):
        how = ["--device", device, "--kv-dtype", dtype, "--kv-capacity", tokens, "--json"]
        return json.loads(weir("plan", folder, *how).stdout)["tiers"]["ram" if device == "cpu" else "vram"][
            "context"
        ]

    for dtype, size in dict(int8=528, fp8=516, nvfp4=288, k8v4=402, k4v2=196, vq2=132).items():
        assert context_bytes(dtype, 2048) - context_bytes(dtype, 1024) == 1024 * size


@pytest.mark.parametrize("name", ["llama", "qwen35"])
def test_yarn_lengthens_the_context(weir, weir_logits, tmp_path, name):
    folder = tiny.save(tiny.make(name, max_position_embeddings=64), tmp_path / "short")
    rope = tiny.make(name).config.get_text_config().rope_parameters
    rope |= dict(rope_type="yarn", factor=2.5, original_max_position_embeddings=64)
    want = tiny.logits(tiny.make(name, max_position_embeddings=160, rope_parameters=rope))
    weir("convert", folder, "--quant", "F32", "--out", file := tmp_path / "short.gguf")
    for model in folder, file:
        assert tiny.row_errors(weir_logits(model, "--lossless", "--rope-yarn-factor", 2.5), want).max() < 1e-4
    with pytest.raises(AssertionError, match="128"):
        weir_logits(folder, "--rope-yarn-factor", 2)


@pytest.mark.parametrize(
    "name, options, status, named",
    [
        ("llama", ["--kv-dtype", "int8", "--lossless"], 2, "--lossless"),
        ("llama", ["--rope-yarn-factor", 5], 2, "4"),
        ("llama3", ["--rope-yarn-factor", 2], 1, "scaled already"),
        ("nemotron-h", ["--rope-yarn-factor", 2], 1, "has RoPE"),
    ],
)
def test_refusals(weir, tiny_model, tmp_path, name, options, status, named):
    done = weir(
        "logits", tiny_model(name)[0], "--tokens", 1, "--out", tmp_path / "o", *options, status=status
    )
    assert named in done.stderr


@pytest.mark.parametrize("name", ["gemma4-small", "glm-moe", "qwen35"])
def test_int8_in_shared_latent_and_hybrid_layers(weir_logits, device, tiny_model, name):
    folder, want = tiny_model(name)
    errors = tiny.row_errors(weir_logits(folder, "--device", device, "--kv-dtype", "int8"), want)
    assert np.median(errors) < 2e-2
