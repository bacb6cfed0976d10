"""A model that says what it is told to: each token is followed by the next one of a script."""

import json
from itertools import pairwise
from pathlib import Path

import tokenizers
import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking is defined %}<think>{% if not enable_thinking %}</think>{{ '\\r' }}{% endif %}"
    "{% endif %}{% endif %}"
)
BYTES = bytes_to_unicode()
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
BREAK = "\x1f"  # In a text for `say`, the end of a token.
TEMPLATES = Path(__file__).resolve().parent.parent / "text/templates"
# Templates of our own in the two Qwen forms, with tools, calls, results and reasoning.
XML_TEMPLATE = (TEMPLATES / "xml_calls.jinja").read_text()
JSON_TEMPLATE = (TEMPLATES / "json_calls.jinja").read_text()


def byte_tokenizer(pieces=(), tags=TAGS[:2]):
    """A token for each byte. `pieces` are more tokens, which no text is ever cut into."""
    vocabulary = {BYTES[byte]: byte for byte in range(256)}
    vocabulary |= {piece: 256 + i for i, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.add_tokens(tags)
    return tokenizer


def save_chain(folder, tokenizer, following, first, template, context, generation):
    """A model whose next token depends only on the last. Tokens that `following` lacks lead to `first`."""
    used = tokenizer.get_vocab_size()
    size = used // 16 * 16 + 16  # The rows past the tokenizer's are padding, and score highest of all.
    config = transformers.LlamaConfig(
        vocab_size=size, hidden_size=size, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1,
        head_dim=16, max_position_embeddings=context, bos_token_id=None,
        eos_token_id=tokenizer.token_to_id("<|end|>"),
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for parameter in model.model.layers.parameters():
            parameter.zero_()
        model.model.embed_tokens.weight.copy_(torch.eye(size))
        model.lm_head.weight.zero_()
        for token in range(size):
            model.lm_head.weight[following.get(token, first), token] = 2
        model.lm_head.weight[used:] = 3
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "generation_config.json").write_text(json.dumps(generation))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def save(folder, script, template=TEMPLATE, **generation):
    """`script` holds bytes and added tokens' texts, each once. Tokens outside it lead to its first."""
    tokenizer = byte_tokenizer()
    ids = [i for part in script for i in (part if isinstance(part, bytes) else [tokenizer.token_to_id(part)])]
    assert len(set(ids)) == len(ids)
    return save_chain(folder, tokenizer, dict(pairwise(ids)), ids[0], template, 256, generation)


def cut(text, taken, size):
    """Cuts text into pieces of about `size` bytes that are not in `taken`, even inside characters."""
    pieces: list[bytes] = []
    while text:
        fresh = (n for n in range(size, len(text) + 1) if text[:n] not in taken)
        length = next(fresh, len(text))
        piece, text = text[:length], text[length:]
        while piece in taken:
            piece = pieces.pop() + piece
        pieces.append(piece)
        taken.add(piece)
    return pieces


def say(folder, text, template=XML_TEMPLATE, *, after=None, size=4, context=16384, **generation):
    """A model that answers any prompt with `text`, about `size` bytes a token, and then ends its turn.

    `after` maps a character or a tag to what it says instead when the prompt or a forced token ends in
    that. In our templates the prompt ends in "\\n" as a rule, "\\t" after a tool's result, and "\\r" with
    thinking off. If `text` ends in "...", the model says the rest over and over.
    """
    texts = {None: text} | (after or {})
    taken = {bytes([byte]) for byte in range(256)} | {tag.encode() for tag in [*TAGS, "<|start|>", "<|end|>"]}
    scripts = {
        cue: [
            piece
            for part in said.removesuffix("...").split(BREAK)
            for piece in cut(part.encode(), taken, size)
        ]
        for cue, said in texts.items()
    }
    spell = lambda piece: "".join(BYTES[byte] for byte in piece)  # noqa: E731
    tokenizer = byte_tokenizer([spell(piece) for pieces in scripts.values() for piece in pieces], TAGS)
    following, starts = {}, {}
    for cue, pieces in scripts.items():
        ids = [tokenizer.token_to_id(spell(piece)) for piece in pieces]
        ids.append(ids[0] if texts[cue].endswith("...") else tokenizer.token_to_id("<|end|>"))
        following |= dict(pairwise(ids))
        starts[cue and tokenizer.encode(cue).ids[-1]] = ids[0]
    return save_chain(folder, tokenizer, following | starts, starts[None], template, context, generation)
