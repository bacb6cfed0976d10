"""Whole models in each format that llama-quantize writes and Weir only reads, against llama.cpp's logits."""

import os
import struct

import gguf
import numpy as np
import pytest
from models.test_gguf import rewrite
from support import tiny

# What llama-quantize calls the recipe that is made of each type, where that is not the type's own name.
RECIPES = {"Q3_K": "Q3_K_S", "IQ2_S": "IQ2_M"}
TYPES = ["Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS"]
TYPES += ["IQ2_XXS", "IQ1_S", "IQ1_M", "TQ1_0", "TQ2_0"]
# llama-quantize takes seconds to prepare its search of the larger grids.
SLOW = ["IQ2_S", "IQ2_XS", "IQ1_S", "IQ1_M"]
TOKENS = tiny.TOKENS[:40]


@pytest.fixture(scope="module")
def source(tiny_gguf):
    return tiny_gguf("qwen3-blocked")


@pytest.fixture(scope="module")
def importance(source, tmp_path_factory):
    """The smallest types insist on an importance matrix. This one weighs every input alike."""
    widths = {t.name: int(t.shape[0]) for t in gguf.GGUFReader(source).tensors if len(t.shape) == 2}
    entries = [
        struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, width) + np.ones(width, "<f4").tobytes()
        for name, width in widths.items()
    ]
    path = tmp_path_factory.mktemp("importance") / "even.dat"
    path.write_bytes(struct.pack("<i", len(entries)) + b"".join(entries))
    return path


def place_of_type(data, matrix=b"blk.1.ffn_up.weight"):
    """In the header, a matrix's type follows its name, rank and two sizes."""
    return data.index(matrix) + len(matrix) + struct.calcsize("<I2Q")


def check(path, exact, llama_logits, weir_logits):
    theirs = np.median(tiny.row_errors(llama_logits(path, TOKENS), exact))
    assert theirs < 0.1
    for chunk in (1, 512):
        ours = np.median(tiny.row_errors(weir_logits(path, "--prefill-chunk", chunk, tokens=TOKENS), exact))
        assert ours < 1.5 * theirs


@pytest.mark.parametrize("name", TYPES)
def test_logits(llama_tool, llama_logits, weir_logits, source, importance, tmp_path, name):
    if name in SLOW and not os.environ.get("WEIR_SLOW_TESTS"):
        pytest.skip("slow: set WEIR_SLOW_TESTS=1")
    path = tmp_path / "theirs.gguf"
    llama_tool("llama-quantize", "--pure", "--imatrix", importance, source, path, RECIPES.get(name, name))
    assert {t.tensor_type.name for t in gguf.GGUFReader(path).tensors} == {name, "F32"}
    # With the weights expanded by the gguf package, llama.cpp computes without rounding activations.
    exact = llama_logits(rewrite(path, tmp_path / "expanded.gguf"), TOKENS)
    assert tiny.row_errors(weir_logits(path, "--lossless", tokens=TOKENS), exact).max() < 1e-4
    check(path, exact, llama_logits, weir_logits)


@pytest.mark.parametrize(("name", "type_id"), [("mxfp4", 39), ("nvfp4", 40), ("q1_0", 41)])
def test_logits_of_types_that_the_gguf_package_lacks(
    llama_tool, llama_logits, weir_logits, source, tmp_path, name, type_id
):
    path, expanded = tmp_path / "theirs.gguf", tmp_path / "expanded.gguf"
    llama_tool("llama-quantize", "--tensor-type", f"blk={name}", source, path, "Q8_0")
    data = path.read_bytes()
    assert data[place_of_type(data)] == type_id
    llama_tool("llama-quantize", "--allow-requantize", path, expanded, "F32")
    exact = llama_logits(expanded, TOKENS)
    assert tiny.row_errors(weir_logits(path, "--lossless", tokens=TOKENS), exact).max() < 1e-4
    check(path, exact, llama_logits, weir_logits)


@pytest.mark.parametrize(("type_id", "named"), [(15, "Q8_K"), (43, "GGUF type 43")])
def test_type_without_a_decoder_is_named(weir, source, tmp_path, type_id, named):
    data = bytearray(source.read_bytes())
    data[place_of_type(data)] = type_id
    (path := tmp_path / "changed.gguf").write_bytes(data)
    done = weir("logits", path, "--tokens", "1", "--out", tmp_path / "out", status=1)
    assert f"is stored as {named}," in done.stderr
