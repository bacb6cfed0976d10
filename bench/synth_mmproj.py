#!/usr/bin/env python3
"""Write an mmproj file with the shapes of Qwen3.5's larger vision tower and seeded random weights.

It goes with the Qwen file of the same shape from synth_gguf.py, and is for speed measurements only.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

from synth_gguf import write_gguf
from synth_shapes import F16, F32, RESIDUAL_GAIN, SHAPES, Tensor, Value

LAYERS, WIDTH, INNER, HEADS, PATCH, PLACES, MERGED = 27, 1152, 4304, 16, 16, 48, 4


def linear(name: str, inputs: int, outputs: int, gain: float = 1) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (inputs, outputs), F16, gain / math.sqrt(inputs))
    yield Tensor(f"{name}.bias", (outputs,), F32, 0.02)


def norm(name: str) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (WIDTH,), F32, 0.05, mean=1)
    yield Tensor(f"{name}.bias", (WIDTH,), F32, 0.02)


def tensors(text_width: int) -> Iterator[Tensor]:
    for frame in "", ".1":
        yield Tensor(f"v.patch_embd.weight{frame}", (PATCH, PATCH, 3, WIDTH), F16, 0.5 / PATCH)
    yield Tensor("v.patch_embd.bias", (WIDTH,), F32, 0.02)
    yield Tensor("v.position_embd.weight", (WIDTH, PLACES**2), F32, 0.5)
    for i in range(LAYERS):
        yield from norm(f"v.blk.{i}.ln1")
        yield from linear(f"v.blk.{i}.attn_qkv", WIDTH, 3 * WIDTH)
        yield from linear(f"v.blk.{i}.attn_out", WIDTH, WIDTH, RESIDUAL_GAIN)
        yield from norm(f"v.blk.{i}.ln2")
        yield from linear(f"v.blk.{i}.ffn_up", WIDTH, INNER)
        yield from linear(f"v.blk.{i}.ffn_down", INNER, WIDTH, RESIDUAL_GAIN)
    yield from norm("v.post_ln")
    yield from linear("mm.0", MERGED * WIDTH, MERGED * WIDTH)
    yield from linear("mm.2", MERGED * WIDTH, text_width)


def metadata(text_width: int) -> dict[str, Value]:
    vision: dict[str, Value] = {
        "projection_dim": text_width,
        "image_size": PATCH * PLACES,
        "patch_size": PATCH,
        "embedding_length": WIDTH,
        "feed_forward_length": INNER,
        "block_count": LAYERS,
        "attention.head_count": HEADS,
        "attention.layer_norm_epsilon": 1e-6,
        "spatial_merge_size": 2,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    general: dict[str, Value] = {
        "general.architecture": "clip",
        "clip.projector_type": "qwen3vl_merger",
        "clip.has_vision_encoder": True,
        "clip.use_gelu": True,
    }
    return general | {f"clip.vision.{key}": value for key, value in vision.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=str.lower, choices=SHAPES)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    width = SHAPES[args.shape].width
    write_gguf(args.out, metadata(width), list(tensors(width)))


if __name__ == "__main__":
    main()
