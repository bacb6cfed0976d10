"""WordPiece and Unigram, against the `tokenizers` library."""

import base64
import json
import random
import struct
import unicodedata

import pytest
from text.tokenizer.samples import (
    BERT_CONTROLS,
    assert_ids,
    hard_texts,
    normalizers,
    trained_unigram,
    unigram,
    wordpiece,
)

from text.tokenizer import samples

EXTRAS = [*BERT_CONTROLS, "##s", "the" * 33, "the" * 34, "\r\n", "\uf900", "ｶﾞ", "a\u0301\u0301"]


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"lowercase": False},
        {"strip_accents": False},
        {"clean_text": False, "handle_chinese_chars": False},
    ],
)
def test_wordpiece(tool, tmp_path, rules):
    tokenizer = wordpiece(**rules)
    assert_ids(tool, samples.write_folder(tmp_path, tokenizer), hard_texts(2, extras=EXTRAS), tokenizer)
    info = tool.describe(tmp_path)
    assert (info.bos, info.closing, info.unk, info.add_bos) == (2, 3, 1, True)
    ids = tokenizer.encode("the riverflows there", add_special_tokens=False).ids
    assert b"".join(info.pieces[id] for id in ids).decode() == " " + tokenizer.decode(ids)


@pytest.mark.parametrize("lowercase", [True, False])
def test_wordpiece_in_gguf(tool, tmp_path, lowercase):
    tokenizer = wordpiece(lowercase=lowercase)
    tokens = [tokenizer.id_to_token(id) for id in range(len(BERT_CONTROLS), tokenizer.get_vocab_size())]
    settings = {
        "model": "bert",
        "tokens": BERT_CONTROLS + [token[2:] if token.startswith("##") else f"▁{token}" for token in tokens],
        "token_type": [3] * len(BERT_CONTROLS) + [1] * len(tokens),
        "unknown_token_id": 1,
        "bos_token_id": 2,
        "seperator_token_id": 3,
        "normalizer.lowercase": lowercase,
    }
    path = samples.write_gguf(tmp_path / "bert.gguf", settings)
    assert_ids(tool, path, hard_texts(3, extras=EXTRAS), tokenizer)
    assert tool.describe(path).closing == 3


@pytest.mark.parametrize("squeeze", [True, False])
def test_unigram(tool, tmp_path, squeeze):
    tokenizer = unigram(squeeze)
    tokens, scores = zip(*json.loads(tokenizer.to_str())["model"]["vocab"], strict=True)
    settings = {
        "model": "t5",
        "tokens": list(tokens),
        "scores": list(scores),
        "token_type": [3, 3, 3, 2] + [1] * (len(tokens) - 4),
        "unknown_token_id": 3,
        "eos_token_id": 2,
        "remove_extra_whitespaces": squeeze,
        "precompiled_charsmap": list(trained_unigram()[1]),
    }
    for model in (
        samples.write_folder(tmp_path, tokenizer),
        samples.write_gguf(tmp_path / "t5.gguf", settings),
    ):
        assert_ids(tool, model, hard_texts(4, extras=EXTRAS), tokenizer)
        assert tool.describe(model).closing == 2


def test_character_map_on_every_changed_character(tool, tmp_path):
    tokenizer = samples.make_tokenizer("gpt-2")  # which spells out whatever the map gives
    tokenizer.normalizer = normalizers.Precompiled(trained_unigram()[1])
    changed = [c for c in map(chr, range(0x20000)) if unicodedata.decomposition(c) or c < " "]
    texts = [f"{c} {c}\u0301 {unicodedata.normalize('NFD', c)}" for c in changed]
    assert_ids(tool, samples.write_folder(tmp_path, tokenizer), texts, tokenizer)


def test_a_damaged_character_map_is_refused_or_harmless(tool, tmp_path):
    document, sound = json.loads(unigram().to_str()), trained_unigram()[1]
    trie_bytes = struct.unpack_from("<I", sound)[0]
    rng, texts = random.Random(5), [[text] for text in hard_texts(5, extras=EXTRAS)]

    def folder_with(character_map):
        document["normalizer"]["precompiled_charsmap"] = base64.b64encode(character_map).decode()
        return samples.write_folder(tmp_path, document)

    for cut in (0, 3, trie_bytes, len(sound) - 1):
        assert "character map is damaged" in tool.failure("describe", folder_with(sound[:cut]))
    for _ in range(10):
        damaged = bytearray(sound)
        for _ in range(3000):
            damaged[4 + rng.randrange(trie_bytes)] = rng.randrange(256)
        tool.run("encode", folder_with(damaged), stdin=texts)
