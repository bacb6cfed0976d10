"""The embedding routes, through the makers' own clients."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import openai
import pytest
from support import tiny
from support.encoders import TEXTS, Encoder

LONG = " ".join(TEXTS)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return Encoder(tmp_path_factory.mktemp("models") / "encoder")


@pytest.fixture(scope="module")
def server(serve, encoder, agent_model):
    with serve(agent_model, encoder.folder, "--embeddings", "--lossless") as running:
        yield running


def assert_close(got, want):
    assert tiny.row_errors(np.array(got), want).max() < 1e-4


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}])  # the client's own choice is base64
def test_openai(server, encoder, form):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        many = client.embeddings.create(model="encoder", input=TEXTS, **form)
        one = client.embeddings.create(model="encoder", input=TEXTS[1], dimensions=7, **form)
    assert_close([item.embedding for item in many.data], encoder.vectors(TEXTS))
    assert [item.index for item in many.data] == list(range(len(TEXTS)))
    assert many.usage.prompt_tokens == sum(map(len, encoder.tokenizer.encode_batch(TEXTS)))
    assert_close([item.embedding for item in one.data], encoder.vectors(TEXTS[1:2], 7))


def test_ollama(server, encoder):
    client = ollama.Client(server.url)
    assert client.show("encoder").capabilities == ["embedding"]
    assert_close(client.embed("encoder", [TEXTS[1], LONG]).embeddings, encoder.vectors([TEXTS[1], LONG]))
    assert_close([client.embeddings("encoder", TEXTS[2]).embedding], encoder.vectors(TEXTS[2:3]))
    assert client.embed("encoder", keep_alive=0).embeddings == [] and "encoder" not in server.loaded()
    assert client.embed("encoder").embeddings == [] and "encoder" in server.loaded()


def test_callers_take_turns_and_may_leave(server, encoder):
    def ask(first):
        server.send("/api/embed", {"model": "encoder", "input": TEXTS * 20}).close()
        return server.json("/api/embed", {"model": "encoder", "input": TEXTS[first::6]})["embeddings"]

    with ThreadPoolExecutor(6) as threads:
        for first, got in enumerate(threads.map(ask, range(6))):
            assert_close(got, encoder.vectors(TEXTS[first::6]))
    server.await_load(0)


@pytest.mark.parametrize(
    "path, body, cause",
    [
        ("/v1/embeddings", {}, "input is required"),
        ("/v1/embeddings", {"input": []}, "input is required"),
        ("/v1/embeddings", {"input": ["a", None]}, "input[1]"),
        ("/v1/embeddings", {"input": [[1, 2]]}, "token ids"),
        ("/v1/embeddings", {"input": ["a"] * 16385}, "16384"),
        ("/v1/embeddings", {"input": ["a", LONG]}, "text 2 of 2"),
        ("/v1/embeddings", {"input": "a", "dimensions": 43}, "dimensions"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ("/v1/embeddings", {"input": "a", "model": "agent"}, "embedding model"),
        ("/api/embed", {"input": LONG, "truncate": False}, "text 1 of 1"),
        ("/api/embeddings", {"prompt": ["a"]}, "prompt"),
        ("/v1/completions", {"prompt": "a"}, "embedding model"),
        ("/api/chat", {"messages": [{"role": "user", "content": "a"}], "stream": False}, "embedding model"),
    ],
)
def test_refusal(server, path, body, cause):
    assert cause in server.refusal(path, {"model": "encoder"} | body)


def test_the_flag_needs_an_encoder(serve, weir, agent_model):
    done = weir("serve", agent_model, "--embeddings", "--port", 0, "--json", status=1)
    assert "--embeddings" in json.loads(done.stdout)["error"]["message"]
