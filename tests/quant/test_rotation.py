"""A rotated ternary model against its unrotated float twin, which transformers runs."""

import functools

import gguf
import numpy as np
import pytest
import torch
from models.test_gguf import rewrite
from support import tiny

BLOCK, TOKENS = 64, tiny.TOKENS[:40]
HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 6) / BLOCK**0.5
ROTATED = (
    "q_proj",
    "k_proj",
    "v_proj",
    "o_proj",
    "in_proj_qkv",
    "in_proj_z",
    "out_proj",
    "gate_proj",
    "up_proj",
)
ROTATED += ("down_proj", "lm_head", "embed_tokens")
IN_GGUF = (
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_output",
    "attn_qkv",
    "attn_gate",
    "ssm_out",
    "ffn_gate",
    "ffn_up",
)
IN_GGUF += ("ffn_down", "output")
SIGNS = {width: np.random.default_rng(width).choice([-1, 1], width) for width in (256, 512)}


def turn(rows):
    return (rows.reshape(-1, BLOCK) @ HADAMARD).reshape(rows.shape)


def twin_of(tied, signs):
    """Its matrices are ternary once they are rotated."""
    config = tiny.make("qwen35-blocked").config
    config.tie_word_embeddings, config.intermediate_size = tied, 512
    model = tiny.randomise(type(tiny.make("qwen35-blocked"))(config))
    for name, weight in model.named_parameters():
        if name.split(".")[-2] in ROTATED:
            trits = np.sign(weight.detach().numpy()) * (weight.abs() > weight.std() / 2).numpy() / 16
            weight.data = torch.from_numpy(turn(trits) * signs[weight.shape[1]]).float()
    return model


def rotate(name, rows, signs):
    if name.endswith("ssm_out.weight"):  # back to the folder's order of heads
        rows = rows.reshape(-1, 2, 2, 64).transpose(0, 2, 1, 3).reshape(rows.shape)
    return turn(rows * signs[rows.shape[1]]).round(4)


@pytest.fixture(scope="module")
def rotated(weir, tmp_path_factory):
    @functools.cache
    def plain(tied, signed):
        folder, signs = tmp_path_factory.mktemp("twin"), {w: s if signed else s * s for w, s in SIGNS.items()}
        (model := twin_of(tied, signs)).save_pretrained(folder)
        weir("convert", folder, "--quant", "F32", "--out", folder / "plain.gguf")
        return folder, signs, tiny.logits(model, TOKENS)

    def make(tied=False, signed=True, **changes):
        folder, signs, want = plain(tied, signed)
        names = [
            t.name for t in gguf.GGUFReader(folder / "plain.gguf").tensors if t.name.split(".")[-2] in IN_GGUF
        ]
        settings = dict(
            version=1 + tied,
            tied_output=tied,
            transform="normalized-sylvester-walsh-hadamard",
            axis="input-last-dimension",
            block_size=BLOCK,
            sign_mode="explicit" if signed else "identity",
            sign_widths=list(SIGNS) if signed else None,
            sign_values=np.concatenate(list(SIGNS.values())).tolist() if signed else None,
            weight_names=names + changes.pop("more_names", []),
            inverse_weight_names=["token_embd.weight"],
            gdn_v_grouped=True,
        )
        settings = {f"prism.hadamard.{k}": v for k, v in (settings | changes).items() if v is not None}
        turned = [*names, "token_embd.weight"]
        path = rewrite(
            folder / "plain.gguf",
            folder / "rotated.gguf",
            lambda tensors: {k: rotate(k, v, signs) if k in turned else v for k, v in tensors.items()},
            settings,
            {name: gguf.GGMLQuantizationType.TQ2_0 for name in turned},
        )
        return path, want

    return make


@pytest.mark.parametrize("tied, signed", [(False, True), (True, True), (False, False)])
def test_equals_its_twin(weir_logits, device, rotated, tied, signed):
    path, want = rotated(tied, signed)
    assert tiny.row_errors(weir_logits(path, "--lossless", tokens=TOKENS), want).max() < 1e-4
    for chunk in (1, 512):
        assert (
            np.median(
                tiny.row_errors(
                    weir_logits(path, "--device", device, "--prefill-chunk", chunk, tokens=TOKENS), want
                )
            )
            < 0.05
        )


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"version": 3}, "version"),
        ({"version": None}, "version"),
        ({"transform": "dct"}, "transform"),
        ({"axis": "output"}, "axis"),
        ({"block_size": 48}, "block_size"),
        ({"block_size": 512}, "block_size"),
        ({"sign_mode": "seeded"}, "sign_mode"),
        ({"sign_widths": [256, 256, 256]}, "sign_widths"),
        ({"sign_values": [2] * 768}, "sign_values"),
        ({"tied_output": True}, "tied_output"),
        ({"inverse_weight_names": ["output.weight"]}, "inverse_weight_names"),
        ({"more_names": ["blk.0.ssm_conv1d.weight"]}, "ssm_conv1d"),
        ({"permutation": 1}, "prism.hadamard.permutation"),
    ],
)
def test_what_is_not_understood_is_refused(weir, rotated, tmp_path, changes, cause):
    path, _ = rotated(**changes)
    assert cause in weir("logits", path, "--tokens", 1, "--out", tmp_path / "out", status=1).stderr
