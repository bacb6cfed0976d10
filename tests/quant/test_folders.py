"""FP8, MXFP4 and NVFP4 folders, each against transformers on the weights that its codes stand for."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from models.test_their_converter import CONVERT
from support import tiny
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

TOKENS = tiny.TOKENS[:40]
FP8 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fp8(block, suffix="_scale_inv", dtype=torch.float32, flat=False):
    def encode(weight):
        rows, columns = (size or whole for size, whole in zip(block, weight.shape, strict=True))
        scales = (1 + torch.rand(-(-weight.shape[0] // rows), -(-weight.shape[1] // columns))) * 2e-3
        scales = scales.to(dtype)
        each = scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        each = each[: weight.shape[0], : weight.shape[1]]
        codes = (weight / each).clamp(-448, 448).to(FP8)
        parts = {"": codes, suffix: scales.squeeze() if flat else scales}
        return parts, (codes.float() * each).bfloat16().float()

    return encode


def random_nibbles(weight):
    return torch.randint(256, (weight.shape[0], weight.shape[1] // 2), dtype=torch.uint8)


def mxfp4(weight):
    codes = random_nibbles(weight)
    scales = torch.randint(120, 123, (weight.shape[0], weight.shape[1] // 32), dtype=torch.uint8)
    values = convert_moe_packed_tensors(codes.view(1, *scales.shape, 16), scales[None], dtype=torch.float32)
    return {"_packed": codes, "_scale": scales}, values[0].T


def nvfp4(codes_suffix, second_suffix, inverse):
    def encode(weight):
        codes, second = random_nibbles(weight), (1 + torch.rand(())) * 1e-4
        scales = (50 + 200 * torch.rand(weight.shape[0], weight.shape[1] // 16)).to(FP8)
        values = E2M1[torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()]
        parts = {codes_suffix: codes, "_scale": scales, second_suffix: 1 / second if inverse else second}
        return parts, values * scales.float().repeat_interleave(16, 1) * second

    return encode


def packed(form):
    return {"quant_method": "compressed-tensors", "format": form, "transform_config": {}}


KINDS = {
    "fp8 blocks": (fp8((48, 96)), {"quant_method": "fp8", "weight_block_size": [48, 96]}),
    "fp8 rows": (fp8((1, 0), "_scale", torch.bfloat16), packed("float-quantized")),
    "fp8 listed rows": (fp8((1, 0), "_scale", flat=True), {"quant_method": "modelopt"}),
    "fp8 whole": (fp8((0, 0), "_scale", flat=True), {"quant_method": "fp8"}),
    "mxfp4": (mxfp4, packed("mxfp4-pack-quantized")),
    "nvfp4": (nvfp4("", "_scale_2", False), {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
    "nvfp4 inverse": (nvfp4("_packed", "_global_scale", True), packed("nvfp4-pack-quantized")),
}


@pytest.fixture
def quantised(tiny_model, tmp_path):
    """The folder, and the logits of its float twin."""

    def make(kind, name="qwen3-blocked", change=lambda tensors: None):
        encode, config = KINDS[kind]
        torch.manual_seed(3)
        twin, folder = (
            shutil.copytree(tiny_model(name)[0], tmp_path / part) for part in ("twin", "quantised")
        )
        floats, stored = safetensors.torch.load_file(twin / "model.safetensors"), {}
        for key, weight in floats.items():
            if not key.endswith("_proj.weight"):
                stored[key] = weight
                continue
            parts, floats[key] = encode(weight)
            stored |= {key + suffix: part for suffix, part in parts.items()}
            stored[key.replace(".weight", ".input_scale")] = torch.ones(())
        change(stored)
        for where, tensors in ((twin, floats), (folder, stored)):
            safetensors.torch.save_file(
                {k: v.contiguous() for k, v in tensors.items()}, where / "model.safetensors"
            )
        settings = json.loads((folder / "config.json").read_text()) | {"quantization_config": config}
        (folder / "config.json").write_text(json.dumps(settings))
        return folder, tiny.logits(
            transformers.AutoModelForCausalLM.from_pretrained(twin, **tiny.PLAIN), TOKENS
        )

    return make


def check(weir_logits, path, want):
    assert tiny.row_errors(weir_logits(path, "--lossless", tokens=TOKENS), want).max() < 1e-4
    assert np.median(tiny.row_errors(weir_logits(path, tokens=TOKENS), want)) < 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_dense(weir_logits, quantised, kind):
    check(weir_logits, *quantised(kind))


@pytest.mark.parametrize("kind", ["fp8 blocks", "nvfp4"])
def test_experts_paged_and_converted(weir, weir_logits, quantised, tmp_path, kind):
    folder, want = quantised(kind, "qwen35moe-blocked")
    check(weir_logits, folder, want)
    paged = weir_logits(folder, "--expert-ram-mib", 1, tokens=TOKENS)
    assert (paged == weir_logits(folder, tokens=TOKENS)).all()
    weir("convert", folder, "--quant", "F32", "--out", tmp_path / "m.gguf")
    check(weir_logits, tmp_path / "m.gguf", want)


@pytest.mark.skipif(not os.environ.get("LLAMA_CPP_SOURCE"), reason="LLAMA_CPP_SOURCE is not set")
@pytest.mark.parametrize("name", ["qwen3-blocked", "qwen35moe-blocked"])
def test_nvfp4_from_their_converter(weir_logits, quantised, tmp_path, name):
    folder, want = quantised("nvfp4", name)
    subprocess.run([sys.executable, "-c", CONVERT, os.environ["LLAMA_CPP_SOURCE"], folder], check=True)
    check(weir_logits, folder.with_suffix(".gguf"), want)


UP = "model.layers.1.mlp.up_proj.weight"


@pytest.mark.parametrize(
    "kind, change, cause",
    [
        ("fp8 blocks", lambda t: t.pop(f"{UP}_scale_inv"), "F8_E4M3"),
        ("fp8 blocks", lambda t: t.update({f"{UP}_scale_inv": torch.ones(2, 2)}), f"{UP}_scale_inv"),
        ("mxfp4", lambda t: t.update({f"{UP}_scale": t[f"{UP}_scale"][1:]}), f"{UP}_scale"),
        ("nvfp4", lambda t: t.pop(f"{UP}_scale_2"), "second scale"),
        ("nvfp4", lambda t: t.update({f"{UP}_scale_2": torch.zeros(())}), "no usable scale"),
        (
            "nvfp4",
            lambda t: t.update({UP.replace("weight", "pre_quant_scale"): torch.ones(256)}),
            "pre_quant_scale",
        ),
    ],
)
def test_parts_that_do_not_fit_are_named(weir, quantised, tmp_path, kind, change, cause):
    folder, _ = quantised(kind, change=change)
    assert cause in weir("logits", folder, "--tokens", 1, "--out", tmp_path / "out", status=1).stderr
