"""Whole models through the WebGPU plug-in, on whatever adapter there is.

A GPU in software compiles shaders slowly, so only a few families run unless WEIR_FULL_SIZE is set.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from engine.test_diffusion import masked, masked_logits  # noqa: F401
from media.conftest import read  # noqa: F401
from media.test_families import RESIZED, showing
from support import sighted, tiny
from support.pictures import says
from support.sounds import heard, warble

SYNTH = Path(__file__).parents[3] / "bench/synth_gguf.py"
FAST = 2e-2  # As for the families on any fast path.
SLOW = pytest.mark.skipif(not os.environ.get("WEIR_FULL_SIZE"), reason="WEIR_FULL_SIZE is not set")
ALWAYS = {"qwen35moe", "gemma4-small"}
LACKING = ("deepseek4", "glm-dsa", "glm5next", "qwen4exp")


@pytest.fixture(scope="module")
def webgpu(build):
    done = subprocess.run(
        [build / "test_kernels", "webgpu", "--only", "conv one tap"], capture_output=True, text=True
    )
    if done.returncode == 77:
        pytest.skip(done.stdout.splitlines()[-1])
    return "--device", "webgpu"


@pytest.mark.parametrize("name", [name for name in tiny.MODELS if not name.startswith(LACKING)])
def test_matches_transformers(webgpu, weir_logits, tiny_model, name):
    if name not in ALWAYS and not os.environ.get("WEIR_FULL_SIZE"):
        pytest.skip("WEIR_FULL_SIZE is not set")
    folder, want = tiny_model(name)
    for chunk, count in (1, 20), (512, len(tiny.TOKENS)):
        got = weir_logits(folder, *webgpu, "--prefill-chunk", chunk, tokens=tiny.TOKENS[:count])
        # Rounding may send a token to another expert, which no tolerance covers.
        assert np.quantile(tiny.row_errors(got, want[:count]), 0.9 if "moe" in name else 1) < FAST


@SLOW
@pytest.mark.parametrize("kind", [sighted.qwen, sighted.gemma, sighted.minicpm])
def test_towers(webgpu, weir, read, tmp_path, kind):  # noqa: F811
    """The lossless device is itself checked against transformers' processors and towers."""
    folder = sighted.Sighted(tmp_path / "model", kind).folder
    (tokens, got), want = (read(folder, showing(RESIZED), *flags) for flags in (webgpu, ["--lossless"]))
    assert tokens == want[0] and tiny.row_errors(got, want[1]).max() < FAST
    RESIZED[0].save(path := tmp_path / "picture.png")
    flags = "--image", path, "--prompt", "a", "--max-tokens", 1, "--verbose"
    assert "on the webgpu device" in weir("run", folder, *webgpu, *flags).stderr


@SLOW
def test_sounds(webgpu, read, tmp_path):  # noqa: F811
    folder = sighted.Sighted(tmp_path / "model", sighted.gemma).folder
    messages = [says("user", "Hear ", heard(warble(1.3)))]
    got, want = (read(folder, messages, *flags)[1] for flags in (webgpu, ["--lossless"]))
    assert tiny.row_errors(got, want).max() < FAST


@SLOW
@pytest.mark.parametrize("sight", ["all", "blocks"])
def test_a_masked_model(webgpu, weir_logits, masked, sight):  # noqa: F811
    model, folder = masked
    tokens = (tiny.TOKENS[:23] % 256).tolist()
    got = weir_logits(folder, *webgpu, "--diffusion-sight", sight, tokens=tokens)
    assert tiny.row_errors(got, masked_logits(model, tokens, sight, len(tokens)).numpy()).max() < FAST


def test_the_plan_refuses_what_has_no_kernel(webgpu, weir, tiny_model):
    error = json.loads(weir("plan", tiny_model("qwen4exp-moe")[0], *webgpu, "--json", status=1).stdout)[
        "error"
    ]
    assert error["code"] == "UNSUPPORTED" and "cpu" in error["remedy"].lower()


def test_paged_experts_change_no_bit(webgpu, weir, weir_logits, tmp_path):
    subprocess.run([sys.executable, SYNTH, "tiny-moe", "q4_k_m", path := tmp_path / "model.gguf"], check=True)
    tokens, how = tiny.TOKENS[:6], (*webgpu, "--max-context", 256, "--prefill-chunk", 1)
    plan = json.loads(weir("plan", path, *how, "--json").stdout)
    while plan["route"] != "gpu_paged":
        tight = "--vram", plan["vram_bytes"] - 2_000_000
        plan = json.loads(weir("plan", path, *how, *tight, "--json").stdout)
    resident = weir_logits(path, *how, tokens=tokens)
    assert np.array_equal(weir_logits(path, *how, *tight, tokens=tokens), resident)
    assert tiny.row_errors(resident, weir_logits(path, "--lossless", tokens=tokens)).max() < FAST
