"""Models that do not fit the GPU's budget. Without a card these are skipped."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

CUDA = ("--device", "cuda", "--max-context", 128)
TOKENS = ",".join(str(7919 * i % 248000) for i in range(70))


@pytest.fixture(scope="module")
def model(card, tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu") / "model.gguf"
    script = Path(__file__).parents[3] / "bench/synth_gguf.py"
    subprocess.run([sys.executable, script, "tiny-moe", "q4_k_m", path], check=True)
    return path


@pytest.mark.parametrize("chunk", [1, 3, 7, 50])  # 7 rows pick more than decode has room to copy.
def test_placement_changes_no_bit(weir, model, tmp_path, chunk):
    out, state = tmp_path / "logits", tmp_path / "state"
    command = ("logits", model, *CUDA, "--tokens", TOKENS, "--prefill-chunk", chunk, "--out", out)
    assert "resident" in weir(*command).stderr
    resident = out.read_bytes()
    least = json.loads(weir(*command, "--vram", 1, "--json", status=1).stdout)["error"]["need_bytes"]
    partly = ("--vram", least + (16 << 20))
    cases = [
        (("--vram", least), "layers streamed from RAM"),
        (("--cpu-moe",), " 0.0 MB of experts on the GPU"),
        (("--n-cpu-moe", 2), "of experts on the GPU"),
        ((*partly, "--expert-state", state), "of experts on the GPU"),
        ((*partly, "--expert-state", state, "--expert-ram-mib", 3), "on disk"),
        (("--cpu-moe", "--expert-pin-mib", 0, "--io", "direct"), "on disk"),
    ]
    for options, words in cases:
        log = weir(*command, *options).stderr
        assert words in log and out.read_bytes() == resident, log
        hit_rate = float(re.findall(r"([\d.]+)% of expert reads hit", log)[0])
        assert hit_rate == 0 if "--cpu-moe" in options else hit_rate > 0 or options[0] == "--vram"


def test_cpu_threads_share_the_misses_unless_bits_must_not_change(weir, model):
    command = ("bench", model, *CUDA, "--cpu-moe", "--threads", 3, "--verbose", "--repeat", 1)
    command += ("--prompt-tokens", 0, "--gen-tokens", 8)
    assert "CPU threads computed" in weir(*command).stderr
    assert "CPU threads computed" not in weir(*command, "--reproducible").stderr
