"""The forms that a tokenizer comes in, its special tokens, and its export as llama.cpp reads it."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from text.tokenizer.samples import (
    assert_ids,
    hard_texts,
    make_tokenizer,
    tokenizers,
    write_folder,
    write_gguf,
)

from text.tokenizer import samples


@pytest.mark.parametrize("style", [*samples.BYTE_LEVEL_STYLES, "llama2"])
def test_gguf_from_another_converter(tool, tmp_path, style):
    model = write_gguf(tmp_path / "model.gguf", samples.gguf_settings(style))
    assert_ids(tool, model, hard_texts(20), make_tokenizer(style))


@pytest.mark.parametrize("style", [*samples.BYTE_LEVEL_STYLES, "llama2"])
def test_export_of_a_known_family_is_standard(tool, tmp_path, style):
    gguf = pytest.importorskip("gguf")
    tokenizer = make_tokenizer(style)
    fields = gguf.GGUFReader(tool.export(write_folder(tmp_path, tokenizer), padding=2)).fields
    size = tokenizer.get_vocab_size()
    assert fields["tokenizer.ggml.pre"].contents() == ("default" if style == "llama2" else style)
    assert fields["tokenizer.ggml.tokens"].contents()[-3:] == ["<think>", f"[PAD{size}]", f"[PAD{size + 1}]"]
    assert fields["tokenizer.ggml.token_type"].contents()[-3:] == [4, 5, 5]
    assert not [key for key in fields if "weir" in key]


def llama_tokenize(model, text):
    program = shutil.which("llama-tokenize") or pytest.skip("llama-tokenize is not installed")
    command = [program, "-m", model, "--stdin", "--ids", "--no-escape"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=60)
    if b"unknown pre-tokenizer type: 'qwen35'" in done.stderr:
        pytest.skip("this llama.cpp predates Qwen3.5")
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return json.loads(done.stdout)


def begin_with(tokenizer, token):
    special = [(token, tokenizer.token_to_id(token))]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"{token} $A", special_tokens=special)


@pytest.mark.parametrize(
    "style", ["qwen2", "qwen35", "llama-bpe", "gpt-2", "smollm", "llama2", "bailingmoe2"]
)
def test_llama_cpp_reads_the_export(tool, tmp_path, style):
    tokenizer = make_tokenizer(style)
    controls = samples.SENTENCEPIECE_CONTROLS if style == "llama2" else samples.CONTROLS
    if style.startswith("llama"):
        begin_with(tokenizer, controls[1])
    model = tool.export(write_folder(tmp_path, tokenizer, tokenizer_config={"eos_token": controls[2]}))
    # llama.cpp neither normalizes nor folds the case of anything but ASCII.
    text = "".join(samples.make_texts(21, 300, [*controls, "<think>", "\u2603"])).replace("ſ", "s")
    same = llama_tokenize(model, text) == tokenizer.encode(text).ids
    assert same


def test_gemma4_gguf(tool, tmp_path):
    """SentencePiece's alphabet, ranked by merges, with no space before the text."""
    tokenizer = make_tokenizer("never")
    merges = [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
    settings = samples.gguf_settings("llama2") | {"model": "gemma4", "merges": merges}
    assert_ids(tool, write_gguf(tmp_path / "model.gguf", settings), hard_texts(24), tokenizer)


VOCABULARIES = sorted(Path(os.environ.get("LLAMA_CPP_SOURCE", "/nowhere")).glob("models/ggml-vocab-*.gguf"))


@pytest.mark.parametrize("path", VOCABULARIES or [None], ids=lambda path: path and path.stem)
def test_real_vocabulary(tool, path):
    if not path or not Path(f"{path}.inp").exists():
        pytest.skip("LLAMA_CPP_SOURCE does not hold a vocabulary with its expected ids")
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    want = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
    assert_ids(tool, path, texts, want)


def test_llama_cpp_reads_the_real_export(tool, tmp_path, real_model):
    tool.run("export", real_model, 49152, tmp_path / "real.gguf")
    text = "".join(samples.make_texts(22, 300, samples.CONTROLS))
    want = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids
    same = llama_tokenize(tmp_path / "real.gguf", text) == want
    assert same


def test_special_ids(tool, tmp_path):
    tokenizer = make_tokenizer("llama-bpe")
    tokenizer.add_special_tokens(["<a>", "<b>", "<c>", "<d>", "<e>", "<pad>", "<|eot_id|>", "<other>"])
    begin_with(tokenizer, "<|im_start|>")
    ids = tokenizer.get_vocab()
    write_folder(
        tmp_path,
        tokenizer,
        config={"eos_token_id": [ids["<a>"], 151643], "text_config": {"eos_token_id": ids["<b>"]}},
        generation_config={"eos_token_id": [ids["<c>"], ids["<d>"]]},
        tokenizer_config={"eos_token": {"content": "<e>"}, "bos_token": None},
        special_tokens_map={"pad_token": "<pad>"},
    )
    ends = ["<a>", "<b>", "<c>", "<d>", "<e>", "<|eot_id|>", "<|im_end|>", "<|endoftext|>"]
    for model in (tmp_path, tool.export(tmp_path)):
        info = tool.describe(model)
        assert (info.bos, info.eos, info.pad, info.unk) == (ids["<|im_start|>"], ids["<e>"], ids["<pad>"], -1)
        assert info.add_bos and not info.strips_first_space
        assert info.ends == {ids[token] for token in ends}
        assert info.found == set(tokenizer.get_added_tokens_decoder())
        assert info.controls == info.found - {ids["<think>"]}
    assert info.pieces[-5:] == [b""] * 5


def test_gguf_special_ids(tool, tmp_path):
    settings = samples.gguf_settings("llama2") | {"eot_token_id": 300, "padding_token_id": -1}
    info = tool.describe(write_gguf(tmp_path / "a.gguf", settings))
    assert (info.unk, info.bos, info.eos, info.pad, info.ends) == (0, 1, 2, -1, {2, 300})
    assert info.add_bos and info.strips_first_space

    settings |= {"add_bos_token": False, "add_space_prefix": False}
    model = write_gguf(tmp_path / "b.gguf", settings)
    info = tool.describe(model)
    assert not info.add_bos and not info.strips_first_space
    assert_ids(tool, model, hard_texts(23), make_tokenizer("never"))


def assert_like_transformers(tool, folder, texts):
    reference = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    want = reference(texts, add_special_tokens=False)["input_ids"]
    for model in (folder, tool.export(folder)):
        assert_ids(tool, model, texts, want)


def listed_tokens(tokens):
    return {
        str(id): {
            "content": token.content,
            "special": token.special,
            "normalized": False,
            "rstrip": token.rstrip,
        }
        for id, token in tokens.items()
    }


def test_tokens_listed_only_in_the_configuration(tool, tmp_path):
    tokenizer = make_tokenizer("qwen2")
    size = tokenizer.get_vocab_size()
    more = {
        size: tokenizers.AddedToken("<|late|>", special=True),
        size + 1: tokenizers.AddedToken("<l>", rstrip=True),
    }
    config = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": listed_tokens(tokenizer.get_added_tokens_decoder() | more),
    }
    write_folder(tmp_path, tokenizer, config={"model_type": "qwen2"}, tokenizer_config=config)
    assert_like_transformers(tool, tmp_path, hard_texts(24, extras=["<|late|>", "<l>"] * 5))


@pytest.mark.parametrize("family, name", [("qwen2", "Qwen2Tokenizer"), ("gpt2", "GPT2Tokenizer")])
def test_vocab_and_merges_files(tool, tmp_path, family, name):
    tokenizer = make_tokenizer("qwen2")
    config = {
        "tokenizer_class": name,
        "added_tokens_decoder": listed_tokens(tokenizer.get_added_tokens_decoder()),
    }
    write_folder(tmp_path, config={"model_type": family}, tokenizer_config=config)
    tokenizer.model.save(str(tmp_path))
    assert_like_transformers(tool, tmp_path, hard_texts(25))


@pytest.fixture(scope="module")
def sentencepiece_model():
    model = io.BytesIO()
    pytest.importorskip("sentencepiece").SentencePieceTrainer.train(
        sentence_iterator=iter(samples.make_texts(26, 2000)),
        model_writer=model,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return model.getvalue()


@pytest.mark.parametrize("options", [{}, {"legacy": True}, {"add_prefix_space": False}])
def test_sentencepiece_file(tool, tmp_path, sentencepiece_model, options):
    pytest.importorskip("google.protobuf")  # for transformers to read the file
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"} | options
    write_folder(tmp_path, tokenizer_config=config)
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model)
    assert_like_transformers(tool, tmp_path, hard_texts(27))


def test_gguf_scores_against_sentencepiece(tool, tmp_path, sentencepiece_model):
    reference = pytest.importorskip("sentencepiece").SentencePieceProcessor(model_proto=sentencepiece_model)
    ids = range(reference.get_piece_size())
    settings = {
        "model": "llama",
        "tokens": [*map(reference.id_to_piece, ids)],
        "scores": [*map(reference.get_score, ids)],
    }
    texts = samples.make_texts(28, 500, samples.RARITIES)
    assert_ids(tool, write_gguf(tmp_path / "model.gguf", settings), texts, reference.encode(texts))


def test_truncated_sentencepiece_file(tool, tmp_path, sentencepiece_model):
    write_folder(tmp_path)
    for size in range(0, len(sentencepiece_model), len(sentencepiece_model) // 30):
        (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model[:size])
        assert tool.failure("describe", tmp_path).startswith("bad model")
