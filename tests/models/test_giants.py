"""What only the sparse models have: n-gram tables, and forms of GGUF that no converter at hand writes."""

import json
import shutil

import numpy as np
import pytest
from models.test_gguf import rewrite
from support import giants, tiny

FLASH, TABLE = "qwen4exp-moe", "per_layer_token_embd.weight"


@pytest.mark.parametrize(
    "name, budget",
    [
        (FLASH, "indexer_budget"),
        *((name, "index_topk") for name in ("glm-dsa-moe", "glm5next-moe", "deepseek4-moe")),
    ],
)
def test_the_indexer_matters(weir_logits, tiny_model, tmp_path, name, budget):
    """So the comparisons with transformers would notice if it were ignored."""
    folder = shutil.copytree(tiny_model(name)[0], tmp_path / "model")
    text = json.loads((folder / "config.json").read_text()).get("text_config")
    tiny.edit_config(folder, dict(text_config=text | {budget: 256}) if text else {budget: 256})
    errors = tiny.row_errors(weir_logits(folder, "--lossless"), tiny_model(name)[1])
    assert errors[:24].max() < 1e-4 and np.median(errors[100:]) > 1e-2


@pytest.mark.parametrize("architecture", ["glm5next", "glm5-next"])
def test_glm_flash_under_both_names(weir_logits, tiny_model, tmp_path, architecture):
    folder, want = tiny_model("glm5next-moe")
    path = giants.write_glm_next(
        folder, tiny.make("glm5next-moe").config.text_config, architecture, tmp_path / "m.gguf"
    )
    assert tiny.row_errors(weir_logits(path, "--lossless"), want).max() < 1e-4


def test_merged_matrices(weir_logits, tiny_model, tiny_gguf, tmp_path):
    pairs = [(f"hc_{half}_down", f"hc_{half}_inject", f"hc_{half}_down_inject") for half in ("attn", "ffn")]
    pairs += [("attn_qkv", "attn_gate", "attn_qkv_gate"), ("ssm_beta", "ssm_alpha", "ssm_beta_alpha")]

    def merged(tensors):
        for first, second, both in pairs:
            for name in [name for name in tensors if f".{first}." in name]:
                parts = tensors.pop(name), tensors.pop(name.replace(first, second))
                tensors[name.replace(first, both)] = np.concatenate(parts)
        return tensors

    path = rewrite(tiny_gguf(FLASH), tmp_path / "m.gguf", merged)
    assert tiny.row_errors(weir_logits(path, "--lossless"), tiny_model(FLASH)[1]).max() < 1e-4


def test_table_in_a_volume_or_in_ram(weir, weir_logits, tiny_model, tiny_gguf, tmp_path):
    folder, whole = tiny_model(FLASH)[0], tiny_gguf(FLASH)
    bare = rewrite(
        whole, tmp_path / "bare.gguf", lambda found: {k: v for k, v in found.items() if k != TABLE}
    )
    volume = rewrite(whole, tmp_path / "volume.gguf", lambda found: {TABLE: found[TABLE]})
    want = weir_logits(whole)
    for source in volume, folder:
        for residency in "ram", "volume":
            assert np.array_equal(
                weir_logits(bare, "--ngram-volume", source, "--ngram-residency", residency), want
            )
    assert np.array_equal(weir_logits(folder, "--ngram-volume", volume), weir_logits(folder))

    assert TABLE in weir("plan", bare, status=1).stderr
    short = rewrite(whole, tmp_path / "short.gguf", lambda found: {TABLE: found[TABLE][:-20]})
    assert "n-gram rows" in weir("plan", bare, "--ngram-volume", short, status=1).stderr
    assert "no n-gram table" in weir("plan", tiny_gguf("llama"), "--ngram-volume", volume, status=2).stderr


def test_what_they_cannot_do_is_named(weir, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("deepseek4-moe")[0], tmp_path / "model")
    assert "--kv-dtype" in weir("plan", folder, "--kv-dtype", "int8", status=1).stderr
