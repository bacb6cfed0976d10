"""Reads each protocol's answers, whole or streamed, into one form.

Every object goes through the official client's own type, and every stream through its rules of order.
"""

import json
from dataclasses import dataclass, field

import anthropic.types
import ollama
import openai.types.chat
import openai.types.responses
from pydantic import TypeAdapter

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES, OLLAMA, GENERATE = "/v1/messages", "/api/chat", "/api/generate"
CONVERSING = [CHAT, RESPONSES, MESSAGES, OLLAMA]
GENERATING = [*CONVERSING, COMPLETIONS, GENERATE]
MESSAGES_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)
RESPONSES_EVENT = TypeAdapter(openai.types.responses.ResponseStreamEvent)


@dataclass
class Said:
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    finish: str = ""  # in the protocol's own word
    prompt: int = 0  # cached tokens included
    generated: int = 0
    cached: int = field(default=0, compare=False)
    ids: list = field(default_factory=list, compare=False)

    def call(self, id, name, arguments):
        assert id and id not in self.ids
        self.ids.append(id)
        self.calls.append((name, arguments))


def body_for(path, text="Hi", tools=(), max_tokens=None, think=None, **more):
    """One question, in that protocol's spelling. `tools` are {"name", "parameters"}."""
    body = {"model": "m", "stream": False}
    key = {RESPONSES: "input", COMPLETIONS: "prompt", GENERATE: "prompt", "/v1/embeddings": "input"}.get(path)
    body |= {key: text} if key else {"messages": [{"role": "user", "content": text}]}
    if path == "/v1/systemone":
        body |= {"state": text, "questions": {"q": {"type": "noul", "instructions": "Is it so?"}}}
    if tools:
        body["tools"] = [
            {"name": tool["name"], "input_schema": tool["parameters"]}
            if path == MESSAGES
            else {"type": "function"}
            | (tool | {"strict": False} if path == RESPONSES else {"function": tool})
            for tool in tools
        ]
    if max_tokens:
        names = {RESPONSES: "max_output_tokens", OLLAMA: "num_predict", GENERATE: "num_predict"}
        body[names.get(path, "max_tokens")] = max_tokens
    if think is not None:
        effort = "medium" if think else "none"
        body |= {
            CHAT: {"reasoning_effort": effort},
            RESPONSES: {"reasoning": {"effort": effort}},
            MESSAGES: {"thinking": {"type": "adaptive" if think else "disabled"}},
        }.get(path, {"think": think})
    if more.get("stream") and path in (CHAT, COMPLETIONS):
        body["stream_options"] = {"include_usage": True}
    return body | more


def events(text):
    """A server-sent stream's data. Python's splitlines is the strictest reader: it breaks at U+2028 too."""
    assert text.endswith("\n\n")
    found = []
    for lines in (event.splitlines() for event in text[:-2].split("\n\n")):
        if lines[0].startswith(":"):
            continue
        fields = dict(line.split(": ", 1) for line in lines)
        found.append(fields["data"] if fields["data"] == "[DONE]" else json.loads(fields["data"]))
        assert "type" not in found[-1] or fields["event"] == found[-1]["type"]
    return found


def arguments_of(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def take_openai_usage(said, usage):
    said.prompt, said.generated = usage.prompt_tokens, usage.completion_tokens
    said.cached = usage.prompt_tokens_details.cached_tokens
    assert usage.total_tokens == said.prompt + said.generated
    return said


def chat_whole(data):
    whole = openai.types.chat.ChatCompletion.model_validate(data)
    (choice,) = whole.choices
    message = choice.message
    said = Said(getattr(message, "reasoning_content", ""), message.content or "", finish=choice.finish_reason)
    for call in message.tool_calls or []:
        said.call(call.id, call.function.name, arguments_of(call.function.arguments))
    return take_openai_usage(said, whole.usage)


def chat_stream(text):
    *data, done = events(text)
    *chunks, last = map(openai.types.chat.ChatCompletionChunk.model_validate, data)
    assert done == "[DONE]" and last.choices == [] and {c.id for c in chunks} == {last.id}
    assert [bool(c.choices[0].delta.role) for c in chunks] == [True] + [False] * (len(chunks) - 1)
    said, calls = Said(), []
    for (choice,) in (chunk.choices for chunk in chunks):
        assert not said.finish
        said.finish = choice.finish_reason
        said.text += choice.delta.content or ""
        said.reasoning += getattr(choice.delta, "reasoning_content", "")
        for delta in choice.delta.tool_calls or []:
            if delta.index == len(calls):
                assert delta.type == "function"
                calls.append([delta.id, delta.function.name, ""])
            else:
                assert (delta.index, delta.id, delta.function.name) == (len(calls) - 1, None, None)
            calls[-1][2] += delta.function.arguments
    for id, name, arguments in calls:
        said.call(id, name, arguments_of(arguments))
    return take_openai_usage(said, last.usage)


def completion_whole(data):
    whole = openai.types.Completion.model_validate(data)
    return take_openai_usage(Said("", whole.choices[0].text, [], whole.choices[0].finish_reason), whole.usage)


def completion_stream(text):
    *chunks, last, done = events(text)
    assert done == "[DONE]" and not any(c["choices"][0]["finish_reason"] for c in chunks[:-1])
    choice = chunks[-1]["choices"][0] | {"text": "".join(c["choices"][0]["text"] for c in chunks)}
    return completion_whole(last | {"choices": [choice]})


def messages_whole(data):
    message = anthropic.types.Message.model_validate(data)
    usage = message.usage
    said = Said(
        finish=message.stop_reason, generated=usage.output_tokens, cached=usage.cache_read_input_tokens
    )
    said.prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    for block in message.content:
        if block.type == "thinking":
            assert block.signature
            said.reasoning += block.thinking
        elif block.type == "text":
            assert block.text
            said.text += block.text
        else:
            said.call(block.id, block.name, block.input)
    return said


def messages_stream(text):
    start, *middle, delta, stop = events(text)
    assert [e["type"] for e in (start, delta, stop)] == ["message_start", "message_delta", "message_stop"]
    middle = [e for e in middle if e["type"] != "ping"]
    for event in [start, *middle, delta, stop]:
        MESSAGES_EVENT.validate_python(event)
    blocks, block = [], None
    for event in middle:
        assert event["index"] == len(blocks) and (block is None) == (event["type"] == "content_block_start")
        if event["type"] == "content_block_start":
            block = event["content_block"] | {"partial_json": ""}
        elif event["type"] == "content_block_delta":
            (key,) = set(event["delta"]) - {"type"}
            block[key] += event["delta"][key]
        else:
            arguments = arguments_of(block["partial_json"])
            blocks.append(block | {"input": arguments} if isinstance(arguments, dict) else block)
            block = None
    assert block is None and start["message"]["content"] == []
    said = messages_whole(start["message"] | delta["delta"] | {"content": blocks, "usage": delta["usage"]})
    assert messages_whole(start["message"]).prompt == said.prompt
    return said


def item_text(item):
    parts = item.get("content")
    return item.get("arguments", item.get("input")) if parts is None else "".join(p["text"] for p in parts)


def responses_whole(data):
    response = openai.types.responses.Response.model_validate(data)
    usage = response.usage
    said = Said(finish=response.status, prompt=usage.input_tokens, generated=usage.output_tokens)
    said.cached, said.text = usage.input_tokens_details.cached_tokens, response.output_text
    assert (response.status == "incomplete") == bool(response.incomplete_details)
    for item in data["output"]:
        name = (item["namespace"], item["name"]) if "namespace" in item else item.get("name")
        if item["type"] == "reasoning":
            said.reasoning += item_text(item)
        elif item["type"] == "function_call":
            said.call(item["call_id"], name, arguments_of(item["arguments"]))
        elif item["type"] == "custom_tool_call":
            said.call(item["call_id"], name, item["input"])
    return said


def responses_stream(text):
    found = events(text)
    for event in found:
        RESPONSES_EVENT.validate_python(event)
    assert [e["sequence_number"] for e in found] == list(range(len(found)))
    created, *middle, last = (e for e in found if e["type"] != "response.in_progress")
    response = last["response"]
    assert (created["type"], created["response"]["id"]) == ("response.created", response["id"])
    assert last["type"] == f"response.{response['status']}"
    assert [e["output_index"] for e in middle] == sorted(e["output_index"] for e in middle)
    assert {e["output_index"] for e in middle} == set(range(len(response["output"])))
    for index, item in enumerate(response["output"]):
        added, *inner, done = (e for e in middle if e["output_index"] == index)
        assert (added["type"], done["type"]) == ("response.output_item.added", "response.output_item.done")
        assert done["item"] == item and added["item"]["id"] == item["id"] and not item_text(added["item"])
        assert {e["item_id"] for e in inner} == {item["id"]}
        if "content" in item:
            part_added, *inner, part_done = inner
            assert part_added["type"].endswith("part.added") and part_done["part"]["text"] == item_text(item)
        *deltas, text_done = inner
        assert "".join(e["delta"] for e in deltas) == item_text(item)
        assert item_text(item) in (text_done.get(key) for key in ("text", "arguments", "input"))
    return responses_whole(response)


def ollama_lines(lines):
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    said, last = Said(), lines[-1]
    for line in lines:
        (ollama.ChatResponse if "message" in line else ollama.GenerateResponse).model_validate(line)
        part = line.get("message", line)
        said.text += part["content" if "message" in line else "response"]
        said.reasoning += part.get("thinking", "")
        for call in part.get("tool_calls", []):
            assert call["function"]["index"] == len(said.calls)
            said.call(call["id"], call["function"]["name"], call["function"]["arguments"])
    said.finish, said.prompt, said.generated = (
        last["done_reason"],
        last["prompt_eval_count"],
        last["eval_count"],
    )
    said.cached = last["prompt_eval_cached_count"]
    return said


def read(path, text, stream):
    if path in (OLLAMA, GENERATE):
        lines = [json.loads(line) for line in text.splitlines()]
        assert stream or len(lines) == 1
        return ollama_lines(lines)
    whole, streamed = {
        CHAT: (chat_whole, chat_stream),
        COMPLETIONS: (completion_whole, completion_stream),
        RESPONSES: (responses_whole, responses_stream),
        MESSAGES: (messages_whole, messages_stream),
    }[path]
    return streamed(text) if stream else whole(json.loads(text))


def refusal(path, data):
    """The message of an error, which must have that protocol's shape."""
    if path.startswith("/api/"):
        assert list(data) == ["error"] and isinstance(data["error"], str)
        return data["error"]
    if path.startswith(MESSAGES):
        if data["error"]["type"] != "request_too_large":  # which their documentation has and their types lack
            anthropic.types.ErrorResponse.model_validate({"request_id": None} | data)
        return data["error"]["message"]
    assert set(data["error"]) == {"message", "type", "param", "code"}
    return openai.types.ErrorObject.model_validate(data["error"]).message
