"""Models that do not fit their budget, on the CPU."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import tiny

CPU = ("--device", "cpu")
TOKENS = tiny.TOKENS[:40]
MIB = 1 << 20


def least_ram(weir, *command):
    error = json.loads(weir(*command, "--ram", 1, "--json", status=1).stdout)["error"]
    assert error["code"] == "BUDGET_TOO_SMALL" and "--ram" in error["remedy"]
    return error["need_bytes"]


def scoring(model, out, *args):
    return ("logits", model, "--tokens", ",".join(map(str, TOKENS)), "--out", out, *CPU, *args)


@pytest.mark.parametrize(
    "name, quant, args",
    [
        ("mixture", None, ("--io", "direct")),
        ("mixture", None, ("--prefill-chunk", 1, "--io", "buffered")),
        ("mixture", None, ("--lossless",)),
        ("mixture", "Q8_0", ("--prefill-chunk", 3)),
        ("dense", None, ("--lossless",)),
        ("dense", "Q4_K_M", ("--prefill-chunk", 1, "--io", "direct")),
    ],
)
def test_logits_are_the_same_at_every_budget(weir, deep_model, tmp_path, name, quant, args):
    model, want = deep_model(name)
    if quant:
        weir("convert", model, "--quant", quant, "--out", model := tmp_path / "model.gguf")
    command = scoring(model, out := tmp_path / "logits", *args)
    assert "resident" in weir(*command).stderr
    resident = out.read_bytes()
    if not quant:
        got = np.frombuffer(resident, "<f4").reshape(len(TOKENS), -1)
        assert np.median(tiny.row_errors(got, want[: len(TOKENS)])) < 5e-3

    least = least_ram(weir, *command)
    weir(*command, "--ram", least - 1, status=1)
    size = sum(p.stat().st_size for p in ([model] if quant else model.iterdir()))
    logs = []
    for budget in (least, least + size // 5, least + size // 2):
        logs.append(weir(*command, "--ram", budget).stderr)
        assert out.read_bytes() == resident, logs[-1]
    assert "layers streamed from disk" in logs[0] and "read a token" in logs[0]
    if name == "mixture":
        assert "streamed" not in logs[-1] and "on disk" in logs[-1]


def bench(weir, model, *args):
    done = weir("bench", model, "--json", *CPU, *args)
    return json.loads(done.stdout) | {"log": done.stderr}


def test_counts_add_up(weir, deep_model):
    model, _ = deep_model("mixture")
    record, picks = 3 * 40 * 256 * 4, 8 * 3
    small, large, whole = (
        bench(weir, model, "--prompt-tokens", 0, "--gen-tokens", 60, "--expert-ram-mib", n)
        for n in (1, 12, 99)
    )
    assert small["expert_hit_rate"] < large["expert_hit_rate"] < whole["expert_hit_rate"] == 1
    assert whole["disk_bytes_per_token"] == 0
    # Too small a pool to read ahead into, so that every byte is a miss's.
    assert small["disk_bytes_per_token"] == pytest.approx(
        (1 - small["expert_hit_rate"]) * picks * record, abs=1
    )


def test_prefill_reads_each_expert_once(weir, deep_model, tmp_path):
    log = weir(*scoring(deep_model("mixture")[0], tmp_path / "out", "--expert-ram-mib", 1)).stderr
    read = float(re.findall(r"([\d.]+) MB read a token", log)[0]) - 0.05
    assert 0 < read * 1e6 * len(TOKENS) <= 8 * 24 * 3 * 40 * 256 * 4


@pytest.mark.parametrize("name, io", [("mixture", 1), ("mixture", 2), ("dense", 1)])
def test_a_file_that_shrinks_fails_only_that_request(weir, build, deep_model, tmp_path, name, io):
    model = shutil.copytree(deep_model(name)[0], tmp_path / "model")
    least = least_ram(weir, "plan", model, *CPU, "--prefill-chunk", 1)
    ram = least + (20 * MIB if name == "mixture" else 0)
    command = [build / "tests/shrink_tool", model, model / "model.safetensors", str(ram), str(io)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_expert_state(weir, deep_model, tmp_path):
    model, state, out = deep_model("mixture")[0], tmp_path / "state", tmp_path / "out"

    def run(path=state):
        command = ("logits", model, "--tokens", "5,6,7", "--out", out, *CPU, "--prefill-chunk", 1)
        log = weir(*command, "--expert-ram-mib", 12, "--expert-state", path).stderr
        return float(re.findall(r"([\d.]+)% of expert reads hit", log)[0]), "warning" in log, out.read_bytes()

    cold, warned, logits = run()
    assert cold < 50 and not warned
    assert run() == (100, False, logits)
    state.write_bytes(state.read_bytes()[:-9] + b"123456789")
    assert run() == (cold, True, logits)
    assert run() == (100, False, logits)
    assert run(tmp_path / "no/such/folder") == (cold, True, logits)


def test_peak_memory_keeps_to_the_budget(weir, build, tmp_path):
    if re.search(r"WEIR_SANITIZE:STRING=\w", (build / "CMakeCache.txt").read_text()):
        pytest.skip("a sanitizer takes memory of its own")
    script = Path(__file__).parents[3] / "bench/synth_gguf.py"
    subprocess.run([sys.executable, script, "tiny-moe", "q8_0", model := tmp_path / "m.gguf"], check=True)
    args = ("--prompt-tokens", 96, "--gen-tokens", 24)
    budget = least_ram(weir, "bench", model, *CPU, *args) + 20 * MIB
    result = bench(weir, model, *args, "--ram", budget)
    assert result["expert_hit_rate"] < 1 and result["planned_ram_bytes"] <= budget
    assert 0.75 * budget < result["peak_rss_bytes"] <= budget
