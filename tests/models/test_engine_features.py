"""Every family gets paging, the prefix cache, drafting and batches, none of which may change a bit."""

import re
import subprocess
from pathlib import Path

import pytest
from support import scripted, tiny

# A case for each family in the registry.
CASES = {
    "bailingmoe2": ["bailingmoe2"],
    "bailingmoe3": ["bailingmoe3-moe"],
    "cohere2moe": ["cohere2moe"],
    "deepseek2": ["glm-moe"],
    "deepseek4": ["deepseek4-moe"],
    "deepseek41": ["deepseek41-moe"],
    "ernie": ["ernie"],
    "ernie_moe": ["ernie-moe"],
    "flint": ["flint-moe"],
    "gemma4": ["gemma4-small", "gemma4-moe"],
    "glm5_next": ["glm5next-moe"],
    "glm_dsa": ["glm-dsa-moe"],
    "gpt_oss": ["gpt-oss-moe"],
    "granite": ["granite"],
    "granite_hybrid": ["granite-h-moe"],
    "hunyuan_dense": ["hunyuan-dense"],
    "lfm2": ["lfm2"],
    "lfm2moe": ["lfm2moe"],
    "llama": ["llama"],
    "mellum": ["mellum-moe"],
    "mistral3": ["mistral3"],
    "muse_glimmer": ["muse-glimmer"],
    "nemotron_h": ["nemotron-h"],
    "nemotron_h_moe": ["nemotron-h-moe-latent"],
    "olmoe": ["olmoe"],
    "qwen2": ["qwen2"],
    "qwen3": ["qwen3"],
    "qwen35": ["qwen35"],
    "qwen35moe": ["qwen35moe"],
    "qwen3moe": ["qwen3moe"],
    "qwen3next": ["qwen3next-moe"],
    "qwen3vl": ["qwen3vl"],
    "qwen3vlmoe": ["qwen3vlmoe"],
    "qwen4exp": ["qwen4exp-moe"],
}


# These write no token at a time, or are other spellings.
ELSEWHERE = {"bert", "diffusion_gemma", "diffusion_gemma_respelled", "qwen3_masked", "glm5next"}


def test_no_family_is_left_out():
    registry = (Path(__file__).parents[2] / "src/models/families.h").read_text()
    assert set(re.findall(r"X\((\w+)\)", registry)) - ELSEWHERE == CASES.keys()


def deepened(settings):
    """Changes that give a model enough layers for some to stay on disk."""
    wanted = 12 if "layers_block_type" in settings else 8  # Nemotron's layers are half as large.
    times = -(-wanted // settings["num_hidden_layers"])
    lists = {key: value * times for key, value in settings.items() if isinstance(value, list)}
    return lists | dict(num_hidden_layers=settings["num_hidden_layers"] * times)


@pytest.mark.parametrize("name", [name for names in CASES.values() for name in names])
def test_paging_cache_drafts_and_batch(build, device, tmp_path, name):
    tiny.save(tiny.make(name, **deepened(tiny.MODELS[name][1])), tmp_path)
    if not (tmp_path / "tokenizer.json").exists():
        scripted.byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    done = subprocess.run(
        [build / "tests/sessions_tool", tmp_path, "--paged", device], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
