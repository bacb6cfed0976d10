"""A broken drafter changes only speed, so its guesses are counted against those that transformers makes."""

import copy
import json
import shutil

import pytest
import torch
from support import scripted, tiny

PROMPT, REPLY, DRAFTED = (
    "A prompt of more than one page of tokens, since each of its bytes is a token. ",
    90,
    4,
)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    text = scripted.save(tmp_path_factory.mktemp("text"), [b"a"])

    def run(model):
        model.save_pretrained(folder := tmp_path_factory.mktemp("model"))
        shutil.copy(text / "tokenizer.json", folder)
        return folder

    return run


def run(weir, folder, *args, status=0):
    how = ["--raw", "--prompt", PROMPT, "--temperature", 0, "--max-tokens", REPLY, "--ignore-eos", "--json"]
    return json.loads(weir("run", folder, *how, *args, status=status).stdout)


def perturbed(model):
    torch.manual_seed(1)
    other = copy.deepcopy(model)
    for parameter in other.parameters():
        parameter.data += 0.03 * parameter.std(unbiased=False) * torch.randn_like(parameter)
    return other


def expected_acceptances(drafter, prompt, reply):
    """The first token comes with the prompt. Each round then keeps the right guesses, and adds one token."""
    guesses = tiny.logits(drafter, prompt + reply)[len(prompt) - 1 :].argmax(1)
    at, accepted = 1, 0
    while at < len(reply):
        right = 0
        while right < DRAFTED and at + right + 1 < len(reply) and guesses[at + right] == reply[at + right]:
            right += 1
        at, accepted = at + right + 1, accepted + right
    return accepted


@pytest.mark.parametrize("name", ["llama", "qwen35", "qwen35moe"])
def test_guesses_are_the_drafters_own(weir, save, name):
    model = tiny.make(name)
    drafter = perturbed(model)
    folder = save(model)
    plain = run(weir, folder, "--lossless", "--spec", "none")
    drafting = ["--spec", "model", "--draft-model", save(drafter)]
    drafted = run(weir, folder, "--lossless", *drafting, "--draft-tokens", DRAFTED)
    assert drafted["tokens"] == plain["tokens"]
    want = expected_acceptances(drafter, list(PROMPT.encode()), plain["tokens"])
    assert 20 < drafted["accepted_tokens"] == want < drafted["drafted_tokens"] - 20
    assert run(weir, folder, *drafting)["tokens"] == run(weir, folder, "--spec", "none")["tokens"]


@pytest.mark.parametrize("name", ["llama", "qwen35moe"])
def test_greedy_text_is_kept(weir, save, device, name):
    model = tiny.make(name)
    folder, how = save(model), ["--device", device]
    drafting = [*how, "--draft-model", save(perturbed(model)), "--draft-tokens", DRAFTED]
    drafted = run(weir, folder, *drafting)
    assert drafted["tokens"] == run(weir, folder, *how, "--spec", "none")["tokens"]
    assert 0 < drafted["accepted_tokens"] < drafted["drafted_tokens"]

    budget = "--vram" if device == "cuda" else "--ram"
    need = run(weir, folder, *drafting, "--reproducible", budget, 1, status=1)["error"]["need_bytes"]
    paged = run(weir, folder, *drafting, "--reproducible", budget, need)
    assert paged["tokens"] == run(weir, folder, *how, "--reproducible", "--spec", "none")["tokens"]
    assert 0 < paged["accepted_tokens"] < paged["drafted_tokens"]


def test_mismatches_are_named(weir, save, tiny_model, tmp_path):
    folder = save(tiny.make("llama"))
    other = shutil.copytree(folder, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    for args, status, cause in [
        (["--draft-model", other], 1, 'token 97 is "b", and the model\'s is "a"'),
        (["--draft-model", tmp_path / "absent"], 1, "the draft model"),
        (["--spec", "model"], 2, "needs --draft-model"),
        (["--spec", "ngram", "--draft-model", folder], 2, "rules the draft model out"),
    ]:
        assert cause in run(weir, folder, *args, status=status)["error"]["message"]


def test_the_budget_covers_both(weir, save):
    folder, budget = save(tiny.make("llama")), 1 << 20
    error = run(weir, folder, "--draft-model", folder, "--ram", budget, status=1)["error"]
    assert error["code"] == "BUDGET_TOO_SMALL"
    assert (
        run(weir, folder, "--draft-model", folder, "--ram", error["need_bytes"])["generated_tokens"] == REPLY
    )
