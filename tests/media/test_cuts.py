"""The sizes that images are given, against transformers' processors at the published settings."""

import json
import random

import numpy as np
from transformers import MiniCPMV4_6ImageProcessorPil
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.muse_glimmer.image_processing_muse_glimmer import smart_resize as nearest_shape
from transformers.models.pixtral.image_processing_pil_pixtral import get_resize_output_image_size
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize
from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize as smart_video_resize

GRID, SLICES, CANVAS, FILLED, BOXED, NEAREST = range(6)
DRAW = random.Random(3)
SIZES = [(int(2 ** DRAW.uniform(0, 13)), int(2 ** DRAW.uniform(0, 13))) for _ in range(700)]
SIZES += [(side, side) for side in range(1, 3000, 31)] + [(16 * n, 48 * n) for n in range(1, 99)]


def cut(ask, height, width, style, frames=0):
    return json.loads(ask("cut", b"", (width, height, style, frames)))


def test_qwen(ask):
    for number, size in enumerate(size for size in SIZES if max(size) <= 150 * min(size)):
        assert tuple(cut(ask, *size, GRID)[:2]) == smart_resize(*size, 32, 1 << 16, 1 << 24), size
        frames = 2 + number % 97
        want = smart_video_resize(frames, *size, 2, 32, 1 << 12, 3 << 23)
        assert tuple(cut(ask, *size, GRID, frames)[:2]) == want, (size, frames)


def test_minicpm(ask):
    processor = MiniCPMV4_6ImageProcessorPil()
    for size in (size for size in SIZES if max(size) <= 4000 * min(size)):
        grid = processor.get_sliced_grid(size, 9, 448)
        want = [*processor.find_best_resize(size, 448, 14, grid is None), 0, 0, 0, 0]
        if grid:
            height, width = processor.get_refine_size(size, grid, 448, 14, True)
            want[2:] = *grid, height // grid[0], width // grid[1]
        assert cut(ask, *size, SLICES) == want, size


def test_gemma_mistral_and_muse(ask):
    for size in (size for size in SIZES if max(size) <= 1000 * min(size)):
        assert tuple(cut(ask, *size, FILLED)[:2]) == get_aspect_ratio_preserving_size(
            *size, 16, 280 * 9, 3
        ), size
        want = get_resize_output_image_size(np.broadcast_to(0, (3, *size)), 1540, 28, "channels_first")
        assert tuple(cut(ask, *size, BOXED)[:2]) == want, size
        # Between shapes that are equally near, Muse's processor goes by the order of a Python set.
        got, want = tuple(cut(ask, *size, NEAREST)[:2]), nearest_shape(*size, 28, 4096)
        miss = lambda shape: abs(shape[0] / shape[1] - size[0] / size[1])  # noqa: E731, B023
        assert got == want or (miss(got) == miss(want) and np.abs(np.subtract(got, want)).max() == 28), size


def test_the_thinnest_images_keep_within_the_towers_limits(ask):
    for size in [(1, 65536), (65536, 1), (3, 60000), (1, 201), (4096, 65536)]:
        for style, unit, most in ((GRID, 32, 1 << 14), (SLICES, 56, 512), (CANVAS, 56, 512)):
            height, width, rows, _, *own = cut(ask, *size, style)
            for view in [(height, width)] + [own] * bool(rows):
                assert view[0] % unit == view[1] % unit == 0 and 0 < view[0] * view[1] <= most * unit**2
