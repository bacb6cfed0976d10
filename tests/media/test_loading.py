"""Finding a tower, making room for it, and doing without."""

import json
import shutil

import gguf
import numpy as np
import pytest
from hub.conftest import hub  # noqa: F401
from safetensors.numpy import load_file, save_file
from support import scripted
from support.pictures import noise, says

MESSAGES = [says("user", noise(30, 30), "What?")]
RENAMED = {
    "model.visual.": "v.",
    "blocks.": "blk.",
    "attn.qkv": "attn_qkv",
    "attn.proj": "attn_out",
    "norm1": "ln1",
    "norm2": "ln2",
    "mlp.linear_fc1": "ffn_up",
    "mlp.linear_fc2": "ffn_down",
    "merger.norm": "post_ln",
    "v.merger.linear_fc1": "mm.0",
    "v.merger.linear_fc2": "mm.2",
    "pos_embed": "position_embd",
    "patch_embed.proj": "patch_embd",
}


def write_mmproj(qwen, path, projector="qwen3vl_merger", **changes):
    """As llama.cpp's converter would, whose own file another test reads."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("clip.projector_type", projector)
    sizes = dict(projection_dim=42, patch_size=4, embedding_length=36, feed_forward_length=50, block_count=2)
    for key, size in (sizes | {"attention.head_count": 3} | changes).items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_vision_image_mean(qwen.processor.image_processor.image_mean)
    writer.add_vision_image_std(qwen.processor.image_processor.image_std)
    for name, weight in qwen.model.state_dict().items():
        for theirs, ours in RENAMED.items():
            name = name.replace(theirs, ours)
        if name == "v.patch_embd.weight":
            writer.add_tensor(name, weight[:, :, 0].contiguous().numpy())
            writer.add_tensor(name + ".1", weight[:, :, 1].contiguous().numpy())
        elif name.startswith(("v.", "mm.")):
            writer.add_tensor(name, weight.numpy())
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def text_gguf(weir, qwen, tmp_path):
    weir("convert", qwen.folder, "--quant", "F32", "--out", path := tmp_path / "Tiny-3B-F32.gguf")
    return path


def test_an_mmproj_is_found_by_its_name(read, qwen, text_gguf, tmp_path):
    flags = ["--image-max-tokens", "16", "--lossless"]
    want = read(qwen.folder, MESSAGES, *flags)[1]
    stranger = write_mmproj(qwen, tmp_path / "mmproj-Other-3B-F16.gguf")
    assert "no mmproj file" in read(text_gguf, MESSAGES, status=1)["message"]
    np.testing.assert_allclose(read(text_gguf, MESSAGES, *flags, "--mmproj", stranger)[1], want, atol=1e-4)
    write_mmproj(qwen, tmp_path / "mmproj-F16.gguf", projection_dim=64)
    assert "width 64" in read(text_gguf, MESSAGES, status=1)["message"]
    stranger.rename(tmp_path / "tiny-3b.mmproj-Q8_0.gguf")
    np.testing.assert_allclose(read(text_gguf, MESSAGES, *flags)[1], want, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (dict(projector="gemma3"), '"gemma3"'),
        (dict(block_count=1), "v.blk.1."),
        (dict(block_count=1 << 20), "v.blk.2."),
        (dict(patch_size=5), "v.patch_embd.weight"),
        (dict(patch_size=1 << 20), "patches of"),
        ({"attention.head_count": 37}, "37 heads"),
        (dict(spatial_merge_size=3), "3 x 3"),
    ],
)
def test_a_wrong_tower_costs_only_images(weir, read, qwen, text_gguf, tmp_path, changes, words):
    write_mmproj(qwen, tmp_path / "mmproj.gguf", **changes)
    assert words in read(text_gguf, MESSAGES, status=1)["message"]
    assert words in weir("run", text_gguf, "--prompt", "Hi", "--max-tokens", "1").stderr


def test_an_mmproj_is_downloaded_with_its_model(weir, read, qwen, text_gguf, tmp_path, hub):  # noqa: F811
    tower = write_mmproj(qwen, tmp_path / "tower").read_bytes()
    files = {
        "F32/m-F32.gguf": text_gguf.read_bytes(),
        "mmproj-F16.gguf": tower,
        "mmproj-F32.gguf": tower + b"\0",
    }
    hub.push("a/b", files)
    flags = ["--image-max-tokens", "16"]
    for store in ("pulled", "run"):
        env = dict(HF_ENDPOINT=hub.url, HF_HUB_CACHE=str(tmp_path / store), HF_HUB_OFFLINE="0")
        if store == "pulled":
            weir("pull", "a/b", env=env)
            env["HF_HUB_OFFLINE"] = "1"
        assert len(read("a/b", MESSAGES, *flags, env=env)[0]) > 16
        assert [path.name for path in (tmp_path / store).rglob("mmproj*")] == ["mmproj-F16.gguf"]
    read("a/b", MESSAGES, *flags, "--mmproj", "mmproj-F32.gguf", env=env)
    assert list((tmp_path / store).rglob("mmproj-F32.gguf"))
    weir("rm", "a/b:F32", env=env)
    assert not list((tmp_path / store).rglob("*.gguf"))


def test_a_model_that_cannot_see_refuses(weir, read, qwen, tmp_path):
    blind = scripted.say(tmp_path / "blind", "Hello.")
    assert read(blind, MESSAGES, status=1)["code"] == "UNSUPPORTED"
    folder = shutil.copytree(qwen.folder, tmp_path / "m")
    (template := tmp_path / "t.jinja").write_text(scripted.TEMPLATE)
    error = read(folder, MESSAGES, "--chat-template", template, status=1)
    assert "leaves out messages[0].content[0]" in error["message"]
    weights = load_file(folder / "model.safetensors")
    save_file({name: w for name, w in weights.items() if "visual" not in name}, folder / "model.safetensors")
    assert "no vision tower" in read(folder, MESSAGES, status=1)["message"]
    assert "images" not in weir("run", folder, "--prompt", "Hi", "--max-tokens", "1").stderr


def test_the_plan_counts_the_tower(weir, serve, qwen):
    def plan(*flags, status=0):
        return json.loads(
            weir("plan", qwen.folder, "--device", "cpu", "--json", *flags, status=status).stdout
        )

    roomy = plan("--media-live-mib", 100, "--host-context-mib", 0)
    vision = roomy["tiers"]["ram"]["vision"]
    assert vision > 100 << 20
    flags = ["--media-live-mib", 100, "--ram", roomy["ram_bytes"] - vision // 2]
    assert plan(*flags, "--vision", status=1)["error"]["code"] == "BUDGET_TOO_SMALL"
    with serve(qwen.folder, *flags) as server:
        message = server.refusal("/v1/chat/completions", {"messages": MESSAGES})
        assert (
            message.startswith("messages[0].content[0]: this model cannot take images")
            and "--vision" in message
        )
