"""Decoders against the gguf package, halves against numpy and torch, and encoders against llama-quantize."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

gguf = pytest.importorskip("gguf")

PLAIN = ["F32", "F16", "BF16"]
QUANTISED = ["Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"]
READ_ONLY = [
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "IQ4_NL",
    "IQ4_XS",
    "IQ3_S",
    "IQ3_XXS",
    "IQ2_S",
    "IQ2_XS",
]
READ_ONLY += ["IQ2_XXS", "IQ1_S", "IQ1_M", "TQ1_0", "TQ2_0"]
REFUSED = 3


@pytest.fixture(scope="module")
def tool(build):
    def run(command, name, data, status=0):
        argv = [build / "tests/quant_tool", command, name]
        done = subprocess.run(argv, input=data.tobytes(), capture_output=True)
        assert done.returncode == status, done.stderr.decode()
        return np.frombuffer(done.stdout, {"decode": "<f4", "encode": "u1", "narrow": "<u2"}[command])

    return run


def reference_decode(name, blocks):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks.reshape(-1), gguf.GGMLQuantizationType[name]).reshape(-1)


def assert_same_floats(got, want):
    """Bit for bit, but for which NaN a NaN is."""
    nan = np.isnan(want)
    np.testing.assert_array_equal(np.isnan(got), nan)
    np.testing.assert_array_equal(got.view("u4")[~nan], want.view("u4")[~nan])


@pytest.mark.parametrize("name", PLAIN + QUANTISED + READ_ONLY)
def test_decoder_matches_gguf_on_random_blocks(tool, name):
    _, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    blocks = np.random.default_rng(1).integers(0, 256, 5001 * block_bytes, dtype="u1")
    assert_same_floats(tool("decode", name, blocks), reference_decode(name, blocks))


@pytest.mark.parametrize(
    ("name", "weights", "block_bytes"), [("MXFP4", 32, 17), ("NVFP4", 64, 36), ("Q1_0", 128, 18)]
)
def test_decoder_matches_ggml_on_random_blocks(tool, name, weights, block_bytes):
    """Formats that the gguf package may be too old for."""
    library = Path(shutil.which("llama-quantize") or "/nowhere/bin/x").parent.parent / "lib/libggml-base.so"
    if not library.exists():
        pytest.skip("llama.cpp is not installed")
    blocks = np.random.default_rng(1).integers(0, 256, 5001 * block_bytes, dtype="u1")
    want = np.empty(5001 * weights, "f4")
    decode = ctypes.CDLL(str(library))[f"dequantize_row_{name.lower()}"]
    decode(blocks.ctypes, want.ctypes, ctypes.c_int64(want.size))
    assert_same_floats(tool("decode", name, blocks), want)


def two_bit_bytes(codes):
    return (codes.reshape(len(codes), -1, 4) @ [1, 4, 16, 64]).astype("u1")


def ptq1_0_bytes(codes):
    runs = [
        codes[:, :80].reshape(-1, 5, 16),
        codes[:, 80:120].reshape(-1, 5, 8),
        codes[:, 120:].reshape(-1, 4, 2),
    ]
    numbers = np.hstack([[81, 27, 9, 3, 1][: run.shape[1]] @ run for run in runs])
    return np.ceil(256 * numbers / 243).astype("u1")


@pytest.mark.parametrize(
    ("name", "weights", "levels"), [("Q2_0", 64, 4), ("PQ2_0", 128, 4), ("PTQ1_0", 128, 3)]
)
def test_decoder_recovers_what_the_published_layout_encodes(tool, name, weights, levels):
    """Neither oracle has these types, so the blocks are encoded here."""
    rng = np.random.default_rng(8)
    codes, d = rng.integers(0, levels, (2001, weights)), rng.normal(size=(2001, 1)).astype("<f2")
    parts = [ptq1_0_bytes(codes), d.view("u1")] if levels == 3 else [d.view("u1"), two_bit_bytes(codes)]
    want = d.astype("f4") * (codes - 1).astype("f4")
    assert_same_floats(tool("decode", name, np.hstack(parts)), want.reshape(-1))


def widen(name, halves):
    if name == "F16":
        return halves.view("f2").astype("f4")
    torch = pytest.importorskip("torch")
    return torch.tensor(halves.view("i2")).view(torch.bfloat16).float().numpy()


def narrow(name, values):
    if name == "F16":
        with np.errstate(all="ignore"):
            return values.astype("f2").view("u2")
    torch = pytest.importorskip("torch")
    return torch.tensor(values).bfloat16().view(torch.int16).numpy().view("u2")


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_every_half_widens(tool, name):
    halves = np.arange(1 << 16, dtype="u2")
    assert_same_floats(tool("decode", name, halves), widen(name, halves))


@pytest.mark.parametrize(("name", "infinity"), [("F16", 0x7C00), ("BF16", 0x7F80)])
def test_narrowing_at_every_half_and_tie(tool, name, infinity):
    exact = widen(name, np.arange(infinity, dtype="u2")).astype("f8")
    above = np.append(exact[1:], 2 * exact[-1] - exact[-2])  # The last tie is where overflow starts.
    points = np.concatenate([exact, (exact + above) / 2, [np.inf, np.nan]]).astype("f4").view("u4")
    noise = np.random.default_rng(2).integers(0, 1 << 32, 200_000, dtype="u4")
    bits = np.concatenate([points, points + 1, points - 1, noise])
    values = np.concatenate([bits, bits ^ 0x80000000]).view("f4")
    assert_same_floats(widen(name, tool("narrow", name, values)), widen(name, narrow(name, values)))


@pytest.mark.parametrize("name", PLAIN)
def test_plain_encoder_matches_gguf(tool, name):
    rng = np.random.default_rng(3)
    values = (rng.normal(size=10_001) * 10 ** rng.uniform(-9, 4, 10_001)).astype("f4")
    want = gguf.quantize(values, gguf.GGMLQuantizationType[name])
    assert tool("encode", name, values).tobytes() == want.tobytes()


@pytest.mark.parametrize("name", PLAIN + QUANTISED)
def test_encoder_refuses_what_it_cannot_store(tool, name):
    too_large = {"F32": [], "F16": [65520], "BF16": [3.4e38]}.get(name, [1e9, 3.4e38])
    for bad in [np.nan, np.inf, *too_large]:
        for sign, at in [(1, 0), (-1, 300), (1, 511)]:
            values = np.ones(512, "f4")
            values[at] = sign * bad
            tool("encode", name, values, status=REFUSED)


@pytest.mark.parametrize(
    ("name", "levels"), [("Q8_0", 255), ("Q4_0", 16), ("Q4_K", 16), ("Q5_K", 32), ("Q6_K", 64)]
)
def test_awkward_blocks_stay_within_a_step(tool, name, levels):
    rng = np.random.default_rng(4)
    shapes = [np.zeros(256), np.ones(256), np.eye(256)[77], np.arange(256) / 256, np.arange(256) % 2]
    shapes += [rng.uniform(0.9, 1, 256), np.repeat(rng.normal(size=8), 32), rng.normal(size=256) ** 5]
    sizes = [sign * size for sign in (1, -1) for size in (1e-42, 1e-9, 1e-6, 1e-3, 1, 1e5)]
    rows = np.array([size * s / max(abs(s).max(), 1) for s in shapes for size in sizes], "f4")
    got = reference_decode(name, tool("encode", name, rows)).reshape(rows.shape)
    step = 2 * abs(rows).max(axis=1) / (levels - 2) + 127 * 2.0**-25  # A half's own resolution is the floor.
    assert (abs(got - rows).max(axis=1) <= step).all()
    assert not got[~rows.any(axis=1)].any()


@pytest.mark.parametrize("name", QUANTISED)
def test_blocks_are_independent(tool, name):
    rows = np.random.default_rng(5).normal(size=(9, 256)).astype("f4")
    forward, backward = (tool("encode", name, r).reshape(9, -1) for r in (rows, rows[::-1]))
    np.testing.assert_array_equal(forward, backward[::-1])


def test_q8_0_never_emits_minus_128(tool):
    rng = np.random.default_rng(6)
    rows = (rng.normal(size=(4096, 32)) * 10 ** rng.uniform(-7, 0, (4096, 1))).astype("f4")
    assert tool("encode", "Q8_0", rows).reshape(-1, 34)[:, 2:].view("i1").min() == -127


def llama_quantize(name, matrices, folder):
    """What llama-quantize makes of each matrix, decoded."""
    if not shutil.which("llama-quantize"):
        pytest.skip("llama-quantize is not on PATH")
    source, target = folder / "in.gguf", folder / "out.gguf"
    writer = gguf.GGUFWriter(source, "llama")
    writer.add_block_count(len(matrices))
    writer.add_context_length(256)
    writer.add_embedding_length(256)
    writer.add_feed_forward_length(256)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    for i, matrix in enumerate(matrices):
        writer.add_tensor(f"blk.{i}.ffn_up.weight", matrix)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    subprocess.run(["llama-quantize", "--pure", source, target, name, "1"], check=True, capture_output=True)
    tensors = {t.name: t for t in gguf.GGUFReader(target).tensors}
    assert {t.tensor_type.name for t in tensors.values()} == {name}
    return [reference_decode(name, tensors[f"blk.{i}.ffn_up.weight"].data) for i in range(len(matrices))]


def assert_no_worse_than_llama(tool, name, matrices, folder):
    matrices = {label: m.astype("f4").reshape(-1, 256) for label, m in matrices.items()}
    theirs = llama_quantize(name, list(matrices.values()), folder)
    ratios = {}
    for (label, matrix), peer in zip(matrices.items(), theirs, strict=True):
        ours = reference_decode(name, tool("encode", name, matrix))
        errors = [np.linalg.norm(decoded - matrix.reshape(-1).astype("f8")) for decoded in (ours, peer)]
        ratios[label] = errors[0] / errors[1]
    print(name, "RMS error over llama-quantize's:", *(f"{k} {v:.4f}" for k, v in ratios.items()))
    assert max(ratios.values()) <= 1, ratios


@pytest.mark.parametrize("name", QUANTISED)
def test_error_on_random_weights(tool, name, tmp_path):
    rng, size = np.random.default_rng(7), 1 << 18
    matrices = {
        "gaussian": rng.normal(0, 0.02, size),
        "tiny": rng.normal(0, 1e-4, size),
        "uniform": rng.uniform(-1, 1, size),
        "heavy-tailed": rng.standard_t(2.5, size),
        "skewed": rng.lognormal(0, 1, size) - 1,
        "off-centre": rng.normal(-1, 0.5, size),
    }
    assert_no_worse_than_llama(tool, name, matrices, tmp_path)


@pytest.mark.parametrize("name", QUANTISED)
def test_error_on_real_weights(tool, name, real_model, tmp_path):
    pytest.importorskip("torch")
    safetensors = pytest.importorskip("safetensors")
    parts = ["embed_tokens", "layers.0.self_attn.q_proj", "layers.11.mlp.down_proj", "layers.29.mlp.up_proj"]
    with safetensors.safe_open(real_model / "model.safetensors", "pt") as file:
        matrices = {part: file.get_slice(f"model.{part}.weight")[:512].float().numpy() for part in parts}
    assert_no_worse_than_llama(tool, name, matrices, tmp_path)
