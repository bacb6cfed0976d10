"""Fixtures shared by the Python tests. WEIR_BUILD names the build tree under test."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_CONFIG_DIRS"] = "/nonexistent"  # Not the user's weir.conf.
os.environ.setdefault("LSAN_OPTIONS", f"suppressions={ROOT}/tests/support/leaks.txt:print_suppressions=0")


def pytest_itemcollected(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if {"card", "cuda"} & set(item.fixturenames) or params.get("device") == "cuda":
        item.add_marker("gpu")


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("WEIR_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def unsanitized(build):
    """For a test of numbers that takes minutes under the sanitizers, in code that smaller tests run there."""
    if "WEIR_SANITIZE:STRING=\n" not in (build / "CMakeCache.txt").read_text():
        pytest.skip("too slow under the sanitizers")


@pytest.fixture(scope="session")
def weir(build):
    """Run the CLI, insist on its exit status, and return the finished process."""

    def run(*args, status=0, stdin=b"", env=None):
        done = subprocess.run(
            [build / "weir", *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env=os.environ | (env or {}),
            timeout=900,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        assert done.returncode in (status if isinstance(status, tuple) else (status,)), done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def card(build):
    """Skips a test that needs an NVIDIA card, where there is none."""
    probe = [build / "test_kernels", "cuda", "--only", "conv one tap"]
    done = subprocess.run(probe, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip(done.stdout.splitlines()[-1])


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("card")
    return request.param


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small real chat model, fetched by the Hub's own client."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"]))
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} is not available: {error}")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """By name, a tiny random checkpoint's folder and transformers' logits for it."""
    from support import tiny

    @functools.cache
    def get(name):
        model, folder = tiny.make(name), tmp_path_factory.mktemp(name)
        return tiny.save(model, folder), tiny.logits(model)

    return get


@pytest.fixture(scope="session")
def tiny_gguf(weir, tiny_model):
    """By name and quant, a tiny checkpoint as Weir converts it."""

    @functools.cache
    def get(name, quant="F32"):
        folder, _ = tiny_model(name)
        weir("convert", folder, "--quant", quant, "--out", path := folder.with_name(f"{name}-{quant}.gguf"))
        return path

    return get


@pytest.fixture(scope="session")
def weir_logits(weir, tmp_path_factory):
    from support import tiny

    out = tmp_path_factory.mktemp("logits") / "weir.bin"

    def run(model, *args, tokens=tiny.TOKENS):
        weir("logits", model, "--tokens", ",".join(map(str, tokens)), "--out", out, *args)
        return np.fromfile(out, "<f4").reshape(len(tokens), -1)

    return run


@pytest.fixture(scope="session")
def llama_tool():
    def run(name, *args):
        if not shutil.which(name):
            pytest.skip("llama.cpp is not installed")
        subprocess.run([name, *map(str, args)], check=True, capture_output=True)

    return run


@pytest.fixture(scope="session")
def llama_logits(tmp_path_factory):
    from support import tiny

    prefix = Path(shutil.which("llama-quantize") or "/nowhere/bin/x").parent.parent
    if not (prefix / "include/llama.h").exists():
        pytest.skip("llama.cpp and its headers are not installed")
    folder = tmp_path_factory.mktemp("llama")
    program, out, lib = folder / "llama_logits", folder / "llama.bin", prefix / "lib"
    source = ROOT / "tests/support/llama_logits.c"
    flags = [f"-I{prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-Wl,--allow-shlib-undefined", "-lllama"]
    subprocess.run(["cc", source, "-o", program, *flags], check=True)

    def run(model, tokens=tiny.TOKENS):
        done = subprocess.run([program, model, out, *map(str, tokens)], capture_output=True)
        if b"unknown model architecture" in done.stderr:
            pytest.skip("the installed llama.cpp is older than this family")
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
        return np.fromfile(out, "<f4").reshape(len(tokens), -1)

    return run
