"""A model split over the GPUs of one process. One card that is named twice stands in for two."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import tiny

SYNTH = Path(__file__).parents[2] / "bench/synth_gguf.py"
FAST = 2e-2


@pytest.mark.parametrize("gpus", ["0,0", "0,0,0"])
@pytest.mark.parametrize("name", ["qwen35moe", "qwen4exp-moe"])
def test_layers_give_the_same_bits(card, weir_logits, tiny_model, name, gpus):
    folder, _ = tiny_model(name)
    alone = weir_logits(folder, "--gpus", 0, "--reproducible")
    assert np.array_equal(weir_logits(folder, "--gpus", gpus, "--reproducible"), alone)


def test_a_long_prompt_goes_in_pieces(card, weir, tmp_path):
    subprocess.run([sys.executable, SYNTH, "tiny-moe", "q4_k_m", model := tmp_path / "m.gguf"], check=True)
    run = ["run", model, "--raw", "--prompt", "one two three " * 900, "--reproducible"]
    run += ["--max-tokens", 30, "--seed", 1, "--ignore-eos", "--json", "--gpus"]
    alone, split = (json.loads(weir(*run, gpus).stdout) for gpus in ("0", "0,0"))
    assert split["text"] == alone["text"] and split["prompt_tokens"] > 2048


@pytest.mark.parametrize("options", [("--prefill-chunk", 1), ("--cpu-moe",)])
def test_channels_by_way_of_the_host(card, weir_logits, tiny_model, options):
    folder, want = tiny_model("qwen35moe")
    got = weir_logits(folder, "--tp", 2, "--gpus", "0,0", *options)
    assert np.quantile(tiny.row_errors(got, want), 0.9) < FAST


def test_channels_between_processes(device, build, tiny_model):
    folder, want = tiny_model("qwen35moe")
    env = os.environ | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    if device == "cuda":
        spec = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nccl")
        folders = [str(Path(at, "lib")) for at in spec.submodule_search_locations] if spec else []
        env["LD_LIBRARY_PATH"] = ":".join([*folders, env.get("LD_LIBRARY_PATH", "")])
    command = [build / "tests/ranks_tool", folder, device, *map(str, tiny.TOKENS)]
    done = subprocess.run(command, capture_output=True, env=env, timeout=120)
    assert done.returncode == 0, done.stderr
    if b"libnccl.so.2 is not installed" in done.stderr:
        pytest.skip("NCCL is not installed")
    assert (b"through NCCL" in done.stderr) == (device == "cuda"), done.stderr
    got = np.frombuffer(done.stdout, "<f4").reshape(want.shape)
    assert np.quantile(tiny.row_errors(got, want), 0.9) < FAST


def test_plan_divides_a_card_that_is_named_twice(card, weir, tiny_model):
    alone, split = (
        json.loads(weir("plan", tiny_model("qwen35moe")[0], "--json", "--gpus", gpus).stdout)
        for gpus in ("0", "0,0")
    )
    assert [rank["route"] for rank in split["ranks"]] == ["gpu_resident"] * 2
    assert all(rank["vram_budget_bytes"] < 0.7 * alone["vram_budget_bytes"] for rank in split["ranks"])


def test_a_card_that_is_not_there(card, weir, tiny_model):
    done = weir("bench", tiny_model("qwen35moe")[0], "--gpus", "0,63", status=1)
    assert "there is no GPU 63" in done.stderr


@pytest.mark.parametrize("gpus", ["", "0,", "a", "0;1", "-1", "64", "0 1", "9" * 30])
def test_a_bad_list(weir, tiny_model, gpus):
    done = weir("bench", tiny_model("llama")[0], f"--gpus={gpus}", status=2)
    assert "--gpus" in done.stderr
