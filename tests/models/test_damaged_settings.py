"""Whatever a setting is changed to, a family either runs or refuses with a message."""

import json
import os
import random
import shutil

import pytest
from support import tiny

ROUNDS = int(os.environ.get("WEIR_DAMAGE_ROUNDS", 6))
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
IGNORED = ("_token_id", "dropout", "initializer", "use_cache", "version", "dtype", "architectures", "router_")


def places(value):
    """Each container and key in a config."""
    for key in value if isinstance(value, dict) else range(len(value)):
        if not any(part in str(key) for part in (*IGNORED, "vision")):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])


@pytest.mark.parametrize("name", [*tiny.CPU_ONLY, "qwen3next-moe", "qwen3vlmoe"])
def test_damaged_settings(weir, tiny_model, tmp_path, name):
    folder, draw = shutil.copytree(tiny_model(name)[0], tmp_path / "model"), random.Random(name)
    text = (folder / "config.json").read_text()
    for _ in range(ROUNDS):
        config = json.loads(text)
        changes = [
            (*place, draw.choice(VALUES)) for place in draw.sample(list(places(config)), draw.randint(1, 2))
        ]
        for container, key, value in changes:
            container[key] = value
        (folder / "config.json").write_text(json.dumps(config))
        call = draw.choice([("logits", "--tokens", "1,2,3"), ("convert", "--quant", "F32")])
        done = weir(call[0], folder, *call[1:], "--out", tmp_path / "out", "--json", status=(0, 1))
        if done.returncode:
            error = json.loads(done.stdout)["error"]
            assert error["code"] in ("BAD_MODEL", "UNSUPPORTED", "CONTEXT_EXCEEDED"), (
                [change[1:] for change in changes],
                error,
            )
