"""The makers' own Python clients: a tool loop and structured output, whole and streamed."""

import json
import typing

import anthropic
import ollama
import openai
import pydantic
import pytest
from server.harness import ANSWER, CALLS, PREAMBLE, QUICK, THOUGHT, TOOLS

QUESTION = {"role": "user", "content": "Weather?"}
FUNCTIONS = [{"type": "function", "function": tool} for tool in TOOLS]
both = pytest.mark.parametrize("stream", [False, True])


class Forecast(pydantic.BaseModel):
    sky: typing.Literal["clear", "cloudy"]
    windy: bool


@pytest.fixture(scope="module")
def gpt(agent):
    with openai.OpenAI(base_url=f"{agent.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def claude(agent):
    with anthropic.Anthropic(base_url=agent.url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def llama(agent):
    return ollama.Client(agent.url)


@both
def test_chat_completions(gpt, stream):
    def ask(**body):
        if not stream:
            return gpt.chat.completions.create(model="gpt-5", **body).choices[0]
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in gpt.chat.completions.create(model="gpt-5", stream=True, **body):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot.choices[0]

    first = ask(messages=[QUESTION], tools=FUNCTIONS)
    message = first.message
    assert (message.reasoning_content, message.content, first.finish_reason) == (
        THOUGHT,
        PREAMBLE,
        "tool_calls",
    )
    assert [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls] == CALLS
    results = [{"role": "tool", "tool_call_id": c.id, "content": "Sunny"} for c in message.tool_calls]
    second = ask(messages=[QUESTION, message, *results], tools=FUNCTIONS)
    assert (second.message.content, second.finish_reason) == (ANSWER, "stop")


@both
def test_chat_completions_structured(gpt, stream):
    body = dict(model="m", messages=[QUESTION], response_format=Forecast, reasoning_effort="none")
    if stream:
        with gpt.chat.completions.stream(**body) as events:
            completion = events.get_final_completion()
    else:
        completion = gpt.chat.completions.parse(**body)
    assert isinstance(completion.choices[0].message.parsed, Forecast)


@both
def test_completions(gpt, stream):
    got = gpt.completions.create(model="m", prompt="Go\r", stream=stream)
    assert "".join(part.choices[0].text for part in (got if stream else [got])) == QUICK


def respond(gpt, stream, **body):
    if not stream:
        return (gpt.responses.parse if "text_format" in body else gpt.responses.create)(model="m", **body)
    with gpt.responses.stream(model="m", **body) as events:
        return events.get_final_response()


@both
def test_responses(gpt, stream):
    tools = [{"type": "function", "strict": False} | tool for tool in TOOLS]
    first = respond(gpt, stream, input=[QUESTION], tools=tools)
    reasoning, _, *calls = first.output
    assert (reasoning.content[0].text, first.output_text) == (THOUGHT, PREAMBLE)
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"} for call in calls]
    second = respond(gpt, stream, input=[QUESTION, *first.output, *results], tools=tools)
    assert (second.output_text, second.status) == (ANSWER, "completed")
    assert second.usage.input_tokens_details.cached_tokens > first.usage.input_tokens - 64


@both
def test_responses_structured(gpt, stream):
    response = respond(gpt, stream, input="Hi", text_format=Forecast, reasoning={"effort": "none"})
    assert isinstance(response.output_parsed, Forecast)


def message_of(claude, stream, **body):
    body |= dict(model="claude-sonnet-5-6", max_tokens=2000)
    if not stream:
        return (claude.messages.parse if "output_format" in body else claude.messages.create)(**body)
    with claude.messages.stream(**body) as events:
        return events.get_final_message()


@both
def test_messages(claude, stream):
    tools = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in TOOLS]
    how = dict(tools=tools, thinking={"type": "adaptive"}, system="Be brief.")
    first = message_of(claude, stream, messages=[QUESTION], **how)
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == (THOUGHT, PREAMBLE, "tool_use")
    assert [(call.name, call.input) for call in calls] == CALLS
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"} for call in calls]
    history = [
        QUESTION,
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": results},
    ]
    second = message_of(claude, stream, messages=history, **how)
    assert (second.content[-1].text, second.stop_reason) == (ANSWER, "end_turn")
    counted = claude.messages.count_tokens(model="claude-sonnet-5-6", messages=history, **how).input_tokens
    assert second.usage.cache_read_input_tokens > 0
    assert counted == second.usage.input_tokens + second.usage.cache_read_input_tokens


@both
def test_messages_structured(claude, stream):
    assert isinstance(
        message_of(claude, stream, messages=[QUESTION], output_format=Forecast).parsed_output, Forecast
    )


def joined(got, stream):
    messages = [part.message for part in (got if stream else [got])]
    return ollama.Message(
        role="assistant",
        content="".join(message.content for message in messages),
        thinking="".join(message.thinking or "" for message in messages),
        tool_calls=[call for message in messages for call in message.tool_calls or []],
    )


@both
def test_ollama_chat(llama, stream):
    # This client drops what it does not know of a schema, such as anyOf and $ref, so only strings are typed.
    first = joined(llama.chat("any:latest", [QUESTION], tools=FUNCTIONS, stream=stream), stream)
    assert (first.thinking, first.content) == (THOUGHT, PREAMBLE)
    weather, ping = (call.function for call in first.tool_calls)
    assert (weather.name, weather.arguments["zip"], ping.name, ping.arguments) == (
        "weather",
        "00710",
        "ping",
        {},
    )
    results = [{"role": "tool", "tool_name": name, "content": "Sunny"} for name, _ in CALLS]
    second = joined(llama.chat("any", [QUESTION, first, *results], tools=FUNCTIONS, stream=stream), stream)
    assert second.content == ANSWER


@both
def test_ollama_structured(llama, stream):
    got = llama.generate("m", "Hi", format=Forecast.model_json_schema(), think=False, stream=stream)
    assert Forecast.model_validate_json("".join(part.response for part in (got if stream else [got])))


def test_listings(gpt, claude, llama):
    (model,) = gpt.models.list()
    assert (model.id, model.context_length) == ("agent", 4096) and gpt.models.retrieve("agent") == model
    (model,) = claude.models.list()
    assert (model.id, model.max_input_tokens, model.created_at.year > 2000) == ("agent", 4096, True)
    (model,) = llama.list().models
    assert (model.model, model.details.family, len(model.digest), model.size > 0) == (
        "agent",
        "llama",
        64,
        True,
    )
    assert [(model.name, model.context_length) for model in llama.ps().models] == [("agent", 4096)]
    shown = llama.show("agent:latest")
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert shown.modelinfo["llama.context_length"] == 4096
    assert llama.pull("agent").status == "success"


def test_errors_are_the_clients_own(gpt, claude, llama):
    long = [{"role": "user", "content": "x" * 5000}]
    with pytest.raises(openai.BadRequestError) as caught:
        gpt.chat.completions.create(model="m", messages=long, stream=True)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: 50\d\d tokens > 4096 maximum"):
        claude.messages.create(model="m", messages=long, max_tokens=5, stream=True)
    with pytest.raises(ollama.ResponseError, match="too long"):
        list(llama.chat("m", long, stream=True))
