"""A broken drafter changes only speed, so each one's own logits and guesses are compared with a reference."""

import functools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import drafters, dspark, scripted, tiny

KINDS = {
    "mtp": drafters.Mtp,
    "mtp-assistant": drafters.Assistant,
    "mtp-streams": drafters.StreamsMtp,
    "mtp-latent": drafters.LatentMtp,
    "dflash": drafters.Dflash,
    "dflash2": functools.partial(drafters.Dflash, kind="dflash2"),
    "dspark": functools.partial(drafters.Dflash, kind="dspark"),
    "dspark-own-head": functools.partial(drafters.Dflash, kind="dspark", own_head=True),
    "dspark-deepseek": dspark.Dspark,
}
PAIRS = [("qwen35", "mtp"), ("qwen35moe", "mtp"), ("qwen3next-moe", "mtp"), ("llama", "dflash")]
PAIRS += [("qwen35moe", "dflash2"), ("qwen35", "dspark"), ("qwen3", "dspark-own-head")]
PAIRS += [("gemma4-small", "mtp-assistant"), ("gemma4-moe", "mtp-assistant")]
PAIRS += [("qwen4exp-moe", "mtp-streams"), ("qwen4exp-moe", "dflash2"), ("glm-dsa-moe", "mtp-latent")]
DEEPSEEKS = [(name, "dspark-deepseek") for name in ("deepseek4-moe", "deepseek41-moe")]
PAIRS += DEEPSEEKS
# An MTP block has a window in place of its indexer, so the two agree only within this budget.
WHOLE = {"qwen4exp-moe": dict(indexer_budget=132), "glm-dsa-moe": dict(index_topk=132)}
# Near ties in the model's own indexers would hide how close the drafter's logits are.
WHOLE |= {
    "deepseek4-moe": dict(index_topk=132),
    "deepseek41-moe": dict(index_topk=132, candidate_topk_blocks=99),
}
PROMPT, REPLY, DRAFTED = "A prompt that ends just short of a page of tokens. ", 40, 3
TOKENS = tiny.TOKENS[:126].tolist()  # The draft goes on into another page.
LIMITS = dict(reference=1e-4, cpu=1e-2, cuda=2e-2)
SOURCE = os.environ.get("LLAMA_CPP_SOURCE")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The reference, the model's folder and the drafter's. Few tokens are likely, so guesses can be right."""

    @functools.cache
    def get(name, kind, inside=True):
        layers = 4 if "moe" in name else 8  # Enough for some of a dense model to stay on disk.
        depth = tiny.kinds("sf" * (layers // 2)) if "gemma" in name else dict(num_hidden_layers=layers)
        model = tiny.make(name, tie_word_embeddings=False, **WHOLE.get(name, depth))
        head = model.lm_head.weight.data
        usual = (
            model.model(torch.tensor([[*PROMPT.encode(), *b"aacacc" * 5]]))
            .last_hidden_state[0, -30:]
            .mean(0)
            .data
        )
        telling = 9 * (head[97] - usual * (usual @ head[97]) / (usual @ usual))
        head[97], head[99] = telling, -telling
        folder, drafter = tiny.save(model, tmp_path_factory.mktemp(name)), KINDS[kind](model)
        if not (folder / "tokenizer.json").exists():
            scripted.byte_tokenizer().save(str(folder / "tokenizer.json"))
        if kind == "dspark-own-head":
            drafter.lm_head.weight.data[48:50] = head[[97, 99]]
        inside = inside and kind in ("mtp", "mtp-streams", "mtp-latent", "dspark-deepseek")
        return drafter, folder, drafter.save(folder if inside else tmp_path_factory.mktemp(kind), inside)

    return get


@pytest.fixture
def check(build):
    def run(drafter, model, path, device="reference", head="full"):
        command = [build / "draft_tool", device, model, path, 5, head, *TOKENS]
        out = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
        draft, logits = drafter.propose(TOKENS, 5)
        assert np.frombuffer(out, "<i4", 5).tolist() == draft
        got = np.frombuffer(out[20:], "<f4").reshape(5, -1)
        assert tiny.row_errors(got, logits).max() < LIMITS[device]

    return run


def run(weir, folder, *args, status=0):
    how = [
        "--raw",
        "--prompt",
        PROMPT,
        "--top-k",
        2,
        "--seed",
        2,
        "--max-tokens",
        REPLY,
        "--ignore-eos",
        "--json",
    ]
    return json.loads(weir("run", folder, *how, *args, status=status).stdout)


def naming(kind, folder, path):
    return ["--spec", kind.split("-")[0], *["--draft-model", path] * (path != folder)]


@pytest.mark.parametrize("name, kind", PAIRS)
def test_logits(check, pair, device, name, kind):
    check(*pair(name, kind))
    check(*pair(name, kind), device)


@pytest.mark.parametrize("name, kind", PAIRS[3:7])
def test_gguf(check, pair, tmp_path, name, kind):
    drafter, folder, _ = pair(name, kind)
    check(drafter, folder, drafter.save_gguf(tmp_path / "drafter.gguf"))


@pytest.mark.parametrize("numbered", [False, True])
def test_deepseeks_gguf(weir, check, pair, tmp_path, numbered):
    pairs = [pair(*case) for case in DEEPSEEKS]
    for (drafter, folder, _), other in zip(pairs, reversed(pairs), strict=True):
        check(drafter, folder, path := drafter.save_gguf(tmp_path / "drafter.gguf", numbered))
        for model in other[1], pair("llama", "dflash")[1]:
            assert (
                "it is for DeepSeek V4"
                in run(weir, model, "--draft-model", path, status=1)["error"]["message"]
            )


def test_separate_block_and_short_head(check, pair, device):
    drafter, folder, path = pair("qwen35", "mtp", inside=False)
    drafter.head_rows = 166
    check(drafter, folder, path, device, "short")


# It runs apart, since it brings its own gguf package.
CONVERT = """
import json, sys
from pathlib import Path
source, folder, out = map(Path, sys.argv[1:4])
sys.path[:0] = [str(source), str(source / "gguf-py")]
import conversion, gguf
base = conversion.get_model_class(json.loads((folder / "config.json").read_text())["architectures"][0])
own = dict(model_arch=base.model_arch, mtp_only=sys.argv[4] == "True", set_vocab=lambda self: None)
type("Bare", (base,), own)(folder, gguf.LlamaFileType.ALL_F32, out).write()
"""


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_mtp_from_their_converter(check, pair, tmp_path, name, alone):
    drafter, folder, _ = pair(name, "mtp")
    copy = shutil.copytree(folder, tmp_path / "copy")
    architecture = type(drafter.serves[0]).__name__
    tiny.edit_config(copy, dict(mtp_num_hidden_layers=1, architectures=[architecture]))
    subprocess.run(
        [sys.executable, "-c", CONVERT, SOURCE, copy, path := tmp_path / "m.gguf", str(alone)], check=True
    )
    check(drafter, folder if alone else path, path)


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
def test_assistant_from_their_converter(check, pair, tmp_path):
    drafter, folder, path = pair("gemma4-small", "mtp-assistant")
    copy = shutil.copytree(path, tmp_path / "copy")
    words = dict(model=dict(vocab=[""] * 331), added_tokens=[])  # The converter counts them.
    (copy / "tokenizer.json").write_text(json.dumps(words))
    subprocess.run([sys.executable, "-c", CONVERT, SOURCE, copy, tmp_path / "m.gguf", "False"], check=True)
    check(drafter, folder, tmp_path / "m.gguf")


@pytest.mark.parametrize("name, kind", PAIRS)
def test_rounds_keep_the_references_guesses(weir, pair, name, kind):
    drafter, folder, path = pair(name, kind)
    reply = run(weir, folder, "--lossless", "--spec", "none")["tokens"]
    at, accepted = 1, 0
    while at < len(reply):
        draft, right = drafter.propose([*PROMPT.encode(), *reply[:at]], DRAFTED)[0], 0
        while right < DRAFTED and at + right + 1 < len(reply) and draft[right] == reply[at + right]:
            right += 1
        at, accepted = at + right + 1, accepted + right
    got = run(weir, folder, "--lossless", *naming(kind, folder, path), "--draft-tokens", DRAFTED)
    assert got["tokens"] == reply and 0 < got["accepted_tokens"] == accepted < got["drafted_tokens"] - 5


@pytest.mark.parametrize("name, kind", PAIRS)
def test_no_bit_changes(build, pair, device, name, kind):
    _, folder, path = pair(name, kind)
    command = [build / "tests/sessions_tool", folder, "--drafter", device, *[path] * (path != folder)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_auto_takes_what_there_is(weir, pair):
    _, folder, path = pair("qwen35moe", "dflash2")
    how = ["--draft-tokens", 2, "--ngram-draft-tokens", 0]
    assert run(weir, folder, *how)["drafted_tokens"] == 0
    assert run(weir, folder, *how, "--draft-model", path)["accepted_tokens"] > 0
    assert run(weir, pair("qwen35", "mtp")[1], *how, "--lm-head-draft")["accepted_tokens"] > 0


def test_the_plan_counts_a_drafter(weir, pair):
    _, folder, path = pair("llama", "dflash")

    def plan(model, *args):
        how = "--device", "cpu", "--max-context", 256, "--json"
        return json.loads(weir("plan", model, *how, *args).stdout)["tiers"]["ram"]

    alone = plan(folder)
    assert plan(folder, "--draft-model", path)["weights"] > alone["weights"]
    assert plan(folder, "--draft-model", folder)["process"] > alone["process"] + alone["weights"]


def test_mismatches_are_named(weir, pair, tmp_path):
    _, folder, path = pair("llama", "dflash")

    def changed(**settings):
        copy = shutil.copytree(path, tmp_path / str(len(list(tmp_path.iterdir()))))
        tiny.edit_config(copy, settings)
        return ["--draft-model", copy]

    for args, status, cause in [
        (changed(hidden_size=48), 1, "for a model of width 48, and this one's is 42"),
        (
            changed(dflash_config=dict(mask_token_id=3, target_layer_ids=[0, 8])),
            1,
            "layer 9, and the model has 8",
        ),
        (changed(dflash_config=dict(mask_token_id=3, target_layer_ids=[0])), 1, "fc.weight"),
        (changed(dflash_config=dict(mask_token_id=331, target_layer_ids=[0, 1])), 1, "mask token"),
        (changed(num_hidden_layers=1, layer_types=["full_attention"]), 1, "layers.1."),
        (["--draft-model", path, "--spec", "dspark"], 1, "is for --spec dflash, not dspark"),
        (
            ["--draft-model", pair("qwen35", "mtp", inside=False)[2]],
            1,
            "cannot draft for a llama model with mtp",
        ),
        (["--spec", "dflash2"], 2, "needs --draft-model"),
        (["--spec", "dspark"], 2, "needs --draft-model"),
        (["--spec", "mtp"], 2, "needs an MTP block"),
        (["--lm-head-draft"], 2, "needs an MTP block"),
    ]:
        assert cause in run(weir, folder, *args, status=status)["error"]["message"]


def test_failed_allocations(build, pair, tmp_path):
    folder = shutil.copytree(pair("qwen35", "mtp")[1], tmp_path / "model")
    (folder / "chat_template.jinja").write_text(scripted.XML_TEMPLATE)
    most = str(20 * int(os.environ.get("WEIR_ROUNDS", 1)))
    counts = subprocess.check_output([build / "tests/faults_tool", "memory", most, folder, "load"])
    assert all(map(int, counts.split()))
