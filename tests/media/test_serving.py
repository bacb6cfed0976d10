"""Images over HTTP, and the caches."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.pictures import data_url, noise, saved, says

CHAT = "/v1/chat/completions"
FIRST, SECOND = saved(noise(90, 70)), saved(noise(40, 64, 1), "JPEG")
FLAGS = ["--temperature", 0, "--default-max-tokens", 6, "--reproducible", "--verbose", "--max-context", 2048]


@pytest.fixture(scope="module")
def server(serve, qwen):
    with serve(qwen.folder, *FLAGS) as running:
        yield running


def bare(file):
    return base64.b64encode(file).decode()


def chat(server, *messages):
    """The reply's exact log-probabilities, and the tokens that were cached."""
    answer = server.json(CHAT, {"messages": messages, "logprobs": True})
    scores = [token["logprob"] for token in answer["choices"][0]["logprobs"]["content"]]
    return scores, answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def encodings(server):
    return server.log.count("encoded ")


def test_every_protocol_gives_the_same_prompt(server, qwen):
    """After the first, each finds all that the cache can hold of its prompt."""
    messages = [says("user", FIRST, SECOND, "Which is larger?")]
    first = server.json(CHAT, {"messages": messages})
    text, count = first["choices"][0]["message"]["content"], first["usage"]["prompt_tokens"]
    assert count == qwen.inputs(messages, images=[noise(90, 70), noise(40, 64)])["input_ids"].shape[1]
    cached, before = chat(server, *messages)[1], encodings(server)

    parts = [{"type": "input_image", "image_url": data_url(file)} for file in (FIRST, SECOND)]
    answer = server.json("/v1/responses", {"input": [says("user", *parts, "Which is larger?")]})
    assert answer["output"][0]["content"][0]["text"] == text
    assert answer["usage"]["input_tokens_details"]["cached_tokens"] == cached > count - 16

    parts = [{"type": "image", "source": {"type": "base64", "data": bare(file)}} for file in (FIRST, SECOND)]
    body = {"messages": [says("user", *parts, "Which is larger?")], "max_tokens": 6}
    answer = server.json("/v1/messages", body)
    assert (answer["content"][0]["text"], answer["usage"]["cache_read_input_tokens"]) == (text, cached)
    assert server.json("/v1/messages/count_tokens", body)["input_tokens"] == count

    body = {"images": [bare(FIRST), bare(SECOND)], "stream": False}
    assert server.json("/api/generate", body | {"prompt": "Which is larger?"})["response"] == text
    message = {"role": "user", "content": "Which is larger?", "images": body.pop("images")}
    assert server.json("/api/chat", body | {"messages": [message]})["message"]["content"] == text
    assert encodings(server) == before
    assert "vision" in server.json("/api/show", {"model": first["model"]})["capabilities"]


def test_tool_results_hold_images(server):
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look", "arguments": "{}"}}]}
    want = server.json(CHAT, {"messages": [says("user", "Go."), call, says("tool", "See:", FIRST)]})
    text = want["choices"][0]["message"]["content"]
    assert want["usage"]["prompt_tokens"] > 150

    image = {"type": "image", "source": {"type": "base64", "data": bare(FIRST)}}
    use = says("assistant", {"type": "tool_use", "id": "c", "name": "look", "input": {}})
    result = says("user", {"type": "tool_result", "tool_use_id": "c", "content": ["See:", image]})
    assert (
        server.json("/v1/messages", {"messages": [says("user", "Go."), use, result]})["content"][0]["text"]
        == text
    )

    output = ["See:", {"type": "input_image", "image_url": data_url(FIRST)}]
    items = [{"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}]
    items += [{"type": "function_call_output", "call_id": "c", "output": output}]
    answer = server.json("/v1/responses", {"input": [says("user", "Go."), *items]})
    assert answer["output"][0]["content"][0]["text"] == text


def test_the_caches_know_images_by_their_content(server, serve, qwen, tmp_path):
    image = noise(90, 70, 5)
    (other := image.copy()).putpixel((89, 69), (0, 0, 0))
    opening = says("user", image, "What is this?")
    prompts = [
        [opening],
        [opening, says("assistant", "Noise."), says("user", "Sure?")],
        [says("user", image, "And another question?")],
        [says("user", "Look here: ", image)],
        [says("user", other, "What is this?")],
    ]
    before = encodings(server)
    scores, cached = zip(*(chat(server, *prompt) for prompt in prompts), strict=True)
    assert encodings(server) == before + 2
    assert min(cached[1:3]) > 99 and max(cached[3:]) < 9 and scores[4] != scores[0]

    # A server that meets them in the other order, and one that is restarted, give the same bits.
    flags = [*FLAGS, "--prefix-cache-file", tmp_path / "cache"]
    long = [says("user", image, other, FIRST, "?")]
    with serve(qwen.folder, *flags) as cold:
        assert tuple(chat(cold, *prompt)[0] for prompt in prompts[::-1]) == scores[::-1]
        want = chat(cold, *long)[0]
    with serve(qwen.folder, *flags) as restarted:
        got = chat(restarted, *long)
        assert got[0] == want and got[1] > 300 and encodings(restarted) == 0


def test_requests_share_little_memory_for_images(serve, qwen, tmp_path):
    """The encoded images' share of 1 MiB holds one of these at a time."""
    folder = shutil.copytree(qwen.folder, tmp_path / "m")
    settings = json.loads((folder / "processor_config.json").read_text())
    settings["image_processor"]["size"]["longest_edge"] = 1 << 16
    (folder / "processor_config.json").write_text(json.dumps(settings))
    prompts = [says("user", str(n), noise(232, 232, n), FIRST) for n in range(3)]
    with serve(folder, *FLAGS, "--media-live-mib", 1, "--prefill-chunk", 100) as small:
        with ThreadPoolExecutor() as pool:
            together = list(pool.map(lambda prompt: chat(small, prompt)[0], prompts))
        assert small.log.count("as 841 tokens") == 3
        assert "needs --media-live-mib 4" in small.refusal(
            CHAT, {"messages": [says("user", noise(600, 600))]}
        )
    with serve(folder, *FLAGS) as roomy:
        assert chat(roomy, prompts[1])[0] == together[1]


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (FIRST[:-2000], "the PNG cannot be decoded (it is cut short)"),
        (saved(noise(9, 9), "BMP"), "it is BMP"),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,@@"}}, "not valid base64"),
        ({"type": "image_url", "image_url": {"url": "file:///a.png"}}, "fetches no images"),
        ({"type": "file", "file": {"file_id": "f"}}, "fetches no images or files"),
        ({"type": "file", "file": {"file_data": data_url(b"a", "application/zip")}}, "application/zip"),
    ],
    ids=range(6),
)
def test_bad_media_is_named_before_a_stream_begins(server, part, words):
    message = server.refusal(CHAT, {"messages": [says("user", FIRST, part)], "stream": True})
    assert message.startswith("messages[0].content[1]") and words in message


def test_media_is_never_dropped(server):
    assert "media" in server.refusal(CHAT, {"messages": [says("assistant", FIRST), says("user", "Yours?")]})
    assert "raw" in server.refusal("/api/generate", {"prompt": "a", "raw": True, "images": [bare(FIRST)]})
    assert "too long" in server.refusal(CHAT, {"messages": [says("user", *[FIRST] * 30)]})
    assert chat(server, says("user", "<|image_pad|> is only text", FIRST))[0]
