import shutil

import pytest
from support import scripted


@pytest.fixture(scope="session")
def random_model(tiny_model, tmp_path_factory):
    """Random weights over a vocabulary of bytes and tags."""
    folder = shutil.copytree(tiny_model("llama")[0], tmp_path_factory.mktemp("random") / "model")
    scripted.byte_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(scripted.XML_TEMPLATE)
    return folder
