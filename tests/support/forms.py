"""Small templates of our own, one for each kind of reply markup."""

import re

from support import scripted
from transformers.utils.chat_template_utils import _compile_jinja_template


def template(thought="", answer="{{ m.content }}", calls="", start="", macros=""):
    """`calls` is written once, and may use `each_call`. A turn ends with <|im_end|>."""
    return (
        macros
        + "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:"
        + "{% if m.role != 'assistant' %}{{ m.content }}{% else %}{% if m.reasoning_content %}"
        + thought.replace("THOUGHT", "{{ m.reasoning_content }}")
        + "{% elif "
        + repr(start)
        + " %}"
        + thought.replace("THOUGHT", "")
        + "{% endif %}{% if m.content %}"
        + answer
        + "{% endif %}{% if m.tool_calls %}"
        + calls
        + "{% endif %}{% endif %}<|im_end|>{% endfor %}{% if add_generation_prompt %}assistant:"
        + start
        + "{% endif %}"
    )


def unless_last(text):
    return "{{ '' if loop.last else " + repr(text) + " }}"


def each_call(call, between=""):
    head = "{% for c in m.tool_calls %}{% set name, all = c.function.name, c.function.arguments %}"
    return head + call.replace("JSON", "{{ all | tojson }}") + unless_last(between) + "{% endfor %}"


def each_pair(pair, between=""):
    pair = pair.replace("BARE", "{{ v if v is string else v | tojson }}")
    return "{% for k, v in all | items %}" + pair + unless_last(between) + "{% endfor %}"


THINK = "<think>THOUGHT</think>"
NEXT = "<|start|>assistant"
QUOTED = (
    '{% macro put(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ "{" }}'
    "{% for k, x in v | items %}{{ k }}:{{ put(x) }}{{ '' if loop.last else ',' }}{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ put(x) }}{{ '' if loop.last else ',' }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
NEWLINE = "{{ '\\n' }}"
TEMPLATES = {
    "harmony": template(
        f"<|channel|>analysis<|message|>THOUGHT<|end|>{NEXT}",
        "<|channel|>{{ 'commentary' if m.tool_calls else 'final' }}<|message|>{{ m.content }}"
        "{{ '<|end|><|start|>assistant' if m.tool_calls else '' }}",
        each_call(" to=functions.{{ name }}<|channel|>commentary json<|message|>JSON", f"<|end|>{NEXT}"),
    ),
    "recipients": template(
        f" to=self<|message|>THOUGHT<|eom|>{NEXT}",
        " to=user<|message|>{{ m.content }}{{ '<|eom|><|start|>assistant' if m.tool_calls else '' }}",
        each_call(
            ' to={{ name }}<|message|><atem:function_calls>\n<atem:invoke name="{{ name }}">\n'
            + each_pair('<atem:parameter name="{{ k }}">BARE</atem:parameter>\n')
            + "</atem:invoke>\n</atem:function_calls>",
            f"<|eom|>{NEXT}",
        ),
    ),
    "quoted": template(
        "<|channel>thought\nTHOUGHT\n<channel|>",
        calls=each_call("<|tool_call>call:{{ name }}{{ put(all) }}<tool_call|>"),
        macros=QUOTED,
    ),
    "python": template(
        THINK,
        calls="<|tool_call_start|>["
        + each_call("{{ name }}(" + each_pair("{{ k }}={{ ([v] | string)[1:-1] }}", ", ") + ")", ", ")
        + "]<|tool_call_end|>",
    ),
    "flagged": template(
        THINK,
        calls="<｜DSML｜tool_calls>\n"
        + each_call(
            '<｜DSML｜invoke name="{{ name }}">\n'
            + each_pair(
                '<｜DSML｜parameter name="{{ k }}" string="{{ (v is string) | tojson }}">'
                "BARE</｜DSML｜parameter>\n"
            )
            + "</｜DSML｜invoke>\n"
        )
        + "</｜DSML｜tool_calls>",
        start="<think>",
    ),
    "numbered": template(
        "<|START_THINKING|>THOUGHT<|END_THINKING|>",
        "<|START_TEXT|>{{ m.content }}<|END_TEXT|>",
        "<|START_ACTION|>[\n"
        + each_call(
            '{{ "    " }}{"tool_call_id": "{{ loop.index0 }}", '
            '"tool_name": "{{ name }}", "parameters": JSON}',
            ",\n",
        )
        + NEWLINE
        + "]<|END_ACTION|>",
        start="<|START_THINKING|>",
    ),
    "response": template(
        "<think>\nTHOUGHT\n</think>\n",
        "<response>\n{{ m.content }}\n</response>\n",
        each_call('<tool_call>\n{"name": "{{ name }}", "arguments": JSON}\n</tool_call>', "\n"),
    ),
    "fenced": template(
        "<think>\nTHOUGHT\n</think>\n<answer>\n",
        "{{ m.content }}{{ '' if m.tool_calls else '\\n</answer>' }}",
        "<tool_calls>"
        + each_call("<tool_call>{{ name }}\n```json\nJSON\n```</tool_call>", "\n")
        + "</tool_calls>\n</answer>",
        start="<think>\n",
    ),
    "with_ids": template(calls=each_call("[TOOL_CALLS]{{ name }}[CALL_ID]{{ c.id }}[ARGS]JSON")),
}
TEMPLATES["flagged_apart"] = re.sub("(｜DSML｜)(tool_)?", r"\1 ", TEMPLATES["flagged"])

# What a family's tokenizer might hold as control tokens.
TAG = re.compile(r'<\|[\w:"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|｜DSML｜|\[[A-Z_]+\]|</?\w+:opensource>')


def tokenizer_for(text):
    """Bytes, and the tags in `text` as control tokens. <|im_end|> ends a turn."""
    tokenizer = scripted.byte_tokenizer(tags=[])
    tokenizer.add_special_tokens(sorted({"<|im_end|>", *TAG.findall(text)}))
    return tokenizer


TURN_END = re.compile(
    r"\s*(<\|(im_end|eot|eot_id|eom_id|return|call|calls|END_OF_TURN_TOKEN|end_of_text|message_sep)\|>"
    r"|<turn\|>|<\|tool_response>|</s>|<｜end▁of▁sentence｜>|<｜hy_eos|\[e~\[|<end_of_sentence>"
    r"|<SPECIAL_12>|<sep>|</assistant>|<\|end\|>\s*(</s>)?$|$)"
)


class Writer:
    """Jinja2 in the place of a model."""

    def __init__(self, source, tools):
        self.source, self.tools, self.template = source, tools, _compile_jinja_template(source)
        self.prompt = self.render([], add_generation_prompt=True)

    def render(self, messages, **variables):
        return self.template.render(
            messages=[{"role": "user", "content": "Hi"}, *messages],
            tools=self.tools,
            **{"bos_token": "<s>", "eos_token": "</s>", "enable_thinking": True, "reasoning_effort": "high"},
            **variables,
        )

    def turn(self, reasoning, text, calls):
        """What the model would write, or None if the template cannot show this."""
        message = {"role": "assistant", "content": text}
        if reasoning:
            message |= dict.fromkeys(["reasoning_content", "reasoning", "thinking"], reasoning)
        if calls:
            message["tool_calls"] = [
                {"id": f"abcdefgh{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
                for i, (name, arguments) in enumerate(calls)
            ]
        try:
            whole = self.render([message], add_generation_prompt=False)
        except Exception:
            return None
        start = self.prompt[self.prompt.rindex("Hi") :].removesuffix("Here are my reasoning steps:\n")
        whole = whole[whole.index("Hi", whole.index(start[:4])) :]
        if (
            not whole.startswith(start)
            and start.endswith(("<think>", "<think>\n"))
            and "</think>" not in whole
        ):
            start = start[
                : start.rindex("<think>")
            ]  # It opens reasoning in a prompt, and shows none in a turn.
            return "</think>" + TURN_END.split(whole[len(start) :])[0] if whole.startswith(start) else None
        return TURN_END.split(whole[len(start) :])[0] if whole.startswith(start) else None
