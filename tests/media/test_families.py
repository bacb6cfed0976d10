"""The towers of the other families, from file to logits, against transformers and its processors."""

import json
import os
import shutil

import numpy as np
import pytest
from models.test_gguf import rewrite
from safetensors.torch import load_file, save_file
from support import omni, sighted, tiny
from support.pictures import data_url, filmed, noise, says
from support.sounds import heard, warble
from transformers.video_utils import VideoMetadata

KINDS = {
    "qwen3vl": (sighted.qwen, dict(deepstack=True)),
    "qwen3vlmoe": (sighted.qwen, dict(deepstack=True, sparse=True)),
    "qwen4exp-moe": (sighted.qwen, dict(flash=True)),
    "gemma4-small": (sighted.gemma, {}),
    "gemma4": (sighted.gemma, dict(small=False)),
    "gemma4-unified": (sighted.gemma_unified, {}),
    "glm5next-moe": (sighted.glm, {}),
    "mistral3": (sighted.mistral, {}),
    "muse-glimmer": (sighted.muse, {}),
}
RESIZED = [noise(77, 50), noise(9, 31, 1), noise(150, 260, 2)]
# These processors resize with torchvision, which rounds otherwise than Pillow, so these need no resizing.
AS_THEY_ARE = {
    "gemma4-unified": [noise(60, 42), noise(30, 84, 1), noise(42, 60, 2)],
    "muse-glimmer": [noise(104, 72), noise(8, 24, 1), noise(40, 136, 2)],
}
# A card's halves change many of these tiny indexers' picks, so there they get a budget that drops no token.
FICKLE = {"qwen4exp-moe": dict(indexer_budget=512), "glm5next-moe": dict(index_topk=512)}
SOUNDS = [warble(1.3), warble(0.2371, 1)]
SOURCE = os.environ.get("LLAMA_CPP_SOURCE")


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    made = {}

    def model(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            made[name] = (
                omni.Omni(folder)
                if name == "omni"
                else sighted.Sighted(folder, KINDS[name][0], **KINDS[name][1])
            )
        return made[name]

    return model


def showing(images):
    return [
        says("user", "Compare ", images[0], "\nwith ", images[1]),
        {"role": "assistant", "content": "One moment."},
        says("tool", images[2], " is another"),
    ]


def check(read, folder, messages, device, tokens, logits):
    fast = ["--device", device, "--threads", "2"]
    for flags, limit in (
        (["--lossless", "--prefill-chunk", "80"], 1e-4),
        (fast, 1e-2 if device == "cpu" else 2e-2),
    ):
        got = read(folder, messages, *flags)
        assert got[0] == tokens
        # As for their text, rounding may change what an indexer or a router picks, in one row of ten.
        share = 0.9 if flags is fast and folder.name.startswith(("glm", "diffusion")) else 1
        assert np.quantile(tiny.row_errors(got[1], logits), share) < limit


def check_with_processor(read, model, messages, device, **media):
    inputs = model.inputs(messages, **media)
    check(read, model.folder, messages, device, inputs["input_ids"][0].tolist(), model.logits(inputs))


@pytest.mark.parametrize("name", KINDS)
def test_images(read, make, device, tmp_path, name):
    images, model = AS_THEY_ARE.get(name, RESIZED), make(name)
    if device == "cuda" and name in FICKLE:
        model = sighted.Sighted(tmp_path / name, KINDS[name][0], **KINDS[name][1], **FICKLE[name])
    check_with_processor(read, model, showing(images), device, images=[images])


def test_images_before_a_canvas(read, device, tmp_path):
    model = sighted.Sighted(tmp_path / "diffusion", sighted.diffusion_gemma)
    check_with_processor(read, model, showing(RESIZED), device, images=[RESIZED])


@pytest.mark.parametrize("name", ["gemma4-small", "gemma4-unified"])
def test_sounds_beside_an_image(read, make, device, name):
    image = AS_THEY_ARE.get(name, RESIZED)[0]
    messages = [says("user", "Hear ", heard(SOUNDS[0]), image, " and ", heard(SOUNDS[1]))]
    check_with_processor(read, make(name), messages, device, images=[[image]], audio=SOUNDS)


OMNI_MEDIA = [noise(56, 32), SOUNDS[0], noise(16, 24, 1), SOUNDS[1]]
OMNI_MESSAGES = [says("user", OMNI_MEDIA[0], heard(SOUNDS[0]), " and ", OMNI_MEDIA[2], heard(SOUNDS[1]), "?")]


def test_omni(read, make, device):
    pytest.importorskip("librosa")
    model = make("omni")
    check(read, model.folder, OMNI_MESSAGES, device, *model.read(OMNI_MESSAGES, OMNI_MEDIA))


def test_a_long_sound_is_heard_in_pieces(read, make):
    model, sound = make("gemma4-small"), warble(31)
    whole = read(model.folder, [says("user", heard(sound))], "--device", "cpu")
    pieces = read(
        model.folder, [says("user", heard(sound[:480000]), heard(sound[480000:]))], "--device", "cpu"
    )
    assert len(whole[0]) > 775 and whole[0] == pieces[0] and (whole[1] == pieces[1]).all()


@pytest.mark.parametrize("name", ["gemma4", "mistral3"])
def test_a_model_that_cannot_hear_refuses_a_sound(read, make, name):
    error = read(make(name).folder, [says("user", heard(SOUNDS[1]))], status=1)
    assert error["code"] == "UNSUPPORTED" and "audio" in error["message"]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize("name", ["gemma4-small", "gemma4-unified"])
def test_video(read, make, tmp_path, name):
    model, frames = make(name), [noise(60, 42, seed) for seed in range(11)]
    video = {"type": "video_url", "video_url": {"url": data_url(filmed(tmp_path / "a.mov", frames, 3))}}
    facts = VideoMetadata(total_num_frames=11, fps=3, duration=11 / 3)
    inputs = model.inputs(
        [says("user", "See ", {"type": "video"})], videos=[np.stack(frames)], video_metadata=[facts]
    )
    check(
        read,
        model.folder,
        [says("user", "See ", video)],
        "cpu",
        inputs["input_ids"][0].tolist(),
        model.logits(inputs),
    )


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
@pytest.mark.parametrize(
    "name", ["qwen3vl", "gemma4-small", "gemma4", "gemma4-unified", "mistral3", "muse-glimmer", "omni"]
)
def test_their_mmproj_equals_the_folder(read, make, tmp_path, name):
    folder = shutil.copytree(make(name).folder, tmp_path / "folder")
    sighted.convert_towers(SOURCE, folder, mmproj := tmp_path / "mmproj-F32.gguf")
    images = AS_THEY_ARE.get(name, RESIZED)
    messages = showing(images)
    if name in ("gemma4-small", "gemma4-unified", "omni"):
        messages.append(says("user", heard(SOUNDS[0])))
    # GGUF does not state the range of sizes, so the folder is left with the same defaults.
    for path in folder.glob("*processor_config.json"):
        settings = json.loads(path.read_text())
        for key in ["min_num_patches", "max_num_patches"] + ["size"] * (name == "qwen3vl"):
            settings.get("image_processor", settings).pop(key, None)
        path.write_text(json.dumps(settings))
    flags = ["--lossless", "--image-max-tokens", "70"]
    tokens, want = read(folder, messages, *flags)
    got = read(folder, messages, "--mmproj", mmproj, *flags)
    assert got[0] == tokens and tiny.row_errors(got[1], want).max() < 1e-5


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
@pytest.mark.parametrize("kind, limit", [("glm5v", "swiglu_clamp"), ("glm5next", "swiglu_limit")])
def test_glm_mmproj_equals_the_folder(read, make, tmp_path, kind, limit):
    """Their converter for it is GLM-4V's, with another name and a limit."""
    folder = shutil.copytree(make("glm5next-moe").folder, tmp_path / "folder")
    tiny.edit_config(folder, dict(architectures=["Glm4vForConditionalGeneration"]))
    sighted.convert_towers(SOURCE, folder, older := tmp_path / "older.gguf")
    settings = {"clip.projector_type": kind, f"clip.vision.{limit}": 1.5}
    messages, flags = (
        showing([noise(77, 50), noise(60, 31, 1), RESIZED[2]]),
        ["--lossless", "--image-max-tokens", "70"],
    )
    tokens, want = read(folder, messages, *flags)
    got = read(
        folder, messages, "--mmproj", rewrite(older, tmp_path / "tower.gguf", settings=settings), *flags
    )
    assert got[0] == tokens and tiny.row_errors(got[1], want).max() < 1e-5


@pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
def test_diffusion_gemma_takes_gemmas_mmproj(read, tmp_path):
    folder = sighted.Sighted(tmp_path / "model", sighted.diffusion_gemma).folder
    gemma = shutil.copytree(folder, tmp_path / "gemma")
    tensors = load_file(folder / "model.safetensors")
    save_file(
        {
            name.replace(".encoder.vision", ".vision").replace(".encoder.embed", ".embed"): tensors[name]
            for name in tensors
            if "vision" in name
        },
        gemma / "model.safetensors",
    )
    tiny.edit_config(gemma, dict(architectures=["Gemma4ForConditionalGeneration"]))
    sighted.convert_towers(SOURCE, gemma, mmproj := tmp_path / "tower.gguf")
    flags = ["--lossless", "--image-max-tokens", "70"]
    tokens, want = read(folder, showing(RESIZED), *flags)
    got = read(folder, showing(RESIZED), "--mmproj", mmproj, *flags)
    assert got[0] == tokens and tiny.row_errors(got[1], want).max() < 1e-5


def test_glm_pads_as_its_processor_does(read, make):
    model, random = make("glm5next-moe"), np.random.default_rng(0)
    for width, height in [(1, 1), (400, 2), (3, 700), (24, 24), *random.integers(1, 130, (12, 2)).tolist()]:
        messages = [says("user", image := noise(width, height))]
        inputs = model.inputs(messages, images=[[image]])
        tokens, logits = read(model.folder, messages, "--lossless")
        assert tokens == inputs["input_ids"][0].tolist(), image.size
        assert tiny.row_errors(logits, model.logits(inputs)).max() < 1e-4, image.size
