"""python -m fuzz.seeds FOLDER WEIR: writes each fuzz target's first inputs, and a tiny model."""

import base64
import io
import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

from PIL import Image
from support import forms, scripted, sounds, tiny

from text.tokenizer import samples

SCHEMAS = [
    {
        "type": "object",
        "properties": {
            "s": {"type": "string", "maxLength": 4, "pattern": "^[a-c']+"},
            "i": {"type": "integer", "minimum": -3, "multipleOf": 7},
            "e": {"enum": ["a", "b'", 1, None, {"k": [True]}]},
            "l": {"type": "array", "prefixItems": [{"$ref": "#/$defs/d"}], "maxItems": 2},
        },
        "required": ["s", "e"],
        "$defs": {"d": {"anyOf": [{"type": "string", "format": "date"}, {"$ref": "#"}]}},
    },
    {"patternProperties": {"^x": {"type": "number", "exclusiveMaximum": 1.5}}, "minProperties": 1},
    {"oneOf": [{"const": 1}, {"allOf": [{"items": {"enum": [1, 2]}, "uniqueItems": True, "type": "array"}]}]},
]
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMAS[0]}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": {"s": "é", "i": [1.5, None]}}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "", "reasoning_content": "So", "tool_calls": [CALL]},
    {"role": "tool", "content": "ok", "tool_call_id": "a"},
]
LANGUAGE = """{% set n = namespace(a=[]) %}
{% macro m(x, y=2) %}{{ caller() if caller else x * y }}{% endmacro %}
{% for k, v in messages[1] | dictsort if k is not none %}
{{ loop.index ~ m(v) }}{% break %}{% else %}-{% endfor %}
{{ '%5.2f %s' % (1 / 3, 2 ** 5 // 3) }}{{ '{0:>4}'.format('é') }}
{{ strftime_now('%Y') }}{{ range(9)[::-2] | list }}
{{ tools | map(attribute='function') | selectattr('name') | list | tojson(indent=2)
| indent(2) | trim | title }}
{% filter upper %}{{ 'a,b'.split(',', 1) | join('-') | replace('a', 'c') | center(9) }}
{% endfilter %}{# c #}"""


def spelled(value):
    return json.dumps(value).encode()


def save_model(folder, name="qwen35moe"):
    """Random weights, a vocabulary of bytes and tags, and a template with tools."""
    tiny.make(name, eos_token_id=257).save_pretrained(folder)
    scripted.byte_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(scripted.XML_TEMPLATE)
    return folder


def models(weir, scratch, names):
    import gguf

    for i, name in enumerate(names):
        folder, flags = save_model(scratch / name, name), bytes([i % 2 * 2])
        file = (folder / "model.safetensors").read_bytes()
        config = spelled(json.loads((folder / "config.json").read_text()))
        yield "safetensors", flags + config + b"\0" + file[8 : 8 + struct.unpack("<Q", file[:8])[0]]
        (folder / "tokenizer.json").unlink()
        (folder / "chat_template.jinja").unlink()
        out = folder / "a.gguf"
        subprocess.run([weir, "convert", folder, "--quant", "F16", "--out", out], capture_output=True)
        if out.exists():  # Not every family converts.
            yield "gguf", flags + out.read_bytes()[: gguf.GGUFReader(out).data_offset]


def graphs(scratch):
    from support import exports, traces

    rotated = exports.factored(exports.build("qwen35-blocked", scratch / "rotated"))
    exports.quantise(rotated, bits=4, group=128, zeros=(0, 15))
    (model := tiny.make("granite-h-moe")).config.save_pretrained(scratch)
    traced = exports.Export(traces.text(model), scratch / "config.json")
    for export in rotated, traced, exports.build("gemma4-moe", scratch / "mixture", "int4", tied=True):
        graph = exports.save(export.model, scratch / "model.onnx").read_bytes()
        yield b"\0" + spelled(json.loads(export.config.read_text())) + b"\0" + graph


def tokenizers(scratch):
    import sentencepiece

    pieces = ["<unk>", "<s>", "</s>", "▁", "T", "h", "e", "he", "▁T", "<0x0A>", "##e"]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    kinds = samples.tokenizers.models
    for model, style in [
        (
            kinds.BPE(vocab, [("h", "e"), ("▁", "T")], unk_token="<unk>", byte_fallback=True),
            samples.SENTENCEPIECE_STYLES["llama2"],
        ),
        (kinds.BPE(vocab, [("h", "e")]), samples.BYTE_LEVEL_STYLES["qwen2"]),
        (
            kinds.WordPiece(vocab, unk_token="<unk>"),
            (samples.normalizers.BertNormalizer(), samples.pre.BertPreTokenizer()),
        ),
        (kinds.Unigram([(piece, -1.0) for piece in pieces], 0), samples.SENTENCEPIECE_STYLES["always"]),
    ]:
        tokenizer = samples.tokenizers.Tokenizer(model)
        tokenizer.normalizer, tokenizer.pre_tokenizer = style[:2]
        tokenizer.add_special_tokens(["<s>", "<|im_end|>"])
        yield (
            b"\0" + spelled({"bos_token": "<s>", "add_bos_token": True}) + b"\0" + tokenizer.to_str().encode()
        )
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["The river there"]), model_writer=written, vocab_size=16, model_type="bpe",
        normalization_rule_name="identity", minloglevel=2,
    )  # fmt: skip
    yield b"\1{}\0" + written.getvalue()
    common = {
        "tokens": pieces,
        "token_type": [2, 3, 3, 1, 1, 1, 1, 1, 1, 6, 4],
        "scores": [-1.0] * len(pieces),
    }
    for model in ("gpt2", "llama", "gemma4", "bert", "t5"):
        settings = common | {"model": model, "eos_token_id": 2, "unknown_token_id": 0, "bos_token_id": 1}
        settings |= {"merges": ["h e"], "pre": "qwen2"} if model.startswith("g") else {}
        yield b"\2" + samples.write_gguf(scratch / "vocabulary.gguf", settings).read_bytes()


def requests():
    call = CALL | {"function": {"name": "f", "arguments": "{}"}}
    url = "data:image/jpeg;base64," + base64.b64encode(next(images())).decode()
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    history = [*MESSAGES[:2], MESSAGES[2] | {"tool_calls": [call]}, MESSAGES[3]]
    schema = {"name": "a", "schema": SCHEMAS[1]}
    text = {"type": "text", "text": "Hi"}
    bodies = [
        {
            "messages": history,
            "tools": TOOLS,
            "tool_choice": "required",
            "stop": ["a"],
            "logit_bias": {"1": 2},
        }
        | {
            "response_format": {"type": "json_schema", "json_schema": schema},
            "reasoning_effort": "low",
            "seed": 1,
        },
        {
            "instructions": "a",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "So"}]},
                {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "ok"},
            ],
            "tools": [
                {"type": "custom", "name": "f"},
                {"type": "namespace", "name": "n", "tools": [{"type": "function"} | FUNCTION]},
            ],
        },
        {
            "system": [text],
            "messages": [
                {"role": "user", "content": [text]},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [text]}]},
            ],
            "tools": [{"name": "f", "input_schema": SCHEMAS[0]}],
            "thinking": {"type": "enabled", "budget_tokens": 5},
            "max_tokens": 9,
        },
        {
            "messages": MESSAGES,
            "tools": TOOLS,
            "options": {"top_k": 3, "num_predict": -1},
            "keep_alive": "5m",
        },
        {"prompt": "Hi", "system": "a", "format": "json", "think": "low"},
        {"prompt": [[1, 2], [3]], "n": 2, "echo": True, "logprobs": 2, "temperature": 0.5},
        {"input": ["a", "b"], "encoding_format": "base64", "dimensions": 2},
        {"input": "a", "truncate": False},
    ]
    yield b"\0" + spelled({"model": "m", "messages": [picture]})
    for i, body in enumerate(bodies):
        yield bytes([i]) + spelled(body | {"model": "m", "stream": i % 2 == 0})


def replies():
    for source, tags, row in zip(
        forms.TEMPLATES.values(),
        [0, 1, 3, 10, 10, 4, 6, 7, 10, 10],
        [16, 17, 14, 15, 10, 18, 0, 6, 22, 9],
        strict=True,
    ):
        calls = [("f", {"s": "x'", "maybe": [1, {"k": None}], "i": 2}), ("f.g-2", {})]
        writer = forms.Writer(source, TOOLS)
        yield (
            bytes([tags, row, 0])
            + (writer.prompt.split("assistant:")[1] + writer.turn("a", "b", calls)).encode()
        )
    pairs = "<tool_call>\n<function=f>\n<parameter=maybe>\n[1]\n</parameter>\n</function>\n</tool_call>"
    yield bytes([10, 1, 8]) + f"<think>a{pairs}</think>b{pairs}".encode()


def images():
    exif = Image.Exif()
    exif[0x112] = 6
    for mode, kind in [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("RGBA", "WEBP"), ("P", "GIF")]:
        file = io.BytesIO()
        Image.linear_gradient("L").resize((5, 3)).convert(mode).save(file, kind, exif=exif)
        yield file.getvalue()


def caches():
    yield b"\0WeirPfx\n" + struct.pack("<IIQ", 1, 64, 7) + bytes(400)
    heads = [[255, 0, 1, 0, 64, 0, 64, 0], [0, 0, 2, 0, 20, 4, 9, 1], [0, 1, 3, 0, 9, 2, 64, 0]]
    yield bytes([1, *(byte for head in heads for byte in head)])
    yield b"\2" + struct.pack("<12sIQII8f", b"weirexperts", 1, 7, 2, 4, *[0.5] * 8)


# Inputs that once broke a promise.
FOUND = [("gguf", b"\0GGUF" + struct.pack("<IQQ", 3, 0, 0))]  # No tensors.


def write(folder, weir, model_names):
    save_model(folder / "model")
    (scratch := folder / "scratch").mkdir()
    variables = spelled({"tools": TOOLS, "messages": MESSAGES, "add_generation_prompt": True})
    templates = [LANGUAGE, scripted.XML_TEMPLATE, forms.TEMPLATES["quoted"]]
    inputs = {
        "cache": caches(),
        "grammar": [
            *(
                b"\0\0" + pattern
                for pattern in [rb"^(a|[^\d-f]{2,3}|\u00e9)+?\.\s*$", rb"(?:\p{Lu}\w?){1,4}"]
            ),
            *(b"\1\0" + spelled(schema) for schema in SCHEMAS),
            *(bytes([2 + row, row]) + spelled(SCHEMAS[0]) for row in (0, 1, 10, 14, 15, 17)),
        ],
        "image": images(),
        "jinja": [template.encode() + b"\0" + variables for template in templates],
        "json": [variables, rb'[-0.0, 1E+400, 18446744073709551616, "\ud83d\ude00\ud800\u0000", {"": {}}]'],
        "onnx": graphs(scratch),
        "reply": replies(),
        "request": requests(),
        "sound": [
            sounds.wav(sounds.warble(0.002).reshape(-1, n), rate) for n, rate in ((1, 16000), (2, 24000))
        ],
        "tokenizer": tokenizers(scratch),
    }
    named = [(target, data) for target, listed in inputs.items() for data in listed]
    for i, (target, data) in enumerate([*named, *models(weir, scratch, model_names), *FOUND]):
        (folder / target).mkdir(exist_ok=True)
        (folder / target / f"seed-{i}").write_bytes(data)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2], [name for name in tiny.MODELS if "blocked" not in name])
