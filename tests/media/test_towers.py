"""From image files to logits, against transformers and its own processors."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from support import sighted, tiny
from support.pictures import noise, picture, saved, says

IMAGES = [noise(77, 50), noise(9, 31, 1), noise(150, 260, 2)]
MESSAGES = [
    says("user", "Compare ", IMAGES[0], "\nwith ", IMAGES[1]),
    {"role": "assistant", "content": "One moment."},
    says("tool", IMAGES[2], "\n\n<|image_pad is text"),
]
SOURCE = os.environ.get("LLAMA_CPP_SOURCE")


def check(read, model, *flags, limit=1e-4, path=None, positions=None):
    inputs = model.inputs(MESSAGES, images=IMAGES)
    tokens, got = read(path or model.folder, MESSAGES, *flags)
    assert tokens == inputs["input_ids"][0].tolist()
    assert tiny.row_errors(got, model.logits(inputs, positions and positions(inputs))).max() < limit


@pytest.mark.parametrize("name", ["qwen", "minicpm"])
def test_logits(read, request, device, name):
    model = request.getfixturevalue(name)
    check(read, model, "--lossless", "--prefill-chunk", "37")
    # Keys and values are in half precision. On CUDA so are a prompt's operands, as for any family.
    check(read, model, "--device", device, "--threads", "2", limit=1e-2 if device == "cpu" else 2e-2)


@pytest.mark.parametrize(
    ("kind", "settings"), [(sighted.qwen, dict(sparse=True)), (sighted.minicpm, dict(mode="4x", side=16))]
)
def test_variants(read, tmp_path, kind, settings):
    check(read, sighted.Sighted(tmp_path / "m", kind, **settings), "--lossless")


def canvas_positions(model, inputs):
    """MiniCPM-V 4.7's, which transformers 5.17 lacks: worked out from the markers in the tokens alone."""
    names = model.processor.tokenizer.convert_ids_to_tokens(inputs["input_ids"][0])
    grids = [(h // 4, w // 4) for h, w in inputs["target_sizes"].tolist()]
    inside = {"<|image_pad|>", "</image>", "<slice>", "</slice>", "Ċ"}
    positions, p = [], 0
    while (start := len(positions)) < len(names):
        if names[start] != "<image>":
            positions.append((p, p, p))
            p += 1
            continue
        end = next(i for i in range(start + 1, len(names)) if names[i] not in inside)
        lines = [n for line in "".join(names[start:end]).split("Ċ") if (n := line.count("<slice>"))]
        (thumb_h, thumb_w), (h, w) = grids[0], grids[bool(lines)]
        del grids[: 1 + sum(lines)]
        height, width = (h * len(lines), w * lines[0]) if lines else (h, w)
        down, across = (
            torch.linspace(0, n - 1, k).round().int().tolist()
            for n, k in ((height, thumb_h), (width, thumb_w))
        )
        cells = [(-1, -1), *((y, x) for y in down for x in across), (height, width)]
        for row, count in enumerate(lines):
            cells += [(row * h - 1, width)] * (row > 0)
            for column in range(count):
                own = [(row * h + y, column * w + x) for y in range(h) for x in range(w)]
                cells += [own[0], *own, own[-1]]
        cells += [(0, 0)] * (end - start - len(cells))
        positions += [(p, max(p + y, 0), max(p + x, 0)) for y, x in cells]
        p += max(height, width) + 1
    return positions


def test_canvas_positions(read, tmp_path):
    model = sighted.Sighted(tmp_path / "m", sighted.minicpm).call_it("minicpmv4_7")
    check(read, model, "--lossless", positions=lambda inputs: canvas_positions(model, inputs))


def test_generation_goes_on_from_the_images_positions(weir, qwen, tmp_path):
    IMAGES[0].save(path := tmp_path / "a.png")
    inputs = qwen.inputs([says("user", IMAGES[0], "What?")], images=IMAGES[:1])
    want = qwen.model.generate(**inputs, max_new_tokens=24, do_sample=False, suppress_tokens=range(264, 331))
    flags = ["--temperature", "0", "--max-tokens", "24", "--lossless", "--json"]
    got = json.loads(weir("run", qwen.folder, "--image", path, "--prompt", "What?", *flags).stdout)
    reply = want[0, inputs["input_ids"].shape[1] :]
    assert len(reply) == 24 and got["text"] == qwen.processor.tokenizer.decode(
        reply, skip_special_tokens=True
    )


def test_every_form_of_a_picture_reaches_the_model_alike(read, qwen):
    upright = picture(64, 40)
    turns = [None, Image.FLIP_LEFT_RIGHT, Image.ROTATE_180, Image.FLIP_TOP_BOTTOM]
    turns += [Image.TRANSPOSE, Image.ROTATE_90, Image.TRANSVERSE, Image.ROTATE_270]
    exact = [saved(upright, "WEBP", lossless=True), saved(upright.convert("RGBA"))]
    for orientation, turn in enumerate(turns, 1):
        exif = Image.Exif()
        exif[0x112] = orientation
        exact.append(saved(upright if turn is None else upright.transpose(turn), exif=exif))
    want = read(qwen.folder, [says("user", *[upright] * len(exact))])[1]
    assert np.array_equal(read(qwen.folder, [says("user", *exact)])[1], want)


def test_the_library(build, qwen, tmp_path):
    (tmp_path / "png").write_bytes(saved(IMAGES[0]))
    (tmp_path / "rgb").write_bytes(IMAGES[0].tobytes())
    arguments = [qwen.folder, tmp_path / "png", tmp_path / "rgb", *map(str, IMAGES[0].size)]
    hidden = subprocess.run(
        [build / "tests/seeing_tool", *arguments], check=True, stdout=subprocess.PIPE
    ).stdout
    with torch.no_grad():
        want = qwen.model.model(
            **qwen.inputs([says("user", "See ", IMAGES[0], " there.")], images=IMAGES[:1])
        )
    assert tiny.row_errors(np.frombuffer(hidden, "<f4"), want.last_hidden_state[0, -1].numpy()) < 1e-2


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
@pytest.mark.parametrize("name", ["qwen", "minicpm"])
def test_their_mmproj_equals_the_folder(weir, read, request, tmp_path, name):
    folder = shutil.copytree(request.getfixturevalue(name).folder, tmp_path / "folder")
    sighted.convert_towers(SOURCE, folder, tmp_path / "mmproj-F32.gguf")
    weir("convert", folder, "--quant", "F32", "--out", tmp_path / "m-F32.gguf")
    # GGUF does not state the range of sizes, so the folder is left with the same defaults.
    settings = json.loads((folder / "processor_config.json").read_text())
    settings["image_processor"].pop("size", None)
    (folder / "processor_config.json").write_text(json.dumps(settings))
    flags = ["--lossless", "--image-max-tokens", "160"]
    tokens, want = read(folder, MESSAGES, *flags)
    got = read(tmp_path / "m-F32.gguf", MESSAGES, *flags)
    assert got[0] == tokens and tiny.row_errors(got[1], want).max() < 1e-5
