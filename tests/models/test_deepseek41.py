"""DeepSeek V4.1 in each form that it is published in, against mlx-vlm."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch
from models.test_gguf import rewrite
from safetensors.torch import save_file
from support import deepseek, tiny

NAME = "deepseek41-moe"


def changed(folder, tmp_path, **changes):
    folder = shutil.copytree(folder, tmp_path / "changed")
    tiny.edit_config(
        folder, dict(text_config=json.loads((folder / "config.json").read_text())["text_config"] | changes)
    )
    return folder


@pytest.mark.parametrize("change", [dict(index_topk=40), dict(candidate_topk_blocks=99)])
def test_both_levels_of_the_indexer_matter(weir_logits, tiny_model, tmp_path, change):
    folder, want = tiny_model(NAME)
    errors = tiny.row_errors(weir_logits(changed(folder, tmp_path, **change), "--lossless"), want)
    assert errors[:24].max() < 1e-4 and np.median(errors[100:]) > 1e-2


@pytest.mark.parametrize("earlier", [False, True])
def test_gguf_and_its_tables(weir, weir_logits, tiny_model, tmp_path, earlier):
    path = deepseek.write_text(tiny.make(NAME), tmp_path / "m.gguf", earlier)
    assert tiny.row_errors(weir_logits(path, "--lossless"), tiny_model(NAME)[1]).max() < 1e-4

    def part(name, of_tables):
        is_table = lambda name: "engram_embd" in name or "per_layer" in name  # noqa: E731
        return rewrite(
            path, tmp_path / name, lambda found: {k: v for k, v in found.items() if is_table(k) == of_tables}
        )

    bare, want = part("bare.gguf", False), weir_logits(path)
    for volume, residency in (part("volume.gguf", True), "volume"), (tiny_model(NAME)[0], "ram"):
        assert np.array_equal(
            weir_logits(bare, "--ngram-volume", volume, "--ngram-residency", residency), want
        )
    assert "missing" in weir("plan", bare, status=1).stderr


def test_as_published(weir_logits, tmp_path):
    """Matrices in FP8 by squares of 32, and the Engram tables by runs of 32."""
    model, stored = tiny.make(NAME), {}
    for name, matrix in model.tensors.items():
        if name.endswith(("wq_a.weight", "wkv.weight", "engram.embed.weight")):
            rows = 1 if "embed" in name else 32
            scales = torch.exp2(torch.randint(-6, -2, (-(-len(matrix) // rows), matrix.shape[1] // 32)))
            each = scales.repeat_interleave(rows, 0)[: len(matrix)].repeat_interleave(32, 1)
            stored[name] = (matrix / each).to(torch.float8_e4m3fn)
            stored[name.replace("weight", "scale")] = scales.to(torch.float8_e8m0fnu)
            matrix.copy_(stored[name].float() * each)
    tiny.save(model, tmp_path)
    save_file(model.tensors | stored, tmp_path / "model.safetensors")
    tiny.edit_config(tmp_path, dict(quantization_config=dict(quant_method="fp8", weight_block_size=[32, 32])))
    assert tiny.row_errors(weir_logits(tmp_path, "--lossless"), tiny.logits(model)).max() < 1e-4


def test_classes_of_a_real_vocabulary(weir_logits, real_model, tmp_path):
    """Classes are numbered in order, so a misplaced token changes their count, or all later numbers."""
    tokenizer = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json"))
    tokenizer.add_tokens(
        ["ﬁＮe", "\u00a0x\u3000", "İ\u0301", "\u0301", "a \t\r\nb", "ΟΣ", "한", "æ\ufffd", "A B"]
    )  # noqa: RUF001
    size = tokenizer.get_vocab_size() + 1
    model = deepseek.V41(tiny.COMMON | tiny.DEEPSEEK41 | dict(vocab_size=size), tokenizer)
    tokens = [*np.random.default_rng(1).integers(0, size, 30).tolist(), *range(size - 10, size)]
    got = weir_logits(tiny.save(model, tmp_path), "--lossless", tokens=tokens)
    assert (
        len(set(model.classes)) < 0.8 * size and tiny.row_errors(got, tiny.logits(model, tokens)).max() < 1e-4
    )


@pytest.mark.parametrize(
    "change, named",
    [
        (dict(engram_compressed_vocab_size=99), "fall into"),
        (dict(engram_vocab_size=90), "lacks the n-gram rows"),
        (dict(engram_layer_ids=[1, 8]), "engram_layer_ids"),
        (dict(engram_pad_token_id=331), "engram_pad_token_id"),
        (dict(compress_ratios=[0, 4, 128, 4] * 2), "compress_ratios"),
        (dict(compress_ratios=[0, 2, 1, 2, 1, 1, 1, 1]), "layer 2 has no compressor"),
        (dict(candidate_source_layer_id=5), "layer 5 is to choose"),
        (dict(candidate_source_layer_id=1), "layer 3 compresses anew"),
        (dict(candidate_topk_blocks=2), "indexer"),
        (dict(gate_temp=2.0), "gate_temp"),
    ],
)
def test_bad_settings_are_named(weir, tiny_model, tmp_path, change, named):
    folder = changed(tiny_model(NAME)[0], tmp_path, **change)
    assert named in weir("logits", folder, "--tokens", 1, "--out", tmp_path / "out", status=1).stderr


def test_it_is_never_read_as_v4(weir, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(NAME)[0], tmp_path / "model")
    tiny.edit_config(folder, dict(model_type="deepseek_v4"))
    assert "compress_ratios" in weir("plan", folder, status=1).stderr
    folder = shutil.copytree(tiny_model("deepseek4-moe")[0], tmp_path / "older")
    tiny.edit_config(folder, dict(model_type="deepseek_v41"))
    assert "compress_ratios" in weir("plan", folder, status=1).stderr
