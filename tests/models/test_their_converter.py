"""Files from llama.cpp's converter, which reorders tensors. LLAMA_CPP_SOURCE is its checkout."""

import os
import subprocess
import sys

import pytest
from support import tiny

SOURCE = os.environ.get("LLAMA_CPP_SOURCE")
# The tiny checkpoints have no tokenizer. It runs apart, since it brings its own gguf package.
CONVERT = """
import json, sys
from pathlib import Path
source, folder, out = map(Path, sys.argv[1:])
sys.path[:0] = [str(source), str(source / "gguf-py")]
import conversion, gguf
base = conversion.get_model_class(json.loads((folder / "config.json").read_text())["architectures"][0])
own = dict(model_arch=base.model_arch, no_mtp=True, set_vocab=lambda self: self._set_vocab_none())
type("Bare", (base,), own)(folder, gguf.LlamaFileType.ALL_F32, out).write()
"""
NAMES = [
    "llama",
    "llama3",
    "qwen2",
    "qwen3-yarn",
    "qwen3moe",
    "olmoe",
    "hunyuan-dense",
    "qwen35",
    "qwen35moe",
]


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
@pytest.mark.parametrize("name", NAMES)
def test_converted_file_matches_transformers(weir_logits, tiny_model, tmp_path, name):
    folder, want = tiny_model(name)
    subprocess.run([sys.executable, "-c", CONVERT, SOURCE, folder, tmp_path / "m.gguf"], check=True)
    assert tiny.row_errors(weir_logits(tmp_path / "m.gguf", "--lossless"), want).max() < 1e-4
