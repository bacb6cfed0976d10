import json

import pytest
from support import scripted


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """A tokenizer of bytes, so that a prompt's tokens spell its text."""
    folder = scripted.save(tmp_path_factory.mktemp("text"), [b"a"])
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"bos_token": "<|start|>", "eos_token": "<|end|>"})
    )
    return folder
