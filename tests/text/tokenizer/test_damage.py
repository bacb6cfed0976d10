"""Damaged and unsupported tokenizers give an error that names the cause."""

import copy
import json
import random
import re

import pytest
from text.tokenizer.samples import write_folder, write_gguf

GGUF = {
    "model": "gpt2",
    "pre": "qwen2",
    "tokens": ["a", "b", "ab", "<e>"],
    "token_type": [1, 1, 1, 3],
    "merges": ["a b"],
    "eos_token_id": 3,
}
SPLIT = {"type": "Split", "pattern": {"Regex": r"\s+"}, "behavior": "Isolated", "invert": False}
JSON = {
    "added_tokens": [{"id": 3, "content": "<e>", "special": True, "lstrip": True, "normalized": True}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Prepend", "prepend": "a"}]},
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [SPLIT, {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}],
    },
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<e>"}}],
        "special_tokens": {"<e>": {"ids": [3]}},
    },
    "decoder": {"type": "Metaspace"},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]], "unk_token": "a"},
}


@pytest.mark.parametrize(
    "change, expected",
    [
        ({"model": None, "tokens": None}, "not found"),
        ({"model": "no_vocab"}, "not found"),
        ({"model": None}, "bad model.*ggml.model"),
        ({"model": "rwkv"}, 'unsupported.*"rwkv"'),
        ({"pre": "qwen"}, 'unsupported.*"qwen"'),
        ({"pre": 1}, "bad model.*ggml.pre"),
        ({"tokens": None}, "bad model.*missing"),
        ({"tokens": "ab"}, "bad model.*not an array"),
        ({"tokens": [1, 2, 3, 4]}, "bad model.*not a string"),
        ({"tokens": ["a", "b", "ab", "a"]}, "bad model.*twice"),
        ({"tokens": [b"a", b"b", b"ab", b"\x96"]}, "bad model.*UTF-8"),
        ({"token_type": [1, 1, 1]}, "bad model.*3 items for 4"),
        ({"token_type": [1, 1, 1, 9]}, "bad model.*type"),
        ({"merges": None}, "bad model.*merges"),
        ({"merges": ["ab"]}, "bad model.*not a pair"),
        ({"merges": ["a c"]}, "bad model.*unknown token"),
        ({"merges": ["b a"]}, "bad model.*unknown token"),
        ({"eos_token_id": 4}, "bad model.*eos_token_id"),
        ({"bos_token_id": "a"}, "bad model.*bos_token_id"),
        ({"add_bos_token": "yes"}, "bad model.*add_bos_token"),
        ({"model": "llama", "merges": None, "scores": [0.0]}, "bad model.*1 items for 4"),
        ({"model": "llama", "merges": None, "scores": [float("nan")] * 4}, "bad model.*score"),
    ],
)
def test_gguf(tool, tmp_path, change, expected):
    assert re.match(expected, tool.failure("describe", write_gguf(tmp_path / "model.gguf", GGUF | change)))


def changed(root, path, value):
    root = parent = copy.deepcopy(root)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return root


PATTERN = ("pre_tokenizer", "pretokenizers", 0, "pattern", "Regex")


@pytest.mark.parametrize(
    "path, value, expected",
    [
        (("model",), None, "bad model.*no vocabulary"),
        (("model", "type"), "WordLevel", 'unsupported.*"WordLevel"'),
        (("model", "dropout"), 0.1, "unsupported.*dropout"),
        (("model", "end_of_word_suffix"), "</w>", "unsupported.*end_of_word_suffix"),
        (("model", "vocab", "b"), 0, "bad model.*both have id 0"),
        (("model", "vocab", "b"), -1, "bad model.*id"),
        (("model", "vocab", "b"), 2**31, "bad model.*out of range"),
        (("model", "vocab", "b"), "1", "bad model.*id"),
        (("model", "merges", 0), ["a", "c"], "bad model.*unknown token"),
        (("model", "merges", 0), ["a"], "bad model.*not a pair"),
        (("added_tokens", 0, "id"), 1, "bad model.*both have id 1"),
        (("added_tokens", 0, "lstrip"), 1, "bad model.*lstrip"),
        (("normalizer", "type"), "Nmt", 'unsupported.*"Nmt"'),
        (("pre_tokenizer", "type"), "UnicodeScripts", 'unsupported.*"UnicodeScripts"'),
        (("pre_tokenizer", "pretokenizers"), [SPLIT] * 40, "unsupported.*too many"),
        (("decoder", "type"), "CTC", 'unsupported.*"CTC"'),
        (("post_processor", "special_tokens", "<e>", "ids"), [4], "bad model.*post-processor"),
        (PATTERN, "(a", "bad model.*regular expression"),
        (PATTERN, r"[\p{L}&&[^a]]", "unsupported.*&&"),
        (PATTERN, r"\d{1,3}+", "unsupported.*1,3"),
    ],
)
def test_tokenizer_json(tool, tmp_path, path, value, expected):
    assert re.match(expected, tool.failure("describe", write_folder(tmp_path, changed(JSON, path, value))))


def test_folder_without_a_tokenizer(tool, tmp_path):
    assert tool.failure("describe", write_folder(tmp_path)).startswith("not found")
    assert tool.failure("export", tmp_path, 10, tmp_path / "out.gguf").startswith("not found")


def test_export_needs_a_row_for_each_token(tool, tmp_path):
    failure = tool.failure("export", write_folder(tmp_path, JSON), 3, tmp_path / "out.gguf")
    assert re.match("bad model.*4 tokens.*3 embeddings", failure)


def test_runaway_pattern_is_stopped(tool, tmp_path):
    write_folder(tmp_path, changed(JSON, PATTERN, r"(a|aa)+\d"))
    assert b"takes too long" in tool.run("encode", tmp_path, stdin=[["a" * 200]], statuses=(2,)).stderr


def paths(value, prefix=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*prefix, key)
            yield from paths(value[key], (*prefix, key))


def test_random_damage_never_crashes(tool, tmp_path):
    files = {
        "tokenizer": JSON,
        "tokenizer_config": {
            "eos_token": {"content": "<e>"},
            "additional_special_tokens": ["ab"],
            "added_tokens_decoder": {"5": {"content": "<f>"}},
        },
        "generation_config": {"eos_token_id": [3]},
    }
    values = [
        None,
        True,
        -1,
        2,
        2**40,
        0.5,
        "",
        " ",
        "\\",
        "\\p{",
        "[",
        "{",
        "a b",
        [],
        [[]],
        {},
        {"type": ""},
    ]
    rng = random.Random(30)
    statuses = set()
    for path in list(paths(files)) * 4:
        damaged = changed(files, path, rng.choice(values))
        for name, value in damaged.items():
            (write_folder(tmp_path) / f"{name}.json").write_text(json.dumps(value))
        done = tool.run("encode", tmp_path, stdin=[["ab <e> é<f>", 0, 4]], statuses=(0, 2))
        assert done.returncode == 0 or done.stderr[:2] in (b"7 ", b"8 "), (path, done.stderr)
        statuses.add(done.returncode)
    assert statuses == {0, 2}
