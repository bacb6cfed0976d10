"""Whatever a setting is changed to, a family either runs or refuses with a message."""

import json
import os
import random
import shutil

import gguf
import pytest
from support import tiny

ROUNDS = int(os.environ.get("WEIR_DAMAGE_ROUNDS", 4))
VALUES = [
    None,
    0,
    1,
    2,
    3,
    -1,
    0.5,
    65536,
    2**24,
    2**32,
    1e300,
    True,
    False,
    "",
    "x",
    [],
    [0],
    [1] * 9,
    {},
    {"a": 1},
]
NAMES = [*tiny.UNUSUAL, "qwen3next-moe", "qwen3vlmoe"]
IGNORED = ("_token_id", "dropout", "initializer", "use_cache", "version", "dtype", "architectures", "router_")


def places(value):
    """Each container and key in a config."""
    for key in value if isinstance(value, dict) else range(len(value)):
        if not any(part in str(key) for part in (*IGNORED, "vision")):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])


def check_runs_or_refuses(weir, model, out, draw, changes):
    call = draw.choice([("logits", "--tokens", "1,2,3"), ("convert", "--quant", "F32")])
    done = weir(call[0], model, *call[1:], "--out", out, "--json", status=(0, 1))
    if done.returncode:
        error = json.loads(done.stdout)["error"]
        assert error["code"] in ("BAD_MODEL", "UNSUPPORTED", "CONTEXT_EXCEEDED"), (changes, error)


@pytest.mark.parametrize("name", NAMES)
def test_folder(weir, tiny_model, tmp_path, name):
    folder, draw = shutil.copytree(tiny_model(name)[0], tmp_path / "model"), random.Random(name)
    text = (folder / "config.json").read_text()
    for _ in range(ROUNDS):
        config, changes = json.loads(text), {}
        for container, key in draw.sample(list(places(config)), draw.randint(1, 2)):
            container[key] = changes[key] = draw.choice(VALUES)
        (folder / "config.json").write_text(json.dumps(config))
        check_runs_or_refuses(weir, folder, tmp_path / "out", draw, changes)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in tiny.NOT_CONVERTED])
def test_gguf(weir, tiny_gguf, tmp_path, name):
    path, draw = shutil.copy(tiny_gguf(name), tmp_path / "model.gguf"), random.Random(name)
    fields = gguf.GGUFReader(path, "r+").fields
    own = [f for key, f in fields.items() if key.startswith(fields["general.architecture"].contents() + ".")]
    numbers = [(f.name, f.parts[i]) for f in own for i in f.data if f.parts[i].itemsize == 4]
    for _ in range(ROUNDS):
        key, number = draw.choice(numbers)
        before, number[0] = number[0], draw.choice([0, 1, 2, 3, 5, 65536, 2**24, 2**31 - 1])
        check_runs_or_refuses(weir, path, tmp_path / "out", draw, {key: number[0]})
        number[0] = before
