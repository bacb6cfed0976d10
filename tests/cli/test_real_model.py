"""A real model, end to end."""

import json
import subprocess

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from support import tiny

QUESTION = "What is the capital of France?"
TEXT = """\
A weir is a low barrier across a river. Unlike a dam, it lets the water pour over its top, and so it
raises the level upstream without holding much back. Millers built them to feed their wheels, and
canal companies to keep enough depth for barges in a dry summer. Engineers still use them to measure
flow: the height of the water above a notch of known shape gives the volume that passes each second,
to within about 2%.

Fish find them less convenient. A salmon can leap a small weir, but an eel cannot, and many old
weirs now have a ladder of pools beside them. Some have been removed altogether, which lets gravel
move downstream again.

def flow(height, width):
    return 1.84 * width * height ** 1.5
"""


@pytest.fixture(scope="module")
def reference(real_model):
    return transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)


@pytest.fixture(scope="module")
def tokenizer(real_model):
    return tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json"))


@pytest.fixture(scope="module", params=["folder", "Q8_0", "Q4_K_M"])
def form(request, weir, real_model, tmp_path_factory):
    if request.param == "folder":
        return real_model
    weir(
        "convert",
        real_model,
        "--quant",
        request.param,
        "--out",
        path := tmp_path_factory.mktemp("real") / "m.gguf",
    )
    return path


def test_greedy_reply_is_transformers(weir, real_model, reference):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    prompt = transformers.AutoTokenizer.from_pretrained(real_model).apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    want = reference.generate(**prompt, do_sample=False, max_new_tokens=16, repetition_penalty=1.2)[
        0
    ].tolist()
    flags = [
        "--system",
        "Be brief.",
        "--temperature",
        0,
        "--max-tokens",
        16,
        "--repeat-penalty",
        1.2,
        "--json",
    ]
    reply = json.loads(weir("run", real_model, "--prompt", QUESTION, *flags).stdout)
    assert (
        reply["prompt_tokens"] == prompt["input_ids"].shape[1]
        and reply["tokens"] == want[reply["prompt_tokens"] :]
    )


@pytest.mark.usefixtures("unsanitized")
def test_lossless_logits_and_perplexity(weir, weir_logits, real_model, reference, tokenizer):
    ids = tokenizer.encode(TEXT).ids
    want = tiny.logits(reference, ids)
    assert tiny.row_errors(weir_logits(real_model, "--lossless", tokens=ids[:24]), want[:24]).max() < 1e-4
    surprise = torch.nn.functional.cross_entropy(torch.tensor(want[:-1]), torch.tensor(ids[1:])).item()
    report = json.loads(weir("perplexity", real_model, "--input", "-", "--json", stdin=TEXT).stdout)
    assert report["tokens"] == len(ids) - 1 and report["perplexity"] == pytest.approx(
        np.exp(surprise), rel=2e-3
    )


def test_answers_and_tokens(weir, form, tokenizer):
    assert "Paris" in weir("run", form, "--prompt", QUESTION, "--temperature", 0).stdout
    text = TEXT + "naïve 東京 👩‍🔬\r\n\t  12345<|im_end|>\0."
    assert json.loads(weir("tokenize", form, stdin=text).stdout) == tokenizer.encode(text).ids


@pytest.mark.usefixtures("unsanitized")
def test_divergence(weir, form):
    report = json.loads(
        weir("perplexity", form, "--input", "-", "--against-lossless", "--json", stdin=TEXT).stdout
    )
    assert 0 < report["mean_kl"] < 0.005 and report["top1_agreement"] > 0.9


def test_example_program(build, real_model):
    done = subprocess.run(
        [build / "example-chat", real_model, "Which city is the Eiffel Tower in?"],
        capture_output=True,
        check=True,
    )
    assert len(done.stdout.split()) > 0 and done.stderr == b""
