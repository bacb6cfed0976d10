"""MiniCPM-V 4.7's slices, placeholders and positions at its published sizes, on seeded layouts.

WEIR_MINICPM_RUNTIME names the JavaScript file of the model's WebBrain release, which defines them.
"""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support import sighted

RUNTIME = os.environ.get("WEIR_MINICPM_RUNTIME")
TEXTS = ["", "", "\n", "\n\n", " ", "a", "\nand then\n", "What is in it?"]
MARKS = dict(imageTokenId="<|image_pad|>", imageStartId="<image>", imageEndId="</image>", newlineId="\n")
MARKS |= dict(sliceStartId="<slice>", sliceEndId="</slice>")


def draw_size(draw):
    """Tiny, thin, on the edge of a slice, or like a photograph."""
    return draw.choice(
        [
            (draw.randint(1, 30), draw.randint(1, 30)),
            draw.sample([draw.randint(1, 12), draw.randint(200, 3000)], 2),
            [448 * draw.randint(1, 3) + draw.randint(-1, 1) for _ in range(2)],
            [int(2 ** draw.uniform(5, 11.5)) for _ in range(2)],
        ]
    )


@pytest.mark.skipif(not RUNTIME, reason="WEIR_MINICPM_RUNTIME is not set")
def test_layouts_equal_the_runtimes(build, tmp_path):
    model = sighted.Sighted(tmp_path / "m", sighted.minicpm, patch=14, side=448).call_it("minicpmv4_7")
    tokenizer, draw, layouts, lines = model.processor.tokenizer, random.Random(8), [], []
    for _ in range(500):
        sizes, parts = [draw_size(draw) for _ in range(draw.choice([1, 1, 2, 3]))], [draw.choice(TEXTS)]
        for width, height in sizes:
            Image.new("1", (width, height)).save(path := tmp_path / f"{width}x{height}.png")
            parts += [str(path), draw.choice(TEXTS)]
        content = [
            {"type": "image"} if i % 2 else {"type": "text", "text": part} for i, part in enumerate(parts)
        ]
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": content}],
            chat_template=model.processor.chat_template,
            add_generation_prompt=True,
            tokenize=False,
        )
        layouts.append(dict(prompt=prompt, sizes=sizes))
        lines.append(json.dumps(parts))

    pieces = [*tokenizer.get_added_vocab(), *map(chr, range(128))]
    vocabulary = {piece: tokenizer.encode(piece, add_special_tokens=False)[0] for piece in pieces}
    asked = dict(
        ids={name: vocabulary[mark] for name, mark in MARKS.items()}, vocabulary=vocabulary, layouts=layouts
    )

    def answers(*command, given):
        return subprocess.run(
            command, input=given, stdout=subprocess.PIPE, text=True, check=True
        ).stdout.splitlines()

    want = answers("node", Path(__file__).with_name("runtime_layouts.mjs"), RUNTIME, given=json.dumps(asked))
    got = answers(build / "tests/scene_tool", model.folder, given="\n".join(lines))
    assert len(want) == len(got) == 500
    assert [layout for layout, ours, theirs in zip(layouts, got, want, strict=True) if ours != theirs] == []
