"""Whole models on each of the card's kernel sets. Without a card these are skipped."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import tiny

SYNTH = Path(__file__).parents[3] / "bench/synth_gguf.py"
TOKENS = tiny.TOKENS[:80]  # A row of a real vocabulary is a megabyte.
FAST = 2e-2  # As for the families on any fast path.
INT8_CHAIN = 5e-2  # The CPU rounds activations to 8 bits, and the harness allows it this much.
# Prefill rounds a product's inputs to halves, which changes what these tiny indexers pick in over a tenth of
# the rows. So there they get a budget that drops few tokens. The harness checks prefill's picks, on scores
# that round exactly.
FICKLE = {
    "glm-dsa-moe": dict(index_topk=132),
    "glm5next-moe": dict(index_topk=132),
    # Its routers are as fickle: in the reference, noise of 3e-4 moves a tenth of the rows by 0.02.
    "deepseek41-moe": dict(index_topk=160, candidate_topk_blocks=99, num_experts_per_tok=7),
}


@pytest.fixture(scope="module", params=["sm80", "sm90", "sm90a"])
def cuda(request, build):
    """The options that choose one kernel set."""
    probe = [build / "test_kernels", "cuda", "--variant", request.param, "--only", "conv one tap"]
    done = subprocess.run(probe, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip(done.stdout.splitlines()[-1])
    return "--device", "cuda", "--kernels", request.param


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    """Real head widths and a real vocabulary, in a mix of Q4_K and Q6_K."""
    path = tmp_path_factory.mktemp("synthetic") / "model.gguf"
    subprocess.run([sys.executable, SYNTH, "tiny-moe", "q4_k_m", path], check=True)
    return path


@pytest.fixture(scope="module")
def synthetic_logits(weir_logits, synthetic):
    return functools.cache(lambda *options: weir_logits(synthetic, *options, tokens=TOKENS))


def assert_close(got, want, routed):
    # Rounding may send a token to another expert, which no tolerance covers.
    assert np.quantile(tiny.row_errors(got, want), 0.9 if routed else 1) < FAST


@pytest.mark.parametrize("name", tiny.MODELS)
@pytest.mark.parametrize("chunk", [1, 512])
def test_matches_transformers(cuda, weir_logits, tiny_model, tmp_path, name, chunk):
    folder, want = tiny_model(name)
    if chunk > 1 and name in FICKLE:
        assert_close(weir_logits(folder, *cuda, "--prefill-chunk", chunk, "--reproducible"), want, True)
        model = tiny.make(name, **FICKLE[name])
        folder, want = tiny.save(model, tmp_path), tiny.logits(model)
    assert_close(weir_logits(folder, *cuda, "--prefill-chunk", chunk), want, "moe" in name)


def test_a_context_that_outgrows_its_first_memory(card, weir_logits, tmp_path):
    """A token takes 48 KiB, and memory comes 32 MiB at a time."""
    heads = dict(head_dim=256, num_attention_heads=3, num_key_value_heads=3)
    model = tiny.make("llama", num_hidden_layers=16, max_position_embeddings=2048, **heads)
    tokens = np.random.default_rng(1).integers(0, 331, 1500)
    got = weir_logits(tiny.save(model, tmp_path), "--device", "cuda", "--prefill-chunk", 200, tokens=tokens)
    assert_close(got, tiny.logits(model, tokens), routed=False)


@pytest.mark.parametrize("chunk", [1, 67])
def test_quantised_matches_lossless(cuda, synthetic_logits, chunk):
    want = synthetic_logits("--lossless")
    assert_close(synthetic_logits(*cuda, "--prefill-chunk", chunk), want, routed=True)


def test_reproducible_bits(cuda, synthetic_logits):
    first = synthetic_logits(*cuda, "--prefill-chunk", 1)
    for options in [("--prefill-chunk", 5), ("--prefill-chunk", 512), ("--no-cuda-graph",)]:
        assert np.array_equal(synthetic_logits(*cuda, "--reproducible", *options), first)


@pytest.mark.parametrize(
    "sampling",
    ["--top-k 20", "--top-k 0 --top-p 1", "--top-k 0 --top-p 0.3 --temperature 0.5", "--top-k 0 --min-p 0.2"],
)
def test_the_card_draws_what_the_host_would(card, weir, synthetic, sampling):
    """Without graphs, the host draws."""
    command = [
        "run",
        synthetic,
        "--device",
        "cuda",
        "--raw",
        "--prompt",
        "a b",
        "--max-tokens",
        200,
        "--ignore-eos",
        "--seed",
        5,
        "--verbose",
    ]
    command += ["--spec", "none", "--presence-penalty", 0, *sampling.split()]
    on_card, on_host = weir(*command), weir(*command, "--no-cuda-graph")
    assert int(re.search(r"the device drew (\d+)", on_card.stderr)[1]) > 50
    assert "the device drew" not in on_host.stderr
    assert on_card.stdout == on_host.stdout and len(set(on_card.stdout)) > 20


def test_weight_beyond_a_half_is_refused(cuda, weir, tmp_path):
    model = tiny.make("llama")
    model.lm_head.weight.data[3, 5] = 1e5
    model.save_pretrained(tmp_path)
    done = weir("logits", tmp_path, *cuda, "--tokens", "1", "--out", tmp_path / "out", "--json", status=1)
    error = json.loads(done.stdout)["error"]
    assert error["code"] == "UNSUPPORTED" and "65504" in error["message"]


@pytest.mark.parametrize("chunk", [1, 512])
def test_blocks_without_a_scale(cuda, weir, weir_logits, tmp_path, chunk):
    """A constant block has a minimum and nothing else, and decode divides by the scale."""
    model = tiny.make("llama-blocked")
    for parameter in model.model.layers.parameters():
        if parameter.ndim == 2:
            parameter.data[::3], parameter.data[1::6] = -0.02, 0
    model.save_pretrained(tmp_path / "folder")
    weir("convert", tmp_path / "folder", "--quant", "Q4_K_M", "--out", path := tmp_path / "model.gguf")
    got = weir_logits(path, *cuda, "--prefill-chunk", chunk)
    assert_close(got, weir_logits(path, "--lossless"), routed=False)


@pytest.mark.parametrize("tokens", [1, 100])
def test_no_races(cuda, build, tiny_gguf, tmp_path, tokens):
    """Every fused kernel once: the tool is far too slow for the harness."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    model = tiny_gguf("qwen35moe-blocked", "Q4_K_M")
    ids = ",".join(map(str, tiny.TOKENS[:tokens]))
    tool = ["compute-sanitizer", "--tool", "racecheck", "--error-exitcode", "9"]
    command = [build / "weir", "logits", model, *cuda, "--tokens", ids, "--out", tmp_path / "out"]
    done = subprocess.run(tool + command, capture_output=True, text=True)
    assert done.returncode == 0 and " 0 hazards" in done.stdout, done.stdout + done.stderr


@pytest.fixture(scope="module", params=["0.8b", "27b", "35b-a3b"])
def full_size(request, weir_logits):
    """A model from the folder that scripts/check-gpu fills, and its lossless logits."""
    if "WEIR_GPU_MODELS" not in os.environ:
        pytest.skip("WEIR_GPU_MODELS is not set")
    path = Path(os.environ["WEIR_GPU_MODELS"], f"{request.param}.gguf")
    return path, weir_logits(path, "--lossless", tokens=TOKENS[:40])


@pytest.mark.parametrize("chunk", [1, 512])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_full_size_matches_lossless(weir_logits, full_size, device, chunk):
    path, want = full_size
    got = weir_logits(path, "--device", device, "--prefill-chunk", chunk, tokens=TOKENS[:40])
    errors = tiny.row_errors(got, want)
    print(f"{path.name}, {device}, chunk {chunk}: median {np.median(errors):.4f}, worst {errors.max():.4f}")
    assert np.median(errors) < INT8_CHAIN
