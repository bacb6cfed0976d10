"""DeepSeek V4.1's tower, from file to logits, against mlx-vlm and its processor."""

import jinja2
import numpy as np
import pytest
from media.test_families import RESIZED, showing
from support import deepseek, sighted, tiny
from support.pictures import noise, says

TEMPLATE = sighted.template(image=deepseek.IMAGE)


def make(folder, tower=None, **changes):
    model = tiny.make("deepseek41-moe", max_position_embeddings=2048, **changes)
    model.tower |= tower or {}
    (tiny.save(model, folder) / "chat_template.jinja").write_text(TEMPLATE)
    return model


def expected(model, messages, images):
    prompt = jinja2.Template(TEMPLATE).render(messages=messages, add_generation_prompt=True)
    return model.read(model.tokenizer.encode(prompt).ids, images)


def check(got, want):
    assert got[0] == want[0] and tiny.row_errors(got[1], want[1]).max() < 1e-4


def test_images(read, tmp_path):
    want = expected(make(tmp_path), showing(RESIZED), RESIZED)
    check(read(tmp_path, showing(RESIZED), "--lossless", "--prefill-chunk", 30), want)


def test_images_on_the_fast_path(read, device, tmp_path):
    """With nothing dropped by the indexers, whose near ties rounding would decide."""
    want = expected(make(tmp_path, index_topk=256, candidate_topk_blocks=99), showing(RESIZED), RESIZED)
    tokens, logits = read(tmp_path, showing(RESIZED), "--device", device)
    assert tokens == want[0] and np.quantile(tiny.row_errors(logits, want[1]), 0.9) < 2e-2


@pytest.mark.parametrize("tower", [{}, dict(max_wh_ratio=2.5)])
def test_sizes(read, tmp_path, tower):
    model, random = make(tmp_path, tower), np.random.default_rng(0)
    for size in [(1, 1), (900, 7), (5, 700), (36, 36), *random.integers(1, 130, (8, 2)).tolist()]:
        messages = [says("user", image := noise(*size))]
        check(read(tmp_path, messages, "--lossless"), expected(model, messages, [image]))


def test_both_forms_of_gguf(read, tmp_path):
    model, messages = make(folder := tmp_path / "folder"), showing(RESIZED)
    later, earlier = (deepseek.write_text(model, tmp_path / f"{i}.gguf", i) for i in (False, True))
    mmproj = deepseek.write_mmproj(model, tmp_path / "tower.gguf")
    flags = ["--lossless", "--chat-template", folder / "chat_template.jinja", "--mmproj"]
    want = expected(model, messages, RESIZED)
    check(read(later, messages, *flags, mmproj, "--image-max-tokens", 50), want)
    check(read(earlier, messages, *flags, deepseek.write_companion(model, tmp_path / "vision.gguf")), want)
    assert "biases for images" in read(earlier, messages, *flags, mmproj, status=1)["message"]
