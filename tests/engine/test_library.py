import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import scripted

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(params=["llama", "qwen35moe"])
def sessions_tool(request, build, tiny_model, tmp_path):
    text = scripted.save(tmp_path / "text", [b"a"])
    folder = shutil.copytree(tiny_model(request.param)[0], tmp_path / "model")
    for file in ("tokenizer.json", "chat_template.jinja"):
        shutil.copy(text / file, folder)

    def run(*args):
        command = [build / "tests/sessions_tool", folder, *args]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_sessions(sessions_tool):
    sessions_tool()


def test_the_device_draws_the_hosts_tokens(sessions_tool, device):
    sessions_tool("--drawing", device)


def test_exports_are_the_header(build):
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", build / "libweir.so"], capture_output=True, text=True, check=True
    )
    declared = re.findall(
        r"^WEIR_API [^(]*?(weir_\w+)\(", (ROOT / "include/weir.h").read_text(), re.MULTILINE
    )
    assert {line.split()[-1] for line in listing.stdout.splitlines()} == set(declared)


@pytest.mark.parametrize("language", [["c", "-std=c99"], ["c++", "-std=c++11"]])
def test_header_stands_alone(language):
    subprocess.run(
        ["cc", "-x", *language, "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only", ROOT / "include/weir.h"],
        check=True,
    )
