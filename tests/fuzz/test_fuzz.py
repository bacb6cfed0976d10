"""The fuzz targets without libFuzzer, and failures of memory and files. WEIR_ROUNDS multiplies the work."""

import os
import subprocess
from pathlib import Path

import pytest
from fuzz import seeds

ROUNDS = int(os.environ.get("WEIR_ROUNDS", 1))
TARGETS = sorted(path.stem for path in Path(__file__).parent.glob("fuzz_*.c"))


@pytest.fixture(scope="module")
def folder(build, tmp_path_factory):
    seeds.write(folder := tmp_path_factory.mktemp("seeds"), build / "weir", ["llama3", "qwen35moe"])
    return folder


def run(*command, **variables):
    done = subprocess.run(list(map(str, command)), capture_output=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-4000:]
    return done.stdout


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_their_mutations_and_failed_allocations(build, folder, target):
    inputs = sorted((folder / target.removeprefix("fuzz_")).iterdir())
    run(build / "tests" / target, 40 * ROUNDS, 15 * ROUNDS, *inputs, WEIR_FUZZ_MODEL=str(folder / "model"))


@pytest.mark.parametrize(
    "fault, scene",
    [
        *(("memory", scene) for scene in ("load", "request", "saving", "convert")),
        *((fault, scene) for fault in ("read", "end", "piecemeal") for scene in ("saving", "convert")),
        *(("disk", scene) for scene in ("saving", "convert")),
    ],
)
def test_a_fault_gives_its_error_or_the_same_result(build, folder, fault, scene):
    calls, failed = map(
        int, run(build / "tests/faults_tool", fault, 12 * ROUNDS, folder / "model", scene).split()
    )
    assert calls and (failed or fault == "piecemeal")
