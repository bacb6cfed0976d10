"""Wrong calls, damaged files and full disks: each gets a message that names the cause."""

import json
import random
import resource
import shutil
import subprocess

import gguf
import pytest

WRONG = [
    (["run", "m", "--temprature", "1"], "--temprature", "--temperature"),
    (["run", "m", "--top-p", "1.5"], "0 to 1", ""),
    (["run", "m", "--temperature", "nan"], "nan", ""),
    (["run", "m", "--threads", "2.5"], "whole number", ""),
    (["run", "m", "--seed", "99999999999999999999"], "--seed", ""),
    (["run", "m", "--device", "abacus"], "auto|cpu|cuda|webgpu", ""),
    (["run", "m", "--raw", "--system", "x"], "--system", "Leave"),
    (["run", "m", "--quant", "Q8_0"], "--quant", "weir convert"),
    (["run", "m", "hello"], "hello", "--prompt"),
    (["run", "m"], "empty", "--prompt"),
    (["run"], "needs a model", ""),
    (["rnu", "m"], "rnu", "weir run"),
    (["convert", "m", "--out", "x"], "--quant", ""),
    (["convert", "m", "--out", "x", "--quant", "Q9"], "Q9", "Q4_K_M"),
    (["logits", "m", "--out", "x"], "--tokens", ""),
    (["logits", "m", "--out", "x", "--tokens", "1,,2"], "--tokens", ""),
]


@pytest.mark.parametrize("call, cause, remedy", WRONG)
def test_wrong_call(weir, call, cause, remedy):
    error = json.loads(weir(*call, "--json", status=2).stdout)["error"]
    assert error["code"] == "INVALID_ARGUMENT" and cause in error["message"] and remedy in error["remedy"]
    plain = weir(*call, status=2)
    assert plain.stdout == "" and cause in plain.stderr


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--tokens", "331"], "331"),
        (["--kernels", "mmx"], "mmx"),
        (["--lossless", "--device", "cuda"], "CPU"),
    ],
)
def test_wrong_for_this_model(weir, tiny_gguf, tmp_path, flags, cause):
    assert (
        cause
        in weir(
            "logits", tiny_gguf("llama"), "--tokens", "1", "--out", tmp_path / "o", *flags, status=2
        ).stderr
    )
    assert not list(tmp_path.iterdir())


def test_help_and_options_come_from_one_table(weir):
    table = json.loads(weir("options", "--json").stdout)
    assert len(table) > 30
    for command in {c for option in table for c in option["commands"]}:
        text = weir(command, "--help").stdout
        for option in table:
            assert (f"  {option['name']} " in text) == (command in option["commands"])


def test_missing_model(weir, tmp_path):
    for name in (tmp_path / "nothing", "models/nothing.gguf", tmp_path):
        assert (
            json.loads(weir("run", name, "--prompt", "x", "--json", status=1).stdout)["error"]["code"]
            == "NOT_FOUND"
        )


@pytest.mark.parametrize("kind", ["gguf", "safetensors"])
def test_cut_or_altered_file(weir, tiny_model, tiny_gguf, tmp_path, kind):
    folder = shutil.copytree(tiny_model("qwen35moe")[0], tmp_path / "m")
    path = (
        shutil.copy(tiny_gguf("qwen35moe"), tmp_path / "m.gguf")
        if kind == "gguf"
        else folder / "model.safetensors"
    )
    call = [
        "logits",
        path if kind == "gguf" else folder,
        "--tokens",
        "1,2,3",
        "--out",
        tmp_path / "out",
        "--json",
    ]
    whole, rng = path.read_bytes(), random.Random(1)
    for size in [0, 3, 20, 500, 3000, len(whole) // 2, len(whole) - 40]:
        path.write_bytes(whole[:size])
        error = json.loads(weir(*call, status=1).stdout)["error"]
        assert error["code"] == "BAD_MODEL" and path.name in error["message"]
    refused = 0
    for _ in range(150):
        altered = bytearray(whole)
        at = rng.randrange(2000 if rng.random() < 0.6 else 6000)
        altered[at] = rng.choice([0, 1, 0x7F, 0xFF, altered[at] ^ 1, altered[at] + 1 & 255])
        path.write_bytes(altered)
        refused += "error" in json.loads(weir(*call, status=(0, 1)).stdout)
    assert refused > 75


@pytest.mark.parametrize("quant", ["F16", "Q8_0", "Q4_K_M"])
@pytest.mark.parametrize("tensor", ["blk.0.attn_v.weight", "blk.1.ffn_down.weight"])
def test_damaged_weights_stop_generation(weir, tiny_gguf, tmp_path, quant, tensor):
    whole = tiny_gguf("llama-blocked", quant)
    at = next(t.data_offset for t in gguf.GGUFReader(whole).tensors if t.name == tensor)
    data = bytearray(whole.read_bytes())
    data[at : at + 1000] = b"\xff" * 1000
    (path := tmp_path / "nan.gguf").write_bytes(data)
    assert "not numbers" in weir("bench", path, "--prompt-tokens", 4, "--gen-tokens", 4, status=1).stderr


def test_full_disk_keeps_the_old_file(build, tiny_model, tmp_path):
    (out := tmp_path / "out.gguf").write_text("precious")
    done = subprocess.run(
        [build / "weir", "convert", tiny_model("llama")[0], "--quant", "F16", "--out", out, "--json"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000)),
    )
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "DISK_FULL")
    assert [p.read_text() for p in tmp_path.iterdir()] == ["precious"]


def test_full_device(build, weir, tiny_gguf):
    assert (
        "No space"
        in weir("logits", tiny_gguf("llama"), "--tokens", "1", "--out", "/dev/full", status=1).stderr
    )
    with open("/dev/full", "w") as full:
        done = subprocess.run([build / "weir", "options"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"No space" in done.stderr


def test_convert_spares_its_input(weir, tiny_gguf):
    assert (
        "destroy"
        in weir(
            "convert", tiny_gguf("llama"), "--quant", "Q8_0", "--out", tiny_gguf("llama"), status=2
        ).stderr
    )


def test_bench_reports(weir, tiny_gguf):
    path = tiny_gguf("qwen35moe")
    report = json.loads(
        weir(
            "bench", path, "--prompt-tokens", 70, "--gen-tokens", 9, "--depth", 65, "--sequences", 3, "--json"
        ).stdout
    )
    assert report["prefill_tok_s"] > 0 and report["decode_tok_s"] > 0 and report["peak_rss_bytes"] > 1e6
    assert path.stat().st_size / 3 < report["weight_bytes_per_token"] < path.stat().st_size * 0.8
