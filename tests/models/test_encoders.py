"""weir embed, against transformers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from support import tiny
from support.encoders import CONTEXT, TEXTS, Encoder

REAL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORTED = "Xenova/all-MiniLM-L6-v2"
SOURCE = os.environ.get("LLAMA_CPP_SOURCE")


@pytest.fixture
def embed(weir):
    def run(model, texts, *args):
        out = weir("embed", model, *args, stdin="".join(f"{text}\n" for text in texts)).stdout
        return np.array([json.loads(line) for line in out.splitlines()])

    return run


@pytest.fixture
def refusal(weir):
    def run(model, *args, stdin="the river"):
        error = json.loads(weir("embed", model, "--json", *args, stdin=stdin, status=(1, 2)).stdout)["error"]
        return f"{error['code']}: {error['message']}"

    return run


@pytest.mark.parametrize(
    "kind, pooling, normalised",
    [
        ("bert", "mean", True),
        ("bert-with-head", "lasttoken", False),
        ("xlm-roberta", "cls", True),
        ("xlm-roberta", "mean", False),
    ],
)
def test_matches_transformers(embed, device, tmp_path, kind, pooling, normalised):
    want = Encoder(tmp_path, kind, pooling, normalised).vectors(TEXTS)
    assert tiny.row_errors(embed(tmp_path, TEXTS, "--lossless"), want).max() < 1e-4
    assert tiny.row_errors(embed(tmp_path, TEXTS, "--device", device), want).max() < 5e-3


def test_a_vector_does_not_depend_on_its_company(embed, tmp_path):
    Encoder(tmp_path)
    together = embed(tmp_path, TEXTS, "--reproducible")
    backwards = embed(tmp_path, TEXTS[::-1], "--reproducible", "--prefill-chunk", 1, "--threads", 1)
    assert (together == backwards[::-1]).all()


def test_dimensions_and_line_ends(embed, refusal, tmp_path):
    want = Encoder(tmp_path).vectors(TEXTS[:5], dimensions=10)
    got = embed(tmp_path, [f"{text}\r" for text in TEXTS[:5]], "--dimensions", 10, "--lossless")
    assert tiny.row_errors(got, want).max() < 1e-4
    assert "vectors have 42" in refusal(tmp_path, "--dimensions", 43)


@pytest.mark.parametrize("kind, tuned_length", [("bert", 20), ("xlm-roberta", None)])
def test_a_long_text_is_cut_only_when_asked(embed, refusal, tmp_path, kind, tuned_length):
    encoder, texts, length = Encoder(tmp_path, kind), ["a", " ".join(TEXTS)], tuned_length or CONTEXT
    encoder.write("sentence_bert_config.json", {"max_seq_length": tuned_length})
    message = refusal(tmp_path, stdin="\n".join(texts))
    assert message.startswith("CONTEXT_EXCEEDED: text 2 of 2") and message.endswith(f"reads {length}")
    got = embed(tmp_path, texts, "--truncate", "--lossless")
    assert tiny.row_errors(got, encoder.vectors(texts, length=length)).max() < 1e-4


def test_older_names(embed, tmp_path):
    encoder = Encoder(tmp_path, pooling="cls")
    encoder.write(
        "1_Pooling/config.json", {"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}
    )
    tensors = safetensors.numpy.load_file(path := tmp_path / "model.safetensors")
    renamed = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v
        for k, v in tensors.items()
    }
    safetensors.numpy.save_file(renamed, path)
    assert tiny.row_errors(embed(tmp_path, TEXTS[:5], "--lossless"), encoder.vectors(TEXTS[:5])).max() < 1e-4


def test_what_is_not_implemented_is_refused_by_name(weir, refusal, tiny_model, tmp_path):
    encoder = Encoder(tmp_path)
    assert (
        "embedding model" in weir("logits", tmp_path, "--tokens", 1, "--out", tmp_path / "x", status=1).stderr
    )
    assert "encoders" in weir("convert", tmp_path, "--quant", "F16", "--out", tmp_path / "x", status=1).stderr
    assert "embedding model" in refusal(tiny_model("llama")[0])
    for config, cause in [
        ({"pooling_mode": "max"}, '"max"'),
        ({"pooling_mode": ["mean", "cls"]}, "several"),
        ([], "1_Pooling"),
    ]:
        encoder.write("1_Pooling/config.json", config)
        assert cause in refusal(tmp_path)
    encoder.write_modules("Transformer", "Dense")
    assert "Dense" in refusal(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    for key, value in [
        ("hidden_act", "relu"),
        ("position_embedding_type", "relative_key"),
        ("is_decoder", True),
    ]:
        encoder.write("config.json", config | {key: value})
        assert key in refusal(tmp_path)


@pytest.fixture(scope="module")
def real(unsanitized):
    """The folder, some paragraphs, and their vectors."""
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(REAL, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{REAL} is not available: {error}")
    paragraphs = (Path(__file__).parents[2] / "LICENSE").read_text().split("\n\n")
    texts = [" ".join(text.split()) for text in paragraphs] + TEXTS[:30]
    batch = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        rows = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    sums = (rows * batch["attention_mask"][..., None]).sum(1)
    return folder, texts, torch.nn.functional.normalize(sums).numpy()


def test_a_published_onnx_export(embed, real):
    from huggingface_hub import snapshot_download

    _, texts, want = real
    try:
        folder = snapshot_download(EXPORTED, allow_patterns=["*.json", "onnx/model.onnx"])
    except OSError as error:
        pytest.skip(f"{EXPORTED} is not available: {error}")
    got = embed(folder, texts, "--lossless")
    # Its repository does not say that the vectors are normalised.
    assert tiny.row_errors(got / np.linalg.norm(got, axis=1, keepdims=True), want).max() < 1e-4


def test_real_model(embed, real):
    folder, texts, want = real
    assert (embed(folder, texts) * want).sum(1).min() > 0.9999


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
def test_file_from_their_converter(embed, real, tmp_path):
    folder, texts, want = real
    script, path = f"{SOURCE}/convert_hf_to_gguf.py", tmp_path / "m.gguf"
    subprocess.run([sys.executable, script, folder, "--outtype", "f32", "--outfile", path], check=True)
    assert tiny.row_errors(embed(path, texts, "--lossless"), want).max() < 1e-4
