"""--chat-template takes a repository's template, and none of its weights."""

import json

import pytest
from support import scripted

TEMPLATE = "{{ messages[0].content * 3 }}"
HOLDERS = {
    "chat_template.jinja": TEMPLATE,
    "tokenizer_config.json": json.dumps({"chat_template": [{"name": "default", "template": TEMPLATE}]}),
}


@pytest.mark.parametrize("file", HOLDERS)
def test_template_from_a_repository(weir, client, hub, cache, tmp_path, file):
    hub.push("acme/templates", {file: HOLDERS[file].encode(), "model.safetensors": b"weights"})
    hub.push("acme/bare", {"tokenizer_config.json": b"{}"})
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "no_proxy": "127.0.0.1"}
    call = ["run", scripted.save(tmp_path / "model", [b"a", "<|end|>"]), "--prompt", "xy", "--json"]
    for offline in "01":
        done = weir(*call, "--chat-template", "acme/templates", env=env | {"HF_HUB_OFFLINE": offline})
        assert json.loads(done.stdout)["prompt_tokens"] == 6
    assert not hub.seen("safetensors")
    assert "no chat template" in weir(*call, "--chat-template", "acme/bare", env=env, status=1).stdout
