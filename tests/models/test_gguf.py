"""GGUF files: what Weir writes against transformers and llama.cpp, and what llama.cpp writes in Weir."""

import json

import gguf
import numpy as np
import pytest
from support import tiny

FLOAT = 1e-4
BLOCKED = [name for name in tiny.MODELS if name.endswith("blocked")]
CONVERTED = [name for name in tiny.MODELS if name not in tiny.NOT_CONVERTED]
# llama.cpp has one width for the delta rule's keys and values.
IN_LLAMA_CPP = [name for name in CONVERTED if name != "qwen35-irregular"]


def rewrite(source, target, tensors=lambda found: found, settings=None, types=None):
    """Copy a GGUF through the gguf package, with changed tensors (F32, or `types`) and more settings."""
    reader, settings = gguf.GGUFReader(source), settings or {}
    writer = gguf.GGUFWriter(
        target, settings.pop("general.architecture", reader.fields["general.architecture"].contents())
    )
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture" and key not in settings:
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for key, value in settings.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    floats = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors}
    for name, data in tensors(floats).items():
        kind = (types or {}).get(name, gguf.GGMLQuantizationType.F32)
        writer.add_tensor(name, gguf.quantize(np.array(data, np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


@pytest.mark.parametrize("name", CONVERTED)
def test_converted_file_matches_transformers(weir_logits, tiny_model, tiny_gguf, name):
    assert tiny.row_errors(weir_logits(tiny_gguf(name), "--lossless"), tiny_model(name)[1]).max() < FLOAT


@pytest.mark.parametrize("name", tiny.NOT_CONVERTED)
def test_what_cannot_be_converted_is_refused(weir, tiny_model, tmp_path, name):
    done = weir("convert", tiny_model(name)[0], "--quant", "F32", "--out", tmp_path / "m.gguf", status=1)
    assert "Weir cannot write" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", IN_LLAMA_CPP)
@pytest.mark.usefixtures("unsanitized")
def test_llama_cpp_reads_converted_file_alike(llama_logits, weir_logits, tiny_gguf, name):
    # llama.cpp leaves the epsilon out when it normalises the delta rule's q and k, and looks GELU up
    # in a table of halves.
    allowed = 2e-3 if name.startswith(("qwen35", "qwen3next", "gemma4")) else FLOAT
    errors = np.sort(
        tiny.row_errors(weir_logits(tiny_gguf(name), "--lossless"), llama_logits(tiny_gguf(name)))
    )
    assert (
        errors[-2 if name == "gemma4-moe" else -1] < allowed
    )  # That table sends one token to another expert.


def check_quantised(path, llama_logits, weir_logits, tmp_path):
    """With the weights expanded by the gguf package, llama.cpp computes without rounding activations."""
    exact = llama_logits(rewrite(path, tmp_path / "expanded.gguf"))
    assert tiny.row_errors(weir_logits(path, "--lossless"), exact).max() < 2e-3
    theirs = np.median(tiny.row_errors(llama_logits(path), exact))
    assert theirs < 0.1
    for chunk in (1, 512):
        ours = np.median(tiny.row_errors(weir_logits(path, "--prefill-chunk", chunk), exact))
        assert ours < max(1.5 * theirs, 1e-2)


@pytest.mark.parametrize("name", BLOCKED)
@pytest.mark.parametrize("quant", ["F16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_weir_quants(
    request, llama_tool, llama_logits, weir_logits, tiny_model, tiny_gguf, tmp_path, name, quant
):
    if name != "llama-blocked":
        request.getfixturevalue("unsanitized")
    path = tiny_gguf(name, quant)
    assert quant.removesuffix("_M") in {t.tensor_type.name for t in gguf.GGUFReader(path).tensors}
    llama_tool("llama-quantize", tiny_gguf(name), theirs := tmp_path / "theirs.gguf", quant)
    losses = [
        np.median(tiny.row_errors(weir_logits(p, "--lossless"), tiny_model(name)[1])) for p in (path, theirs)
    ]
    assert losses[0] < 1.2 * losses[1]
    check_quantised(path, llama_logits, weir_logits, tmp_path)


@pytest.mark.parametrize("quant", ["BF16", "Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"])
def test_llama_cpp_quants(request, llama_tool, llama_logits, weir_logits, tiny_gguf, tmp_path, quant):
    if quant != "Q5_K_M":
        request.getfixturevalue("unsanitized")
    llama_tool("llama-quantize", tiny_gguf("qwen35moe-blocked"), path := tmp_path / "theirs.gguf", quant)
    check_quantised(path, llama_logits, weir_logits, tmp_path)


def test_split_file(llama_tool, weir, weir_logits, tiny_gguf, tmp_path):
    whole = tiny_gguf("qwen35moe")
    llama_tool("llama-gguf-split", "--split-max-tensors", 30, whole, tmp_path / "m")
    first, second, *_ = sorted(tmp_path.glob("m-*.gguf"))
    want = weir_logits(whole)
    assert np.array_equal(weir_logits(first), want)
    weir("convert", first, "--quant", "F32", "--out", tmp_path / "joined.gguf")
    assert np.array_equal(weir_logits(tmp_path / "joined.gguf"), want)

    call = ["--tokens", "1", "--out", tmp_path / "out"]
    assert "-00001-of-" in weir("logits", second, *call, status=1).stderr
    second.write_bytes(first.read_bytes())
    assert "is not part 2" in weir("logits", first, *call, status=1).stderr
    second.unlink()
    assert second.name in weir("logits", first, *call, status=1).stderr


def test_requantising_a_gguf_equals_converting_the_folder(weir, weir_logits, tiny_gguf, tmp_path):
    weir("convert", tiny_gguf("qwen35moe-blocked"), "--quant", "q4_k_m", "--out", tmp_path / "again.gguf")
    assert np.array_equal(
        weir_logits(tmp_path / "again.gguf"), weir_logits(tiny_gguf("qwen35moe-blocked", "Q4_K_M"))
    )


def test_fused_tensors_and_draft_block(weir_logits, tiny_model, tiny_gguf, tmp_path):
    def fuse(t):
        t["blk.3.attn_qkv.weight"] = np.concatenate([t.pop(f"blk.3.attn_{part}.weight") for part in "qkv"])
        for i in range(4):
            halves = [t.pop(f"blk.{i}.ffn_{part}_exps.weight") for part in ("gate", "up")]
            t[f"blk.{i}.ffn_gate_up_exps.weight"] = np.concatenate(halves, axis=1)
        return t | {"blk.4.nextn.eh_proj.weight": np.zeros((42, 84))}

    settings = {
        "qwen35moe.block_count": 5,
        "qwen35moe.nextn_predict_layers": 1,
        "qwen35moe.full_attention_interval": 2,
        "qwen35moe.attention.recurrent_layers": [True, True, True, False, False],
    }
    path = rewrite(tiny_gguf("qwen35moe"), tmp_path / "fused.gguf", fuse, settings)
    assert tiny.row_errors(weir_logits(path, "--lossless"), tiny_model("qwen35moe")[1]).max() < FLOAT


@pytest.mark.parametrize(
    "settings, named",
    [
        ({"general.architecture": "rwkv9"}, "rwkv9"),
        ({"prism.hadamard.version": 1}, "prism.hadamard"),
        ({"qwen35moe.expert_used_count": 9}, "9 of 7 experts"),
        ({"qwen35moe.ssm.time_step_rank": 4}, "blk.0.ssm_beta.weight"),
    ],
)
def test_mismatched_settings_are_named(weir, tiny_gguf, tmp_path, settings, named):
    path = rewrite(tiny_gguf("qwen35moe"), tmp_path / "changed.gguf", settings=dict(settings))
    done = weir("logits", path, "--tokens", "1", "--out", tmp_path / "out", "--json", status=1)
    assert named in json.loads(done.stdout)["error"]["message"]
