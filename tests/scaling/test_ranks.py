"""A model split over MPI ranks, against the same model in one process."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from decode.draft.test_heads import PROMPT, pair  # noqa: F401
from server import harness
from server.test_prefix_cache import SLACK, ask, hybrid, opening, talkative, tool_turn  # noqa: F401
from support import sighted, tiny
from support.pictures import noise, says

HOSTS = Path(__file__).with_name("hosts.sh")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "btl", "self,tcp", "--mca", "mtl", "^ofi", "-x", "ASAN_OPTIONS=detect_leaks=0"]
LOCAL = [*MPIRUN, "--mca", "btl_tcp_if_include", "lo"]
PLAIN = ["--device", "cpu", "--threads", 1]


@pytest.fixture(scope="module")
def launch(build):
    """Runs the CLI on `count` ranks, or each list of arguments on one."""
    if not (shutil.which("mpirun") and (build / "libweir-mpi.so").exists()):
        pytest.skip("this build has no MPI")

    def run(count, *args, launcher=LOCAL, ok=True):
        each = args if isinstance(args[0], list) else [args] * count
        words = [word for own in each for word in (":", "-n", 1, "-x", "ASAN_OPTIONS", build / "weir", *own)]
        command = [*map(str, launcher), *map(str, words[1:])]
        env = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # MPI leaks.
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env, errors="replace")
        assert (done.returncode == 0) == ok and "Sanitizer" not in done.stderr, done.stderr
        return done

    return run


def on_hosts(count):
    if subprocess.run(["unshare", "-nm", HOSTS, "1", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here")
    hosts = ",".join(f"10.9.0.{i + 1}" for i in range(count))
    remote = ["--host", hosts, "--mca", "plm_rsh_agent", HOSTS, "--mca", "plm_rsh_no_tree_spawn", 1]
    return ["unshare", "-nm", HOSTS, count, *MPIRUN, *remote]


@pytest.fixture
def split_logits(launch, tmp_path):
    def run(count, model, *args, **how):
        tokens, out = ",".join(map(str, tiny.TOKENS)), tmp_path / "split.bin"
        done = launch(count, "logits", model, "--tokens", tokens, "--out", out, *PLAIN, *args, **how)
        return np.fromfile(out, "<f4").reshape(len(tiny.TOKENS), -1), done.stderr

    return run


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.usefixtures("unsanitized")
def test_hosts_give_the_same_bits(split_logits, weir_logits, tiny_model, count):
    folder, _ = tiny_model("qwen35moe")
    got, log = split_logits(count, folder, "--layer-split", count, "--reproducible", launcher=on_hosts(count))
    assert np.array_equal(got, weir_logits(folder, *PLAIN, "--reproducible"))
    shares = re.findall(r"has (\d+) of (\d+) layers", log)
    assert len(shares) == count and sum(int(own) for own, _ in shares) == int(shares[0][1])


# Values that skip layers, shared keys, shared picks, n-grams and several streams.
@pytest.mark.parametrize(
    "name", ["gemma4-small", "glm-dsa-moe", "qwen4exp-moe", "deepseek4-moe", "deepseek41-moe"]
)
@pytest.mark.usefixtures("unsanitized")
def test_awkward_families(split_logits, weir_logits, tiny_model, name):
    folder, _ = tiny_model(name)
    got, _ = split_logits(2, folder, "--layer-split", 2, "--reproducible")
    assert np.array_equal(got, weir_logits(folder, *PLAIN, "--reproducible"))


@pytest.mark.parametrize("name", ["qwen35moe", "gpt-oss-moe", "nemotron-h-moe-latent", "deepseek4-moe"])
def test_shared_channels_match_transformers(split_logits, tiny_model, name):
    folder, expected = tiny_model(name)
    got, _ = split_logits(2, folder, "--tp", 2, "--lossless")
    assert np.max(np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)) < 1e-4


@pytest.mark.parametrize("kind", [dict(deepstack=True), dict(kind=sighted.gemma, small=False)])
def test_images(launch, weir, tmp_path, kind):
    folder, request = sighted.Sighted(tmp_path / "model", **kind).folder, tmp_path / "request.json"
    request.write_text(json.dumps({"messages": [says("user", "See ", noise(77, 50), " here")]}))
    command = ["logits", folder, "--request", request, *PLAIN, "--reproducible", "--out"]
    weir(*command, tmp_path / "alone")
    launch(2, *command, tmp_path / "split", "--layer-split", 2)
    assert (tmp_path / "split").read_bytes() == (tmp_path / "alone").read_bytes()


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    path = tmp_path_factory.mktemp("quantised") / "m.gguf"
    script = Path(__file__).parents[2] / "bench/synth_gguf.py"
    subprocess.run(["python", script, "tiny-moe", "q8_0", path], check=True, capture_output=True)
    return path


@pytest.mark.usefixtures("unsanitized")
def test_shared_channels_in_blocks(split_logits, weir_logits, quantised):
    got, _ = split_logits(3, quantised, "--tp", 3, "--expert-ram-mib", 1)
    alone = weir_logits(quantised, *PLAIN)
    assert np.quantile(np.linalg.norm(got - alone, axis=1) / np.linalg.norm(alone, axis=1), 0.9) < 2e-2


def test_plans(weir, quantised):
    def plan(*args, **how):
        return json.loads(weir("plan", quantised, "--json", *PLAIN, *args, **how).stdout)

    def experts(route):
        return route["tiers"]["ram"]["experts"]

    whole, ranks = plan(), plan("--layer-split", 2)["ranks"]
    assert [(rank["first_layer"], rank["layers"]) for rank in ranks] == [(2, 2), (0, 2)]
    assert [2 * experts(rank) for rank in ranks] == [experts(whole)] * 2
    assert [4 * experts(rank) for rank in plan("--tp", 4)["ranks"]] == [experts(whole)] * 4
    assert "up to 8 " in plan("--tp", 9, status=1)["error"]["remedy"]
    assert plan("--layer-split", 6, status=1)["error"]["remedy"] == "Use at most 5."


@pytest.mark.parametrize("name, kind", [("qwen35moe", "mtp"), ("qwen35", "dspark")])
def test_drafting(launch, weir, pair, name, kind):  # noqa: F811
    _, folder, path = pair(name, kind)
    command = [
        "run",
        folder,
        "--raw",
        "--prompt",
        PROMPT * 3,
        "--top-k",
        2,
        "--seed",
        1,
        "--max-tokens",
        40,
        "--json",
    ]
    command += [*PLAIN, "--reproducible", "--draft-tokens", 3, *["--draft-model", path] * (path != folder)]
    alone, split = (
        json.loads(weir(*command).stdout),
        json.loads(launch(3, *command, "--layer-split", 3).stdout),
    )
    assert 0 < alone["accepted_tokens"] < alone["drafted_tokens"]
    assert all(split[key] == alone[key] for key in ("tokens", "accepted_tokens", "drafted_tokens"))


class Job(harness.Server):
    def __init__(self, build, *args):
        super().__init__(build, *args, "--layer-split", 2, launcher=[*LOCAL, "-n", "2"])
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        self.ranks = sorted(
            map(int, children), key=lambda pid: b"RANK=1\0" in Path(f"/proc/{pid}/environ").read_bytes()
        )

    def __exit__(self, *failure):
        if self.process.poll() is None:
            os.kill(self.ranks[0], signal.SIGTERM)
            assert self.process.wait(60) == 0 and "Sanitizer" not in self.log, self.log


@pytest.mark.usefixtures("launch")
@pytest.mark.parametrize("name", ["qwen35moe", "qwen4exp-moe"])
def test_batches_and_the_cache(build, tiny_model, tmp_path, name):
    talks = [opening(f"Question {i}", 500) + tool_turn(1 + i) for i in range(4)]
    flags = [talkative(tiny_model(name)[0], tmp_path), "--reproducible", "--max-context", 2048]

    def reply(server, messages):
        return ask(server, messages, logprobs=True, top_logprobs=3)

    with harness.Server(build, *flags) as server:
        expected = [reply(server, messages)[2] for messages in talks]
    for restarted in (False, True):
        with (
            Job(build, *flags, "--prefix-cache-file", tmp_path / "cache") as server,
            ThreadPoolExecutor(4) as pool,
        ):
            got = list(pool.map(lambda messages: reply(server, messages), talks))
            server.json("/api/generate", {"keep_alive": 0, "stream": False})
            assert reply(server, talks[0])[2] == expected[0]
        assert [choice for *_, choice in got] == expected
        assert all(computed <= SLACK for _, computed, _ in got) == restarted


@pytest.mark.usefixtures("launch")
@pytest.mark.parametrize(
    "fate, words", [(signal.SIGKILL, "rank 1 with PID"), (signal.SIGSTOP, "rank 1 has been silent")]
)
@pytest.mark.usefixtures("unsanitized")
def test_a_lost_rank_ends_the_job(build, hybrid, fate, words):  # noqa: F811
    with Job(build, hybrid, "--rank-timeout", 2) as job:
        ask(job, opening("Hello", 50))
        os.kill(job.ranks[1], fate)
        assert job.process.wait(30) != 0 and words in job.log


def test_refusals(launch, weir, tiny_model, tiny_gguf, tmp_path):
    def bench(model, *args):
        return ["bench", model, "--layer-split", 2, *PLAIN, *args]

    model = tiny_gguf("qwen35moe")
    assert "mpirun -n 2" in weir(*bench(model), status=2).stderr
    assert "this job has 3" in launch(3, *bench(model), ok=False).stderr
    for other, words in [
        (bench(tiny_gguf("qwen35moe", "F16")), "different model files"),
        (bench(tmp_path / "absent.gguf"), "rank 1: "),
        (bench(model, "--ram", "1M"), "rank 1: the model does not fit"),
    ]:
        assert words in launch(2, bench(model), other, ok=False).stderr


@pytest.mark.usefixtures("unsanitized")
def test_versions_must_agree(launch, build, tiny_gguf, weir, tmp_path):
    version = weir("--version").stdout.split()[1].encode()
    library = (build / "libweir.so.0").read_bytes()
    (tmp_path / "libweir.so.0").write_bytes(library.replace(version + b"\0", b"9" + version[1:] + b"\0"))
    shutil.copy(build / "libweir-mpi.so", tmp_path)
    args = ["bench", tiny_gguf("qwen35moe"), "--layer-split", 2]
    other = ["-n", 1, "-x", f"LD_LIBRARY_PATH={tmp_path}", build / "weir", *args, ":"]
    assert "and rank 0 runs 9." in launch(1, *args, launcher=[*LOCAL, *other], ok=False).stderr
