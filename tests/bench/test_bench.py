"""The benchmark tools: compare.py's arithmetic on scripted engines, and all of them on a synthetic model."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench"

# Logs its arguments, and prints the next of the replies that lie beside it.
SCRIPTED = """#!{python}
import json, pathlib, sys
me = pathlib.Path(sys.argv[0])
if "--help" in sys.argv:
    sys.exit({usage!r})
with open(me.with_name("calls"), "a") as calls:
    print(me.name, *sys.argv[1:], file=calls)
replies = json.loads(me.with_suffix(".json").read_text())
me.with_suffix(".json").write_text(json.dumps(replies[1:]))
print("a note", json.dumps(replies[0], indent=1), sep="\\n")
"""


def script(path, replies, usage=""):
    path.write_text(SCRIPTED.format(python=sys.executable, usage=usage))
    path.chmod(0o755)
    path.with_suffix(".json").write_text(json.dumps(replies))
    return path


def weir_report(prefill, decode):
    return {
        "prefill_tok_s": prefill,
        "decode_tok_s": decode,
        "weight_bytes_per_token": 1e9,
        "peak_rss_bytes": 7,
    }


def peer_report(prefill=None, decode=None):
    tests = [{"n_gen": 0, "samples_ts": [0.1, prefill]}, {"n_gen": 4, "samples_ts": [0.1, decode]}]
    return [test for test in tests if test["samples_ts"][1]]


def compare(*args, status=0):
    done = subprocess.run(
        [sys.executable, BENCH / "compare.py", *map(str, args)], capture_output=True, text=True
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture
def scripted(tmp_path):
    """The arguments that point compare.py at scripted engines."""
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    return [tmp_path / "m.gguf", "--build", tmp_path, "--threads", 3]


def test_turns_medians_and_ratios(scripted, tmp_path):
    script(tmp_path / "weir", [weir_report(100, 10), weir_report(300, 12), weir_report(200, 8)])
    script(tmp_path / "weir-bandwidth", [{"bytes_per_s": b} for b in (10e9, 40e9, 20e9)])
    peer = script(tmp_path / "peer", [peer_report(50, 20), peer_report(100, 4), peer_report(400, 5)])
    ours, theirs = json.loads(compare(*scripted, "--peer", f"p={peer} -rtr 1 -t 2", "--json"))["engines"]
    assert (ours["prefill_tok_s"], ours["decode_tok_s"], ours["bandwidth_share"]) == (200, 10, 0.5)
    assert (theirs["prefill_ratio"], theirs["decode_ratio"], theirs["bandwidth_share"]) == (2, 1.6, 0.25)
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if "bandwidth" not in line]
    assert [call.split()[0] for call in calls] == ["weir", "peer", "peer", "weir", "weir", "peer"]
    assert calls[1].startswith("peer -rtr 1 -t 2") and "-t 3" not in calls[1] and "-ngl 0" in calls[1]


def test_depth_on_a_gpu(scripted, tmp_path):
    script(tmp_path / "weir", [weir_report(0, 100)])
    new = script(tmp_path / "new", [peer_report(decode=50)], usage="-d, --n-depth")
    old = script(tmp_path / "old", [peer_report(decode=200)])
    options = shlex.split(
        "--device cuda --bandwidth 1000 --depth 99 --prompt-tokens 0 --gen-tokens 4 --rounds 1"
    )
    text = compare(*scripted, *options, "--peer", f"new={new}", "--peer", f"old={old}")
    rows = [[cell.strip() for cell in line.split("|")[1:7]] for line in text.splitlines()[-2:]]
    assert rows == [["new", "-", "-", "50.00", "2.00x", "5%"], ["old", "-", "-", "200.00", "0.50x", "20%"]]
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls[1].endswith("-p 0 -n 4 -d 99") and calls[2].endswith("-p 0 -n 0 -gp 99,4")


def test_failures_are_reported(scripted, tmp_path):
    scripted += ["--bandwidth", 1]
    assert "weir" in compare(*scripted, status=1)
    script(tmp_path / "weir", [weir_report(1, 1)] * 2)
    assert "status 1" in compare(*scripted, "--peer", "false", status=1)
    twice = script(tmp_path / "twice", [peer_report(1, 1) * 2])
    assert "one value" in compare(*scripted, "--peer", twice, status=1)
    assert "nothing to time" in compare(*scripted, "--prompt-tokens", 0, "--gen-tokens", 0, status=2)


def test_bandwidth_probe(build):
    report = json.loads(subprocess.check_output([build / "weir-bandwidth", "3", "8"]))
    assert report["threads"] == 3 and 1e7 < report["bytes_per_s"] < 1e13
    for bad in ["0"], ["two"], ["1", "-1"]:
        assert subprocess.run([build / "weir-bandwidth", *bad], capture_output=True).returncode == 2


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    pytest.importorskip("numpy")
    path = tmp_path_factory.mktemp("synthetic") / "tiny.gguf"
    subprocess.run([sys.executable, BENCH / "synth_gguf.py", "tiny", "q4_k_m", path], check=True)
    yield path
    path.unlink()


def test_real_engines_run_the_synthetic_model(build, synthetic):
    if not shutil.which("llama-bench") or not (build / "weir").exists():
        pytest.skip("needs llama-bench on PATH, and the weir program")
    options = shlex.split("--prompt-tokens 8 --gen-tokens 2 --threads 1 --rounds 1 --bandwidth 10 --json")
    summary = json.loads(compare(synthetic, "--build", build, "--peer", "llama-bench", *options))
    assert summary["engines"][1]["prefill_ratio"] > 0 and summary["engines"][1]["decode_ratio"] > 0
    assert 0.5 < summary["weight_bytes_per_token"] / synthetic.stat().st_size < 1.1


@pytest.mark.usefixtures("unsanitized")
def test_profile_counts_what_the_file_holds(weir, tmp_path):
    gguf = pytest.importorskip("gguf")
    path = tmp_path / "moe.gguf"
    subprocess.run([sys.executable, BENCH / "synth_gguf.py", "tiny-moe", "q4_k_m", path], check=True)
    file = gguf.GGUFReader(path)
    picked = file.get_field("qwen35moe.expert_used_count").contents()
    experts = [t for t in file.tensors if "_exps" in t.name]
    head = next(t for t in file.tensors if t.name in ("output.weight", "token_embd.weight"))

    options = shlex.split("--device cpu --prompt-tokens 8 --gen-tokens 4 --repeat 1 --profile")
    report = json.loads(weir("bench", path, *options, "--json").stdout)
    decode = [op for op in report["profile"] if op["phase"] == "decode"]

    def total(kind, member):
        return sum(op[member] for op in decode if op["op"].startswith(kind))

    assert total("experts", "bytes") == sum(t.n_bytes // int(t.shape[2]) * picked for t in experts)
    assert total("experts", "multiply_adds") == sum(t.n_elements // int(t.shape[2]) * picked for t in experts)
    assert total("head", "multiply_adds") == head.n_elements
    assert total("", "seconds") == pytest.approx(1 / report["decode_tok_s"], rel=1e-3)
    assert total("attention", "bytes") and total("delta", "bytes") and report["memory_bytes_per_s"] > 1e7
    assert "Prefill, for each token" in weir("bench", path, *options).stdout
    assert "--lossless" in weir("bench", path, "--profile", "--lossless", status=1).stderr
