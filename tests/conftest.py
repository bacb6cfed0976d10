"""Fixtures shared by the Python tests. WEIR_BUILD names the build tree under test."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("WEIR_BUILD", ROOT / "build")).resolve()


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
def real_model():
    """The folder of a small real chat model, fetched by the Hub's own client."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"]))
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} is not available: {error}")
