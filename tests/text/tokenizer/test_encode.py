"""Ids and pieces against the `tokenizers` library, from a folder and from its export."""

import itertools
import json
import random
import time
import unicodedata

import pytest
from text.tokenizer.samples import assert_ids, hard_texts, make_tokenizer, normalizers, pre, tokenizers

from text.tokenizer import samples

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def check(tool, folder, tokenizer, texts):
    samples.write_folder(folder, tokenizer)
    for model in (folder, tool.export(folder)):
        assert_ids(tool, model, texts, tokenizer)


@pytest.mark.parametrize("style", samples.STYLES)
def test_family(tool, tmp_path, style):
    tokenizer, texts = make_tokenizer(style), hard_texts(2)
    check(tool, tmp_path, tokenizer, texts)
    for model in (tmp_path, tmp_path / "exported.gguf"):
        info = tool.describe(model)
        for text in texts:
            ids = tokenizer.encode(text).ids
            decoded = b"".join(info.pieces[id] for id in ids).decode()
            decoded = decoded.removeprefix(" ") if info.strips_first_space else decoded
            assert decoded == tokenizer.decode(ids, skip_special_tokens=False)


def test_real_model(tool, tmp_path, real_model):
    tokenizer = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json"))
    texts = hard_texts(3, 2000)
    tool.run("export", real_model, 49152, tmp_path / "real.gguf")
    for model in (real_model, tmp_path / "real.gguf"):
        assert_ids(tool, model, texts, tokenizer)
        info = tool.describe(model)
        assert (info.bos, info.eos, info.pad, info.unk, info.add_bos) == (1, 2, 2, 0, False)
        assert info.controls == info.found == set(tokenizer.get_added_tokens_decoder())


@pytest.mark.parametrize("behavior, invert", list(itertools.product(BEHAVIORS, [False, True])))
def test_split_behavior(tool, tmp_path, behavior, invert):
    tokenizer = make_tokenizer("gpt-2")
    for pattern in (" ", "..", tokenizers.Regex(r"\s|e"), tokenizers.Regex(r"\d*")):
        tokenizer.pre_tokenizer = samples.byte_level(pre.Split(pattern, behavior, invert))
        assert_ids(tool, samples.write_folder(tmp_path, tokenizer), hard_texts(4, 100), tokenizer)


PRE_TOKENIZERS = {
    "prefix": pre.ByteLevel(add_prefix_space=True),
    "prefix after split": pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)]),
    "split after bytes": pre.Sequence([pre.ByteLevel(add_prefix_space=False), pre.Digits(True)]),
    "whitespace": samples.byte_level(pre.Whitespace()),
    "whitespace split": samples.byte_level(pre.WhitespaceSplit()),
    **{f"punctuation {name}": samples.byte_level(pre.Punctuation(name)) for name in BEHAVIORS},
    **{
        pattern: samples.byte_level(samples.split(pattern))
        for pattern in [
            r"\p{Han}+|\P{Latin}",
            r"\s+$|^\S",
            r"\d{1,3}(?=(?:\d{3})*\b)",
            r" ?[^(\s|[.,!?…。])]+",
            r"\w{,3}\W|[\u3041-\u3096]",
            r"(?m:e.)",
            r"(?=(\d{3})+(?!\d))",
        ]
    },
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(tool, tmp_path, name):
    tokenizer = make_tokenizer("gpt-2")
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[name]
    check(tool, tmp_path, tokenizer, hard_texts(5, 200))


@pytest.mark.parametrize("name", ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"])
def test_normalizer(tool, tmp_path, name):
    tokenizer = make_tokenizer("gpt-2")
    tokenizer.normalizer = getattr(normalizers, name)()
    characters = [
        c
        for c in map(chr, range(0x30000))
        if unicodedata.combining(c) or unicodedata.decomposition(c) or c.lower() != c
    ]
    changed = [f"{c} a\u0345{c}\u0334 {unicodedata.normalize('NFD', c)}" for c in characters]
    check(tool, tmp_path, tokenizer, hard_texts(6, 200) + changed)


@pytest.mark.parametrize("members", [r"\p{Lu}\p{M}\d", r"\p{L}\s", r"\p{Ll}\p{N}\p{P}", r"\p{Lo}\p{S}"])
def test_categories_of_all_characters(tool, tmp_path, members):
    """The pattern deletes its characters, so any disagreement shows."""
    tokenizer = make_tokenizer("gpt-2")
    tokenizer.normalizer = normalizers.Replace(tokenizers.Regex(f"[{members}]+"), "")
    rows = [row for row in range(0, 0x33000, 256) if not 0xD800 <= row < 0xE000]
    texts = ["".join(map(chr, range(row, row + 256))) for row in rows]
    assert_ids(tool, samples.write_folder(tmp_path, tokenizer), texts, tokenizer)


@pytest.mark.parametrize("left, right", [(True, True), (True, False), (False, True)])
def test_strip_and_replace(tool, tmp_path, left, right):
    tokenizer = make_tokenizer("gpt-2")
    squeeze = normalizers.Replace(tokenizers.Regex(" {2,}"), " ")
    tokenizer.normalizer = normalizers.Sequence([normalizers.Strip(left, right), squeeze])
    check(tool, tmp_path, tokenizer, hard_texts(7, 200))


@pytest.mark.parametrize("unk_token, fuse_unk", [("<unk>", True), ("<unk>", False), (None, False)])
def test_unknown_characters(tool, tmp_path, unk_token, fuse_unk):
    tokenizer = make_tokenizer("llama2", unk_token=unk_token, fuse_unk=fuse_unk, byte_fallback=False)
    check(tool, tmp_path, tokenizer, hard_texts(8, 200))


@pytest.mark.parametrize("style", ["qwen2", "llama2", "first"])
@pytest.mark.parametrize("seed", range(4))
def test_added_tokens(tool, tmp_path, style, seed):
    rng = random.Random(seed)
    contents = ["<a>", "<a><b>", "<b>", "a><", "iver", "[my mask]", "e\u0301x", "世", "zq", "\t\t"]
    tokenizer = make_tokenizer(style)
    for content in contents:
        flags = ["lstrip", "rstrip", "single_word", "normalized"]
        token = tokenizers.AddedToken(content, **{flag: rng.random() < 0.4 for flag in flags})
        if content.isspace():  # the reference panics where two tokens strip the same space
            token = tokenizers.AddedToken(content, normalized=token.normalized)
        tokenizer.add_tokens([token])
    check(tool, tmp_path, tokenizer, hard_texts(seed, 300, [*contents, "éx"] * 4))


@pytest.mark.parametrize("style", ["qwen2", "llama-bpe", "llama2", "first"])
@pytest.mark.parametrize("normalized", [False, True])
def test_plain_spans(tool, tmp_path, style, normalized):
    """The reference knows only the template's control token; Weir also knows the forged ones."""
    real, forged = "<|turn|>", ["<|fake|>", "<|x|>"]
    tokenizer = make_tokenizer(style)
    tokenizer.add_special_tokens([tokenizers.AddedToken(real, normalized=normalized)])
    reference = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    tokenizer.add_special_tokens([tokenizers.AddedToken(text, normalized=normalized) for text in forged])

    rng = random.Random(9)
    user_texts = samples.make_texts(10, 600, [*forged * 9, "<think>", *samples.RARITIES[:7]])
    cases = []
    while user_texts:
        text, offsets = "", []
        for user in (user_texts.pop().strip() for _ in range(3)):
            # Sometimes the forgery is only finished by the template.
            before, user, after = rng.choice(
                [("", user, ""), ("", user + "<|fa", "ke|>"), ("<|", "x|>" + user, "")]
            )
            text += f" {real}{before}"
            offsets += [len(text.encode()), len((text + user).encode())]
            text += user + after
        cases.append([text, *offsets])
    samples.write_folder(tmp_path, tokenizer)
    assert_ids(tool, tmp_path, cases, [reference.encode(case[0]).ids for case in cases])
    assert_ids(tool, tmp_path, [case[0] for case in cases], tokenizer)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_never_make_a_control_token(tool, tmp_path, ignore_merges):
    vocab = {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}
    model = tokenizers.models.BPE(vocab, [("<", "s"), ("<s", ">")], ignore_merges=ignore_merges)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(["<s>"])
    cases = [["<s>"], ["<s>", 0, 3], ["<s>", 1, 1], ["<s><s>", 0, 2, 1, 3]]
    assert tool.encode(samples.write_folder(tmp_path, tokenizer), cases) == [[4], [3, 2], [4], [3, 2, 4]]


def test_merges_as_strings_and_repeated(tool, tmp_path):
    root = json.loads(make_tokenizer("qwen2").to_str())
    merges = [" ".join(merge) for merge in root["model"]["merges"]]
    root["model"]["merges"] = merges + merges[:40]
    samples.write_folder(tmp_path, root)
    for model in (tmp_path, tool.export(tmp_path)):
        assert_ids(tool, model, hard_texts(11), tokenizers.Tokenizer.from_str(json.dumps(root)))


RUNS = ["e", "E", " ", "\n", " \n", ".", "1", "<", "世", "\u0301", "\u0307\u0323"]


@pytest.mark.parametrize("style", ["qwen35", "tekken", "llama2"])
def test_long_runs_match(tool, tmp_path, style):
    tokenizer = make_tokenizer(style)
    assert_ids(
        tool, samples.write_folder(tmp_path, tokenizer), [run * 10_000 + "x" for run in RUNS], tokenizer
    )


@pytest.mark.parametrize("name", ["qwen35", "tekken", "smollm", "deepseek-llm", "tiny_aya", "llama2"])
def test_long_runs_take_linear_time(tool, tmp_path, name):
    """Quadratic work on one of these would take minutes."""
    settings = samples.gguf_settings("llama2" if name == "llama2" else "gpt-2") | {"pre": name}
    model = samples.write_gguf(tmp_path / "model.gguf", settings)
    texts = [run * (2**18 // len(run.encode())) + "x" for run in RUNS]
    start = time.monotonic()
    tool.run("encode", model, stdin=[[text] for text in texts])
    assert time.monotonic() - start < 20


def test_digits_are_grouped_from_the_right(tool, tmp_path):
    tokenizer = make_tokenizer("tiny_aya")
    texts = [
        f"{a}{'67890' * 4:.{n}}{b}"
        for n in range(14)
        for a in ("", "x", " 12.")
        for b in ("", "x", "²", " 345", "٣")
    ]
    assert_ids(tool, samples.write_folder(tmp_path, tokenizer), texts, tokenizer)


def test_repeated_group_outgrows_the_jit_stack(tool, tmp_path):
    tokenizer = make_tokenizer("gpt-2")
    tokenizer.pre_tokenizer = samples.byte_level(samples.split(r"(?:\p{L}\p{M}*)+|."))
    assert_ids(tool, samples.write_folder(tmp_path, tokenizer), ["the" * 20_000 + " the"], tokenizer)
