"""Each denoising step's canvas, against transformers' DiffusionGemma and against dLLM's rule for masks."""

import copy
import json
import re
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import torch
import transformers
from models.test_gguf import rewrite
from safetensors.torch import save_file
from server import harness
from support import scripted, tiny
from transformers.models.diffusion_gemma import generation_diffusion_gemma as theirs

PROMPT = "A prompt that is longer than the sliding window, and than a block."
TOKENS = list(PROMPT.encode())
CANVAS, VOCABULARY, BLOCK = 20, 261, 32
MASK = VOCABULARY - 1


def add_tokenizer(folder):
    tokenizer = scripted.byte_tokenizer(tags=["<think>", "</think>", "<|mask|>"])
    assert tokenizer.get_vocab_size() == VOCABULARY
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(scripted.TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    text = copy.deepcopy(tiny.COMMON | tiny.GEMMA) | dict(vocab_size=VOCABULARY, final_logit_softcapping=30.0)
    text |= dict(num_experts=7, top_k_experts=3, moe_intermediate_size=19, num_global_key_value_heads=1)
    sight = dict(
        hidden_size=16, intermediate_size=16, num_hidden_layers=1, head_dim=8, position_embedding_size=16
    )
    config = transformers.DiffusionGemmaConfig(text_config=text, vision_config=sight, canvas_length=CANVAS)
    model = tiny.randomise(transformers.DiffusionGemmaForBlockDiffusion._from_config(config, **tiny.PLAIN))
    model.model.decoder.norm.weight.data *= 3  # Sure enough for a step to keep several tokens.
    model.model.decoder.self_conditioning.down_proj.weight.data /= 8  # Or each step magnifies rounding.
    return model, add_tokenizer(tiny.save(model, tmp_path_factory.mktemp("gemma")))


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    model = tiny.make("qwen3", vocab_size=VOCABULARY, tie_word_embeddings=False)
    folder = add_tokenizer(tiny.save(model, tmp_path_factory.mktemp("masked")))
    tiny.edit_config(folder, dict(model_type="a2d-qwen3", architectures=["A2DQwen3LMHeadModel"]))
    return model, folder


def canvases(weir, folder, count, *flags):
    how = ["--raw", "--prompt", PROMPT, "--max-tokens", count, "--ignore-eos", "--json", "--verbose"]
    done = weir("run", folder, *how, *flags)
    assert json.loads(done.stdout)["generated_tokens"] == count
    return [list(map(int, ids.split())) for ids in re.findall(r"canvas after step \d+:(.*)", done.stderr)]


class SplitMix:
    def __init__(self, state):
        self.state = state

    def bits(self):
        z = self.state = (self.state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def noise(self, batch_size, device):
        return torch.tensor([[(self.bits() >> 32) * VOCABULARY >> 32 for _ in range(CANVAS)]])

    def multinomial(self, rows, num_samples):
        luck = torch.tensor([[(self.bits() >> 11) / 2**53] for _ in rows], dtype=torch.double)
        return torch.searchsorted(rows.double().cumsum(-1), luck, right=True)


def their_canvases(model, monkeypatch, seed, steps, count):
    """transformers' own loop, drawing Weir's random numbers. A last step shows the likeliest tokens."""
    random, seen, denoise = SplitMix(seed), [], type(model)._denoising_step

    def noted(self, **inputs):
        canvas, likeliest, _, finished = out = denoise(self, **inputs)
        seen.append((likeliest if finished.all() or inputs["cur_step"] == 1 else canvas)[0].tolist())
        return out

    monkeypatch.setattr(theirs.EntropyBoundSampler, "initialize_canvas", lambda _, **how: random.noise(**how))
    monkeypatch.setattr(
        theirs.EntropyBoundSampler,
        "renoise_canvas",
        lambda self, kept, _: torch.where(self.accepted_token_mask, kept, random.noise(1, None)),
    )
    monkeypatch.setattr(torch, "multinomial", random.multinomial)
    monkeypatch.setattr(type(model), "_denoising_step", noted)
    model.generate(
        torch.tensor([TOKENS]), max_new_tokens=count, max_denoising_steps=steps, eos_token_id=VOCABULARY
    )
    return seen


@pytest.mark.parametrize("steps", [1, 7])
def test_gemma_step_by_step(weir, gemma, monkeypatch, steps):
    model, folder = gemma
    want = their_canvases(model, monkeypatch, 5, steps, 3 * CANVAS)
    flags = ["--diffusion-seed", 5, "--diffusion-steps", steps]
    assert canvases(weir, folder, 3 * CANVAS, *flags, "--lossless") == want
    assert np.mean(np.equal(canvases(weir, folder, CANVAS, *flags)[0], want[0])) >= 0.9


@pytest.mark.parametrize("architecture", ["diffusion-gemma", "diffusion_gemma"])
def test_gemma_as_gguf(weir, gemma, monkeypatch, tmp_path, architecture):
    """llama.cpp writes it as Gemma 4, with two more settings and a few more tensors."""
    model, decoder = gemma[0], gemma[0].model.decoder
    text = model.config.text_config.to_dict() | dict(model_type="gemma4_text", hidden_size_per_layer_input=0)
    text |= dict(enable_moe_block=True, attention_k_eq_v=True, use_bidirectional_attention=None)
    (tmp_path / "config.json").write_text(json.dumps(text))
    tokenizer = json.loads(scripted.byte_tokenizer(["~~"]).to_str())
    tokenizer["model"]["merges"] = [["~", "~"]]  # The gguf package copies no empty list.
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    own = {
        f"model.{name}": x.clone() for name, x in decoder.state_dict().items() if "conditioning" not in name
    }
    save_file(own, tmp_path / "model.safetensors")
    weir("convert", tmp_path, "--quant", "F32", "--out", plain := tmp_path / "plain.gguf")

    more = {
        f"self_cond_{name.replace('_proj', '')}": x.numpy()
        for name, x in decoder.self_conditioning.state_dict().items()
    }
    for i, layer in enumerate(model.model.encoder.language_model.layers):
        more[f"blk.{i}.enc_layer_output_scale.weight"] = layer.layer_scalar.numpy()
    fields = gguf.GGUFReader(plain).fields
    settings = {
        key.replace("gemma4", architecture): fields[key].contents() for key in fields if "gemma4" in key
    }
    settings |= {"general.architecture": architecture, f"{architecture}.attention.causal": False}
    path = rewrite(
        plain, tmp_path / "m.gguf", lambda found: found | more, settings | {"diffusion.canvas_length": CANVAS}
    )
    got = canvases(weir, path, 2 * CANVAS, "--diffusion-seed", 5, "--diffusion-steps", 7, "--lossless")
    assert got == their_canvases(model, monkeypatch, 5, 7, 2 * CANVAS)


def test_gemma_on_a_card(card, weir, gemma, monkeypatch):
    """The second step is conditioned on the first one's logits."""
    model, folder = gemma
    want = their_canvases(model, monkeypatch, 5, 2, CANVAS)
    got = canvases(weir, folder, CANVAS, "--diffusion-seed", 5, "--diffusion-steps", 2, "--device", "cuda")
    assert np.mean(np.equal(got, want)) >= 0.9


def masked_logits(model, tokens, sight, prompt):
    blocks = (torch.arange(len(tokens)) - prompt) // BLOCK * (sight == "blocks")
    mask = torch.where(blocks[None] <= blocks[:, None], 0, -torch.inf)[None, None]
    with torch.no_grad():
        return model(torch.tensor([tokens]), attention_mask=mask).logits[0]


@pytest.mark.parametrize("sight", ["all", "blocks"])
def test_masked_logits(weir_logits, masked, device, sight):
    model, folder = masked
    want = masked_logits(model, TOKENS, sight, len(TOKENS)).numpy()
    for flags, limit in (["--lossless"], 1e-4), (["--device", device], 2e-2):
        got = weir_logits(folder, *flags, "--diffusion-sight", sight, "--prefill-chunk", 7, tokens=TOKENS)
        assert tiny.row_errors(got, want).max() < limit


@pytest.mark.parametrize("sight", ["all", "blocks"])
def test_masks_step_by_step(weir, masked, sight):
    model, folder = masked
    count, steps_each, want = 45, 6, []
    tokens = torch.tensor(TOKENS + [MASK] * count)
    for first in range(len(TOKENS), len(tokens), BLOCK):
        block = tokens[first : first + BLOCK]
        hidden = torch.ones(len(block), dtype=torch.bool)
        for left in range(steps_each, 0, -1):
            logits = masked_logits(model, tokens.tolist(), sight, len(TOKENS))[first : first + BLOCK]
            sure, best = logits.softmax(-1).max(-1)
            shown = sure.where(hidden, -1).topk(round(int(hidden.sum()) / left)).indices
            block[shown], hidden[shown] = best[shown], False
            want.append(block.tolist())
    assert (
        canvases(weir, folder, count, "--lossless", "--diffusion-steps", 12, "--diffusion-sight", sight)
        == want
    )


@pytest.mark.parametrize("name", ["gemma", "masked"])
def test_served_together_and_cached(build, request, name):
    """There are pages for one reply at a time, so they take turns, and later ones find the prompt cached."""
    body = dict(messages=[dict(role="user", content=PROMPT * 2)], seed=3, max_tokens=50, ignore_eos=True)
    flags = ["--reproducible", "--diffusion-steps", 4, "--max-context", 256, "--kv-capacity", 400]
    with harness.Server(build, request.getfixturevalue(name)[1], *flags) as server:
        alone = server.json("/v1/chat/completions", body)
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda _: server.json("/v1/chat/completions", body), range(4)))
        assert all(reply["choices"] == alone["choices"] for reply in replies)
        assert (replies[0]["usage"]["prompt_tokens_details"]["cached_tokens"] > 100) == (name == "gemma")

        tools = [dict(type="function", function=dict(name="look"))]
        for lacked in dict(tools=tools), dict(logprobs=True), dict(response_format=dict(type="json_object")):
            server.refusal("/v1/chat/completions", body | lacked)
        asked = dict(state=PROMPT, questions=dict(q=dict(type="noul", instructions="Is it?")))
        one, other, both = (
            server.json("/v1/systemone", asked | more)["answers"]["q"]["noul"]
            for more in (dict(seed=1), dict(seed=2), dict(seed=1, samples=2))
        )
        assert both == pytest.approx((one + other) / 2) and (one != other) == (name == "gemma")


def test_options_need_a_diffusion_model(weir, tiny_model):
    for flag, value in ("--diffusion-steps", 3), ("--diffusion-sight", "all"):
        done = weir(
            "logits", tiny_model("llama")[0], "--tokens", "1", "--out", "/dev/null", flag, value, status=2
        )
        assert f"{flag} needs" in done.stderr
