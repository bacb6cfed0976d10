import functools
import json

import pytest
import transformers
from support import tiny

# Deep enough to stream, and with enough experts to page.
DEEP = {
    "dense": ("llama", tiny.BLOCKED | dict(num_hidden_layers=9, intermediate_size=768, mlp_bias=True)),
    "mixture": (
        "qwen3_5_moe_text",
        tiny.BLOCKED_HYBRID
        | dict(num_hidden_layers=8, num_experts=24, num_experts_per_tok=3)
        | dict(moe_intermediate_size=40, shared_expert_intermediate_size=512),
    ),
}


@pytest.fixture(scope="session")
def deep_model(tmp_path_factory):
    """By name, a random checkpoint's folder and transformers' logits for it."""

    @functools.cache
    def get(name):
        model_type, settings = DEEP[name]
        config = transformers.AutoConfig.for_model(model_type, **(tiny.COMMON | settings))
        model = tiny.randomise(transformers.AutoModelForCausalLM.from_config(config, **tiny.PLAIN))
        model.save_pretrained(folder := tmp_path_factory.mktemp(name))
        return folder, tiny.logits(model)

    return get


@pytest.fixture(scope="session")
def plan(weir):
    """The plan's JSON, with its routes by name."""

    def run(model, *args, **how):
        answer = json.loads(weir("plan", model, "--json", *args, **how).stdout)
        return answer | {"routes": {route["route"]: route for route in answer.get("routes", [])}}

    return run
